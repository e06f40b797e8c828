// An operator's passes for one dtype. Each is one call of a verb.
#pragma once

#include "op_types.cuh"

namespace stridewise::detail {

template <class Form, class F, class... Args>
class op_passes : op_types<Form, F, Args...> {
  using types = op_types<Form, F, Args...>;
  using typename types::precision;
  using types::kind;

 public:
  op_passes(const F& f, const std::tuple<Args...>& args, const op_call& call)
      : call_(call),
        f_(typename types::call(args, call).with_members(f)),
        inputs_(typename types::call(args, call).inputs()) {}

  void forward() const {
    const auto outputs = results(result_numbers{});
    if constexpr (types::saves_state()) {
      const auto state = state_view<state_type<>>(call_[tensor_role::state][0]);
      run(stridewise::saving(f_), cstd::tuple_cat(outputs, cstd::make_tuple(in_rows<true>(state))), tuple<>{});
    } else {
      run(f_, outputs, tuple<>{});
    }
  }

  /// The gradients that are sums cost most, so there are kernels without them.
  void backward() const {
    constexpr int whole = types::template by<false>::size();
    if constexpr (whole > 0 && whole < By::size()) {
      if ((call_.gradients & summed_gradients()) == 0) return backward<false>();
    }
    backward<true>();
  }

  void tangent() const {
    run(tangent_functor(), of_results<precision>(tensor_role::result_tangent, result_numbers{}),
        cstd::tuple_cat(state(), tensor_tangents(arg_numbers{})));
  }

  void double_backward() const {
    run(derived<reverse_mode, decltype(tangent_functor()), By>{tangent_functor()},
        tensor_gradients<true>(arg_numbers{}),
        cstd::tuple_cat(state(), tensor_tangents(arg_numbers{}),
                        of_results<void>(tensor_role::gradient, result_numbers{})));
  }

  template <class Functor = F>
  using state_type = saved_state_of<Functor, typename types::seen>;

 private:
  using result_numbers = typename types::result_numbers;
  using arg_numbers = make_indices<sizeof...(Args)>;
  using By = typename types::template by<>;
  static constexpr bool is_batch_invariant = is_one_of<batch_invariant_arg, Args...>;
  static constexpr bool has_segments = is_one_of<segments_arg, Args...>;
  static constexpr bool sums_gradients = !has_segments && !is_scan<F> && !keeps_top_k<F>;

  template <int A>
  static constexpr size_t ids_of = count_before<A, has_option<Args, option::gathered>...>();

  template <bool WithSummed>
  void backward() const {
    run(derived<reverse_mode, decltype(differentiable()), typename types::template by<WithSummed>>{differentiable()},
        tensor_gradients<WithSummed>(arg_numbers{}),
        cstd::tuple_cat(state(), of_results<void>(tensor_role::gradient, result_numbers{})));
  }

  static constexpr uint64_t summed_gradients() {
    uint64_t bits = 0;
    int next = 0;
    ((bits |= uint64_t{is_differentiable_arg<Args> && is_summed<Args>} << next, next += is_differentiable_arg<Args>),
     ...);
    return bits;
  }

  /// The functor without its constant results.
  auto differentiable() const {
    constexpr auto of = types::of(result_numbers{});
    if constexpr (kind != verb::reduce && of.size() > 1 && types::count_differentiable(result_numbers{}) == 1)
      return detail::with_split_result(f_, of);
    else if constexpr (of.size() == smooth_indices<typename types::results>::size()) return f_;
    else return detail::with_results(f_, of);
  }

  auto tangent_functor() const { return derived<forward_mode, decltype(differentiable()), By>{differentiable()}; }

  /// In `sw::reduce` and `sw::elementwise` the shape says it all.
  template <bool PerRow, class View>
  static auto in_rows(const View& view) {
    return detail::per_row_if<(PerRow && kind == verb::rowwise)>(view);
  }

  /// A tuple of the operands for a tensor that is shaped like that of `Arg`.
  template <class Arg, class Element>
  auto operands(tensor_role role, size_t number) const {
    const auto parts = detail::parts_of<Arg::parts, Element>(call_[role][number]);
    if constexpr (Arg::has(option::per_row) && Arg::parts == split::whole)
      return cstd::make_tuple(in_rows<true>(get<0>(parts)));
    else return parts;
  }

  auto state() const {
    if constexpr (types::saves_state())
      return cstd::make_tuple(state_view<const state_type<>>(call_[tensor_role::state][0]));
    else return tuple<>{};
  }

  template <int O>
  auto result([[maybe_unused]] size_t quantized_before) const {
    using Arg = typename types::template arg<O>;
    using Element = typename types::template stored<O>;
    if constexpr (is_quantized<typename Arg::rule>)
      return cstd::make_tuple(quantized_view<codec_t<typename Arg::rule>, false>{
          call_.quantized[(holds_codes<Args> + ...) + quantized_before]});
    else if constexpr (!Arg::has(option::list)) return operands<Arg, Element>(tensor_role::result, O);
    else
      return cstd::make_tuple(
          detail::typed_list<Element>(call_.lists[call_.lists.size() - result_numbers::size() + O]));
  }

  template <int... O>
  auto results(indices<O...>) const {
    return cstd::tuple_cat(result<O>(count_before<O, is_quantized<typename types::template arg<O>::rule>...>())...);
  }

  /// The results' tangents, which are written as `Written`; or with void, their gradients.
  template <class Written, int... O>
  auto of_results(tensor_role role, indices<O...>) const {
    return cstd::tuple_cat(of_result<Written, O>(role, count_before<O, types::template is_differentiable<O>...>())...);
  }

  template <class Written, int O>
  auto of_result([[maybe_unused]] tensor_role role, [[maybe_unused]] size_t number) const {
    using Element = cstd::conditional_t<cstd::is_void_v<Written>, const typename types::template rate<O>, Written>;
    if constexpr (types::template is_differentiable<O>)
      return operands<typename types::template arg<O>, Element>(role, number);
    else return tuple<>{};
  }

  template <int... A>
  auto tensor_tangents(indices<A...>) const {
    return cstd::tuple_cat(tangent_of<Args>(count_before<A, is_differentiable_arg<Args>...>(), ids_of<A>)...);
  }

  template <class Arg>
  auto tangent_of([[maybe_unused]] size_t number, [[maybe_unused]] size_t ids) const {
    if constexpr (!is_differentiable_arg<Arg>) return tuple<>{};
    else if constexpr (!Arg::has(option::gathered)) return operands<Arg, const precision>(tensor_role::tangent, number);
    else return cstd::make_tuple(detail::rows_of<const precision>(call_[tensor_role::tangent][number], call_, ids));
  }

  template <class Arg, bool WithSummed>
  static constexpr bool has_gradient = is_differentiable_arg<Arg> && (WithSummed || !is_summed<Arg>);

  template <bool WithSummed, int... A>
  auto tensor_gradients(indices<A...>) const {
    return cstd::tuple_cat(
        gradient_of<Args, WithSummed>(count_before<A, has_gradient<Args, WithSummed>...>(), ids_of<A>)...);
  }

  /// A tuple of the outputs for an argument's gradient, or an empty one.
  template <class Arg, bool WithSummed>
  auto gradient_of([[maybe_unused]] size_t number, [[maybe_unused]] size_t ids) const {
    if constexpr (has_gradient<Arg, WithSummed>) {
      using Element = typename Form::template held<typename Arg::rule>;
      const auto parts = detail::parts_of<Arg::parts, Element>(call_[tensor_role::parameter_gradient][number]);
      if constexpr (Arg::has(option::gathered) && sums_gradients) {
        const auto& [by, are_padded] = call_.ids[ids];
        const scattered_operand<view<Element>, any_view, last_rows> rows{get<0>(parts), 0, by, are_padded};
        return cstd::make_tuple(stridewise::reduced(sum, rows));
      } else if constexpr (!is_summed<Arg> || Form::is_compact || !sums_gradients) return parts;
      else
        return cstd::apply([](const auto&... each) { return cstd::make_tuple(stridewise::reduced(sum, each)...); },
                           parts);
    } else {
      return tuple<>{};
    }
  }

  const auto& along() const {
    if constexpr (has_segments)
      return *call_.segments;  // NOLINT(bugprone-unchecked-optional-access): the signature says so
    else return call_.along;
  }

  template <class G, class... Outputs, class Extras>
  void run(const G& g, const tuple<Outputs...>& outputs, const Extras& extras) const {
    const auto run_on = [&](const auto& where, const auto&... inputs) {
      constexpr bool is_compact = Form::is_compact || Form::variant == op_variant::wide;
      constexpr cstd::tuple tunings{&usual_tuning, &usual_compact_tuning};
      const auto& tune = *get<is_compact>(tunings);
      const output_list<Outputs...> list{outputs};
      if constexpr (kind == verb::elementwise) detail::run_elementwise(where, tune, g, list, inputs...);
      else if constexpr (kind == verb::reduce) detail::run_reduce(where, tune, g, along(), list, inputs...);
      else detail::run_rowwise(where, tune, g, along(), list, inputs...);
    };
    cstd::apply(
        [&](const auto&... inputs) {
          if (!call_.stream) return run_on(host_t{is_batch_invariant}, inputs...);
#ifdef STRIDEWISE_DETAIL_HAS_KERNELS
          run_on(call_.where(is_batch_invariant), inputs...);
#else
          fail("this operator was not compiled by nvcc, so it runs only on the CPU");
#endif
        },
        cstd::tuple_cat(inputs_, extras));
  }

  const op_call& call_;
  F f_;
  typename types::inputs inputs_;
};

}  // namespace stridewise::detail
