// Decides whether rows stay on the chip, and who holds which part of them.
#pragma once

#include "reduce_plan.hpp"

namespace stridewise::detail {

/// What a block may ask for on an H100.
inline constexpr int64_t hopper_shared_bytes = 227 << 10;

struct row_plan : map_plan {
  int64_t lanes = 1;  // the threads of a row, in all its blocks
  ragged_rows ragged;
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

inline holding choose_holding(const problem& p, const tuning& tune, const operand& each, const operand* phase,
                              int pack) {
  if (!each.has_whole_shape() || each.kind != role::input || each.is_uniform) return holding::no;
  const bool is_underaligned = pack == 1 && each.alignment < access_width(each.size);
  if (is_underaligned || !has_whole_packs(p, each, phase, pack)) return holding::gathered;
  const bool is_shared = p.results > tune.uncached_rows && is_shared_by_rows(p, each);
  return is_shared && p.terms * each.size <= tune.cached_row_bytes ? holding::no : holding::copied;
}

/// The slots come after the board. A copy is much slower if it takes a sector of global memory to two of shared memory.
inline int64_t first_slot(int64_t warps, int64_t state_bytes) {
  return round_up(board_bytes(warps, state_bytes), 128);
}

/// Lays out the slots of a block from byte `next` on, and returns the byte after them.
inline int64_t lay_out_slots(const problem& p, const row_plan& plan, int64_t next) {
  const int64_t threads = plan.shape.threads;
  for (operand& each : p.operands) {
    const int64_t bytes = each.size * plan.pack;
    const bool is_held = each.held.how != holding::no;
    const bool is_constant = each.strides[0] == 0 && is_evenly_spaced(p, each);
    each.held.base = static_cast<uint32_t>(next);
    each.held.bytes = static_cast<uint32_t>(bytes);
    each.held.advance = static_cast<uint32_t>(is_constant ? 0 : bytes * (is_held ? threads : plan.lanes));
    if (is_held) next += bytes * threads * (is_constant ? 1 : ceil_div(p.terms / plan.pack, plan.lanes));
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

/// Decides where a row's packs lie and how each input is held. Nothing, if the layout needs two passes.
inline std::optional<row_plan> plan_holding(const problem& p, const tuning& tune, int pack) {
  if (p.results == 0 || !contains(p.reduced, 0) || p.terms < pack || p.terms >= 1 << 30) return std::nullopt;
  if (!has_narrow_index(p, p.reduced, pack) || !has_narrow_index(p, p.kept(), 1)) return std::nullopt;

  // The outputs set where the packs lie. An input that disagrees is gathered.
  const operand* const lead = find_row_lead(p, pack);
  const bool is_ragged =
      p.extents[0] % pack != 0 || (lead && lead->strides[0] == lead->size && !is_packable(p, *lead, pack));
  if (is_ragged && (p.reduced != 1 || !lead || !is_in_phase(p, *lead, *lead, pack))) return std::nullopt;
  const operand* const phase = is_ragged ? lead : nullptr;
  for (operand& each : p.operands) {
    if (each.alignment > chunk_bytes || (is_stored(each) && !has_whole_packs(p, each, phase, pack)))
      return std::nullopt;
    if (each.is_counter() && !is_evenly_spaced(p, each)) return std::nullopt;
    each.held.how = choose_holding(p, tune, each, phase, pack);
  }

  row_plan plan;
  plan.kernel = kernel_kind::rows;
  plan.pack = pack;
  if (is_ragged) plan.ragged = ragged_by(p, *lead);
  return plan;
}

/// The most that a block of rows takes, where one may ask for `shared_bytes`. It leaves room for a second on the SM,
/// which computes while the first waits.
inline int64_t most_row_bytes(int64_t shared_bytes) {
  constexpr int64_t reserved = 1 << 10;  // by CUDA, for each block
  return std::max(max_shared_bytes, (shared_bytes - reserved) / 2);
}

inline std::optional<row_plan> plan_lanes(const problem& p, const tuning& tune, int pack, int64_t state_bytes,
                                          int largest_cluster, int64_t most_bytes) {
  const auto held = plan_holding(p, tune, pack);
  if (!held) return std::nullopt;
  row_plan plan = *held;

  // Few lanes spend least on merging. More are added until their slots leave room for other blocks, and
  // while the GPU has threads to spare.
  const int64_t packs = p.terms / pack;
  const int64_t for_sectors = std::min<int64_t>(packs, packs < 8 ? 2 : 4);
  const bool splits_sectors = plan.ragged.operand >= 0 || packs % 2 == 1;  // which wider reads make up for
  const int64_t for_ends = splits_sectors ? std::min<int64_t>(2 * packs / tune.ragged_pair_packs, 32) : 1;
  plan.lanes =
      floor_pow2(std::clamp(packs / tune.row_thread_packs, std::max(for_sectors, for_ends), tune.row_max_threads));
  for (;; plan.lanes *= 2) {
    plan.shape.threads =
        std::max(std::clamp(plan.lanes, tune.row_min_threads, tune.row_max_threads), plan.lanes / largest_cluster);
    plan.shape.shared_bytes =
        lay_out_slots(p, plan, first_slot(std::max(plan.lanes, plan.shape.threads) / 32, state_bytes));
    const int64_t room = packs <= plan.lanes * tune.row_unspread_packs ? most_bytes : tune.row_block_bytes;
    const bool needs_room = plan.shape.shared_bytes > room && plan.lanes < tune.row_max_threads * largest_cluster;
    const bool has_spare =
        2 * plan.lanes * p.results <= tune.busy_threads && plan.lanes < max_row_threads * largest_cluster;
    if (plan.lanes >= packs || !(needs_room || has_spare)) break;
  }
  plan.shape.cluster = static_cast<int>(ceil_div(plan.lanes, plan.shape.threads));
  plan.shape.grid = ceil_div(p.results * plan.lanes, plan.shape.threads);
  return plan;
}

/// Nothing, if the rows must take two passes on a GPU where a block may ask for `shared_bytes`.
inline std::optional<row_plan> plan_rows(const problem& p, const tuning& usual_tune, int pack, int64_t state_bytes,
                                         int largest_cluster, int64_t shared_bytes) {
  const tuning tune = state_bytes > usual_tune.light_row_state_bytes ? usual_tune.for_heavy_rows() : usual_tune;

  // With nothing to map, nothing need be held, and the reduction's kernel spends less on a long row.
  const bool is_large = p.terms >= tune.min_streamed_terms && p.results * p.terms >= tune.min_streamed_elements;
  if (is_large && std::none_of(p.operands.begin(), p.operands.end(), is_stored)) return std::nullopt;

  const int64_t most_bytes = most_row_bytes(std::min(shared_bytes, hopper_shared_bytes));
  const auto fits = [&](const row_plan& plan) {
    return plan.shape.shared_bytes <= most_bytes && plan.shape.grid <= tune.max_grid;
  };
  auto plan = plan_lanes(p, tune, pack, state_bytes, largest_cluster, most_bytes);
  if (plan && !fits(*plan)) plan = plan_lanes(p, tune.sparing(), pack, state_bytes, largest_cluster, most_bytes);
  if (!plan || !fits(*plan)) return std::nullopt;

  // Gathering a weight and a bias anew for each long row takes longer than reading the row again.
  const auto is_gathered_again = [&](const operand& each) {
    return each.held.how == holding::gathered && each.held.advance != 0 && is_shared_by_rows(p, each);
  };
  const bool gathers_much = std::count_if(p.operands.begin(), p.operands.end(), is_gathered_again) > 1;
  return is_large && gathers_much ? std::nullopt : plan;
}

}  // namespace stridewise::detail
