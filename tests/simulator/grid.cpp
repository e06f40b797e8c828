// Runs a grid a block at a time. A block's threads are coroutines that take turns between barriers.
#include <sanitizer/asan_interface.h>
#include <ucontext.h>

#include <cstdlib>
#include <cstring>
#include <iostream>
#include <vector>

#include "runtime.hpp"

uint3 threadIdx;
uint3 blockIdx;
uint3 blockDim;
uint3 gridDim;

namespace stridewise::detail {
uint4 stridewise_shared_chunks[simulator::max_shared_bytes / sizeof(uint4)];  // NOLINT(misc-use-internal-linkage)
}  // namespace stridewise::detail

namespace {

constexpr size_t stack_bytes = 256 << 10;  // a list's parameters are copied onto it

enum class waiting : unsigned char { for_warp, for_block, for_nothing };

struct coroutine {
  ucontext_t context{};
  std::vector<char> stack;
  waiting state = waiting::for_nothing;
  unsigned offered = 0;
};

std::vector<coroutine>& threads() {
  static std::vector<coroutine> all(simulator::max_threads);
  return all;
}

ucontext_t scheduler;
unsigned cluster_size = 1;
const std::function<void()>* thread_body = nullptr;

void run_thread() {
  (*thread_body)();
  threads()[threadIdx.x].state = waiting::for_nothing;
}

void wait(waiting state) {
  threads()[threadIdx.x].state = state;
  swapcontext(&threads()[threadIdx.x].context, &scheduler);
}

unsigned exchange(unsigned value, unsigned source) {
  threads()[threadIdx.x].offered = value;
  wait(waiting::for_warp);
  value = threads()[source].offered;
  wait(waiting::for_warp);
  return value;
}

void start(coroutine& thread) {
  thread.stack.resize(stack_bytes);
  getcontext(&thread.context);
  thread.context.uc_stack = {thread.stack.data(), 0, stack_bytes};
  thread.context.uc_link = &scheduler;
  makecontext(&thread.context, run_thread, 0);
  thread.context.uc_stack = {};  // or ASan would forget the stack's redzones at every switch
}

/// Runs `count` members of a warp or block with `run(i)`, which must all stop for the same reason.
/// Odd blocks go backwards, so that a missing barrier shows whichever thread it favours.
template <class Run>
waiting run_together(unsigned count, const Run& run) {
  const auto member = [&](unsigned i) { return blockIdx.x % 2 == 0 ? i : count - 1 - i; };
  const waiting first = run(member(0));
  for (unsigned i = 1; i < count; ++i) {
    if (run(member(i)) == first) continue;
    std::cerr << "only some threads of block " << blockIdx.x << " reached a barrier or a shuffle\n";
    std::abort();
  }
  return first;
}

waiting run_warp(unsigned warp) {
  const auto run_lane = [warp](unsigned lane) {
    threadIdx.x = warp * 32 + lane;
    swapcontext(&scheduler, &threads()[threadIdx.x].context);
    return threads()[threadIdx.x].state;
  };
  for (;;) {
    if (const waiting state = run_together(32, run_lane); state != waiting::for_warp) return state;
  }
}

void run_block() {
  for (unsigned i = 0; i < blockDim.x; ++i) start(threads()[i]);
  while (run_together(blockDim.x / 32, run_warp) == waiting::for_block) {
  }
}

}  // namespace

// NOLINTBEGIN(bugprone-reserved-identifier)
void __syncthreads() {
  wait(waiting::for_block);
}

unsigned __clusterSizeInBlocks() {
  return cluster_size;
}

unsigned __shfl_xor_sync(unsigned /*mask*/, unsigned value, int lane_mask) {
  return exchange(value, threadIdx.x ^ lane_mask);
}

unsigned __shfl_sync(unsigned /*mask*/, unsigned value, int lane, int width) {
  return exchange(value, threadIdx.x / width * width + lane);
}
// NOLINTEND(bugprone-reserved-identifier)

void simulator::run_grid(const grid_shape& shape, const std::function<void()>& thread) {
  auto& shared = stridewise::detail::stridewise_shared_chunks;
  gridDim = shape.grid;
  blockDim = shape.block;
  cluster_size = shape.cluster;
  thread_body = &thread;
  ASAN_POISON_MEMORY_REGION(shared, sizeof shared);
  ASAN_UNPOISON_MEMORY_REGION(shared, shape.shared_bytes);
  for (blockIdx.x = 0; blockIdx.x < gridDim.x; ++blockIdx.x) {
    std::memset(shared, 0xff, shape.shared_bytes);
    run_block();
  }
}
