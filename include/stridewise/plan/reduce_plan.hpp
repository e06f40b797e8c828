// Chooses a reduction kernel, and how many threads and blocks share each result.
#pragma once

#include "merge_plan.hpp"

namespace stridewise::detail {

/// What a reduction's kernels were compiled with.
struct reduce_traits {
  int row_pack;
  int column_pack;
  int unroll;
  int64_t state_bytes;
  bool stores;  // outputs of the whole shape
};

struct reduce_plan : map_plan, merge_plan {
  seating seats{};
  int64_t groups = 0;  // of results, a block for each
  ragged_rows ragged;
  ragged_columns columns{};
};

/// Lanes side by side along the terms, as many as can each have `unroll` packs in flight. A row that will be split
/// gets more, which finish sooner, unless their states take long to merge.
inline seating seat_rows(int64_t rows, int64_t packs, int64_t unroll, int64_t state_bytes, const tuning& tune) {
  const bool is_split = 2 * rows <= tune.row_blocks && packs >= 2 * tune.split_row_threads * tune.min_split_packs;
  const int64_t threads = is_split && state_bytes <= tune.light_state_bytes ? tune.split_row_threads : tune.row_threads;
  const int64_t lanes = floor_pow2(std::min(packs / unroll, threads));
  return make_seating(lanes, threads / lanes, true);
}

/// Threads side by side along the results, and as many lanes behind them as it takes to fill the GPU.
inline seating seat_columns(int64_t packs, int64_t terms, int64_t unroll, bool has_whole_lines, const tuning& tune) {
  const int64_t threads = tune.column_threads;
  const int64_t most_lanes = std::max<int64_t>(terms / unroll, 1);
  const int64_t wanted = std::max(tune.resident_threads / packs, ceil_div(terms, tune.max_thread_terms));
  const int64_t widest = std::max(threads / floor_pow2(std::min(wanted, most_lanes)),
                                  has_whole_lines ? tune.min_column_width : tune.min_ragged_column_width);
  const int64_t width =
      packs <= widest ? packs : round_up(ceil_div(packs, ceil_div(packs, widest)), has_whole_lines ? 8 : 1);
  return make_seating(std::min(threads / width, most_lanes), width, false);
}

/// The splits that give each SM about the same few blocks, or else several waves of them. One wave must have splits,
/// and so a merge after it: otherwise the next launch's blocks would crowd onto the SMs that finish first.
inline int64_t splits_for_wave(const tuning& tune, int64_t groups, int64_t threads) {
  const int64_t most = tune.wave_blocks + (threads <= max_threads ? 1 : 0);
  for (int64_t each = tune.wave_blocks; each <= most; ++each) {
    const int64_t blocks = each * tune.sm_count;
    if (2 * groups <= blocks && 100 * (blocks % groups) <= tune.max_idle_percent * blocks) return blocks / groups;
  }
  if (2 * groups >= tune.enough_half_waves * tune.wave_blocks * tune.sm_count) return 1;
  return ceil_div(tune.even_waves * tune.wave_blocks * tune.sm_count, groups);
}

/// Shares each group's terms among blocks: `to_fill` of them if each gets `share` of the `pieces`,
/// and enough to keep each thread's chain of roundings short.
[[gnu::noinline]] inline void split_terms(const problem& p, const tuning& tune, int64_t state_bytes, int64_t pieces,
                                          int64_t share, int64_t to_fill, reduce_plan& plan) {
  const int64_t for_accuracy = ceil_div(p.terms, plan.seats.lanes * tune.max_thread_terms);
  const int64_t most = std::min({pieces, scratch_limit(p, tune) / state_bytes / p.results, int64_t{1} << 24});
  plan.splits = std::max<int64_t>(std::min(std::max(std::min(to_fill, pieces / share), for_accuracy), most), 1);
  plan.shape.grid = std::min(plan.groups * plan.splits, tune.max_grid);
  if (plan.splits > 1) plan_merge(p, tune, state_bytes, plan);
}

[[gnu::noinline]] inline reduce_plan plan_direct_reduce(const problem& p, const tuning& tune,
                                                        const reduce_traits& traits, int pack) {
  const bool along_terms = contains(p.reduced, 0);
  const int64_t unroll = pack > 1 ? traits.unroll : tuning::general_unroll;
  const int64_t result_packs = along_terms ? p.results : p.results / p.extents[0] * ceil_div(p.extents[0], pack);
  const int64_t term_packs = along_terms ? p.terms / pack : p.terms;
  reduce_plan plan;
  if (pack > 1) plan.kernel = along_terms ? kernel_kind::packed : kernel_kind::packed_columns;
  plan.pack = pack;
  plan.seats = along_terms ? seat_rows(p.results, term_packs, unroll, traits.state_bytes, tune)
                           : seat_columns(result_packs, term_packs, unroll, pack == 1 || rows_are_whole_lines(p), tune);
  plan.groups = ceil_div(result_packs, plan.seats.width);
  const int64_t threads = along_terms ? plan.seats.lanes * plan.seats.width : tune.column_threads;
  plan.shape = {0, threads, merge_bytes(plan.seats, threads, traits.state_bytes * (along_terms ? 1 : pack))};
  const int64_t to_fill = along_terms ? tune.row_blocks / plan.groups : splits_for_wave(tune, plan.groups, threads);
  split_terms(p, tune, traits.state_bytes, term_packs, plan.seats.lanes * tune.min_split_packs, to_fill, plan);
  return plan;
}

/// The same reduction in one launch and with no scratch, if clusters can take the place of a plan's splits.
inline std::optional<reduce_plan> plan_clusters(const problem& p, const tuning& tune, const reduce_traits& traits,
                                                const reduce_plan& split) {
  const int64_t packs = p.terms / split.pack;
  const int64_t threads = std::clamp<int64_t>(floor_pow2(packs / traits.unroll) / max_cluster, 32, max_threads);
  const int64_t lanes = threads * max_cluster;
  const bool are_many = p.results >= tune.many_clusters && p.results * max_cluster <= tune.row_blocks &&
                        packs >= max_cluster * tune.row_threads * tune.min_split_packs;
  const bool pays = split.splits > 1 && (p.results <= tune.few_clusters || are_many);
  if (split.kernel != kernel_kind::packed || !pays || packs > lanes * tune.cluster_thread_packs) return std::nullopt;
  const launch_shape shape{p.results * max_cluster, threads, board_bytes(lanes / 32, traits.state_bytes), max_cluster};
  return reduce_plan{{split.kernel, split.pack, {}, shape}, {}, make_seating(lanes, 1, true), p.results, split.ragged};
}

/// A tile that cut rows of results in two would share most of its cache lines with another block.
inline tuning for_columns(const problem& p, tuning tune, int64_t state_bytes) {
  const int axis = contains(p.reduced, 0) && p.rank > 2 && p.extents[0] <= tune.max_column_run ? 1 : 0;
  const int64_t columns = contains(p.reduced, axis) ? 0 : p.extents[axis];
  const bool needs_more = columns > tune.tiled_threads && columns <= tune.wide_tiled_threads;
  const bool may_be_short = p.terms * columns <= tune.max_tile_elements;  // that kernel takes no wider blocks
  if (needs_more && !may_be_short && state_bytes <= chunk_bytes) tune.tiled_threads = tune.wide_tiled_threads;
  return tune;
}

inline bool needs_padding(const problem& p, const tuning& tune, const reduce_plan& plan, const tile_walk& along_terms) {
  if (p.kept() == 0 || p.results * p.terms < tune.min_searched_elements) return false;
  const tile_walk walk = plan.has_whole_rows() ? walk_along_results(p, plan.tile, tune.tiled_threads) : along_terms;
  return std::any_of(p.operands.begin(), p.operands.end(), [&](const operand& each) {
    return each.has_whole_shape() && bank_turns(p, each, plan.tile, walk) > each.size * tune.unpadded_turns_per_byte;
  });
}

/// A tile whose results' terms lie on few banks, whichever way it is walked, is planned again with `padded` axes.
inline std::optional<reduce_plan> plan_tiled_reduce(const problem& p, const tuning& usual_tune,
                                                    const reduce_traits& traits, axis_set padded = 0) {
  const tuning tune = for_columns(p, usual_tune, traits.state_bytes);
  const int64_t threads = tune.tiled_threads;
  const auto tiles = plan_tiles(p, tune, threads * traits.state_bytes, 0, padded);
  if (!tiles) return std::nullopt;
  reduce_plan plan;
  plan.kernel = tiles->tile.volume(p.kept()) > threads ? kernel_kind::tiled_short : kernel_kind::tiled;
  plan.tile = tiles->tile;
  const int64_t width = std::min(plan.tile.volume(p.kept()), threads);
  const int64_t lanes = std::min(threads / width, plan.tile.volume(p.reduced));
  const seating adjacent = make_seating(floor_pow2(lanes), width, true);
  const seating apart = make_seating(lanes, width, false);
  const seating& usual = contains(p.reduced, 0) ? adjacent : apart;
  tile_walk walk{p.reduced, usual, plan_sweep(plan.tile, p.reduced, usual.lanes)};
  if (plan.kernel == kernel_kind::tiled) walk = avoid_conflicts(p, tune, plan.tile, walk, {adjacent, apart});
  plan.seats = walk.seats;
  plan.sweep = walk.sweep;
  if (padded == 0 && needs_padding(p, tune, plan, walk)) return plan_tiled_reduce(p, usual_tune, traits, p.kept());
  plan.groups = plan.tile.tiles(p, p.kept());
  plan.shape = {0, threads, tiles->shared_bytes};
  split_terms(p, tune, traits.state_bytes, plan.tile.tiles(p, p.reduced), 1,
              splits_for_wave(tune, plan.groups, threads), plan);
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
  return {static_cast<int>(&lead - p.operands.data()), floor_log2(lead.size)};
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
  return lead && lead->size * pack <= chunk_bytes && std::all_of(p.operands.begin(), p.operands.end(), follows)
             ? lead
             : nullptr;
}

/// Nothing, unless there are columns enough to be worth reading by packs that are not aligned. Their results are stored
/// singly, which takes enough terms to repay.
inline std::optional<reduce_plan> plan_ragged_columns(const problem& p, const tuning& tune,
                                                      const reduce_traits& traits) {
  const int pack = traits.column_pack;
  const auto is_adjacent = [](const operand& each) {
    return !each.has_whole_shape() || each.strides[0] == 0 || (each.strides[0] == each.size && !each.is_uniform);
  };
  if (traits.stores || p.extents[0] < std::max<int64_t>(tune.min_ragged_columns, pack) ||
      p.terms < tune.min_ragged_column_terms || !std::all_of(p.operands.begin(), p.operands.end(), is_adjacent))
    return std::nullopt;
  reduce_plan plan = plan_direct_reduce(p, tune, traits, pack);
  plan.kernel = kernel_kind::ragged_columns;
  const auto count = static_cast<uint32_t>(p.extents[0]);
  plan.columns = {count, divisor<uint32_t>::of(static_cast<uint32_t>(ceil_div(count, pack)))};
  return plan;
}

inline reduce_plan plan_reduce(const problem& p, const tuning& tune, const reduce_traits& traits) {
  if (p.terms == 0) return plan_direct_reduce(p, tune, traits, 1);
  const bool along_terms = contains(p.reduced, 0);
  const int pack = along_terms ? traits.row_pack : traits.column_pack;
  const auto packable = [&](const operand& each) {
    return (along_terms && each.group != whole_shape) || is_packable(p, each, pack);
  };
  const bool fits_index = has_narrow_index(p, p.reduced, pack) && p.results < int64_t{1} << 30;
  const bool is_packed =
      fits_index && p.extents[0] % pack == 0 && std::all_of(p.operands.begin(), p.operands.end(), packable);

  if (!is_packed && fits_index && pack > 1 && p.reduced == 1 && p.terms >= tune.min_ragged_packs * pack) {
    if (const operand* const ragged = find_common_phase(p, pack)) {
      reduce_plan plan = plan_direct_reduce(p, tune, traits, pack);
      plan.ragged = ragged_by(p, *ragged);
      return plan;
    }
  }
  if (!is_packed && fits_index && pack > 1 && !along_terms) {
    if (const auto ragged = plan_ragged_columns(p, tune, traits)) return *ragged;
  }

  // With a short fastest axis and a third one, neighbouring threads would read far apart.
  const bool is_scattered = p.rank > 2 && p.extents[0] < 4 * pack;
  const bool is_one_pack = along_terms && p.terms == pack;  // then a block would move too little
  if (!is_packed || is_scattered || is_one_pack) {
    if (const auto tiled = plan_tiled_reduce(p, tune, traits)) return *tiled;
  }
  return plan_direct_reduce(p, tune, traits, is_packed ? pack : 1);
}

}  // namespace stridewise::detail
