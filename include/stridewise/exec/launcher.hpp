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

struct stream_launcher {
  const context& where;
  int device = current_device();

  void check(operand_list operands) const {
    if (!where.check_pointers) return;
    if (where.recorder_) where.recorder_->check(operands);
    else check_reachable(operands, device, where.stream);
  }

  template <class Params>
  void operator()(const launch<Params>& work) const {
    (*this)(any_launch{detail::kernel_address(work.kernel), work.shape, &work.params, sizeof(Params)});
  }

  void operator()(const any_launch& work) const {
    if (where.recorder_) return where.recorder_->record(work);
    cudaLaunchAttribute attributes[2];
    cudaLaunchConfig_t config{};
    config.gridDim = static_cast<unsigned>(work.shape.grid);
    config.blockDim = static_cast<unsigned>(work.shape.threads);
    config.dynamicSmemBytes = static_cast<size_t>(work.shape.shared_bytes);
    config.stream = where.stream;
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
