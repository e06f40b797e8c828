// Works out a bound call's facts from its types.
#pragma once

#include "../reducers/given_positions.hpp"
#include "call_facts.hpp"

namespace stridewise::detail {

template <class T>
inline constexpr type_facts facts_of_type{sizeof(T), alignof(T)};

template <class Reducer>
inline constexpr uint64_t groups_allowing_empty = Reducer::allows_empty;
template <class First, class Rest>
inline constexpr uint64_t groups_allowing_empty<bound_pair<First, Rest>> =
    groups_allowing_empty<First> | groups_allowing_empty<Rest> << 1U;

/// A bit for each group that goes through ids, or for each that does not.
template <class Reducer, bool AreScattered>
inline constexpr uint64_t groups_through_ids = 0;
template <class Inner, class Operands, bool AreScattered>
inline constexpr uint64_t groups_through_ids<bound_output<Inner, Operands>, AreScattered> =
    is_scattered<element_t<0, typename Operands::output_types>> == AreScattered;
template <class First, class Rest, bool AreScattered>
inline constexpr uint64_t groups_through_ids<bound_pair<First, Rest>, AreScattered> =
    groups_through_ids<First, AreScattered> | groups_through_ids<Rest, AreScattered> << 1U;

template <class Reducer>
constexpr reducer_facts facts_of_reducer() {
  constexpr uint64_t scattered = groups_through_ids<Reducer, true>;
  if constexpr (cstd::is_same_v<Reducer, no_reducer>) return {};
  else
    return {sizeof(typename Reducer::state), Reducer::needs_positions, groups_allowing_empty<Reducer>, scattered,
            scattered != 0 && groups_through_ids<Reducer, false> == 0};
}

template <class Reducer>
constexpr void add_groups(call_facts& facts, type_tag<Reducer>) {
  if (facts.groups < max_tiled_groups) facts.group_bytes[facts.groups] = sizeof(typename Reducer::state);
  facts.groups += cstd::is_same_v<Reducer, no_reducer> ? 0 : 1;
}

template <class First, class Rest>
constexpr void add_groups(call_facts& facts, type_tag<bound_pair<First, Rest>>) {
  detail::add_groups(facts, type_tag<First>{});
  detail::add_groups(facts, type_tag<Rest>{});
}

template <class Map, class Reducer, class = void>
inline constexpr bool never_multiplies = false;
template <class Inputs, class Leaf, class T, class Operands>
inline constexpr bool
    never_multiplies<mapping<pass_through, tuple<>, Inputs>, bound_output<bound_leaf<Leaf, T>, Operands>,
                     cstd::void_t<typename Leaf::never_multiplies>> = true;

template <class Reducer>
using saved_by_t = typename Reducer::saved;

/// Outputs have negative numbers.
template <class Operand>
constexpr void add_operand(call_facts& facts, int input) {
  facts.has_random_bits |= is_instance<Operand, philox_input>;
  facts.prepares_ids |= is_instance<Operand, segment_input>;
  if constexpr (is_scattered<Operand>) {
    facts.scatters = true;
    facts.prepares_ids |= cstd::is_same_v<repeats_t<Operand>, last_rows>;
  }
  if constexpr (is_instance<Operand, uniform_input>) {
    facts.uniform_inputs |= uint64_t{1} << input;
    facts.all_uniform_inputs += sizeof(typename Operand::seen);
  } else if constexpr (is_quantized<Operand> || is_instance<Operand, quantized_input>) {
    facts.quantizes |= input < 0;
    facts.add_array(1, input < 0);
  } else if constexpr (is_instance<Operand, gathered_input> || is_scattered<Operand>) {
    facts.gathers |= input >= 0;
    facts.add_array(sizeof(typename Operand::element), input < 0);
  } else if constexpr (!cstd::is_void_v<typename Operand::stored>) {
    facts.stores_numbers |= input < 0 && !is_instance<typename Operand::stored, saved_state>;
    facts.add_array(sizeof(typename Operand::stored), input < 0);
  }
}

/// A scan's results and the inputs of its `.then` move in packs too.
template <class Map, class Operands, int... I, int... K>
constexpr void add_scan(call_facts& facts, unsigned options, indices<I...>, indices<K...>) {
  facts.scans = true;
  facts.scans_backward = (options & scan_option::reversed) != 0;
  const auto seen = [](auto input) {
    using Input = typename decltype(input)::type;
    return is_instance<Input, scalar_input> || is_instance<Input, partner_input> ? 0 : sizeof(typename Input::seen);
  };
  facts.seen_inputs = (0 + ... + seen(type_tag<typename Map::template operand_type<I>>{}));
  (detail::add_operand<typename Operands::template operand_type<Operands::first_output + K>>(
       facts, K - Operands::output_count),
   ...);
}

template <class Results, class Output>
constexpr void add_position_output(position_facts& facts, const given_positions& given, size_t operand) {
  int bits = 0;
  if constexpr (!cstd::is_void_v<typename Output::stored>)
    bits = position_bits<Results, Output::result, unpaired_t<typename Output::stored>>(given.results);
  else if constexpr (!is_quantized<Output>)
    bits = position_bits<Results, Output::result, unpaired_t<typename Output::element>>(given.results);
  if (bits == 0 || operand >= max_operands) return;
  facts.bits[operand] = static_cast<uint8_t>(bits);
  facts.per_term = larger(facts.per_term, given.per_term);
}

template <class Results, class F, class... Outputs, class Inputs, int First>
constexpr void add_position_outputs(position_facts& facts, const given_positions& given,
                                    type_tag<mapping<F, tuple<Outputs...>, Inputs, First>>) {
  [[maybe_unused]] size_t operand = First;
  (detail::add_position_output<Results, Outputs>(facts, given, operand++), ...);
}

template <class Other>
constexpr void add_positions(position_facts&, type_tag<Other>) {}

template <class Inner, class Operands>
constexpr void add_positions([[maybe_unused]] position_facts& facts, type_tag<bound_output<Inner, Operands>>) {
  using Extras = typename Operands::arguments;
  if constexpr (Inner::needs_positions)
    detail::add_position_outputs<finished_t<Inner, Extras>>(facts, positions_of<Inner, Extras>, type_tag<Operands>{});
}

template <class First, class Rest>
constexpr void add_positions(position_facts& facts, type_tag<bound_pair<First, Rest>>) {
  detail::add_positions(facts, type_tag<First>{});
  detail::add_positions(facts, type_tag<Rest>{});
}

template <class Rows>
constexpr void add_row_positions(position_facts& facts) {
  using Stages = typename Rows::reducer_type;
  using Map = typename Rows::map_type;
  if constexpr (Stages::needs_positions || selection_of<Rows>.narrows) {
    using Results = tuple_result_t<decltype(Map::f), joined_t<typename Stages::results, typename Map::arguments>>;
    given_positions given = positions_of<Stages>;
    if (selection_of<Rows>.narrows) given.results = ~uint64_t{0};
    detail::add_position_outputs<Results>(facts, given, type_tag<Map>{});
    detail::add_position_outputs<Results>(facts, given, type_tag<typename Rows::row_outputs>{});
  }
  detail::add_positions(facts, type_tag<typename Rows::columns_type>{});
}

template <class Call, int... K>
constexpr call_facts find_facts(indices<K...>) {
  using Bound = bound_t<Call>;
  using Map = map_of<Call>;
  call_facts facts;
  facts.call = facts_of_type<Call>;
  facts.member_values = facts_of_type<typename Call::member_values>;
  using Reducer = typename Bound::reducer_type;
  if constexpr (compiles<saved_by_t, Reducer>) facts.saved_row = facts_of_type<typename Reducer::saved>;
  facts.reducer = detail::facts_of_reducer<Reducer>();
  if constexpr (Bound::has_rows) {
    facts.reducer.stages = Reducer::count;
    facts.row_results_bytes = sizeof(typename Reducer::results);
    detail::add_groups(facts, type_tag<typename Bound::columns_type>{});
    detail::add_row_positions<Bound>(facts.positions);
  }
  detail::add_positions(facts.positions, type_tag<Reducer>{});
  facts.operands = Bound::operand_count;
  facts.columns = detail::facts_of_reducer<typename Bound::columns_type>();
  facts.prepares_ids = facts.merged().scattered != 0;
  facts.mapped = Map::end;
  facts.selection = selection_of<Bound>;
  facts.per_row_inputs = per_row_inputs_of<decltype(Map::f)>;
  facts.is_compact = Bound::is_compact;
  facts.never_multiplies = never_multiplies<Map, Reducer>;
  (detail::add_operand<typename Map::template operand_type<K>>(facts, K - Map::first_input), ...);
  if constexpr (compiles<scan_options_t, Reducer>) {
    using Operands = decltype(Reducer::operands);
    detail::add_scan<Map, Operands>(facts, Reducer::scan_options, indices<K...>{},
                                    make_indices<Operands::end - Operands::first_output>{});
  }
  return facts;
}

template <class Call>
inline constexpr call_facts facts_of = detail::find_facts<Call>(make_indices<map_of<Call>::end>{});

}  // namespace stridewise::detail
