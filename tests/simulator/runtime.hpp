// What the parts of the simulated runtime share.
#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "kernel_language.hpp"

namespace simulator {

inline constexpr unsigned max_threads = 1024;
inline constexpr size_t max_shared_bytes = 227 << 10;

struct grid_shape {
  dim3 grid;
  dim3 block;
  size_t shared_bytes = 0;
  unsigned cluster = 1;
};

void run_grid(const grid_shape& shape, const std::function<void()>& thread);

/// A kernel with copies of its arguments.
struct kernel_launch {
  const void* kernel = nullptr;
  grid_shape shape;
  std::vector<std::vector<unsigned char>> arguments;

  cudaError_t bind(const void* function, const grid_shape& given, void* const* params);
  void run() const;
};

bool is_on_device(const void* pointer);

/// A graph's block counts as device memory, and may be touched, only from here until `release`.
void map_block(const std::shared_ptr<void>& block, size_t bytes);
cudaError_t release(void* pointer);

/// Eager work runs at once unless it is behind other work. Lazy work waits until the host waits for it.
enum class pace : unsigned char { eager, lazy };

struct task;
using task_ptr = std::shared_ptr<task>;
task_ptr enqueue(cudaStream_t stream, std::function<void()> work, pace when = pace::eager, task_ptr after = nullptr);
void finish_all();

/// For a call that is unsafe beside a capture. Unless one of the two is relaxed, it ruins the capture and fails.
cudaError_t check_unsafe_call();

/// For a call that no mode allows. Ruins the capture of one stream, or of all, and fails if there was any.
cudaError_t forbid_capture(cudaStream_t stream);
cudaError_t forbid_captures();

/// The legacy stream would wait for the thread's default one. To use it ruins a capture of that, and fails.
cudaError_t check_legacy_use(cudaStream_t stream);

bool is_capturing(cudaStream_t stream);
cudaError_t capture_launch(cudaStream_t stream, const kernel_launch& launch);
cudaError_t capture_allocation(cudaStream_t stream, void** pointer, size_t bytes);
cudaError_t capture_free(cudaStream_t stream, void* pointer);

}  // namespace simulator
