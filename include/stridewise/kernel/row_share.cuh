// A thread's part of a row. It copies its packs of the inputs into slots in shared memory, which no other thread reads.
#pragma once

#include "emit.hpp"
#include "row_mapping.hpp"
#include "staging.cuh"

namespace stridewise::detail {

/// A thread's next pack of each operand, which is whole and aligned wherever it lies.
template <class Operands, class Records>
class pack_cursor {
  static constexpr int K = Records::size;

 public:
  __device__ pack_cursor(const Records& operands, const offsets<K>& first, uint32_t buffer)
      : operands_(operands), at_(first) {
    char* shared = shared_memory();
#ifdef __CUDA_ARCH__
    asm("" : "+l"(shared));  // or each operand would get a branch, and work out the generic address again
#endif
    for (int k = 0; k < Operands::end; ++k) {
      char* const staged = shared + slot(operands, k, buffer);
      char* const global = operands.address(k, first[k]);
      packs_[k] = operands[k].staging.mode == staging_mode::no ? global : staged;
    }
  }

  /// The outputs have only one buffer.
  __device__ static uint32_t slot(const Records& operands, int k, uint32_t buffer) {
    const operand_staging& staging = operands[k].staging;
    return (k < Operands::first_input ? 0 : buffer) + staging.base + threadIdx.x * staging.bytes;
  }

  __device__ const offsets<K>& at() const { return at_; }
  __device__ char* data(int k) const { return operands_.data(k); }
  __device__ char* address(int k, int64_t /*offset*/) const { return packs_[k]; }
  __device__ int64_t count(int /*k*/, int64_t offset) const { return offset; }
  __device__ int64_t step(int k) const { return is_array(k, make_indices<Operands::end>{}) ? 1 : operands_.step(k); }

  __device__ void advance() {
    for (int k = 0; k < Operands::end; ++k) packs_[k] += operands_[k].staging.advance;
    for (int k = 0; k <= position_counter<Operands>; ++k) at_[k] += operands_[k].advance;
  }

 private:
  template <int... I>
  __device__ static bool is_array(int k, indices<I...>) {
    return ((k == I && !cstd::is_void_v<typename Operands::template stored<I>>) || ...);
  }

  const Records& operands_;
  offsets<K> at_;
  char* packs_[Operands::end];
};

/// The elements of a row that one thread takes.
template <int N, class Operands, class Records, bool MayBeRagged = true>
class row_share {
  static constexpr int K = Records::size;

 public:
  /// `buffer` is the offset of this row's slots, where a thread has those of two rows.
  __device__ row_share(const row_params& p, const Records& operands, uint32_t row, uint32_t lane, uint32_t buffer = 0)
      : p_(p),
        operands_(operands),
        lane_(lane),
        buffer_(buffer),
        start_(p.rows.locate(operands, row < p.row_count ? row : 0)) {
    if (MayBeRagged && p.ragged.operand >= 0) head_ = detail::head_of_row<N, Operands>(p.ragged, operands, start_);
    if (row < p.row_count) packs_ = (p.length - head_) / N;
    if (row < p.row_count) ends_ = p.length - packs_ * N;
    first_ = element(head_ + lane * N);
  }

  __device__ const offsets<K>& start() const { return start_; }

  /// Fills the slots of the inputs. Loads that block come last, while the others fly.
  /// Given the `Most` packs that a thread has, it unrolls the copies.
  template <int Most = 0>
  __device__ void stage_inputs() const {
    constexpr int first = Operands::first_input;
    for_each_in<first, Operands::end>(staging_mode::copied, [&](auto type, int k) { copy<Most>(type, k); });
    if (!p_.has_elements) return;
    for_each_in<first, Operands::end>(staging_mode::by_element, [&](auto type, int k) { gather(type, k); });
  }

  /// A block that runs through many rows would otherwise wait for L2 at each.
  template <int Most>
  __device__ void prefetch_inputs() const {
    if (p_.prefetched == 0) return;
    for_each_in<Operands::first_input, Operands::end>(staging_mode::no, [&](auto, int k) {
      if ((p_.prefetched >> k & 1) == 0) return;
      const char* from = operands_.address(k, first_[k]);
      STRIDEWISE_DETAIL_UNROLL
      for (int u = 0; u < Most; ++u, from += operands_[k].advance) {
        if (lane_ + u * p_.lanes < packs_) prefetch_to_l1(from);
      }
    });
  }

  /// Empties the slots of the outputs that have them. The whole warp must call it.
  __device__ void scatter_outputs() const {
    if (!p_.has_elements) return;
    __syncwarp();
    for_each_in<0, Operands::first_input>(staging_mode::by_element, [&](auto type, int k) { scatter(type, k); });
    __syncwarp();
  }

  template <class Visit>
  __device__ void for_each_pack(Visit visit) const {
    cursor next(operands_, first_, buffer_);
    STRIDEWISE_DETAIL_ROLLED
    for (uint32_t index = lane_; index < packs_; index += p_.lanes, next.advance()) visit(next, next.at());
  }

  /// The same, with every lane of a warp taking as many turns as its first. `visit` is told whether it has a pack.
  template <class Visit>
  __device__ void for_each_turn(Visit visit) const {
    cursor next(operands_, first_, buffer_);
    STRIDEWISE_DETAIL_ROLLED
    for (uint32_t index = lane_; index - lane_ % 32 < p_.length / N; index += p_.lanes, next.advance())
      visit(next, next.at(), index < packs_);
  }

  /// The same for a thread with `Most` packs at most, which `visit` is given the number of.
  template <int Most, class Visit>
  __device__ void for_each_numbered_pack(Visit visit) const {
    cursor next(operands_, first_, buffer_);
    STRIDEWISE_DETAIL_UNROLL
    for (int u = 0; u < Most; ++u, next.advance()) {
      // Since each visit comes only after the one before, it can reuse what that worked out for the row.
      if (lane_ + u * p_.lanes >= packs_) return;
      visit(u, next, next.at());
    }
  }

  /// The few elements before and after the packs are not staged.
  template <class Visit>
  __device__ void for_each_end(Visit visit) const {
    STRIDEWISE_DETAIL_ROLLED
    for (uint32_t j = lane_; j < ends_; j += p_.lanes) visit(element(j < head_ ? j : j + packs_ * N));
  }

 private:
  using cursor = pack_cursor<Operands, Records>;

  __device__ offsets<K> element(uint32_t number) const {
    offsets<K> at = start_;
    for (int k = 0; k < K; ++k) at[k] += int64_t{static_cast<int32_t>(number)} * operands_[k].stride;
    return at;
  }

  /// Visits the element type and the number of each operand from `I` to `End` that is staged in that way.
  template <int I, int End, class Visit>
  __device__ void for_each_in(staging_mode mode, const Visit& visit) const {
    if constexpr (I < End) {
      using T = typename Operands::template stored<I>;
      if constexpr (!cstd::is_void_v<T> && !is_instance<typename Operands::template operand_type<I>, uniform_input>) {
        if (operands_[I].staging.mode == mode) visit(type_tag<T>{}, I);
      }
      for_each_in<I + 1, End>(mode, visit);
    }
  }

  template <int Most, class T>
  __device__ void copy(type_tag<T>, int k) const {
    const char* from = operands_.address(k, first_[k]);
    uint32_t to = shared_start_ + cursor::slot(operands_, k, buffer_);
    const auto copy_next = [&](bool has_pack) {
      if (has_pack) start_copy<N * sizeof(T)>(shared_at(static_cast<int32_t>(to)), from);
      from += operands_[k].advance;
      to += operands_[k].staging.advance;
    };
    STRIDEWISE_DETAIL_UNROLL
    for (int u = 0; u < Most; ++u) copy_next(lane_ + u * p_.lanes < packs_);
    STRIDEWISE_DETAIL_ROLLED
    for (uint32_t index = lane_; Most == 0 && index < packs_; index += p_.lanes) copy_next(true);
  }

  __device__ char* first_of_pack(int k, uint32_t index) const {
    return operands_.address(k, p_.packs.locate<K>(operands_, batch<uint32_t, 1>{index}, element(head_))[0][k]);
  }

  /// An input that is broadcast along the row has one slot.
  template <class T>
  __device__ void gather(type_tag<T>, int k) const {
    char* slot = shared_memory() + cursor::slot(operands_, k, buffer_);
    STRIDEWISE_DETAIL_ROLLED
    for (uint32_t index = lane_; index < packs_; index += p_.lanes, slot += operands_[k].staging.advance) {
      const char* const from = first_of_pack(k, index);
      pack<T, N> values;
      STRIDEWISE_DETAIL_UNROLL
      for (int j = 0; j < N; ++j) values.set(j, *reinterpret_cast<const whole<T>*>(from + j * operands_.step(k)));
      values.store(slot);
      if (operands_[k].staging.advance == 0) break;
    }
  }

  /// A team takes turns at the elements of its packs. If each thread stored its own, L2 would get `N` writes for every
  /// part of a sector.
  template <class T>
  __device__ void scatter(type_tag<T>, int k) const {
    const uint32_t rank = lane_ & (p_.team - 1);
    const char* slots = shared_memory() + (cursor::slot(operands_, k, buffer_) - rank * sizeof(T[N]));
    STRIDEWISE_DETAIL_ROLLED
    for (uint32_t first = lane_ - rank; first < packs_; first += p_.lanes, slots += operands_[k].staging.advance) {
      char* to = first_of_pack(k, first) + rank * operands_.step(k);
      STRIDEWISE_DETAIL_UNROLL
      for (uint32_t turn = 0; turn < N; ++turn, to += p_.team * operands_.step(k)) {
        const uint32_t j = turn * p_.team + rank;
        if (j < (packs_ - first) * N) *reinterpret_cast<whole<T>*>(to) = reinterpret_cast<const whole<T>*>(slots)[j];
      }
    }
  }

  const row_params& p_;
  const Records& operands_;
  uint32_t lane_;
  uint32_t buffer_;
  uint32_t shared_start_ = shared_start();
  uint32_t head_ = 0;
  uint32_t packs_ = 0;
  uint32_t ends_ = 0;
  offsets<K> start_;
  offsets<K> first_;
};

}  // namespace stridewise::detail
