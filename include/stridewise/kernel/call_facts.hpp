// All that a driver knows of a call's types, and the widths that its kernels are compiled with.
#pragma once

#include "../reducers/running.hpp"
#include "bound_call.hpp"

namespace stridewise::detail {

constexpr int64_t ceil_div(int64_t a, int64_t b) {
  return (a + b - 1) / b;
}

constexpr int64_t round_up(int64_t a, int64_t multiple) {
  return ceil_div(a, multiple) * multiple;
}

/// 0 at least.
constexpr uint32_t floor_log2(int64_t n) {
  uint32_t log = 0;
  while (n >> log > 1) ++log;
  return log;
}

constexpr int64_t floor_pow2(int64_t n) {
  return int64_t{1} << floor_log2(n);
}

constexpr int64_t ceil_pow2(int64_t n) {
  return floor_pow2(2 * n - 1);
}

// NVRTC has no <algorithm>.
constexpr int64_t smaller(int64_t a, int64_t b) {
  return a < b ? a : b;
}

constexpr int64_t larger(int64_t a, int64_t b) {
  return a < b ? b : a;
}

enum class kernel_kind : uint8_t {
  general,           // an element at a time
  packed,            // aligned packs along the fastest axis
  packed_columns,    // the same, where a reduction keeps that axis
  ragged_columns,    // the same, with packs that are not aligned
  invariant,         // packs along the last axis, wherever they lie
  strips,            // packs across rows that are not innermost, whose results a thread keeps
  tiled,             // through shared memory
  tiled_short,       // the same, where a tile holds every term of many results
  tiled_rows,        // the same, with a map after the reduction
  tiled_groups,      // the same, with a walk for each group of reduced outputs
  rows,              // a fused reduction and map
  rows_and_columns,  // the same, with outputs that are reduced over the rows
  general_blocks,    // a map with quantised outputs: by the element,
  packed_blocks,     // in blocks along the fastest axis,
  tiled_blocks,      // and in any others
  segments,          // a map or a reduction along segments, or along ids that have been sorted: by the element,
  packed_segments,   // and in packs across them
  ids,               // a step in sorting or checking those
  scan,              // by the element,
  packed_scan,       // in packs along the rows,
  column_scan,       // and in packs across them
  selection,         // a row call with a top-k or a cutoff: by the element,
  packed_selection,  // and in packs
  merge,             // of the states that several blocks left
  list,
  strided_list,
  merge_list,  // the last
};

inline constexpr int kernel_kinds = static_cast<int>(kernel_kind::merge_list) + 1;

/// What a call's argument types say of the kernels that it can use, beyond its bound call.
enum class call_form : uint8_t { arrays, one_result, lists, segments };

struct type_facts {
  int64_t bytes = 0;
  int64_t alignment = 1;
};

struct reducer_facts {
  int64_t state_bytes = 0;  // 0 if there is no reducer
  bool needs_positions = false;
  uint64_t allows_empty = 0;  // a bit for each group of outputs,
  uint64_t scattered = 0;     // and for each that goes through ids
  bool only_scatters = false;
  int stages = 1;  // of a row, whose state is the largest of theirs
};

struct call_facts {
  type_facts call;
  type_facts member_values;  // the scalars of one member of the lists
  type_facts saved_row;      // what a stage that is a pass of its own gives
  reducer_facts reducer;
  reducer_facts columns;
  selection_facts selection;
  int groups = 0;                              // of a row call's reduced outputs
  int64_t group_bytes[max_tiled_groups] = {};  // of the first groups' own states
  int64_t row_results_bytes = 0;               // of all the stages
  int operands = 0;
  int mapped = 0;               // the operands before the counters
  uint64_t per_row_inputs = 0;  // a bit for each that the functor needs to be the same along a row
  uint64_t uniform_inputs = 0;  // and for each that is read once for a row
  bool is_compact = false;
  bool has_random_bits = false;
  bool quantizes = false;
  bool gathers = false;
  bool scatters = false;      // an output of the mapping
  bool prepares_ids = false;  // it sorts some, or checks offsets, before its own kernels
  bool scans = false;
  bool scans_backward = false;
  bool stores_numbers = false;    // and not only states
  bool never_multiplies = false;  // it is a plain sum or extreme of its input

  // The element sizes of the mapping's operands in memory; 0 where it has none.
  int64_t widest_output = 0;
  int64_t widest_input = 0;
  int64_t narrowest_input = 0;
  int64_t all_inputs = 0;
  int64_t all_uniform_inputs = 0;  // which are left out of those
  int64_t seen_inputs = 0;         // the registers' bytes that a scan holds of them

  constexpr void add_array(int64_t size, bool is_output) {
    int64_t& widest = is_output ? widest_output : widest_input;
    widest = larger(widest, size);
    if (is_output) return;
    narrowest_input = all_inputs == 0 ? size : smaller(narrowest_input, size);
    all_inputs += size;
  }

  /// Elements in a pack. Stores get one chunk a thread, since half-written sectors are slow;
  /// an input may take two, which the L1 cache joins.
  constexpr int pack() const {
    const int64_t pace = widest_output > 0 ? widest_output : narrowest_input;
    if (is_compact) return 1;
    return pace == 0 ? 4 : static_cast<int>(floor_pow2(chunk_bytes / larger(pace, ceil_div(widest_input, 2))));
  }

  /// A pack across results needs a state for each element, in registers.
  constexpr int column_pack() const { return static_cast<int>(smaller(pack(), floor_pow2(128 / reducer.state_bytes))); }

  constexpr bool is_stage_pass() const { return saved_row.bytes > 0; }

  /// A strip also has the uniform inputs of each element there. It is 1 if the call has no use for strips.
  constexpr int strip_pack() const {
    if ((uniform_inputs == 0 && !is_stage_pass()) || scatters) return 1;
    return static_cast<int>(smaller(pack(), floor_pow2(160 / (all_uniform_inputs + reducer.state_bytes))));
  }

  /// A thread keeps the same for each column of a segment.
  constexpr int segment_pack() const {
    return static_cast<int>(smaller(pack(), floor_pow2(128 / larger(all_uniform_inputs + reducer.state_bytes, 1))));
  }

  /// A thread of a scan has a few states for each column, and holds its steps' inputs in 32 registers.
  constexpr int scan_column_pack() const {
    return static_cast<int>(smaller(pack(), floor_pow2(32 / reducer.state_bytes)));
  }
  constexpr int scan_unroll(int pack) const {
    return static_cast<int>(smaller(floor_pow2(128 / larger(pack * seen_inputs, reducer.state_bytes + 8)), 8));
  }

  /// A top-k stores single elements. A thread of a selection has 16 keys at a time, in 16 registers of inputs.
  constexpr int selection_pack() const {
    if (!selection.narrows) return pack();
    return is_compact || selection.state_input >= 0
               ? 1
               : static_cast<int>(floor_pow2(chunk_bytes / larger(widest_input, 1)));
  }
  constexpr int selection_unroll(int pack) const {
    return static_cast<int>(floor_pow2(smaller(smaller(16 / pack, 8), 64 / (pack * larger(all_inputs, 1)))));
  }

  /// A stage's pass leaves these to the strips, which it needs anyway.
  constexpr bool has_packed_columns() const { return column_pack() > 1 && !is_stage_pass(); }

  constexpr bool has_ragged_columns() const {
    return column_pack() > 1 && widest_output == 0 && (!is_stage_pass() || uniform_inputs == 0);
  }

  constexpr bool has_invariant_packs() const { return pack() > 1 && widest_output == 0; }

  /// Whether the kernels that take packs of columns give the general one's bits.
  constexpr bool has_invariant_columns() const { return never_multiplies && unroll() == general_unroll; }

  /// A row is copied a chunk of its narrowest input at a time, at most. A pack that is quantised has so much to work
  /// out for itself that two are better.
  constexpr int row_pack() const {
    return static_cast<int>(
        smaller(pack(), floor_pow2((quantizes ? 2 : 1) * chunk_bytes / larger(narrowest_input, 1))));
  }

  /// In a tile, narrower packs suit more row lengths.
  constexpr int tiled_row_pack() const { return static_cast<int>(smaller(row_pack(), 4)); }

  /// Whether it has reduced outputs, and they let its rows stay on the chip.
  constexpr bool reduces_on_chip() const {
    return columns.state_bytes > 0 && !columns.needs_positions && columns.scattered == 0 && !is_compact && !quantizes;
  }

  /// More operands would not fit that kernel's parameters.
  constexpr bool has_tiled_groups() const { return reduces_on_chip() && groups <= max_tiled_groups && operands <= 24; }

  /// A thread's packs of a row, for whose columns it keeps states in 64 registers at most; 0 if it cannot.
  constexpr int column_packs() const {
    if (!reduces_on_chip()) return 0;
    const int64_t for_states = 256 / (row_pack() * round_up(columns.state_bytes, 4));
    const int64_t for_slots = floor_pow2(384 / (row_pack() * larger(all_inputs, 1)));  // more would seldom fit
    return static_cast<int>(smaller(smaller(for_states, for_slots), smaller(32 / row_pack(), 8)));
  }

  /// Packs that a thread keeps in flight. A map wants few: DRAM does best when the blocks stay in order.
  /// The exceptions are random bits, where two packs share the work of setting up, and whatever waits for ids.
  constexpr int unroll() const {
    if (reducer.state_bytes > 0) return pack() * all_inputs <= 2 * chunk_bytes ? 4 : 2;
    const bool waits = (gathers || scatters) && pack() * all_inputs <= 2 * chunk_bytes;
    return has_random_bits || waits || pack() * all_inputs < chunk_bytes ? 2 : 1;
  }

  /// Single elements, steps of a strip, or states, that a thread keeps in flight.
  static constexpr int general_unroll = 4;
  static constexpr int strip_unroll = 4;
  static constexpr int segment_unroll = 4;
  static constexpr int tiled_map_unroll = 4;
  static constexpr int tiled_reduce_unroll = 8;
  constexpr int merge_unroll() const { return static_cast<int>(larger(2, smaller(128 / merged().state_bytes, 16))); }

  /// The elements of a thread in a tile that is quantised.
  static constexpr int patch_columns = 8;
  static constexpr int patch_rows = 8;

  /// The reducer whose states wait in scratch for a merge.
  constexpr const reducer_facts& merged() const { return columns.state_bytes > 0 ? columns : reducer; }
};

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
  }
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
