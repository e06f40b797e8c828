// Copies a tile's operands between global and shared memory.
#pragma once

#include "../functor/operand_types.hpp"
#include "tile.hpp"

namespace stridewise::detail {

__device__ inline char* shared_memory() {
  extern __shared__ uint4 stridewise_shared_chunks[];
  return reinterpret_cast<char*>(stridewise_shared_chunks);
}

/// Where shared memory starts, for `shared_at`. Left to itself, ptxas reads that from a special register in each loop.
__device__ inline int32_t shared_start() {
#ifdef __CUDA_ARCH__
  auto start = static_cast<int32_t>(__cvta_generic_to_shared(shared_memory()));
  asm("" : "+r"(start));
  return start;
#else
  return 0;
#endif
}

/// The compiler cancels the two starts. Given `__cvta_shared_to_generic(address)`, nvcc 12.8 and 13.0 never finish.
__device__ inline char* shared_at(int32_t address) {
#ifdef __CUDA_ARCH__
  address -= static_cast<int32_t>(__cvta_generic_to_shared(shared_memory()));
#endif
  return shared_memory() + address;
}

/// Starts a copy that needs no register while it is in flight; `cp_async_wait_all` waits for it. For one chunk, L2
/// fetches 256 bytes around it, which keeps DRAM efficient when the runs are shorter. Other packs go through L1, where
/// their sectors meet.
template <size_t Bytes>
__device__ void start_copy(void* shared, const void* global) {
  using access = word<access_width(Bytes)>;
  STRIDEWISE_DETAIL_UNROLL
  for (size_t i = 0; i < Bytes / sizeof(access); ++i) {
    access* const to = static_cast<access*>(shared) + i;
    const access* const from = static_cast<const access*>(global) + i;
#if __CUDA_ARCH__ >= 800
    [[maybe_unused]] const auto address = static_cast<uint32_t>(__cvta_generic_to_shared(to));
    if constexpr (Bytes == chunk_bytes)
      asm volatile("cp.async.cg.shared.global.L2::256B [%0], [%1], 16;" ::"r"(address), "l"(from) : "memory");
    else if constexpr (sizeof(access) >= 4)
      asm volatile("cp.async.ca.shared.global [%0], [%1], %2;" ::"r"(address), "l"(from), "n"(sizeof(access))
                   : "memory");
    else
#endif
      *to = *from;
  }
}

__device__ inline void prefetch_to_l1([[maybe_unused]] const void* address) {
#ifdef __CUDA_ARCH__
  asm volatile("prefetch.global.L1 [%0];" ::"l"(address));
#endif
}

__device__ inline void prefetch_to_l2([[maybe_unused]] const void* address) {
#ifdef __CUDA_ARCH__
  asm volatile("prefetch.global.L2 [%0];" ::"l"(address));
#endif
}

/// It claims to change `word`. So where the compiler drops a load of that as unused, it drops the prefetch too.
__device__ inline void prefetch_to_l2([[maybe_unused]] const void* address, [[maybe_unused]] uint32_t& word) {
#ifdef __CUDA_ARCH__
  asm("prefetch.global.L2 [%1];" : "+r"(word) : "l"(address));
#endif
}

__device__ inline void cp_async_wait_all() {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.wait_all;" ::: "memory");
#endif
}

__device__ inline void cp_async_commit() {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.commit_group;" ::: "memory");
#endif
}

/// Waits for this thread's copies, except for so many of the latest groups.
template <int Pending>
__device__ void cp_async_wait() {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.wait_group %0;" ::"n"(Pending) : "memory");
#endif
}

/// One run, and this thread's place among those that copy it.
struct run {
  char* global;
  int32_t shared;
  int32_t bytes;
  int32_t lane;
  int32_t lanes;

  /// Visits each chunk that lies within the run, or with `slack` 15 each that it touches.
  template <class Visit>
  __device__ void for_each_chunk(int32_t slack, Visit visit) const {
    const int32_t start = (shared - slack + chunk_bytes - 1) & -chunk_bytes;
    // A chunk's address chooses its lane, so that each quarter of a warp asks for one cache line.
    const auto address = static_cast<uint32_t>(reinterpret_cast<uintptr_t>(global) + (start - shared));
    const int32_t first = start + static_cast<int32_t>((lane * chunk_bytes - address) & (lanes * chunk_bytes - 1));
    char* from = global + (first - shared);
    STRIDEWISE_DETAIL_ROLLED
    for (int32_t at = first; at <= shared + bytes + slack - chunk_bytes;
         at += lanes * chunk_bytes, from += static_cast<uint32_t>(lanes * chunk_bytes)) {
      visit(*reinterpret_cast<uint4*>(shared_at(at)), *reinterpret_cast<uint4*>(from));
    }
  }

  /// Visits the words before the first whole chunk and after the last.
  template <class Word, class Visit>
  __device__ void for_each_edge(Visit visit) const {
    constexpr auto size = static_cast<int32_t>(sizeof(Word));
    const int32_t head = (-shared & 15) < bytes ? -shared & 15 : bytes;
    const int32_t middle = (bytes - head) & -chunk_bytes;
    STRIDEWISE_DETAIL_ROLLED
    for (int32_t edge = lane * size; edge < bytes - middle; edge += lanes * size) {
      const int32_t at = edge < head ? edge : edge + middle;
      visit(*reinterpret_cast<Word*>(shared_at(shared + at)), *reinterpret_cast<Word*>(global + at));
    }
  }
};

/// One tile of a mapping's operands, and any counters after them, in shared memory.
template <class Map, int K, class Records>
class staged_tile {
 public:
  __device__ staged_tile(const Records& operands, const tile<K>& where) : operands_(operands), tile_(where) {}

  /// Where the tile's first position is, for `address` and `count`.
  __device__ offsets<K, int32_t> origin() const { return origin(make_indices<K>{}); }
  __device__ char* data(int k) const { return operands_.data(k); }
  __device__ char* address(int /*k*/, int32_t offset) const { return shared_at(offset); }
  __device__ int64_t count(int k, int32_t offset) const { return tile_.origin[k] + offset; }
  __device__ int64_t step(int /*k*/) const { return 0; }
  __device__ uint32_t last_along() const { return tile_.last_along; }

  /// For the operands that are counted and not copied.
  __device__ offsets<K> in_global(const offsets<K, int32_t>& at) const {
    offsets<K> counted;
    for (int k = 0; k < K; ++k) counted[k] = count(k, at[k]);
    return counted;
  }

  /// The whole block loads the inputs. Loads that block come last, while the others fly.
  __device__ void load() const {
    start_loads<Map::first_input>();
    load_the_rest<Map::first_input>();
    cp_async_wait_all();
    __syncthreads();
  }

  /// The whole block stores the outputs, once every thread has written its part, and frees their room.
  template <int O = 0>
  __device__ void store() const {
    if constexpr (O < Map::output_count) {
      if constexpr (in_memory<O>()) {
        for_each_run<O>([&](const run& r) {
          const auto copy = [](const auto& shared, auto& global) { global = shared; };
          r.for_each_chunk(0, copy);
          if (operands_[O].runs.is_ragged) r.for_each_edge<edge_word<O>>(copy);
        });
      }
      store<O + 1>();
    } else {
      __syncthreads();
    }
  }

 private:
  template <int I>
  using edge_word = word<access_width(alignof(typename Map::template stored<I>))>;

  template <int I>
  __device__ static constexpr bool in_memory() {
    if constexpr (I < Map::end) return !cstd::is_void_v<typename Map::template stored<I>>;
    else return false;
  }

  template <int I>
  __device__ int32_t shared_origin() const {
    if constexpr (in_memory<I>()) {
      return start_ + operands_[I].runs.shared_base +
             static_cast<int32_t>((operands_[I].runs.phase + static_cast<uint32_t>(tile_.origin[I])) % sector_bytes);
    } else {
      return 0;
    }
  }

  template <int... I>
  __device__ offsets<K, int32_t> origin(indices<I...>) const {
    return {shared_origin<I>()...};
  }

  __device__ bool widens(int k) const {
    return tile_.origin[k] >= operands_[k].runs.widens_from && tile_.origin[k] <= operands_[k].runs.widens_to;
  }

  template <int I>
  __device__ void start_loads() const {
    if constexpr (in_memory<I>()) {
      if (!operands_[I].runs.is_small) {
        const int32_t slack = widens(I) ? chunk_bytes - 1 : 0;
        for_each_run<I>([slack](const run& r) {
          r.for_each_chunk(slack,
                           [](uint4& shared, const uint4& global) { start_copy<chunk_bytes>(&shared, &global); });
        });
      }
    }
    if constexpr (I + 1 < Map::end) start_loads<I + 1>();
  }

  template <int I>
  __device__ void load_the_rest() const {
    if constexpr (in_memory<I>()) {
      if (operands_[I].runs.is_small || (operands_[I].runs.is_ragged && !widens(I))) {
        for_each_run<I>([&](const run& r) {
          const auto copy = [](auto& shared, const auto& global) { shared = global; };
          if (operands_[I].runs.is_small) r.for_each_chunk(0, copy);
          r.for_each_edge<edge_word<I>>(copy);
        });
      }
    }
    if constexpr (I + 1 < Map::end) load_the_rest<I + 1>();
  }

  template <int I, class Visit>
  __device__ void for_each_run(Visit visit) const {
    const tile_runs& runs = operands_[I].runs;
    if (threadIdx.x >> runs.lanes_log2 >= runs.lines) return;
    const auto bytes = static_cast<int32_t>(runs.bytes.in(tile_.last_along));
    const int32_t start = runs.backward_end == 0 ? 0 : runs.backward_end - bytes;
    const int32_t lanes = 1 << runs.lanes_log2;
    const int32_t lane = static_cast<int32_t>(threadIdx.x) & (lanes - 1);
    STRIDEWISE_DETAIL_ROLLED
    for (uint32_t line = threadIdx.x >> runs.lanes_log2; line < runs.lines; line += blockDim.x >> runs.lanes_log2) {
      const tile_runs::axis& stepped = runs.axes[0];
      uint32_t rest = line;
      uint32_t along = stepped.radix.pop_digit(rest);
      uint32_t extent = stepped.extent.in(tile_.last_along);
      char* global = runs.data + (tile_.origin[I] + start + along * stepped.stride);
      int32_t shared = shared_origin<I>() + start + static_cast<int32_t>(along) * stepped.shared_stride;
      STRIDEWISE_DETAIL_ROLLED
      for (int d = 1; d < runs.rank; ++d) {
        const tile_runs::axis& axis = runs.axes[d];
        const uint32_t digit = axis.radix.pop_digit(rest);
        if (digit >= axis.extent.in(tile_.last_along)) extent = 0;
        global += digit * axis.stride;
        shared += static_cast<int32_t>(digit) * axis.shared_stride;
      }
      STRIDEWISE_DETAIL_ROLLED
      for (; along < extent; along += stepped.radix.value) {
        visit(run{global, shared, bytes, lane, lanes});
        global += runs.step;
        shared += runs.shared_step;
      }
    }
  }

  const Records& operands_;
  tile<K> tile_;
  int32_t start_ = shared_start();
};

}  // namespace stridewise::detail
