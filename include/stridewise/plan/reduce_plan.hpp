// Chooses a reduction kernel, and how many threads and blocks share each result.
#pragma once

#include "merge_plan.hpp"

namespace stridewise::detail {

struct reduce_plan : map_plan, merge_plan {
  thread_layout block_layout{};
  int64_t groups = 0;  // of results, a block for each
  ragged_rows ragged;
  ragged_columns columns{};
  tile_traversal along_results;  // in a tile that holds whole rows
  bool is_reversed = false;      // the order of its blocks
};

/// Lanes side by side along the terms, as many as can each have `unroll` packs in flight. A row that will be split
/// gets more, which finish sooner, unless their states take long to merge.
inline thread_layout lay_out_rows(int64_t rows, int64_t packs, int64_t unroll, const planning& given) {
  const reduce_tuning& tune = given.tune.reduce;
  const bool is_split = 2 * rows <= tune.row_blocks && packs >= 2 * tune.split_row_threads * tune.min_split_packs;
  const bool is_light = given.facts.reducer.state_bytes <= given.tune.light_state_bytes;
  const int64_t threads = is_split && is_light ? tune.split_row_threads : tune.row_threads;
  const int64_t lanes = floor_pow2(std::min(packs / unroll, threads));
  return make_thread_layout(lanes, threads / lanes, true);
}

/// Rows that are gathered arrive unevenly, and a small block leaves fewer warps waiting for its last.
inline int64_t column_threads(const planning& given) {
  return round_up(given.tune.reduce.column_threads / (given.facts.gathers ? 2 : 1), 32);
}

/// Threads side by side along the results, and as many lanes behind them as it takes to fill the GPU.
inline thread_layout lay_out_columns(int64_t packs, int64_t terms, int64_t unroll, bool has_whole_lines,
                                     const planning& given) {
  const reduce_tuning& tune = given.tune.reduce;
  const int64_t threads = column_threads(given);
  const int64_t most_lanes = std::max<int64_t>(terms / unroll, 1);
  const int64_t wanted =
      std::max(given.device.sm_count * tune.resident_threads / packs, ceil_div(terms, given.tune.max_thread_terms));
  const int64_t widest = std::max(threads / floor_pow2(std::min(wanted, most_lanes)),
                                  has_whole_lines ? tune.min_column_width : tune.min_ragged_column_width);
  const int64_t width =
      packs <= widest ? packs : round_up(ceil_div(packs, ceil_div(packs, widest)), has_whole_lines ? 8 : 1);
  return make_thread_layout(std::min(threads / width, most_lanes), width, false);
}

/// The splits that give each SM about the same few blocks, or else several waves of them. One wave must have splits,
/// and so a merge after it: otherwise the next launch's blocks would crowd onto the SMs that finish first.
inline int64_t splits_for_wave(const reduce_tuning& tune, int64_t sms, int64_t groups, int64_t least, int64_t most) {
  for (int64_t each = least; each <= most; ++each) {
    const int64_t blocks = each * sms;
    if (2 * groups <= blocks && 100 * (blocks % groups) <= tune.max_idle_percent * blocks) return blocks / groups;
  }
  if (2 * groups >= tune.enough_half_waves * least * sms) return 1;
  return ceil_div(tune.even_waves * least * sms, groups);
}

inline int64_t splits_for_wave(const planning& given, int64_t groups, int64_t threads) {
  const int64_t least = given.tune.reduce.wave_blocks;
  return splits_for_wave(given.tune.reduce, given.device.sm_count, groups, least,
                         least + (threads <= max_threads ? 1 : 0));
}

inline void set_splits(const problem& p, const planning& given, int64_t splits, reduce_plan& plan) {
  plan.splits = std::max<int64_t>(splits, 1);
  plan.shape.grid = std::min(plan.groups * plan.splits, given.tune.max_grid);
  plan.finished = p.reduced;
  if (plan.splits > 1) plan.scratch_bytes = plan.splits * p.results * given.facts.reducer.state_bytes;
}

/// The packs of results along the fastest axis, of which each line's last may be short.
inline int64_t count_column_packs(const problem& p, int pack) {
  return pack > 1 ? p.results / p.extents[0] * ceil_div(p.extents[0], pack) : p.results;
}

/// Shares each group's terms among blocks: `to_fill` of them if each gets `share` of the `pieces`,
/// and enough to keep each thread's chain of roundings short.
[[gnu::noinline]] inline void split_terms(const problem& p, const planning& given, int64_t pieces, int64_t share,
                                          int64_t to_fill, reduce_plan& plan) {
  const tuning& tune = given.tune;
  const int64_t state_bytes = given.facts.reducer.state_bytes;
  const int64_t for_accuracy = ceil_div(p.terms, plan.block_layout.lanes * tune.max_thread_terms);
  const int64_t most = std::min({pieces, scratch_limit(p, tune) / state_bytes / p.results, int64_t{1} << 24});
  set_splits(p, given, std::min(std::max(std::min(to_fill, pieces / share), for_accuracy), most), plan);
}

[[gnu::noinline]] inline reduce_plan plan_direct_reduce(const problem& p, const planning& given, int pack) {
  const reduce_tuning& tune = given.tune.reduce;
  const bool along_terms = contains(p.reduced, 0);
  const int64_t unroll = pack > 1 ? given.facts.unroll() : call_facts::general_unroll;
  const int64_t result_packs = along_terms ? p.results : count_column_packs(p, pack);
  const int64_t term_packs = along_terms ? p.terms / pack : p.terms;
  reduce_plan plan;
  if (pack > 1) plan.kernel = along_terms ? kernel_kind::packed : kernel_kind::packed_columns;
  plan.pack = pack;
  plan.block_layout =
      along_terms ? lay_out_rows(p.results, term_packs, unroll, given)
                  : lay_out_columns(result_packs, term_packs, unroll, pack == 1 || rows_are_whole_lines(p), given);
  plan.groups = ceil_div(result_packs, plan.block_layout.width);
  const int64_t threads = along_terms ? plan.block_layout.lanes * plan.block_layout.width : column_threads(given);
  plan.shape = {0, threads,
                merge_bytes(plan.block_layout, threads, given.facts.reducer.state_bytes * (along_terms ? 1 : pack))};
  const int64_t to_fill = along_terms ? tune.row_blocks / plan.groups : splits_for_wave(given, plan.groups, threads);
  split_terms(p, given, term_packs, plan.block_layout.lanes * tune.min_split_packs, to_fill, plan);
  return plan;
}

/// The same reduction in one launch and with no scratch, if clusters can take the place of a plan's splits.
inline std::optional<reduce_plan> plan_clusters(const problem& p, const planning& given, const reduce_plan& split) {
  const reduce_tuning& tune = given.tune.reduce;
  const int64_t packs = p.terms / split.pack;
  const int64_t threads =
      std::clamp<int64_t>(floor_pow2(packs / given.facts.unroll()) / portable_cluster, 32, max_threads);
  const int64_t lanes = threads * portable_cluster;
  const bool are_many = p.results >= tune.many_clusters && p.results * portable_cluster <= tune.row_blocks &&
                        packs >= portable_cluster * tune.row_threads * tune.min_split_packs;
  const bool pays = split.splits > 1 && (p.results <= tune.few_clusters || are_many);
  const bool can = split.kernel == kernel_kind::packed && given.device.largest_cluster >= int{portable_cluster};
  if (!can || !pays || packs > lanes * tune.cluster_thread_packs) return std::nullopt;
  reduce_plan plan = split;
  static_cast<merge_plan&>(plan) = {};
  plan.shape = {p.results * portable_cluster, threads, exchange_bytes(lanes / 32, given.facts.reducer),
                portable_cluster};
  plan.block_layout = make_thread_layout(lanes, 1, true);
  plan.groups = p.results;
  return plan;
}

/// A tile that cut rows of results in two would share most of its cache lines with another block.
inline tile_tuning for_columns(const problem& p, tile_tuning tune, int64_t state_bytes) {
  const int axis = contains(p.reduced, 0) && p.rank > 2 && p.extents[0] <= tune.max_column_run ? 1 : 0;
  const int64_t columns = contains(p.reduced, axis) ? 0 : p.extents[axis];
  const bool needs_more = columns > tune.threads && columns <= tune.wide_threads;
  const bool may_be_short = p.terms * columns <= tune.max_elements;  // that kernel takes no wider blocks
  if (needs_more && !may_be_short && state_bytes <= chunk_bytes) tune.threads = tune.wide_threads;
  return tune;
}

/// If every traversal of a tile would cause bank conflicts, it is planned again with padding along the kept axes.
[[gnu::cold]] inline std::optional<reduce_plan> plan_tiled_reduce(const problem& p, const planning& given,
                                                                  axis_set padded = 0) {
  const int64_t state_bytes = given.facts.reducer.state_bytes;
  const tile_tuning tune = for_columns(p, given.tune.tile, state_bytes);
  const int64_t threads = tune.threads;
  const auto tile = plan_tiles(p, given, tune, threads * state_bytes, 0, padded);
  if (!tile) return std::nullopt;
  const bool is_short = tile->volume(p.kept()) > threads;
  const int64_t width = std::min(tile->volume(p.kept()), threads);
  const int64_t lanes = std::min(threads / width, tile->volume(p.reduced));
  const thread_layout adjacent = make_thread_layout(floor_pow2(lanes), width, true);
  const thread_layout apart = make_thread_layout(lanes, width, false);
  const thread_layout& usual = contains(p.reduced, 0) ? adjacent : apart;
  tile_walk along_terms{p.reduced, usual, plan_traversal(*tile, p.reduced, usual.lanes)};
  if (!is_short) along_terms = avoid_conflicts(p, tune, *tile, along_terms, {adjacent, apart});
  const tile_walk walk = is_short ? walk_along_results(p, *tile, threads) : along_terms;
  const bool may_pad = padded == 0 && p.kept() != 0 && p.results * p.terms >= tune.min_searched_elements;
  if (may_pad && has_conflicts(p, *tile, walk, [&](int64_t size) { return size * tune.unpadded_turns_per_byte; }))
    return plan_tiled_reduce(p, given, p.kept());

  reduce_plan plan;
  plan.kernel = is_short ? kernel_kind::tiled_short : kernel_kind::tiled;
  plan.tile = *tile;
  plan.block_layout = along_terms.block_layout;
  plan.traversal = along_terms.traversal;
  if (is_short) plan.along_results = walk.traversal;
  plan.groups = tile->tiles(p, p.kept());
  plan.shape = {0, threads, tile->shared_bytes};
  split_terms(p, given, tile->tiles(p, p.reduced), 1, splits_for_wave(given, plan.groups, threads), plan);
  return plan;
}

/// Whether the terms that are skipped to align `lead`'s packs in a row align this operand's too.
[[gnu::noinline]] inline bool is_in_phase(const problem& p, const operand& each, const operand& lead, int pack) {
  if (each.strides[0] != each.size || each.alignment != each.size || each.is_uniform) return false;
  const auto phase = [](const operand& of) {
    return static_cast<int64_t>(reinterpret_cast<uintptr_t>(of.data)) / of.size;
  };
  int64_t differences = phase(each) - phase(lead);
  for (int axis = 1; axis < p.rank; ++axis)
    differences |= each.strides[axis] / each.size - lead.strides[axis] / lead.size;
  return differences * each.size % access_width(each.size * pack) == 0;
}

inline ragged_rows ragged_by(const problem& p, const operand& lead) {
  return {static_cast<int>(p.number_of(lead)), floor_log2(lead.size)};
}

/// An operand with which all that move along the rows are in phase. The narrowest has the finest one.
inline const operand* find_common_phase(const problem& p, int pack) {
  const auto moves = [&](const operand& each) {
    return each.has_whole_shape() && (each.strides[0] != 0 || !is_packable(p, each, pack));
  };
  const operand* lead = nullptr;
  for (const operand& each : p.operands) {
    if (moves(each) && (!lead || each.size < lead->size)) lead = &each;
  }
  const auto follows = [&](const operand& each) { return !moves(each) || is_in_phase(p, each, *lead, pack); };
  return lead && lead->size * pack <= chunk_bytes && all_of(p.operands, follows) ? lead : nullptr;
}

/// Nothing, unless there are columns enough to be worth reading by packs that are not aligned. Their results are stored
/// singly, which takes enough terms to repay.
inline std::optional<reduce_plan> plan_ragged_columns(const problem& p, const planning& given) {
  const int pack = given.facts.column_pack();
  const auto is_adjacent = [](const operand& each) {
    return !each.has_whole_shape() || each.strides[0] == 0 || (each.strides[0] == each.size && !each.is_uniform);
  };
  if (!given.facts.has_ragged_columns() ||
      p.extents[0] < std::max<int64_t>(given.tune.reduce.min_ragged_columns, pack) ||
      p.terms < given.tune.reduce.min_ragged_column_terms || !all_of(p.operands, is_adjacent))
    return std::nullopt;
  reduce_plan plan = plan_direct_reduce(p, given, pack);
  plan.kernel = kernel_kind::ragged_columns;
  const auto count = static_cast<uint32_t>(p.extents[0]);
  plan.columns = {count, divisor<uint32_t>::of(static_cast<uint32_t>(ceil_div(count, pack)))};
  return plan;
}

[[gnu::noinline]] inline reduce_plan choose_reduce_kernel(const problem& p, const planning& given) {
  if (p.terms == 0) return plan_direct_reduce(p, given, 1);
  const bool along_terms = contains(p.reduced, 0);
  const int pack = along_terms ? given.facts.pack() : given.facts.column_pack();
  const auto packable = [&](const operand& each) {
    return (along_terms && each.group != whole_shape) || is_packable(p, each, pack);
  };
  const bool fits_index = has_narrow_index(p, p.reduced, pack) && p.results < int64_t{1} << 30;
  const bool has_kernel = along_terms || pack == 1 || given.facts.has_packed_columns();
  const bool is_packed = has_kernel && fits_index && p.extents[0] % pack == 0 && all_of(p.operands, packable);

  if (!is_packed && fits_index && pack > 1 && p.reduced == 1 && p.terms >= given.tune.reduce.min_ragged_packs * pack) {
    if (const operand* const ragged = find_common_phase(p, pack)) {
      reduce_plan plan = plan_direct_reduce(p, given, pack);
      plan.ragged = ragged_by(p, *ragged);
      return plan;
    }
  }
  if (!is_packed && fits_index && pack > 1 && !along_terms) {
    if (const auto ragged = plan_ragged_columns(p, given)) return *ragged;
  }

  // With a short fastest axis and a third one, neighbouring threads would read far apart.
  const bool is_scattered = p.rank > 2 && p.extents[0] < 4 * pack;
  const bool is_one_pack = along_terms && p.terms == pack;  // then a block would move too little
  if (!is_packed || is_scattered || is_one_pack) {
    if (const auto tiled = plan_tiled_reduce(p, given)) return *tiled;
  }
  return plan_direct_reduce(p, given, is_packed ? pack : 1);
}

/// No GPU's plan takes more scratch than an H100's, so that what `sw::explain` asks for is enough on any.
inline reduce_plan plan_reduce(const problem& p, const planning& given) {
  constexpr gpu usual;
  reduce_plan plan = choose_reduce_kernel(p, given);
  if (plan.scratch_bytes > 0 && given.device.sm_count != usual.sm_count) {
    const reduce_plan other = choose_reduce_kernel(p, {given.facts, given.tune, usual});
    if (other.scratch_bytes < plan.scratch_bytes) plan = other;
  }
  return plan;
}

}  // namespace stridewise::detail
