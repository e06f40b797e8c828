// sw::elementwise: a functor at every position of the operands' broadcast shape.
#pragma once

#include "bind/bind.hpp"
#include "driver/typed_lists.cuh"
#include "driver/typed_pairs.cuh"

namespace stridewise {
namespace detail {

template <class Where, class Call>
explanation run_bound_elementwise(const Where& where, const tuning& tune, const Call& call, call_operands& operands) {
  return detail::run_driver<Call>(where, tune, operands, [&](call_operands& own, launch_sink& sink) {
    const typed_source<Where, Call> source(call);
    if constexpr (facts_of<Call>.reducer.state_bytes == 0) drive_map(own, source, sink, tune);
    else drive_reduce(own, nullptr, source, sink, tune);
  });
}

template <class Where, class Tuning, class F, class... Outputs, class... Inputs>
explanation map_lists(const Where& where, const Tuning& tune, const F& f, const tuple<const Outputs&...>& outputs,
                      const Inputs&... inputs) {
  if constexpr (((is_list<Outputs> || is_reduced<Outputs> || is_instance<Outputs, pair_partner>) && ...)) {
    const auto bind = [&](const auto&... each) { return detail::bind_elementwise<Tuning::is_compact>(f, each...); };
    const auto describe_reduced = [](call_operands& results, const auto& all) {
      detail::for_each_numbered(all, [&]([[maybe_unused]] const auto& each, [[maybe_unused]] int number) {
        if constexpr (is_reduced<cstd::decay_t<decltype(each)>>) detail::describe_output(results, number, each);
      });
    };
    return detail::run_lists(where, tune, bind, describe_reduced, outputs, inputs...);
  } else {
    static_assert(never<F>,
                  "Stridewise: where one operand is an sw::list, every output must be one, or an sw::reduced");
    return {};
  }
}

template <class Outputs>
inline constexpr bool has_list = is_list<Outputs>;
template <class... Outputs>
inline constexpr bool has_list<output_list<Outputs...>> = (is_list<Outputs> || ...);

template <class Outputs>
inline constexpr bool only_reduces = is_reduced<Outputs>;
template <class... Outputs>
inline constexpr bool only_reduces<output_list<Outputs...>> = (is_reduced<Outputs> && ...);

template <class Where, class Tuning, class F, class Outputs, class... Inputs>
explanation run_elementwise(const Where& where, const Tuning& tune, const F& f, const Outputs& given,
                            const Inputs&... inputs) {
  [[maybe_unused]] const auto outputs = detail::each_output(given);
  if constexpr (has_pairs<Outputs> || (has_pairs<Inputs> || ...)) {
    const auto run = [&](const auto& tuned, const auto&... all) {
      return detail::run_elementwise(where, tuned, f, all...);
    };
    return detail::run_with_pairs<false>(tune, where.batch_invariant && only_reduces<Outputs>, run, outputs, inputs...);
  } else if constexpr (need_resolving<Outputs, Inputs...>) {
    static_assert(!has_list<Outputs> && !(is_list<Inputs> || ...),
                  "Stridewise: a call with lists takes no sw::quantized, sw::scattered or sw::segment_of");
    return detail::run_elementwise(where, tune, f, resolver{}(given), resolver{}(inputs)...);
  } else if constexpr (has_list<Outputs> || (is_list<Inputs> || ...)) {
    return detail::map_lists(where, tune, f, outputs, inputs...);
  } else {
    [[maybe_unused]] const auto call = detail::bind_elementwise<Tuning::is_compact>(f, outputs, inputs...);
    if constexpr (is_refused<decltype(call)>) {
      return {};
    } else {
      call_operands operands;
      detail::describe_call(operands, outputs, inputs...);
      detail::prepare_if_indirect<Where, Outputs, Inputs...>(operands);
      return detail::run_bound_elementwise(where, tune, call, operands);
    }
  }
}

}  // namespace detail

/// Stores `f(inputs...)` at every position. `outputs` is a view, an `sw::reduced`, or `sw::outputs` of those.
template <class F, class Outputs, class... Inputs>
void elementwise(const context& where, const F& f, const Outputs& outputs, const Inputs&... inputs) {
  detail::run_elementwise(where, detail::usual_tuning, f, outputs, inputs...);
}

template <class F, class Outputs, class... Inputs>
void elementwise(host_t where, const F& f, const Outputs& outputs, const Inputs&... inputs) {
  detail::run_elementwise(where, detail::usual_tuning, f, outputs, inputs...);
}

template <class F, class Outputs, class... Inputs>
[[nodiscard]] explanation elementwise(const explain_t& where, const F& f, const Outputs& outputs,
                                      const Inputs&... inputs) {
  return detail::run_elementwise(where, detail::usual_tuning, f, outputs, inputs...);
}

}  // namespace stridewise
