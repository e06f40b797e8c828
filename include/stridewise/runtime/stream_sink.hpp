// The one door through which every launch goes, onto a stream or into a graph's node.
#pragma once

#include "scratch.hpp"
#include "sink.hpp"

namespace stridewise::detail {

/// A launch with its kernel found. It borrows the arguments, of which the last may be empty.
struct kernel_launch {
  const void* kernel;
  launch_shape shape;
  batch<argument_bytes, 3> arguments;
};

/// Takes a call's launches in place of a stream.
class launch_recorder {
 public:
  virtual void check(const void* address, const operand& of) const = 0;
  virtual void record(const kernel_launch& work) = 0;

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

/// It asks nothing of CUDA until a call has passed its checks and has work to do.
class STRIDEWISE_DETAIL_LOCAL stream_sink : public launch_sink {
 public:
  explicit stream_sink(const context& where) : launch_sink(where.batch_invariant), where_(where) {}

  [[gnu::noinline]] gpu device() override { return facts_of_gpu(ordinal()); }

  void check(const operand_list& operands) override {
    if (!where_.check_pointers) return;
    for (const operand& each : operands) {
      each.for_each_address([&](const void* at) {
        if (where_.recorder_) where_.recorder_->check(at, each);
        else check_reachable(at, ordinal(), stream_of(where_), each);
      });
    }
  }

  /// A green context or a MIG slice may have too few neighbouring SMs for a cluster that the whole GPU would take.
  bool fits_clusters(const kernel_source& source, kernel_kind kind, const launch_shape& shape) override {
    const void* const kernel = load(source, kind, shape);
    if (!find_loaded(kernel, ordinal()).is_built_for_hopper) return false;
    const relaxed_capture relaxed;
    const cudaLaunchConfig_t config = config_for(shape, where_.stream);
    int largest = 0;
    check_cuda(cudaOccupancyMaxPotentialClusterSize(&largest, kernel, &config), "sizing a cluster");
    return shape.cluster <= largest;
  }

  bool has_scratch_for(int64_t bytes) const override {
    return !where_.scratch || static_cast<size_t>(bytes) <= where_.scratch_bytes;
  }

  void* take_scratch(int64_t bytes) override {
    return bytes == 0 ? nullptr : scratch_.emplace(where_, ordinal(), bytes).data();
  }

  void send(const kernel_source& source, const launch& work) override {
    const argument_bytes call{source.call(), static_cast<size_t>(source.facts().call.bytes)};
    start({load(source, work.kernel, work.shape), work.shape, {call, work.params, work.records}});
  }

  [[gnu::noinline]] virtual void start(const kernel_launch& work) {
    if (where_.recorder_) return where_.recorder_->record(work);
    loaded_kernel& loaded = find_loaded(work.kernel, ordinal());
    if (!loaded.handle) loaded.handle = handle_of(work.kernel);  // or the runtime would look it up for each launch
    cudaLaunchAttribute attributes[2];
    cudaLaunchConfig_t config = config_for(work.shape, stream_of(where_));
    config.attrs = attributes;
    if (where_.dependent_launch && loaded.is_built_for_hopper) {
      attributes[config.numAttrs].id = cudaLaunchAttributeProgrammaticStreamSerialization;
      attributes[config.numAttrs++].val.programmaticStreamSerializationAllowed = 1;
    }
    if (work.shape.cluster > 1) {
      attributes[config.numAttrs].id = cudaLaunchAttributeClusterDimension;
      attributes[config.numAttrs++].val.clusterDim = {static_cast<unsigned>(work.shape.cluster), 1, 1};
    }
    void* arguments[3] = {};
    for (size_t i = 0; i < work.arguments.size(); ++i) arguments[i] = const_cast<void*>(work.arguments[i].data);
    check_cuda(cudaLaunchKernelExC(&config, loaded.handle, arguments), "launching a kernel");
  }

 private:
  virtual cudaKernel_t handle_of(const void* kernel) const {
    const relaxed_capture relaxed;
    cudaKernel_t handle = nullptr;
    check_cuda(cudaGetKernel(&handle, kernel), "loading a kernel");
    return handle;
  }

  int ordinal() { return ordinal_ < 0 ? ordinal_ = current_device() : ordinal_; }

  [[gnu::noinline]] const void* load(const kernel_source& source, kernel_kind kind, const launch_shape& shape) {
    const void* const kernel = source.kernel(kind);
    if (shape.shared_bytes > default_shared_bytes) {  // each time, since resetting the device takes it back
      const relaxed_capture relaxed;
      check_cuda(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, device().shared_bytes),
                 "loading a kernel");
    }
    if (shape.cluster > int{portable_cluster}) {
      const relaxed_capture relaxed;
      check_cuda(cudaFuncSetAttribute(kernel, cudaFuncAttributeNonPortableClusterSizeAllowed, 1), "loading a kernel");
    }
    return kernel;
  }

  static cudaLaunchConfig_t config_for(const launch_shape& shape, cudaStream_t stream) {
    const auto count = [](int64_t n) { return static_cast<unsigned>(n); };
    return {count(shape.grid), count(shape.threads), count(shape.shared_bytes), stream, nullptr, 0};
  }

  const context& where_;
  int ordinal_ = -1;
  std::optional<scratch> scratch_;
};

}  // namespace stridewise::detail
