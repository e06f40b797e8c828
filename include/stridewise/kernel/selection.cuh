// The kernel of row functors with an sw::top_k or an sw::cutoff. A block takes a row at a time, or a split of one. A
// top-k reads it once; any other stage reads it again, from the caches.
#pragma once

#include "block_select.cuh"
#include "dependent_launch.cuh"
#include "segment_share.hpp"
#include "selection_row.hpp"

namespace stridewise::detail {

template <class Operand, int N>
struct fetched_or_drawn : fetched<Operand, N> {
  using fetched<Operand, N>::fetched;
};

/// Random bits wait for their own pack's turn, since the registers would not hold a generator for each of `U` packs.
template <class Seen, int N>
struct fetched_or_drawn<philox_input<Seen>, N> : fetch_steps {
  template <class Memory>
  __device__ fetched_or_drawn(const philox_input<Seen>& input, const Memory& memory, int k, int64_t offset)
      : input_(input), counter_{{{nullptr, memory.step(k)}}}, offset_(memory.count(k, offset)) {}

  __device__ void draw() {  // NOLINT(bugprone-derived-method-shadowing-base-method)
    fetched<philox_input<Seen>, N> bits(input_, counter_, 0, offset_);
    bits.draw();
    values_ = detail::tabulate<N>([&](int j) { return bits[j]; });
  }

  __device__ Seen operator[](int j) const { return values_[j]; }

 private:
  const philox_input<Seen>& input_;
  records<global_operand, 1> counter_;
  int64_t offset_;
  batch<Seen, N> values_{};
};

/// A thread's packs of a row, `U` at a time. The blocks of a cluster take turns at its tiles.
template <int N, int U, class Params, class Records>
struct whole_row {
  using Index = pack_index<N>;
  const Params& p;
  const Records& operands;
  offsets<Records::size> start;
  uint32_t split;

  __device__ uint32_t length() const { return p.length; }
  __device__ uint32_t blocks() const { return p.splits; }
  __device__ bool leads() const { return threadIdx.x == 0 && split == 0; }
  __device__ auto first() const { return start; }

  /// Past the end a thread fetches the last pack again, which keeps branches from between the loads.
  __device__ auto locate(uint32_t pack, uint32_t end) const {
    const auto packs = detail::tabulate<U>(
        [&](int u) { return Index{pack + u * blockDim.x < end ? pack + u * blockDim.x : end - 1}; });
    return p.along.template locate<Records::size>(operands, packs, start);
  }

  template <class Map, class Visit>
  __device__ void for_each(const Map& map, const Visit& visit) const {
    STRIDEWISE_DETAIL_ROLLED
    for (uint32_t pack = split * U * blockDim.x + threadIdx.x; pack < p.packs; pack += blocks() * U * blockDim.x) {
      const auto at = locate(pack, p.packs);
      auto inputs = detail::fetch<N, fetched_or_drawn>(map, operands, at);
      STRIDEWISE_DETAIL_UNROLL
      for (int u = 0; u < U; ++u) {
        if (pack + u * blockDim.x < p.packs) visit(inputs[u].evaluate(map), at[u]);
      }
    }
  }
};

/// A thread's elements of the k that a row is narrowed to.
template <uint64_t Narrow, class Records, class Positions>
struct kept_row {
  const Records& operands;
  offsets<Records::size> start;
  uint32_t k;
  Positions position_of;

  __device__ uint32_t length() const { return k; }
  __device__ static uint32_t blocks() { return 1; }
  __device__ static bool leads() { return threadIdx.x == 0; }
  __device__ auto locate(uint32_t rank) const {
    return detail::locate_kept<Narrow>(operands, start, position_of(rank), rank);
  }
  __device__ auto first() const { return locate(0); }

  template <class Map, class Visit>
  __device__ void for_each(const Map& map, const Visit& visit) const {
    STRIDEWISE_DETAIL_ROLLED
    for (uint32_t rank = threadIdx.x; rank < k; rank += blockDim.x) {
      const auto at = locate(rank);
      visit(detail::evaluate_at(map, operands, at), at);
    }
  }
};

template <int Position, class Cutoff, class Terms, class Row>
__device__ auto find_cutoff(const Cutoff& cutoff, const Terms& terms, const Row& row, weight_bin* bins) {
  auto state = detail::cutoff_term(cutoff, detail::evaluate_at(terms, row.operands, row.first())[0]);
  using Key = decltype(state.key);
  const auto each = [&](const auto& take) {
    row.for_each(terms, [&](const auto& items, const auto& at) {
      STRIDEWISE_DETAIL_UNROLL
      for (int j = 0; j < length_of<cstd::decay_t<decltype(items)>>; ++j) {
        const auto term = detail::cutoff_term(cutoff, items[j], at[Position] + j * row.operands.step(Position));
        take(detail::to_ordered(term.key), term);
      }
    });
  };
  const auto found = detail::search_digits<key_bits<Key>>(bins, fixed_weights(state.budget), row.blocks(), each);
  state.key = detail::from_ordered<Key>(found);
  if constexpr (is_instance<Cutoff, bound_saving>) {
    uint32_t inverted = 0;
    each([&](auto key, const auto& term) {
      inverted = greatest_word{}.merge(inverted, key == found ? ~term.position : 0);
    });
    state.position = ~detail::merge_in_cluster(greatest_word{}, inverted, row.blocks());
  }
  return state;
}

/// Runs the stages and the map over either kind of row.
template <class Call, class Inputs, class Params, class Row>
__device__ void finish_row(const Call& call, const Inputs& inputs, const Params& p, const Row& row) {
  constexpr int position = position_counter<map_of<Call>>;
  const auto& operands = row.operands;
  const auto reduce = [&](auto, const auto& reducer, const auto& terms) {
    if constexpr (is_cutoff<cstd::decay_t<decltype(reducer)>>) {
      return detail::find_cutoff<position>(reducer, terms, row,
                                           reinterpret_cast<weight_bin*>(shared_memory() + p.bins_offset));
    } else {
      auto state = reducer.identity();
      row.for_each(terms, [&](const auto& items, const auto& at) {
        state = reducer.add(state, items, {at[position], operands.step(position)});
      });
      return detail::merge_in_cluster(reducer, state, row.blocks());
    }
  };
  const auto map = detail::run_stages(call, inputs, row.length(), reduce);
  if (Call::row_outputs::output_count > 0 && row.leads())
    detail::store(typename Call::row_outputs{}, operands, row.start, detail::evaluate_at(map, operands, row.first()));
  if constexpr (map_of<Call>::output_count > 0)
    row.for_each(map, [&](const auto& results, const auto& at) { detail::store(map, operands, at, results); });
}

/// Leaves the k best of one split of a row in `best`, in order.
/// The second launch takes the splits' entries as its row. Among equal keys, their order there is their positions'.
template <int N, int U, class Keys, class Params, class Records, class Bits>
__device__ void find_best(best_entries<Bits>& best, const Keys& keys, const whole_row<N, U, Params, Records>& row,
                          const entry_of<Bits>* candidates) {
  const Params& p = row.p;
  const uint32_t begin = row.split * p.split_packs;
  const uint32_t end = p.candidate_count > 0      ? p.candidate_count / N
                       : row.split + 1 < p.splits ? begin + p.split_packs
                                                  : p.packs;
  STRIDEWISE_DETAIL_ROLLED
  for (uint32_t tile = begin; tile < end; tile += U * blockDim.x) {
    const auto for_each_own = [&](const auto& visit) {
      STRIDEWISE_DETAIL_UNROLL
      for (int u = 0; u < U; ++u) {
        const uint32_t pack = tile + u * blockDim.x + threadIdx.x;
        if (pack < end) visit(u, pack * N);
      }
    };
    batch<batch<Bits, N>, U> own{};
    if (p.candidate_count > 0) {
      for_each_own([&](int u, uint32_t first) {
        own[u] = detail::tabulate<N>([&](int j) { return static_cast<Bits>(candidates[first + j] >> 32U); });
      });
    } else {
      auto inputs = detail::fetch<N>(keys, row.operands, row.locate(tile + threadIdx.x, end));
      for_each_own([&](int u, uint32_t) {
        const auto items = inputs[u].evaluate(keys);
        own[u] = detail::tabulate<N>([&](int j) { return detail::to_ordered(get<0>(items[j])); });
      });
    }
    const auto greatest = detail::tabulate<U>([&](int u) {
      Bits so_far = 0;
      for (const Bits key : own[u]) so_far = greatest_word{}.merge(so_far, key);
      return so_far;
    });
    if (tile == begin) {
      Bits of_all = 0;
      for (const Bits key : greatest) of_all = greatest_word{}.merge(of_all, key);
      best.start(of_all);
    }
    best.offer([&](const auto& take) {
      for_each_own([&](int u, uint32_t first) {
        if (!best.admits(detail::make_entry(greatest[u], first))) return;
        STRIDEWISE_DETAIL_UNROLL
        for (int j = 0; j < N; ++j) take(u * N + j, detail::make_entry(own[u][j], first + j));
      });
    });
  }
  best.sort();
}

template <int N, int U, class Call, class Params, class Records>
__global__ void __launch_bounds__(max_selection_threads)
    select_rows(const __grid_constant__ Call call, const __grid_constant__ Params p,
                const __grid_constant__ Records operands) {
  constexpr selection_facts selection = selection_of<bound_t<Call>>;
  const auto& bound = call.bound();
#ifdef __CUDACC_RTC__
  if constexpr (selection.narrows) {
    if (bound.top.k != p.k)
      detail::stop_kernel("Stridewise: sw::top_k(%lld) depends on a floating member\n", bound.top.k);
  }
#endif
  await_predecessor(selection.narrows && p.splits > 1);

  const uint32_t split = blockIdx.x % p.splits;
  STRIDEWISE_DETAIL_ROLLED
  for (uint64_t number = blockIdx.x / p.splits; number < p.row_count; number += gridDim.x) {
    const whole_row<N, U, Params, Records> row{p, operands, p.rows.locate(operands, static_cast<pack_index<N>>(number)),
                                               split};
    const auto inputs = detail::inputs_of_row(bound.map, operands, row.start);
    [[maybe_unused]] const auto finish_kept = [&](const auto& position_of) {
      using Row = kept_row<selection_of<bound_t<Call>>.narrow, Records, cstd::decay_t<decltype(position_of)>>;
      detail::finish_row(bound, inputs, p, Row{operands, row.start, p.k, position_of});
    };
    if constexpr (!selection.narrows) {
      detail::finish_row(bound, inputs, p, row);
    } else if constexpr (selection.state_input >= 0) {
      for (uint32_t i = threadIdx.x; selection.clears && i < p.length; i += blockDim.x)
        detail::fill<map_of<Call>, 1>(operands, operands.step_from(row.start, i), {});
      __syncthreads();
      finish_kept([&](uint32_t rank) { return detail::saved_position<bound_t<Call>>(p, operands, row.start, rank); });
    } else {
      const auto keys = detail::keys_of(bound, inputs);
      using Bits = key_bits<element_t<0, results_t<cstd::decay_t<decltype(keys)>>>>;
      const uint32_t kept = (p.k + N - 1) / N * N;  // zeros fill a split's last pack
      auto* const candidates = static_cast<entry_of<Bits>*>(p.candidates) +
                               number * (p.candidate_count > 0 ? p.candidate_count : p.splits * kept);
      best_entries<Bits> best(p);
      detail::find_best(best, keys, row, candidates);
      if (p.splits > 1) {
        for (uint32_t rank = threadIdx.x; rank < kept; rank += blockDim.x)
          candidates[split * kept + rank] = rank < p.k ? best[rank] : 0;
        return;
      }
      finish_kept([&](uint32_t rank) {
        const uint32_t place = detail::position_in(best[rank]);
        return p.candidate_count > 0 ? detail::position_in(candidates[place]) : place;
      });
    }
    __syncthreads();
  }
}

}  // namespace stridewise::detail
