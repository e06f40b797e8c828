// Runs a grid a cluster at a time. Threads are coroutines that take turns between barriers, and the blocks of a cluster
// take turns between its barriers.
#include <sanitizer/asan_interface.h>
#include <ucontext.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <deque>
#include <iostream>
#include <map>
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
constexpr unsigned block_shift = 24;       // an address in a cluster is a block's rank, then an offset

enum class waiting : unsigned char { to_start, for_warp, for_block, for_cluster, for_mbarrier, for_nothing };

struct coroutine {
  ucontext_t context{};
  std::unique_ptr<char[]> stack{new char[stack_bytes]};
  waiting state = waiting::to_start;
  unsigned shuffles = 0;
  unsigned offered[2] = {};  // in turn, since a lane may come to the next shuffle before the others have read this one
};

struct block {
  std::deque<coroutine> threads;
  waiting state = waiting::to_start;
  std::vector<char> shared;               // while another block has the one array that kernels see
  unsigned arrivals = 0;                  // at the cluster's barrier
  std::map<unsigned, int> bytes_to_come;  // at each mbarrier
  unsigned awaited = 0;
};

ucontext_t scheduler;
unsigned cluster_size = 1;
const std::function<void()>* thread_body = nullptr;

[[noreturn]] void stop(const char* why) {
  std::cerr << "block " << blockIdx.x << ": " << why << '\n';
  std::abort();
}

block& block_at(unsigned rank) {
  static block all[16];
  return all[rank];
}

block& this_block() {
  return block_at(blockIdx.x % cluster_size);
}

coroutine& this_thread() {
  return this_block().threads[threadIdx.x];
}

char* shared_memory() {
  return reinterpret_cast<char*>(stridewise::detail::stridewise_shared_chunks);
}

void run_thread() {
  (*thread_body)();
  this_thread().state = waiting::for_nothing;
}

void wait(waiting state) {
  this_thread().state = state;
  swapcontext(&this_thread().context, &scheduler);
}

unsigned exchange(unsigned value, unsigned source) {
  const unsigned turn = this_thread().shuffles++ % 2;
  this_thread().offered[turn] = value;
  wait(waiting::for_warp);
  return this_block().threads[source].offered[turn];
}

void start(coroutine& thread) {
  thread.shuffles = 0;
  getcontext(&thread.context);
  thread.context.uc_stack = {thread.stack.get(), 0, stack_bytes};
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
    if (run(member(i)) != first) stop("only some threads reached a barrier or a shuffle");
  }
  return first;
}

waiting run_warp(unsigned warp) {
  const auto run_lane = [warp](unsigned lane) {
    threadIdx.x = warp * 32 + lane;
    swapcontext(&scheduler, &this_thread().context);
    return this_thread().state;
  };
  for (;;) {
    if (const waiting state = run_together(32, run_lane); state != waiting::for_warp) return state;
  }
}

/// Until it ends, or waits for other blocks.
void run_block() {
  block& own = this_block();
  if (own.state == waiting::to_start) {
    own.threads.resize(std::max<size_t>(own.threads.size(), blockDim.x));
    std::for_each_n(own.threads.begin(), blockDim.x, start);
  }
  std::copy(own.shared.begin(), own.shared.end(), shared_memory());
  do own.state = run_together(blockDim.x / 32, run_warp);
  while (own.state == waiting::for_block);
  std::copy_n(shared_memory(), own.shared.size(), own.shared.begin());
}

bool can_run(const block& own) {
  const auto has_arrived = [&](const block& each) {
    return each.state == waiting::for_nothing || each.arrivals >= own.arrivals;
  };
  if (own.state == waiting::for_cluster) return std::all_of(&block_at(0), &block_at(0) + cluster_size, has_arrived);
  return own.state == waiting::to_start ||
         (own.state == waiting::for_mbarrier && own.bytes_to_come.at(own.awaited) == 0);
}

/// The last block that can run always does, against the order in which the kernels mean them to.
void run_cluster(unsigned first_block, size_t shared_bytes) {
  for (unsigned rank = 0; rank < cluster_size; ++rank) {
    block& each = block_at(rank);
    each.state = waiting::to_start;
    each.shared.assign(shared_bytes, '\xff');
    each.arrivals = 0;
    each.bytes_to_come.clear();
  }
  for (unsigned rank = cluster_size; rank-- > 0;) {
    if (!can_run(block_at(rank))) continue;
    blockIdx.x = first_block + rank;
    run_block();
    rank = cluster_size;
  }
  for (unsigned rank = 0; rank < cluster_size; ++rank) {
    if (block_at(rank).state != waiting::for_nothing) stop("the cluster waits for ever");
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

void* __cluster_map_shared_rank(const void* own, unsigned rank) {
  if (rank >= cluster_size) stop("there is no such block in the cluster");
  block& other = block_at(rank);
  if (other.state == waiting::for_nothing) stop("a load is from a block that has ended");
  return (&other == &this_block() ? shared_memory() : other.shared.data()) +
         (static_cast<const char*>(own) - shared_memory());
}

void __cluster_barrier_arrive() {
  if (threadIdx.x == 0) ++this_block().arrivals;
}

void __cluster_barrier_arrive_relaxed() {
  __cluster_barrier_arrive();
}

void __cluster_barrier_wait() {
  wait(waiting::for_cluster);
}

void __syncwarp() {
  exchange(0, threadIdx.x);
}

unsigned __shfl_xor_sync(unsigned /*mask*/, unsigned value, int lane_mask) {
  return exchange(value, threadIdx.x ^ lane_mask);
}

unsigned __shfl_sync(unsigned /*mask*/, unsigned value, int lane, int width) {
  return exchange(value, threadIdx.x / width * width + (lane & (width - 1)));
}
// NOLINTEND(bugprone-reserved-identifier)

unsigned stridewise::detail::cluster_address(unsigned block) {
  if (block >= cluster_size) stop("there is no such block in the cluster");
  return block << block_shift;
}

void stridewise::detail::mbarrier_expect(unsigned number, unsigned bytes) {
  this_block().bytes_to_come[number] = static_cast<int>(bytes);
}

void stridewise::detail::mbarrier_wait(unsigned number) {
  this_block().awaited = number;
  wait(waiting::for_mbarrier);
}

void stridewise::detail::store_async(unsigned address, unsigned bits, unsigned mbarrier) {
  block& to = block_at(mbarrier >> block_shift);
  const unsigned offset = address % (1U << block_shift);
  if (to.state == waiting::for_nothing) stop("a store goes to a block that has ended");
  if (offset % sizeof bits != 0 || offset + sizeof bits > to.shared.size()) stop("a store misses its shared memory");
  auto& expected = to.bytes_to_come[mbarrier % (1U << block_shift) / 8];
  expected -= sizeof bits;
  if (expected < 0) stop("no mbarrier expects a store");
  std::memcpy((&to == &this_block() ? ::shared_memory() : to.shared.data()) + offset, &bits, sizeof bits);
}

void simulator::run_grid(const grid_shape& shape, const std::function<void()>& thread) {
  gridDim = shape.grid;
  blockDim = shape.block;
  cluster_size = shape.cluster;
  thread_body = &thread;
  ASAN_POISON_MEMORY_REGION(shared_memory(), max_shared_bytes);
  ASAN_UNPOISON_MEMORY_REGION(shared_memory(), shape.shared_bytes);
  for (unsigned first = 0; first < gridDim.x; first += cluster_size) run_cluster(first, shape.shared_bytes);
}
