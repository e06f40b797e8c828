// Binds a verb's arguments: settles each operand's types by the load rules, and each reducer's. What comes out is the
// kernels' first argument. nvcc runs this on the host, and NVRTC reads it too.
#pragma once

#include "../autodiff/narrowed.hpp"
#include "../reducers/running.hpp"
#include "checks.hpp"

namespace stridewise::detail {

template <class Input>
struct precision_vote : cstd::conditional<is_quantized<Input>, float, unpaired_t<stored_t<without_per_row_t<Input>>>> {
};
template <class Seen, class Input>
struct precision_vote<cast_input<Seen, Input>>
    : cstd::conditional<is_view<Input> || is_quantized<Input> || is_gathered<Input>, unpaired_t<Seen>, void> {};

/// The precision that these inputs' views ask for, as what they are cast to.
template <class... Inputs>
using load_precision = precision_of<typename precision_vote<Inputs>::type...>;

/// The tuple of an output's element types.
template <class Output>
struct elements_in : type_tag<tuple<typename precision_vote<Output>::type>> {};
template <class T>
struct elements_in<pair_partner<T>> : type_tag<tuple<>> {};
template <class Reducer, class... Views>
struct elements_in<reduced_output<Reducer, Views...>> : type_tag<tuple<stored_t<Views>...>> {};

template <class... Inputs, class... Elements>
constexpr bool scalars_need_double(type_tag<tuple<Elements...>>) {
  const bool has_double_scalar = any_has_double_precision<Inputs...>;
  return any_has_double_precision<Elements...> || (has_double_scalar && (cstd::is_integral_v<Elements> && ...));
}

/// The views' precision. Where the only floating inputs are scalars, they lose nothing that the outputs could hold.
template <class... Inputs, class... Outputs>
auto call_precision(const tuple<const Outputs&...>&) {
  if constexpr (!(is_floating<Inputs> || ...) || (is_floating<typename precision_vote<Inputs>::type> || ...)) {
    return load_precision<Inputs...>{};
  } else {
    using Elements = decltype(cstd::tuple_cat(cstd::declval<typename elements_in<Outputs>::type>()...));
    return cstd::conditional_t<scalars_need_double<Inputs...>(type_tag<Elements>{}), double, float>{};
  }
}

template <class Input>
inline constexpr bool is_counter = is_one_of<Input, index_input, position_input>;

template <class Seen, class Input>
auto bind_input_as(const Input& input) {
  if constexpr (is_per_row<Input>) return uniform_input<stored_t<without_per_row_t<Input>>, Seen>{};
  else if constexpr (is_view<Input>) return array_input<stored_t<Input>, Seen>{};
  else if constexpr (is_quantized<Input>) return quantized_input<codec_t<Input>, Seen>{input.located};
  else if constexpr (is_gathered<Input>) return gathered_input<stored_t<Input>, Seen>{input.located};
  else if constexpr (is_segment_number<Input>) return segment_input<Seen>{input.located};
  else if constexpr (is_counter<Input>) return counter_input<Seen>{};
  else if constexpr (is_random<Input>) return philox_input<Seen>{input.key};
  else if constexpr (is_instance<Input, pair_partner>) return partner_input<Seen>{};
  else return scalar_input<Seen>{stridewise::convert<Seen>(input)};
}

template <class Precision, class Input>
auto bind_input(const Input& input) {
  using Stored = stored_t<without_per_row_t<Input>>;
  if constexpr (!cstd::is_void_v<Stored>)
    return detail::bind_input_as<paired_like<Stored, with_precision<unpaired_t<Stored>, Precision>>>(input);
  else if constexpr (is_quantized<Input>) return detail::bind_input_as<Precision>(input);
  else if constexpr (is_segment_number<Input>) return detail::bind_input_as<element_pair<int64_t>>(input);
  else if constexpr (is_counter<Input>) return detail::bind_input_as<int64_t>(input);
  else if constexpr (is_random<Input>) return detail::bind_input_as<uint32_t>(input);
  else return detail::bind_input_as<with_precision<Input, Precision>>(input);
}

template <class Precision, class Seen, class Input>
auto bind_input(const cast_input<Seen, Input>& cast) {
  return detail::bind_input_as<cstd::conditional_t<is_segment_number<Input>, element_pair<Seen>, Seen>>(cast.input);
}

template <class Precision, class T>
partner_input<with_precision<T, Precision>> bind_input(pair_partner<T>) {
  return {};
}

/// What a functor sees of these inputs.
template <class... Inputs>
using seen_t = tuple<
    unpaired_t<typename decltype(detail::bind_input<load_precision<Inputs...>>(cstd::declval<Inputs>()))::seen>...>;

template <class Tuple>
struct seen_in;
template <class... Inputs>
struct seen_in<tuple<Inputs...>> : type_tag<seen_t<Inputs...>> {};

template <class Precision, class Outputs, int First = 0, class F, class... Inputs>
auto bind_mapping(const F& f, const Inputs&... inputs) {
  using Bound = tuple<decltype(detail::bind_input<Precision>(inputs))...>;
  return mapping<cstd::decay_t<F>, Outputs, Bound, First>{f, Bound(detail::bind_input<Precision>(inputs)...)};
}

template <int O, class Output, bool = is_quantized<Output>, bool = is_scattered<Output>>
struct output_type : type_tag<array_output<O, stored_t<without_per_row_t<Output>>>> {};
template <int O, class Output>
struct output_type<O, Output, true, false> : type_tag<quantized_output<O, codec_t<Output>>> {};
template <int O, class Output>
struct output_type<O, Output, true, true>
    : type_tag<through_ids<quantized_output<O, codec_t<Output>>, repeats_t<Output>>> {};
template <int O, class Output>
struct output_type<O, Output, false, true>
    : cstd::conditional<cstd::is_same_v<repeats_t<Output>, reduced_rows>,
                        through_ids<array_output<O, stored_t<Output>>, reduced_rows>,
                        scattered_output<O, stored_t<Output>, repeats_t<Output>>> {};

/// The operand types of the outputs numbered `O`.
template <class... Outputs, int... O>
tuple<typename output_type<O, element_t<O, tuple<Outputs...>>>::type...> outputs_at(indices<O...>);

template <class... Outputs>
using stored_numbers =
    typename numbers_where<(is_view<Outputs> || is_quantized<Outputs> || is_scattered<Outputs>)...>::type;
template <class... Outputs>
using stored_outputs = decltype(detail::outputs_at<Outputs...>(stored_numbers<Outputs...>{}));
template <class... Outputs>
using row_outputs = decltype(detail::outputs_at<Outputs...>(typename numbers_where<is_per_row<Outputs>...>::type{}));

template <class Output>
gather_layout target_of([[maybe_unused]] const Output& output) {
  if constexpr (is_scattered<Output>) return output.target;
  else return {};
}

template <class Map, class Outputs, int... O>
void set_targets(Map& map, const Outputs& outputs, indices<O...>) {
  map.targets = {detail::target_of(get<O>(outputs))...};
}

template <class Accumulation, class Terms, class Reducer>
auto bind_outermost(const Reducer& reducer) {
  if constexpr (is_scan<Reducer>) return bind_scan<Accumulation, Terms>(reducer);  // or that of derived_scan.hpp
  else return reducer_binder<Accumulation, Terms>::make(reducer);
}

/// A reducer of `Terms`, with its `Views` and the inputs of its `.then` as the operands from number `First` on.
template <class LoadPrecision, class Terms, int First, class... Views, class Reducer, class... Extras, int... E>
auto bind_reducer(const Reducer& reducer, [[maybe_unused]] const tuple<Extras...>& extras, indices<E...>) {
  static_assert(!(holds<indexes, Extras> || ...), "Stridewise: .then takes views and scalars, and no sw::gathered");
  using Precision = precision_of<LoadPrecision, stored_t<Views>..., stored_t<Extras>...>;
  using Accumulation = accumulation<Precision, bits_where<!is_floating<stored_t<Views>>...>()>;
  auto inner = detail::bind_outermost<Accumulation, Terms>(reducer);
  auto operands = detail::bind_mapping<Precision, stored_outputs<Views...>, First>(pass_through{}, get<E>(extras)...);
  using Results = decltype(inner.finish(inner.identity(), 0, cstd::declval<typename decltype(operands)::arguments>()));
  static_assert(length_of<Results> == sizeof...(Views),
                "Stridewise: a reducer needs one output for each of its results");
  return bound_output<decltype(inner), decltype(operands)>{inner, operands};
}

template <class Precision, class Terms, int First, class... Views, class Reducer>
auto bind_reducer(const Reducer& reducer) {
  return detail::bind_reducer<Precision, Terms, First, Views...>(reducer, detail::extras_of(reducer),
                                                                 make_indices<extra_count<Reducer>>{});
}

template <class Precision, class Results, int First, int O, class Reducer, class... Views>
auto bind_reduced(const reduced_output<Reducer, Views...>& output) {
  static_assert(!is_scan<Reducer>, "Stridewise: sw::reduced takes no scan; use sw::scan");
  return detail::bind_reducer<Precision, Results, First, Views...>(output.reducer.of(pick<O>{}));
}

/// One reducer for all the reduced outputs from number `O` on, each of which takes its own member of `Results`.
template <class Precision, class Results, int First, int O = 0, class... Outputs>
auto bind_reduced([[maybe_unused]] const tuple<const Outputs&...>& outputs) {
  if constexpr (O == sizeof...(Outputs)) {
    return no_reducer{};
  } else if constexpr (!is_reduced<element_t<O, tuple<Outputs...>>>) {
    return detail::bind_reduced<Precision, Results, First, O + 1>(outputs);
  } else {
    auto first = detail::bind_reduced<Precision, Results, First, O>(get<O>(outputs));
    auto rest = detail::bind_reduced<Precision, Results, operands_through<decltype(first), 0>, O + 1>(outputs);
    if constexpr (cstd::is_same_v<decltype(rest), no_reducer>) return first;
    else return bound_pair<decltype(first), decltype(rest)>{first, rest};
  }
}

template <class Call, class Outputs, int... O>
auto with_layouts(const Call& call, [[maybe_unused]] const Outputs& outputs, indices<O...>) {
  if constexpr (sizeof...(O) == 0 || is_refused<Call>) return call;
  else return quantizing<Call, sizeof...(O)>{call, {get<O>(outputs).located...}};
}

/// A bound call with the layouts of its quantised outputs, if it has any.
template <class Call, class... Outputs>
auto with_layouts(const Call& call, const tuple<const Outputs&...>& outputs) {
  return detail::with_layouts(call, outputs, typename numbers_where<is_quantized<Outputs>...>::type{});
}

template <bool IsCompact, class Map, class Reducer>
auto bound_if_it_fits([[maybe_unused]] const Map& map, [[maybe_unused]] const Reducer& reducer) {
  if constexpr (check_state<Reducer>()) return bound_call<Map, Reducer, IsCompact>{map, reducer};
  else return refused{};
}

/// Only a derivative, or a run-time call with lists, has `PerRowInputs` in an elementwise call.
template <bool IsCompact, bool PerRowInputs = false, class F, class... Outputs, class... Inputs>
auto bind_elementwise(const F& f, const tuple<const Outputs&...>& outputs, const Inputs&... inputs) {
  if constexpr (!check_outputs<Outputs...>() ||
                !check_inputs<cstd::conditional_t<PerRowInputs, without_per_row_t<Inputs>, Inputs>...>()) {
    return refused{};
  } else {
    using Precision = decltype(detail::call_precision<Inputs...>(outputs));
    auto map = detail::bind_mapping<Precision, stored_outputs<Outputs...>>(f, inputs...);
    using Map = decltype(map);
    if constexpr (Map::scatters) detail::set_targets(map, outputs, stored_numbers<Outputs...>{});
    constexpr bool reduces = (is_reduced<Outputs> || ...);
    if constexpr (!check_functor<decltype(Map::f), typename Map::arguments, sizeof...(Outputs), reduces>())
      return refused{};
    else if constexpr (!reduces) return detail::with_layouts(bound_call<Map, no_reducer, IsCompact>{map, {}}, outputs);
    else
      return detail::with_layouts(
          detail::bound_if_it_fits<IsCompact>(
              map, detail::bind_reduced<Precision, results_t<Map>, term_operands<Map>>(outputs)),
          outputs);
  }
}

template <bool IsCompact, class F, class... Outputs, class... Inputs>
auto bind_rowwise(const F& f, const tuple<const Outputs&...>& outputs, const Inputs&... inputs);

template <bool IsCompact, bool PerRowInputs = false, class Reducer, class... Views, class... Inputs>
auto bind_reduce(const Reducer& reducer, const tuple<const Views&...>& outputs, const Inputs&... inputs) {
  if constexpr (keeps_top_k<Reducer>) {
    return detail::bind_rowwise<IsCompact>(reducer, outputs, inputs...);
  } else if constexpr (is_instance<Reducer, staged>) {
    static_assert(never<Reducer>, "Stridewise: sw::stages is the `reducer` of a row functor, for sw::rowwise");
    return refused{};
  } else if constexpr (!is_reducer<Reducer> || sizeof...(Views) == 0 || sizeof...(Inputs) == 0) {
    static_assert(never<Reducer>,
                  "Stridewise: sw::reduce takes where to run, a reducer, sw::axes or sw::all_axes, the outputs, and "
                  "one input or more");
    return refused{};
  } else if constexpr ((is_scattered<Views> || ...)) {
    static_assert(never<Reducer>,
                  "Stridewise: to reduce by ids, give sw::elementwise an sw::reduced of an sw::scattered");
    return refused{};
  } else if constexpr (!check_outputs<reduced_output<Reducer, Views...>>() ||
                       !check_inputs<cstd::conditional_t<PerRowInputs, without_per_row_t<Inputs>, Inputs>...>()) {
    return refused{};
  } else {
    using Precision = decltype(detail::call_precision<Inputs...>(outputs));
    auto map = detail::bind_mapping<Precision, tuple<>>(pass_through{}, inputs...);
    using Map = decltype(map);
    return detail::bound_if_it_fits<IsCompact>(
        map, detail::bind_reducer<Precision, results_t<Map>, term_operands<Map>, Views...>(reducer));
  }
}

/// Binds the stages that follow those that are `bound`.
template <class Precision, class Inputs, class F, class... Bound>
auto bind_stages([[maybe_unused]] const F& f, [[maybe_unused]] const Bound&... bound) {
  constexpr int stage = sizeof...(Bound);
  using Arguments = joined_t<finished_t<Bound>..., Inputs>;
  if constexpr (stage == stage_count<F>) {
    return bound_stages<Bound...>{tuple<Bound...>(bound...)};
  } else if constexpr (!detail::check_term<F, stage>(type_tag<Arguments>{})) {
    return refused{};
  } else {
    using Binder = reducer_binder<accumulation<Precision>, tuple_result_t<row_term<F, stage>, Arguments>>;
    return detail::bind_stages<Precision, Inputs>(f, bound..., Binder::make(get<stage>(detail::stages_of(f))));
  }
}

template <bool IsCompact, class Precision, class Map, class Stages, class... Outputs>
auto bind_row_outputs(const Map& map, const Stages& stages, const tuple<const Outputs&...>& outputs) {
  using F = decltype(Map::f);
  using Arguments = joined_t<typename Stages::results, typename Map::arguments>;
  if constexpr (!accepts<F, Arguments>) {
    static_assert(never<F>,
                  "Stridewise: a row functor's const operator() takes each result of its reducer, then each input");
    return refused{};
  } else if constexpr (!detail::check_result_count<F, sizeof...(Outputs)>(type_tag<Arguments>{})) {
    return refused{};
  } else {
    using RowOutputs = mapping<pass_through, row_outputs<Outputs...>, tuple<>, term_operands<Map>>;
    auto columns = detail::bind_reduced<Precision, tuple_result_t<F, Arguments>, RowOutputs::end>(outputs);
    if constexpr (!check_state<Stages>() || !check_state<decltype(columns)>()) return refused{};
    else
      return detail::with_layouts(
          bound_rows<Map, RowOutputs, Stages, decltype(columns), IsCompact>{map, stages, columns}, outputs);
  }
}

template <bool Selects, class... Outputs>
constexpr bool check_selected_outputs() {
  constexpr bool are_views = !Selects || (is_view<without_per_row_t<Outputs>> && ...);
  static_assert(are_views, "Stridewise: with sw::top_k or sw::cutoff, each output is a view or an sw::per_row");
  return are_views;
}

/// A top-k's state has k elements in each row, although operators pass every row functor's as an `sw::per_row`.
template <class Output>
const auto& as_kept(const Output& output) {
  if constexpr (is_per_row<Output> && is_placed_state<stored_t<without_per_row_t<Output>>>) return output.view;
  else return output;  // NOLINT(bugprone-return-const-ref-from-parameter)
}

template <bool IsCompact, class F, class... Outputs, int... O, class... Inputs>
auto bind_top_k(const F& f, const tuple<const Outputs&...>& outputs, indices<O...>, const Inputs&... inputs) {
  constexpr input_count<sizeof...(Inputs)> count;
  [[maybe_unused]] const auto rows = detail::bind_rowwise<IsCompact>(
      narrow(f, count), cstd::tie(detail::as_kept(get<O>(outputs))...), inputs..., position_input{});
  using Rows = cstd::decay_t<decltype(rows)>;
  if constexpr (is_refused<Rows>) {
    return refused{};
  } else {
    const auto top = narrow(unwrapped(f), count).top;
    constexpr uint64_t stored = (uint64_t{1} << Rows::map_type::output_count) - 1;
    return narrowing<Rows, cstd::decay_t<decltype(top)>, -1, stored, is_instance<F, saving_row>>{rows, top};
  }
}

template <bool IsCompact, class F, class... Outputs, class... Inputs>
auto bind_rowwise(const F& f, const tuple<const Outputs&...>& outputs, const Inputs&... inputs) {
  if constexpr (!check_row_functor<F, Inputs...>() || !check_outputs<without_per_row_t<Outputs>...>()) {
    return refused{};
  } else if constexpr (keeps_top_k<F>) {
    if constexpr (!check_selected_outputs<true, Outputs...>()) return refused{};
    else return detail::bind_top_k<IsCompact>(f, outputs, make_indices<sizeof...(Outputs)>{}, inputs...);
  } else {
    using Precision = decltype(detail::call_precision<Inputs...>(outputs));
    auto map = detail::bind_mapping<Precision, stored_outputs<Outputs...>>(f, inputs...);
    if constexpr (decltype(map)::scatters) detail::set_targets(map, outputs, stored_numbers<Outputs...>{});
    [[maybe_unused]] const auto stages = detail::bind_stages<Precision, typename decltype(map)::arguments>(f);
    using Stages = cstd::decay_t<decltype(stages)>;
    if constexpr (is_refused<Stages> || !check_selected_outputs<has_cutoff<Stages>, Outputs...>()) return refused{};
    else return detail::bind_row_outputs<IsCompact, Precision>(map, stages, outputs);
  }
}

}  // namespace stridewise::detail
