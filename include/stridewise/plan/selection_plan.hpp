// Chooses the selection's kernel and its grid, and makes its parameters.
#pragma once

#include "../kernel/selection_params.hpp"
#include "map_plan.hpp"
#include "numbering.hpp"

namespace stridewise::detail {

/// The group of the operands that have only a row's k best elements.
inline constexpr int narrow_group = 1;

struct selection_plan : map_plan {
  int64_t k = 0;
  int64_t splits = 1;
  int64_t split_packs = 0;
  int64_t entries_offset = 0;
  int64_t capacity = 0;
  int64_t bins_offset = 0;

  int64_t candidates() const { return splits > 1 ? splits * round_up(k, pack) : 0; }
};

/// The threads follow from the length and k alone, and a top-k's splits change no result. A cluster changes the order
/// of other stages' sums, so a batch-invariant call has none.
template <class Lazily = void>
selection_plan plan_selection(const problem& p, const planning& given, int64_t k, bool is_invariant,
                              int largest_cluster) {
  const call_facts& facts = given.facts;
  const selection_facts& selection = facts.selection;
  const selection_tuning& tune = given.tune.selection;
  const int pack = facts.selection_pack();
  const auto fits_packs = [&](const operand& each) { return !is_ungrouped(each) || is_packable(p, each, pack); };
  const bool has_packs = pack > 1 && !is_invariant && contains(p.reduced, 0) && p.extents[0] % pack == 0 &&
                         all_of(p.operands, fits_packs) && has_narrow_index(p, p.kept(), pack) &&
                         has_narrow_index(p, p.reduced, pack);
  selection_plan plan;
  plan.kernel = has_packs ? kernel_kind::packed_selection : kernel_kind::selection;
  plan.pack = has_packs ? pack : 1;
  plan.k = k;
  const int64_t packs = p.terms / plan.pack;
  const int64_t unroll = facts.selection_unroll(plan.pack);
  const int64_t for_length = std::min(ceil_pow2(ceil_div(packs, unroll * tune.tiles)),
                                      selection.narrows ? tune.top_k_threads : tune.cutoff_threads);
  const int64_t threads = std::max<int64_t>({for_length, ceil_pow2(k) / 4, 32});

  const int64_t blocks = given.device.sm_count * std::min<int64_t>(max_selection_threads / threads, 32);
  if (selection.key_bytes > 0) {
    plan.capacity = std::max(ceil_pow2(2 * k), threads);
    const int64_t least_packs = ceil_div(std::max(tune.split_terms, tune.split_terms_per_kept * k), plan.pack);
    plan.splits = std::max<int64_t>(std::min(blocks / p.results, packs / least_packs), 1);
    plan.split_packs = packs / plan.splits;
  } else if (!selection.narrows && !is_invariant) {
    const int64_t wanted = std::min(blocks / p.results, ceil_div(p.terms, tune.split_terms));
    plan.splits = floor_pow2(std::clamp<int64_t>(wanted, 1, largest_cluster));
  }
  plan.entries_offset =
      selection_header_bytes + round_up(threads / 32 * std::max<int64_t>(facts.reducer.state_bytes, 8), 16);
  plan.bins_offset = plan.entries_offset + plan.capacity * 2 * selection.key_bytes;
  const int64_t rows_each = std::clamp<int64_t>(std::min(tune.block_terms / p.terms, p.results / blocks), 1, 64);
  plan.shape = {std::min(ceil_div(p.results, rows_each), usual_tuning.max_grid) * plan.splits, threads,
                plan.bins_offset + (selection.has_cutoff ? 2 * threads * 8 : 0),
                selection.narrows ? 1 : static_cast<int>(plan.splits)};
  if (plan.shape.shared_bytes > given.device.shared_bytes)
    fail("sw::top_k(", k, ") of these keys needs ", plan.shape.shared_bytes, " bytes of shared memory; the GPU has ",
         given.device.shared_bytes);
  return plan;
}

template <class Index>
kernel_params<selection_params<Index>> make_selection_params(const problem& p, const selection_plan& plan,
                                                             void* candidates) {
  kernel_params<selection_params<Index>> made(p);
  selection_params<Index>& params = made.params;
  detail::number(params.rows, made.records, p, p.kept());
  detail::number(params.along, made.records, p, p.reduced, plan.pack);
  params.row_count = static_cast<uint64_t>(p.results);
  params.length = static_cast<uint32_t>(p.terms);
  params.packs = static_cast<uint32_t>(p.terms / plan.pack);
  params.k = static_cast<uint32_t>(plan.k);
  params.splits = static_cast<uint32_t>(plan.splits);
  params.split_packs = static_cast<uint32_t>(plan.split_packs);
  params.candidates = candidates;
  params.entries_offset = static_cast<uint32_t>(plan.entries_offset);
  params.capacity = static_cast<uint32_t>(plan.capacity);
  params.bins_offset = static_cast<uint32_t>(plan.bins_offset);
  return made;
}

}  // namespace stridewise::detail
