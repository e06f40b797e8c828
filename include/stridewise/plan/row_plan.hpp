// Decides whether rows stay on the chip, and who holds which part of them.
#pragma once

#include "reduce_plan.hpp"

namespace stridewise::detail {

struct row_plan : map_plan {
  int64_t lanes = 1;  // the threads of a row, in all its blocks
  ragged_rows ragged;
  per_operand<input_staging> staging;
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

inline bool is_shared_by_rows(const problem& p, const operand& each) {
  for (int axis = 0; axis < p.rank; ++axis) {
    if (!contains(p.reduced, axis) && each.strides[axis] != 0) return false;
  }
  return true;
}

inline staging_mode choose_staging(const problem& p, const row_tuning& tune, const operand& each, const operand* phase,
                                   int pack) {
  if (!each.has_whole_shape() || each.kind != role::input || each.is_uniform) return staging_mode::no;
  const bool is_underaligned = pack == 1 && each.alignment < access_width(each.size);
  if (is_underaligned || !has_whole_packs(p, each, phase, pack)) return staging_mode::gathered;
  const bool is_shared = p.results > tune.uncached_rows && is_shared_by_rows(p, each);
  return is_shared && p.terms * each.size <= tune.cached_row_bytes ? staging_mode::no : staging_mode::copied;
}

/// The slots come after the exchange. A copy is much slower if it takes a sector of global memory to two of shared
/// memory.
inline int64_t first_slot(int64_t warps, const reducer_facts& reducer) {
  return round_up(exchange_bytes(warps, reducer), 128);
}

/// Lays out the slots of a block from byte `next` on, and returns the byte after them.
inline int64_t lay_out_slots(const problem& p, row_plan& plan, int64_t next) {
  const int64_t threads = plan.shape.threads;
  for (const operand& each : p.operands) {
    input_staging& staging = plan.staging[p.number_of(each)];
    const int64_t bytes = each.size * plan.pack;
    const bool is_staged = staging.mode != staging_mode::no;
    const bool is_constant = each.strides[0] == 0 && is_evenly_spaced(p, each);
    staging.base = static_cast<uint32_t>(next);
    staging.bytes = static_cast<uint32_t>(bytes);
    staging.advance = static_cast<uint32_t>(is_constant ? 0 : bytes * (is_staged ? threads : plan.lanes));
    if (is_staged) next += bytes * threads * (is_constant ? 1 : ceil_div(p.terms / plan.pack, plan.lanes));
  }
  return next;
}

/// The operand by whose addresses the packs are laid out, if it has them: the narrowest output, else the largest input.
inline const operand* find_row_lead(const problem& p, int pack) {
  const operand* lead = find_lead(p.operands);
  for (const operand& each : p.operands) {
    if (is_stored(each) && each.size < lead->size) lead = &each;
  }
  return lead && lead->size * pack <= chunk_bytes ? lead : nullptr;
}

/// Decides where a row's packs lie and how each input is staged. Nothing, if the layout needs two passes.
inline std::optional<row_plan> plan_staging(const problem& p, const row_tuning& tune, int pack) {
  if (p.results == 0 || !contains(p.reduced, 0) || p.terms < pack || p.terms >= 1 << 30) return std::nullopt;
  if (!has_narrow_index(p, p.reduced, pack) || !has_narrow_index(p, p.kept(), 1)) return std::nullopt;

  // The outputs set where the packs lie. An input that disagrees is gathered.
  const operand* const lead = find_row_lead(p, pack);
  const bool is_ragged =
      p.extents[0] % pack != 0 || (lead && lead->strides[0] == lead->size && !is_packable(p, *lead, pack));
  if (is_ragged && (p.reduced != 1 || !lead || !is_in_phase(p, *lead, *lead, pack))) return std::nullopt;
  const operand* const phase = is_ragged ? lead : nullptr;
  row_plan plan;
  for (const operand& each : p.operands) {
    if (each.alignment > chunk_bytes || (is_stored(each) && !has_whole_packs(p, each, phase, pack)))
      return std::nullopt;
    if (each.is_counter() && !is_evenly_spaced(p, each)) return std::nullopt;
    plan.staging.add(choose_staging(p, tune, each, phase, pack), 0U, 0U, 0U);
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

inline std::optional<row_plan> plan_lanes(const problem& p, const planning& given, const row_tuning& tune,
                                          int largest_cluster, int64_t most_bytes) {
  const int pack = given.facts.row_pack();
  std::optional<row_plan> found = plan_staging(p, tune, pack);
  if (!found) return found;
  row_plan& plan = *found;

  // Few lanes spend least on merging. More are added until their slots leave room for other blocks, and
  // while the GPU has threads to spare.
  const int64_t packs = p.terms / pack;
  const int64_t for_sectors = std::min<int64_t>(packs, packs < 8 ? 2 : 4);
  const bool splits_sectors = plan.ragged.operand >= 0 || packs % 2 == 1;  // which wider reads make up for
  const int64_t for_ends = splits_sectors ? std::min<int64_t>(2 * packs / tune.ragged_pair_packs, 32) : 1;
  plan.lanes = floor_pow2(std::clamp(packs / tune.thread_packs, std::max(for_sectors, for_ends), tune.max_threads));
  for (;; plan.lanes *= 2) {
    plan.shape.threads =
        std::max(std::clamp(plan.lanes, tune.min_threads, tune.max_threads), plan.lanes / largest_cluster);
    plan.shape.shared_bytes =
        lay_out_slots(p, plan, first_slot(std::max(plan.lanes, plan.shape.threads) / 32, given.facts.reducer));
    const int64_t room = packs <= plan.lanes * tune.unspread_packs ? most_bytes : tune.block_bytes;
    const bool needs_room = plan.shape.shared_bytes > room && plan.lanes < tune.max_threads * largest_cluster;
    const bool has_spare = 2 * plan.lanes * p.results <= given.device.sm_count * tune.busy_threads &&
                           plan.lanes < max_row_threads * largest_cluster;
    if (plan.lanes >= packs || !(needs_room || has_spare)) break;
  }
  plan.shape.cluster = static_cast<int>(ceil_div(plan.lanes, plan.shape.threads));
  plan.shape.grid = ceil_div(p.results * plan.lanes, plan.shape.threads);
  return found;
}

/// Nothing, if the rows must take two passes.
inline std::optional<row_plan> plan_rows(const problem& p, const planning& given, int largest_cluster) {
  row_tuning tune = given.tune.rows;
  if (given.facts.reducer.state_bytes > tune.light_state_bytes) tune.suit_heavy_states();

  // With one stage and nothing to map, nothing need be staged, and the reduction's kernel spends less on a long row.
  const bool is_large = p.terms >= tune.min_streamed_terms && p.results * p.terms >= tune.min_streamed_elements;
  if (is_large && given.facts.reducer.stages == 1 && !any_of(p.operands, is_stored)) return std::nullopt;

  const int64_t most_bytes = most_row_bytes(std::min(given.device.shared_bytes, gpu{}.shared_bytes));
  const auto fits = [&](const row_plan& plan) {
    return plan.shape.shared_bytes <= most_bytes && plan.shape.grid <= given.tune.max_grid;
  };
  auto plan = plan_lanes(p, given, tune, largest_cluster, most_bytes);
  if (plan && !fits(*plan)) plan = plan_lanes(p, given, tune.sparing(), largest_cluster, most_bytes);
  if (!plan || !fits(*plan)) return std::nullopt;

  // Gathering a weight and a bias anew for each long row takes longer than reading the row again.
  const auto is_gathered_again = [&](const operand& each) {
    const input_staging& staging = plan->staging[p.number_of(each)];
    return staging.mode == staging_mode::gathered && staging.advance != 0 && is_shared_by_rows(p, each);
  };
  if (is_large && std::count_if(p.operands.begin(), p.operands.end(), is_gathered_again) > 1) return std::nullopt;
  return plan;
}

}  // namespace stridewise::detail
