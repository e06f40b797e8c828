// A thread's part of a row. It copies its packs into slots of its own in shared memory, which no other thread reads.
#pragma once

#include "emit.hpp"
#include "row_mapping.hpp"
#include "staging.cuh"

namespace stridewise::detail {

/// A thread's next pack of each operand, which is whole and aligned wherever it lies.
template <class Ports, class Params, int K>
class pack_cursor {
 public:
  __device__ pack_cursor(const Params& p, const offsets<K>& first, uint32_t stage) : p_(p), at_(first) {
    char* shared = shared_memory() + stage;
#ifdef __CUDA_ARCH__
    asm("" : "+l"(shared));  // or each operand would get a branch, and work out the generic address again
#endif
    for (int k = 0; k < Ports::end; ++k) {
      char* const held = slot(p.held[k], shared);
      char* const global = p.memory.address(k, first[k]);
      packs_[k] = p.held[k].how == holding::no ? global : held;
    }
  }

  __device__ static char* slot(const held_input& held, char* stage) {
    return stage + (held.base + threadIdx.x * held.bytes);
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
  /// `stage` is the offset of this row's slots, where a thread has those of two rows.
  __device__ row_share(const Params& p, uint32_t row, uint32_t lane, uint32_t stage = 0)
      : p_(p), lane_(lane), stage_(stage), start_(p.rows.locate(row < p.row_count ? row : 0)) {
    if (p.ragged.operand >= 0) head_ = detail::head_of_row<N, Ports>(p.ragged, p.memory, start_);
    if (row < p.row_count) packs_ = (p.length - head_) / N;
    if (row < p.row_count) ends_ = p.length - packs_ * N;
    first_ = p.memory.step_from(start_, head_ + lane * N);
  }

  __device__ const offsets<K>& start() const { return start_; }

  __device__ decltype(auto) terms() const { return detail::terms_of_row(p_.terms, p_.memory, start_); }

  /// Fills the slots of the inputs, from number `I` on. Loads that block come last, while the others fly.
  /// Given the `Most` packs that a thread has, it unrolls the copies.
  template <int Most = 0, int I = Ports::first_input>
  __device__ void hold() const {
    if constexpr (I < Ports::end) {
      using T = typename Ports::template stored<I>;
      if constexpr (!cstd::is_void_v<T>) {
        if (p_.held[I].how == holding::copied) copy<Most, T>(I);
      }
      hold<Most, I + 1>();
      if constexpr (!cstd::is_void_v<T>) {
        if (p_.held[I].how == holding::gathered) gather<T>(I);
      }
    }
  }

  template <class Visit>
  __device__ void for_each_pack(Visit visit) const {
    cursor next(p_, first_, stage_);
    STRIDEWISE_DETAIL_ROLLED
    for (uint32_t index = lane_; index < packs_; index += p_.lanes, next.advance()) visit(next, next.at());
  }

  /// The same for a thread with `Most` packs at most, which `visit` is given the number of.
  template <int Most, class Visit>
  __device__ void for_each_numbered_pack(Visit visit) const {
    cursor next(p_, first_, stage_);
    STRIDEWISE_DETAIL_UNROLL
    for (int u = 0; u < Most; ++u, next.advance()) {
      // Since each visit comes only after the one before, it can reuse what that worked out for the row.
      if (lane_ + u * p_.lanes >= packs_) return;
      visit(u, next, next.at());
    }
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

  template <int Most, class T>
  __device__ void copy(int k) const {
    const char* from = p_.memory.address(k, first_[k]);
    char* to = cursor::slot(p_.held[k], shared_memory() + stage_);
    if constexpr (Most > 0) {
      STRIDEWISE_DETAIL_UNROLL
      for (int u = 0; u < Most; ++u, from += p_.advances[k], to += p_.held[k].advance) {
        if (lane_ + u * p_.lanes < packs_) start_copies<N * sizeof(T)>(to, from);
      }
    } else {
      STRIDEWISE_DETAIL_ROLLED
      for (uint32_t index = lane_; index < packs_;
           index += p_.lanes, from += p_.advances[k], to += p_.held[k].advance) {
        start_copies<N * sizeof(T)>(to, from);
      }
    }
  }

  /// An input that is broadcast along the row has one slot, and does not advance.
  template <class T>
  __device__ void gather(int k) const {
    const offsets<K> first_pack = p_.memory.step_from(start_, head_);
    char* to = cursor::slot(p_.held[k], shared_memory() + stage_);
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

  const Params& p_;
  uint32_t lane_;
  uint32_t stage_;
  uint32_t head_ = 0;
  uint32_t packs_ = 0;
  uint32_t ends_ = 0;
  offsets<K> start_;
  offsets<K> first_;
};

}  // namespace stridewise::detail
