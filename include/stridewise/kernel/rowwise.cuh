// The fused row kernel. Each thread copies its packs of a row into slots of its own in shared
// memory, folds them, learns the row's results, and maps them. No thread reads another's slots.
#pragma once

#include "cluster.cuh"
#include "dependent_launch.cuh"

namespace stridewise::detail {

/// Merges the states of a row's `lanes`, of which this thread is `lane`, and gives them all the same bits.
template <class Fold, class State>
__device__ State merge_row(const Fold& fold, State state, const notice_board<State>& board, uint32_t lane,
                           uint32_t lanes, uint32_t first_warp) {
  const auto merge_and_share = [&](uint32_t width) {
    detail::merge_in_warp(fold, state, width);
    state =
        detail::shuffle(state, [width](uint32_t bits) { return __shfl_sync(~0U, bits, 0, static_cast<int>(width)); });
  };
  merge_and_share(lanes < warp_threads ? lanes : warp_threads);
  const uint32_t warps = lanes / warp_threads;
  if (warps <= 1) return state;
  board.exchange(first_warp + lane / warp_threads, state);
  state = board[first_warp + (lane & (warps - 1) % warp_threads)];
  if (warps > warp_threads) state = fold.merge(state, board[warp_threads + lane % warp_threads]);
  merge_and_share(warps < warp_threads ? warps : warp_threads);
  return state;
}

/// A thread's next pack of each operand, which is whole and aligned wherever it lies.
template <class Ports, class Params, int K>
class pack_cursor {
 public:
  __device__ pack_cursor(const Params& p, const offsets<K>& first) : p_(p), at_(first) {
    for (int k = 0; k < Ports::end; ++k) {
      packs_[k] = p.held[k].how == holding::no ? p.memory.address(k, first[k]) : slot(p.held[k]);
    }
  }

  __device__ static char* slot(const held_input& held) {
    return shared_memory() + held.base + threadIdx.x * held.bytes;
  }

  __device__ const offsets<K>& at() const { return at_; }
  __device__ char* address(int k, int64_t /*offset*/) const { return packs_[k]; }
  __device__ int64_t count(int /*k*/, int64_t offset) const { return offset; }
  __device__ int64_t step(int k) const { return is_array(k, make_indices<Ports::end>{}) ? 1 : p_.memory.step(k); }

  __device__ void advance() {
    for (int k = 0; k < Ports::end; ++k) packs_[k] += p_.held[k].advance;
    for (int k = 0; k <= position_counter<Ports>; ++k) at_[k] += p_.advances[k];
  }

 private:
  template <int... I>
  __device__ static bool is_array(int k, indices<I...>) {
    return ((k == I && !cstd::is_void_v<typename Ports::template stored<I>>) || ...);
  }

  const Params& p_;
  offsets<K> at_;
  char* packs_[Ports::end];
};

/// The elements of a row that one thread takes.
template <int N, class Ports, class Params, int K>
class row_share {
 public:
  __device__ row_share(const Params& p, uint32_t row, uint32_t lane)
      : p_(p), lane_(lane), start_(p.rows.locate(row < p.row_count ? row : 0)) {
    if (p.ragged.operand >= 0) head_ = detail::head_of_row<N, Ports>(p.ragged, p.memory, start_);
    if (row < p.row_count) packs_ = (p.length - head_) / N;
    if (row < p.row_count) ends_ = p.length - packs_ * N;
    first_ = p.memory.step_from(start_, head_ + lane * N);
  }

  __device__ const offsets<K>& start() const { return start_; }

  /// Fills the slots of the inputs, from number `I` on. Loads that block come last, while the others fly.
  template <int I = Ports::first_input>
  __device__ void hold() const {
    if constexpr (I < Ports::end) {
      using T = typename Ports::template stored<I>;
      if constexpr (!cstd::is_void_v<T>) {
        if (p_.held[I].how == holding::copied) copy<T>(I);
      }
      hold<I + 1>();
      if constexpr (!cstd::is_void_v<T>) {
        if (p_.held[I].how == holding::gathered) gather<T>(I);
      }
    }
  }

  template <class Visit>
  __device__ void for_each_pack(Visit visit) const {
    cursor next(p_, first_);
    STRIDEWISE_DETAIL_ROLLED
    for (uint32_t index = lane_; index < packs_; index += p_.lanes, next.advance()) visit(next, next.at());
  }

  /// The few elements before and after the packs are not held.
  template <class Visit>
  __device__ void for_each_end(Visit visit) const {
    STRIDEWISE_DETAIL_ROLLED
    for (uint32_t j = lane_; j < ends_; j += p_.lanes)
      visit(p_.memory.step_from(start_, j < head_ ? j : j + packs_ * N));
  }

 private:
  using cursor = pack_cursor<Ports, Params, K>;

  template <class T>
  __device__ void copy(int k) const {
    const char* from = p_.memory.address(k, first_[k]);
    char* to = cursor::slot(p_.held[k]);
    STRIDEWISE_DETAIL_ROLLED
    for (uint32_t index = lane_; index < packs_; index += p_.lanes, from += p_.advances[k], to += p_.held[k].advance) {
      start_copies<N * sizeof(T)>(to, from);
    }
  }

  /// An input that is broadcast along the row has one slot, and does not advance.
  template <class T>
  __device__ void gather(int k) const {
    const offsets<K> first_pack = p_.memory.step_from(start_, head_);
    char* to = cursor::slot(p_.held[k]);
    STRIDEWISE_DETAIL_ROLLED
    for (uint32_t index = lane_; index < packs_; index += p_.lanes, to += p_.held[k].advance) {
      const char* const from = p_.memory.address(k, p_.packs.locate(batch<uint32_t, 1>{index}, first_pack)[0][k]);
      pack<T, N> values;
      STRIDEWISE_DETAIL_UNROLL
      for (int j = 0; j < N; ++j) values.set(j, *reinterpret_cast<const whole<T>*>(from + j * p_.memory.step(k)));
      values.store(to);
      if (p_.held[k].advance == 0) break;
    }
  }

  /// Read as a word, a struct of two bytes is one load.
  template <class T>
  using whole = cstd::conditional_t<sizeof(T) == alignof(T) && sizeof(T) <= chunk_bytes, word<sizeof(T)>, T>;

  const Params& p_;
  uint32_t lane_;
  uint32_t head_ = 0;
  uint32_t packs_ = 0;
  uint32_t ends_ = 0;
  offsets<K> start_;
  offsets<K> first_;
};

template <int N, class F, class Ports, class RowPorts, class Fold, int K>
__global__ void __launch_bounds__(max_threads)
    rowwise_on_chip(const __grid_constant__ row_params<F, Ports, Fold, K> p) {
  using Params = row_params<F, Ports, Fold, K>;
  using Terms = typename Params::term_mapping;
  constexpr int position = position_counter<Ports>;
  const Fold& fold = p.fold;
  const notice_board<typename Fold::state> board(p.cluster);
  await_predecessor();

  // The grid's threads take the rows in order, whether a row has part of a warp or several blocks.
  const uint64_t thread = uint64_t{blockIdx.x} * blockDim.x + threadIdx.x;
  const auto row = static_cast<uint32_t>(thread >> p.lanes_log2);
  const uint32_t lane = static_cast<uint32_t>(thread) & (p.lanes - 1);
  const row_share<N, Ports, Params, K> share(p, row, lane);

  auto state = fold.identity();
  share.hold();
  share.for_each_end([&](const auto& at) {
    state = fold.add(state, fetched_inputs<Terms, 1>(p.terms, p.memory, at).evaluate(p.terms), {at[position], 1});
  });
  finish_own_copies();
  share.for_each_pack([&](const auto& packs, const auto& at) {
    state = fold.add(state, fetched_inputs<Terms, N>(p.terms, packs, at).evaluate(p.terms),
                     {at[position], p.memory.step(position)});
  });

  state = detail::merge_row(fold, state, board, lane, p.lanes, (threadIdx.x & -p.lanes) / warp_threads);
  auto results = fold.finish(state, p.length, tuple<>{});
  using Map = mapping<row_map<F, decltype(results)>, typename Ports::output_ports, decltype(Ports::inputs)>;
  const Map map{{p.terms.f.f, results}, p.terms.inputs};

  // Lane 0 comes to the row's first element before it can have replaced it.
  if (RowPorts::output_count > 0 && lane == 0 && row < p.row_count) {
    detail::store<RowPorts>(p.memory, share.start(),
                            fetched_inputs<Map, 1>(map, p.memory, share.start()).evaluate(map));
  }
  if constexpr (Map::output_count > 0) {
    share.for_each_pack([&](const auto& packs, const auto& at) {
      detail::store<Map>(p.memory, at, fetched_inputs<Map, N>(map, packs, at).evaluate(map));
    });
    share.for_each_end([&](const auto& at) {
      detail::store<Map>(p.memory, at, fetched_inputs<Map, 1>(map, p.memory, at).evaluate(map));
    });
  }
}

}  // namespace stridewise::detail
