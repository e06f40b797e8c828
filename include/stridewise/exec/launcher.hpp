// The one door through which every launch goes, onto a stream or into a recording.
#pragma once

#include "../plan/map_plan.hpp"
#include "device.hpp"
#include "where.hpp"

namespace stridewise::detail {

template <class Params>
struct launch;

/// A launch without its types. It borrows the parameters.
struct any_launch {
  const void* kernel;  // a __global__ function or a cudaKernel_t
  launch_shape shape;
  const void* params;
  size_t params_bytes;
};

template <class Kernel>
const void* kernel_address(Kernel* kernel) {
  return reinterpret_cast<const void*>(kernel);
}

/// Takes a call's launches in place of a stream.
class launch_recorder {
 public:
  virtual void check(operand_list operands) const = 0;
  virtual void record(const any_launch& work) = 0;

  /// Calls on this context run nothing, and leave its stream alone.
  context recording_context(scratch_allocator& allocator) {
    context where(cudaStream_t{});
    where.allocator = &allocator;
    where.recorder_ = this;
    return where;
  }

 protected:
  ~launch_recorder() = default;
};

inline cudaLaunchConfig_t config_for(const launch_shape& shape, cudaStream_t stream) {
  cudaLaunchConfig_t config{};
  config.gridDim = static_cast<unsigned>(shape.grid);
  config.blockDim = static_cast<unsigned>(shape.threads);
  config.dynamicSmemBytes = static_cast<size_t>(shape.shared_bytes);
  config.stream = stream;
  return config;
}

/// `plan(largest_cluster)` gives an optional plan. Returns the first whose shape `fits`, from `largest` down.
template <class Plan, class Fits>
auto with_clusters_that_fit(int largest, const Plan& plan, const Fits& fits) {
  for (;;) {
    const auto result = plan(largest);
    if (!result || result->shape.cluster == 1 || fits(result->shape)) return result;
    largest = result->shape.cluster / 2;
  }
}

struct stream_launcher {
  const context& where;
  int device = current_device();

  void check(operand_list operands) const {
    if (!where.check_pointers) return;
    if (where.recorder_) where.recorder_->check(operands);
    else check_reachable(operands, device, stream_of(where));
  }

  /// A green context or a MIG slice may have too few neighbouring SMs for a cluster that the whole GPU would take.
  bool fits_clusters(const void* kernel, const launch_shape& shape) const {
    const relaxed_capture relaxed;
    const cudaLaunchConfig_t config = config_for(shape, where.stream);
    int largest = 0;
    check_cuda(cudaOccupancyMaxPotentialClusterSize(&largest, kernel, &config), "sizing a cluster");
    return shape.cluster <= largest;
  }

  template <class Plan>
  auto plan_clusters_for(const void* kernel, const Plan& plan) const {
    return detail::with_clusters_that_fit(is_built_for_hopper(kernel, device) ? max_cluster : 1, plan,
                                          [&](const launch_shape& shape) { return fits_clusters(kernel, shape); });
  }

  template <class Params>
  void operator()(const launch<Params>& work) const {
    (*this)(any_launch{detail::kernel_address(work.kernel), work.shape, &work.params, sizeof(Params)});
  }

  void operator()(const any_launch& work) const {
    if (where.recorder_) return where.recorder_->record(work);
    cudaLaunchAttribute attributes[2];
    cudaLaunchConfig_t config = config_for(work.shape, stream_of(where));
    config.attrs = attributes;
    if (where.dependent_launch && is_built_for_hopper(work.kernel, device)) {
      attributes[config.numAttrs].id = cudaLaunchAttributeProgrammaticStreamSerialization;
      attributes[config.numAttrs++].val.programmaticStreamSerializationAllowed = 1;
    }
    if (work.shape.cluster > 1) {
      attributes[config.numAttrs].id = cudaLaunchAttributeClusterDimension;
      attributes[config.numAttrs++].val.clusterDim = {static_cast<unsigned>(work.shape.cluster), 1, 1};
    }
    void* params = const_cast<void*>(work.params);
    check_cuda(cudaLaunchKernelExC(&config, work.kernel, &params), "launching a kernel");
  }
};

}  // namespace stridewise::detail
