// All that a driver knows of a call's types, and the widths that its kernels are compiled with.
#pragma once

#include "bound_call.hpp"
#include "kernel_kind.hpp"
#include "sizes.hpp"

namespace stridewise::detail {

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

/// Of the outputs that take positions, and are too narrow for some.
struct position_facts {
  int64_t per_term = 0;             // 0 if there is none
  uint8_t bits[max_operands] = {};  // that each operand has for them, or else 0
};

struct call_facts {
  type_facts call;
  type_facts member_values;  // the scalars of one member of the lists
  type_facts saved_row;      // what a stage that is a pass of its own gives
  reducer_facts reducer;
  reducer_facts columns;
  selection_facts selection;
  position_facts positions;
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
    const int most = has_random_bits ? 4 : 8;  // each place then holds a counter too
    return static_cast<int>(floor_pow2(smaller(smaller(16 / pack, most), 64 / (pack * larger(all_inputs, 1)))));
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

}  // namespace stridewise::detail
