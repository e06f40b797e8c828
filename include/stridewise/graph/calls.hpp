// Turns a call of the verbs, or of a plain kernel, into steps.
#pragma once

#include "../runtime/stream_sink.hpp"
#include "../stridewise.cuh"
#include "work.hpp"

namespace stridewise {

/// What stands between `<<<` and `>>>` for a plain kernel.
struct launch_config {
  dim3 grid;
  dim3 block;
  unsigned shared_bytes = 0;
};

namespace detail {

class step_recorder final : public launch_recorder {
 public:
  step_list steps;

  explicit step_recorder(const graph_definition& definition) : definition_(definition) {}

  void check(const void* address, const operand& of) const override { definition_.check_reachable(address, of); }

  void record(const kernel_launch& work) override {
    std::vector<byte_string> arguments;
    for (const argument_bytes& each : work.arguments) arguments.push_back(bytes_of(each.data, each.size));
    const auto count = [](int64_t n) { return static_cast<unsigned>(n); };
    const auto& [grid, threads, shared_bytes, cluster] = work.shape;
    steps.emplace_back(kernel_step{work.kernel, count(grid), count(threads), count(shared_bytes), count(cluster),
                                   std::move(arguments)});
  }

 private:
  const graph_definition& definition_;
};

#ifdef STRIDEWISE_DETAIL_HAS_KERNELS

/// Holds a link's place, since CUDA cannot turn an empty node into a kernel. A template, to be defined in a header.
template <class = void>
__global__ void idle_kernel() {}

#endif

/// The same for a file that nvcc does not compile, whose calls are those of jit.hpp.
template <int Architecture>
const void* load_idle_kernel() {
  static const void* const loaded = [] {
    const std::string ptx =
        text(".version 7.8\n.target sm_", Architecture, "\n.address_size 64\n.visible .entry idle_kernel() { ret; }\n");
    const relaxed_capture relaxed;
    cudaLibrary_t library = nullptr;
    check_cuda(cudaLibraryLoadData(&library, ptx.c_str(), nullptr, nullptr, 0, nullptr, nullptr, 0),
               "loading a kernel");
    cudaKernel_t kernel = nullptr;
    check_cuda(cudaLibraryGetKernel(&kernel, library, "idle_kernel"), "loading a kernel");
    return kernel;
  }();
  return loaded;
}

inline constexpr size_t unbounded = ~size_t{0};

/// A pass that reduces is a kernel and a merge.
template <class Output>
inline constexpr size_t most_launches_for = is_reduced<Output> ? 2 : 1;
template <class... Outputs>
inline constexpr size_t most_launches_for<output_list<Outputs...>> =
    (is_list<Outputs> || ...)
        ? unbounded
        : std::max<size_t>(1, (0 + ... + (is_reduced<Outputs> ? 2 : 0)) + (is_quantized_operand<Outputs> || ...));

enum class call_kind : uint8_t { elementwise, reduce, rowwise, scan, function };

/// It calls what a stream's caller does, so a graph compiles no kernel of its own.
template <call_kind Kind>
struct call_work {
  template <class First, class... Rest>
  static step_list steps(const graph_definition& definition, node_scratch& scratch, const First& first,
                         const Rest&... rest) {
    step_recorder recorder(definition);
    const context where = recorder.recording_context(scratch);
    if constexpr (Kind == call_kind::elementwise) stridewise::elementwise(where, first, rest...);
    else if constexpr (Kind == call_kind::reduce) stridewise::reduce(where, first, rest...);
    else if constexpr (Kind == call_kind::rowwise) stridewise::rowwise(where, first, rest...);
    else if constexpr (Kind == call_kind::scan) stridewise::scan(where, first, rest...);
    else first(where, rest...);
    return std::move(recorder.steps);
  }

  /// It only saves spare links that could never be used.
  template <class... Arguments>
  static constexpr size_t most_launches() {
    if constexpr ((is_list<Arguments> || ...)) return unbounded;
    else if constexpr (Kind == call_kind::elementwise) return most_launches_for<element_t<1, tuple<Arguments...>>>;
    else return Kind == call_kind::reduce || Kind == call_kind::scan ? 2 : unbounded;
  }

  template <class... Arguments>
  static std::unique_ptr<chain> make_chain(cudaGraph_t graph, const node_list& after, step_list steps) {
#ifdef STRIDEWISE_DETAIL_HAS_KERNELS
    const void* const idle = detail::kernel_address(idle_kernel<>);
#else
    const bool has_clusters = device_attribute(cudaDevAttrComputeCapabilityMajor) >= 9;
    const void* const idle = has_clusters ? load_idle_kernel<90>() : load_idle_kernel<75>();
#endif
    const size_t links = std::min(steps.size() + 1, most_launches<Arguments...>());
    return std::make_unique<chain>(graph, after, std::move(steps), links, idle);
  }
};

using elementwise_work = call_work<call_kind::elementwise>;
using reduce_work = call_work<call_kind::reduce>;
using rowwise_work = call_work<call_kind::rowwise>;
using scan_work = call_work<call_kind::scan>;
using function_work = call_work<call_kind::function>;

struct kernel_work : single_step_work {
  template <class Kernel, class... Params>
  static step_list steps(const graph_definition&, node_scratch&, Kernel* kernel, const launch_config& config,
                         const Params&... params) {
    if (!kernel) fail("the kernel is a null pointer");
    return {kernel_step{detail::kernel_address(kernel),
                        config.grid,
                        config.block,
                        config.shared_bytes,
                        1,
                        {detail::bytes_of(params)...}}};
  }
};

}  // namespace detail
}  // namespace stridewise
