// Decides whether rows stay on the chip, and who holds which part of them.
#pragma once

#include "invariant_plan.hpp"

namespace stridewise::detail {

struct row_plan : map_plan, merge_plan {
  int64_t lanes = 1;      // the threads of a segment
  int64_t row_lanes = 1;  // and those of a row, in all its blocks
  ragged_rows ragged;
  per_operand<operand_staging> staging;
};

/// Whether an operand runs through a row with one stride, though the row may have several axes.
inline bool is_evenly_spaced(const problem& p, const operand& each) {
  int64_t reached = each.strides[0];
  for (int axis = 0; axis < p.rank; ++axis) {
    if (!contains(p.reduced, axis)) continue;
    if (each.strides[axis] != reached) return false;
    reached *= p.extents[axis];
  }
  return true;
}

/// `phase` is the operand whose addresses say where the packs start, if the rows are ragged.
inline bool has_whole_packs(const problem& p, const operand& each, const operand* phase, int pack) {
  return each.strides[0] == each.size && is_evenly_spaced(p, each) &&
         (phase ? is_in_phase(p, each, *phase, pack) : is_packable(p, each, pack));
}

/// How many rows in a row read the same elements of an operand.
inline int64_t sharing_rows(const problem& p, const operand& each) {
  const axis_set moving = p.axes_of(each) & p.kept();
  return p.volume(p.kept() & ((moving & -moving) - 1));
}

inline bool is_reduced_output(const operand& each) {
  return each.kind == role::output && each.group > 0;
}

/// The axes along which any reduced output moves.
inline axis_set axes_of_reduced_outputs(const problem& p) {
  axis_set axes = 0;
  for (const operand& each : p.operands) axes |= is_reduced_output(each) ? p.axes_of(each) : 0;
  return axes;
}

inline bool has_packs_in_rows(const operand& each) {
  return each.has_whole_shape() && !each.is_uniform;
}

inline staging_mode choose_staging(const problem& p, const row_tuning& tune, const operand& each, const operand* phase,
                                   int pack) {
  if (!has_packs_in_rows(each)) return staging_mode::no;
  if (each.kind == role::output)
    return has_whole_packs(p, each, phase, pack) ? staging_mode::no : staging_mode::by_element;
  const bool is_underaligned = pack == 1 && each.alignment < access_width(each.size);
  if (is_underaligned || !has_whole_packs(p, each, phase, pack)) return staging_mode::by_element;
  const int64_t sharing = sharing_rows(p, each);
  const bool is_shared = p.results > tune.uncached_rows && sharing >= std::min(p.results, tune.min_sharing_rows);
  return is_shared && p.terms * each.size <= tune.cached_row_bytes ? staging_mode::no : staging_mode::copied;
}

/// The slots come after the exchange. A copy is much slower if it takes a sector of global memory to two of shared
/// memory.
inline int64_t first_slot(int64_t warps, const reducer_facts& reducer) {
  return round_up(exchange_bytes(warps, reducer), 128);
}

struct slot_bytes {
  int64_t taken = 0;

  // What choices go by. Batch-invariant ones must hold for any layout, in which every operand may need slots.
  int64_t counted = 0;
};

/// Lays out a block's slots for the inputs or the outputs, from byte `first` on.
inline slot_bytes lay_out_slots(const problem& p, row_plan& plan, role kind, int64_t first) {
  const int64_t threads = plan.shape.threads;
  const int64_t thread_packs = ceil_div(p.terms / plan.pack, plan.lanes);
  slot_bytes all;
  for (const operand& each : p.operands) {
    if (each.kind != kind) continue;
    operand_staging& staging = plan.staging[p.number_of(each)];
    const int64_t bytes = each.size * plan.pack;
    const bool is_staged = staging.mode != staging_mode::no;
    const bool is_constant = each.strides[0] == 0 && is_evenly_spaced(p, each);
    staging.base = static_cast<uint32_t>(first + all.taken);
    staging.bytes = static_cast<uint32_t>(bytes);
    staging.advance = static_cast<uint32_t>(is_constant ? 0 : bytes * (is_staged ? threads : plan.lanes));
    if (is_staged) all.taken += bytes * threads * (is_constant ? 1 : thread_packs);
    if (has_packs_in_rows(each)) all.counted += bytes * threads * thread_packs;
  }
  if (!p.is_invariant()) all.counted = all.taken;
  return all;
}

/// The operand by whose addresses the packs are laid out, if it has them: the narrowest output, else the largest input.
inline const operand* find_row_lead(const problem& p, int pack) {
  const operand* lead = find_lead(p.operands);
  for (const operand& each : p.operands) {
    if (is_stored(each) && each.size < lead->size) lead = &each;
  }
  return lead && lead->size * pack <= chunk_bytes ? lead : nullptr;
}

/// The most threads that share a block of a quantised output. It is 0 if a warp's packs of a row cannot hold some
/// block.
inline int64_t block_lanes(const problem& p, int pack) {
  int64_t most = 1;
  for (const operand& each : p.operands) {
    if (!is_quantized_output(each)) continue;
    const int64_t lanes = each.quantized->lanes_of_line(each.strides[0], pack);
    if (lanes == 0 || lanes > 32 || pack == 1 || p.extents[0] % pack != 0) return 0;
    most = std::max(most, lanes);
  }
  return most;
}

/// Decides where a row's packs lie and how each input is staged. Nothing, if the layout needs two passes.
inline std::optional<row_plan> plan_staging(const problem& p, const row_tuning& tune, int pack) {
  if (p.results == 0 || !contains(p.reduced, 0) || p.terms < pack || p.terms >= 1 << 30) return std::nullopt;
  const bool is_narrow = has_narrow_index(p, p.reduced, pack) && has_narrow_index(p, p.kept(), 1);
  if (p.is_invariant()) require_narrow_index(p, is_narrow && p.results < 1 << 30);
  if (!is_narrow || block_lanes(p, pack) == 0) return std::nullopt;

  // The outputs set where the packs lie, and an input that disagrees is gathered. In a batch-invariant call the packs
  // start with the row, and an output that disagrees is scattered.
  const operand* const lead = find_row_lead(p, pack);
  const bool is_ragged =
      !p.is_invariant() && !any_of(p.operands, is_quantized_output) &&
      (p.extents[0] % pack != 0 || (lead && lead->strides[0] == lead->size && !is_packable(p, *lead, pack)));
  if (is_ragged && (p.reduced != 1 || !lead || !is_in_phase(p, *lead, *lead, pack))) return std::nullopt;
  const operand* const phase = is_ragged ? lead : nullptr;
  row_plan plan;
  for (const operand& each : p.operands) {
    if (each.alignment > chunk_bytes || (each.is_counter() && !is_evenly_spaced(p, each))) return std::nullopt;
    const staging_mode mode = choose_staging(p, tune, each, phase, pack);
    if (is_stored(each) && mode != staging_mode::no && !p.is_invariant()) return std::nullopt;
    plan.staging.add(mode, 0U, 0U, 0U);
  }
  plan.kernel = kernel_kind::rows;
  plan.pack = pack;
  if (is_ragged) plan.ragged = ragged_by(p, *lead);
  return plan;
}

/// The most that a block of rows takes, where one may ask for `shared_bytes`. It leaves room for a second on the SM,
/// which computes while the first waits.
inline int64_t most_row_bytes(int64_t shared_bytes) {
  constexpr int64_t reserved = 1 << 10;  // by CUDA, for each block
  return std::max(default_shared_bytes, (shared_bytes - reserved) / 2);
}

/// Gives the lanes of a row's segments their blocks. Rows share a block only if their lanes are a power of two.
inline void lay_out_blocks(const row_tuning& tune, int largest_cluster, row_plan& plan) {
  const int64_t used = plan.segments * plan.lanes;
  plan.row_lanes = used < 32 ? floor_pow2(2 * used - 1) : round_up(used, 32);
  const int64_t blocks = ceil_div(used, tune.max_threads);
  const bool rounds_down = 2 * blocks <= 3 * floor_pow2(blocks);  // other clusters leave more SMs without a block
  plan.shape.cluster = static_cast<int>(std::min<int64_t>(rounds_down ? floor_pow2(blocks) : blocks, largest_cluster));
  plan.shape.threads = round_up(ceil_div(used, plan.shape.cluster), 32);
  if (plan.shape.cluster > 1) plan.row_lanes = plan.shape.cluster * plan.shape.threads;
  else if (plan.row_lanes == floor_pow2(plan.row_lanes))
    plan.shape.threads = std::max(plan.row_lanes, tune.min_threads);
}

/// The inputs that all the rows share, and that each gathers anew.
inline int64_t count_gathered_again(const problem& p, const row_plan& plan) {
  return std::count_if(p.operands.begin(), p.operands.end(), [&](const operand& each) {
    return plan.staging[p.number_of(each)].mode == staging_mode::by_element && p.axes_of(each) != 0 &&
           sharing_rows(p, each) == p.results;
  });
}

/// Gathered inputs take slots too, so a thread with more packs would leave an SM too few warps.
inline int64_t lanes_for(int64_t packs, bool gathers, const call_facts& facts, const row_tuning& tune) {
  if (facts.quantizes) return packs / tune.quantizing_thread_packs;
  const bool is_busy =
      !gathers && (facts.reducer.state_bytes > tune.light_state_bytes ||
                   facts.row_pack() * (facts.all_inputs + facts.widest_output) < tune.light_pack_bytes);
  return std::min(packs / tune.thread_packs, is_busy ? std::max<int64_t>(packs / tune.busy_thread_packs, 32) : packs);
}

/// The rows of `p` are the segments, of which so many make up each of the call's. Nothing, if they do not fit.
inline std::optional<row_plan> plan_lanes(const problem& p, row_plan plan, int64_t segments, const planning& given,
                                          const row_tuning& tune, int largest_cluster, int64_t most_bytes) {
  const int pack = plan.pack;
  plan.segments = segments;

  // Few lanes spend least on merging. More are added until their slots leave room for other blocks, and
  // while the GPU has threads to spare.
  const int64_t packs = p.terms / pack;
  const int64_t for_sectors = std::min<int64_t>(packs, packs < 8 ? 2 : 4);
  const bool splits_sectors = plan.ragged.operand >= 0 || packs % 2 == 1;  // which wider reads make up for
  const int64_t for_ends = splits_sectors ? std::min<int64_t>(2 * packs / tune.ragged_pair_packs, 32) : 1;
  const int64_t least = std::max({for_sectors, for_ends, block_lanes(p, pack)});
  const bool is_costly = segments > 1 || given.facts.reduces_on_chip();
  const int64_t most = is_costly ? floor_pow2(std::max(packs / tune.segment_thread_packs, least)) : packs;
  const bool gathers = !p.is_invariant() && count_gathered_again(p, plan) > 0;
  const int64_t wanted = std::min({lanes_for(packs, gathers, given.facts, tune), tune.max_threads / segments, most});
  plan.lanes = floor_pow2(std::max(wanted, least));
  for (;; plan.lanes *= 2) {
    lay_out_blocks(tune, largest_cluster, plan);
    const int64_t first = first_slot(std::max(plan.row_lanes, plan.shape.threads) / 32, given.facts.reducer);
    const slot_bytes outputs = lay_out_slots(p, plan, role::output, first);
    const slot_bytes inputs = lay_out_slots(p, plan, role::input, first + outputs.taken);
    plan.shape.shared_bytes = first + outputs.taken + inputs.taken;
    const int64_t counted = first + outputs.counted + inputs.counted;
    const bool is_last_alone = plan.shape.cluster == 1 && 2 * plan.row_lanes > tune.max_threads;
    const int64_t usual_room =
        std::max(tune.block_bytes, is_last_alone ? std::min(tune.lone_block_bytes, most_bytes) : 0);
    const int64_t room = packs <= plan.lanes * tune.unspread_packs ? most_bytes : usual_room;
    const bool needs_room = counted > room && plan.row_lanes < tune.max_threads * largest_cluster;
    const bool has_spare = 2 * plan.lanes * p.results <= given.device.sm_count * tune.busy_threads &&
                           2 * plan.row_lanes <= max_row_threads * largest_cluster;
    if (plan.lanes < most && (needs_room || has_spare)) continue;
    if (counted > most_bytes) return std::nullopt;
    break;
  }
  const int64_t rows = p.results / segments;
  plan.shape.grid = ceil_div(rows * plan.row_lanes, plan.shape.threads);
  if (p.is_invariant()) require_narrow_index(p, plan.shape.grid <= given.tune.max_grid);
  if (plan.shape.threads > max_row_threads || plan.shape.grid > given.tune.max_grid) return std::nullopt;

  if (given.facts.reduces_on_chip()) {
    plan.finished = p.reduced;
    plan.splits = ceil_div(plan.lanes, 32);
    plan.scratch_bytes = ceil_div(most, 32) * p.results * given.facts.columns.state_bytes;  // the same on any GPU
    if (plan.scratch_bytes > scratch_limit(p, given.tune)) return std::nullopt;
  }
  return plan;
}

/// Where rows have several axes, some operand is not evenly spaced along them. It is along each segment.
inline bool has_good_segments(const problem& p, const planning& given) {
  return !p.is_invariant() && p.reduced > 1 && p.terms > 0 && p.terms < 1 << 30 &&
         p.extents[0] >= given.tune.rows.min_segment_packs * given.facts.row_pack();
}

inline bool is_large(const problem& p, const row_tuning& tune) {
  return p.terms >= tune.min_streamed_terms && (p.is_invariant() || p.results * p.terms >= tune.min_streamed_elements);
}

/// With one stage and nothing to map, nothing need be staged, and the reduction's kernel spends less on a long row.
inline bool is_streamed(const problem& p, const planning& given) {
  const call_facts& facts = given.facts;
  return is_large(p, given.tune.rows) && facts.reducer.stages == 1 && facts.columns.state_bytes == 0 &&
         !facts.quantizes && !any_of(p.operands, is_stored);
}

/// Gathering a weight and a bias for each long row takes longer than reading the row again.
inline bool gathers_too_much(const problem& p, const planning& given, const row_plan& plan) {
  return !p.is_invariant() && is_large(p, given.tune.rows) && count_gathered_again(p, plan) > 1;
}

/// Nothing, if the rows must take two passes. A row's axes come first.
inline std::optional<row_plan> plan_rows(const problem& p, const planning& given, int largest_cluster) {
  row_tuning tune = given.tune.rows;
  if (given.facts.reducer.state_bytes > tune.light_state_bytes) tune.suit_heavy_states();
  if (p.results == 0 || is_streamed(p, given)) return std::nullopt;

  const int64_t shared_bytes = std::min(given.device.shared_bytes, gpu{}.shared_bytes);
  const int64_t most_bytes = p.is_invariant() ? shared_bytes : most_row_bytes(shared_bytes);
  if (p.is_invariant()) tune.suit_invariance();
  const auto plan_that_fits = [&](const problem& segments) -> std::optional<row_plan> {
    const auto usual_cluster = static_cast<int>(std::min<int64_t>(largest_cluster, tune.usual_cluster));
    row_tuning own = tune;
    if (segments.results > p.results) own.max_threads = std::min(tune.max_threads, tune.segment_threads);
    const auto staged = plan_staging(segments, own, given.facts.row_pack());
    if (!staged) return std::nullopt;
    const auto with = [&](const row_plan& staging, int cluster) {
      return plan_lanes(segments, staging, segments.results / p.results, given, own, cluster, most_bytes);
    };
    if (auto plan = with(*staged, usual_cluster)) return plan;
    own = own.sparing();
    const row_plan sparing = *plan_staging(segments, own, given.facts.row_pack());
    if (auto plan = with(sparing, usual_cluster)) return plan;
    own.max_threads = std::max(own.max_threads, tune.large_cluster_threads);
    return with(sparing, largest_cluster);
  };
  if (has_good_segments(p, given)) {
    auto segmented = plan_that_fits(p.along(1));
    if (segmented || given.facts.reduces_on_chip()) return segmented;
  }
  auto plan = plan_that_fits(p);
  if (plan && gathers_too_much(p, given, *plan)) plan.reset();
  return plan;
}

}  // namespace stridewise::detail
