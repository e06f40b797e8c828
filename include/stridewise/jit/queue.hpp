// Gathers a call's launches, and starts none until all have compiled: an error leaves the outputs as they were.
#pragma once

#include "../exec/explain.hpp"
#include "../exec/launcher.hpp"
#include "../exec/scratch.hpp"
#include "call.hpp"

namespace stridewise {
namespace jit {

/// In place of a stream: the call compiles what it would launch on a GPU of this architecture, such as 90 for sm_90,
/// and returns an `explanation`. It needs no GPU, and follows no pointer.
struct target {
  int architecture;
};

}  // namespace jit

namespace detail {

/// A kernel is never unloaded, since a stream or a graph may still hold it.
inline const void* load_kernel(program& compiled) {
  if (const void* const kernel = compiled.loaded_kernel) return kernel;
  const relaxed_capture relaxed;
  cudaLibrary_t library = nullptr;
  check_cuda(cudaLibraryLoadData(&library, compiled.code.data(), nullptr, nullptr, 0, nullptr, nullptr, 0),
             "loading a kernel");
  cudaKernel_t kernel = nullptr;
  check_cuda(cudaLibraryGetKernel(&kernel, library, compiled.kernel_name.c_str()), "loading a kernel");
  return compiled.loaded_kernel = kernel;
}

class launch_queue {
 public:
  explanation explained;  // where there is no stream

  explicit launch_queue(jit::target target) : architecture_(target.architecture) {
    if (architecture_ < 75)
      fail("the target's architecture is ", architecture_, "; expected 75 or newer, such as 90 for sm_90");
  }

  explicit launch_queue(const context& where)
      : launcher_(stream_launcher{where}),
        architecture_(10 * device_attribute(cudaDevAttrComputeCapabilityMajor) +
                      device_attribute(cudaDevAttrComputeCapabilityMinor)) {}

  int architecture() const { return architecture_; }

  /// As `stream_launcher::plan_clusters_for`. The kernel is compiled only if a plan has clusters.
  template <class Plan>
  auto plan_clusters_for(const untyped_call& call, const std::string& kernel, const Plan& plan) const {
    return detail::with_clusters_that_fit(architecture_ >= 90 ? max_cluster : 1, plan, [&](const launch_shape& shape) {
      return !launcher_ || launcher_->fits_clusters(load(call.compile(kernel, architecture_), shape), shape);
    });
  }

  /// The most that a block may ask for.
  int64_t shared_bytes() const {
    if (launcher_) return device_attribute(cudaDevAttrMaxSharedMemoryPerBlockOptin);
    if (architecture_ >= 90 && architecture_ < 120) return hopper_shared_bytes;
    return (architecture_ < 80 ? 64 : architecture_ == 80 || architecture_ == 87 ? 163 : 99) << 10;
  }

  void check(operand_list operands) const {
    if (launcher_ && !is_in_passes_) launcher_->check(operands);
  }

  template <class... Plan>
  void explain(const Plan&... plan) {
    if (!launcher_) describe(plan..., explained);
  }

  /// A call takes scratch once. Its passes, if it has them, share the end of that.
  void* take_scratch(int64_t bytes) {
    if (bytes == 0) return nullptr;
    if (is_in_passes_) return passes_scratch_;
    if (!launcher_) return unused_address<void>();
    return scratch_.emplace(launcher_->where, launcher_->device, bytes).data();
  }

  /// Calls `passes(queue, memory)`, which may make several calls, with `bytes` of scratch that lasts through them.
  template <class Passes>
  void in_passes(int64_t bytes, const Passes& passes) {
    launch_queue rehearsal(jit::target{architecture_});
    passes(rehearsal, rehearsal.take_scratch(bytes));
    explained = rehearsal.explained;
    explained.scratch_bytes += static_cast<size_t>(bytes);
    if (!launcher_) return;
    auto* const memory = static_cast<char*>(take_scratch(static_cast<int64_t>(explained.scratch_bytes)));
    passes_scratch_ = memory + bytes;
    is_in_passes_ = true;
    passes(*this, memory);
  }

  template <class Params>
  void add(const untyped_call& call, const std::string& kernel, const launch_shape& shape, const Params& wide) {
    program& compiled = call.compile(kernel, architecture_);
    std::string params = call.narrowed(wide, compiled);
    if (launcher_) launches_.push_back({load(compiled, shape), shape, std::move(params)});
  }

  void launch() const {
    if (!launcher_) return;
    for (const queued& each : launches_)
      (*launcher_)(any_launch{each.kernel, each.shape, each.params.data(), each.params.size()});
  }

 private:
  struct queued {
    const void* kernel;
    launch_shape shape;
    std::string params;
  };

  const void* load(program& compiled, const launch_shape& shape) const {
    const void* const kernel = load_kernel(compiled);
    if (shape.shared_bytes > max_shared_bytes) allow_all_shared_memory(kernel, current_device());
    return kernel;
  }

  std::optional<stream_launcher> launcher_;
  int architecture_;
  std::vector<queued> launches_;
  std::optional<scratch> scratch_;
  bool is_in_passes_ = false;
  void* passes_scratch_ = nullptr;
};

}  // namespace detail
}  // namespace stridewise
