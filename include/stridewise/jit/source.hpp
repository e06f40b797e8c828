// The source and the sinks of a call that is compiled at run time.
#pragma once

#include <future>
#include <set>

#include "../driver/ids.hpp"
#include "../runtime/advice.hpp"
#include "../runtime/stream_sink.hpp"
#include "compiler.hpp"

namespace stridewise::detail {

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

/// A call as source text, and what has been compiled of it.
struct generated_call {
  user_source& source;
  int architecture;
  call_form form;
  std::string state;   // the type of sw::saving's, or char
  std::string binder;  // the expression that binds the call
  std::string values;  // the kernels' first argument
  compiled_call& compiled =
      source.find_call(std::to_string(architecture) + "A1LS"[static_cast<int>(form)] + state + binder);
  std::set<std::pair<call_part, kernel_kind>> started{};
  std::vector<std::future<void>> compiling{};  // last, so that they end before the rest goes

  std::string definitions() const {
    return text("using given_state = ", state, ";\nstruct given_call {\n  using values = call_values<", values.size(),
                ">;\n  static auto bind([[maybe_unused]] const values& given) { return ", binder, "; }\n};\n");
  }

  template <class Find>
  const program_facts& facts(const Find& find) const {
    const std::lock_guard<std::mutex> lock(compiled.mutex);
    if (!compiled.facts) compiled.facts = find();
    return *compiled.facts;
  }

  program& kernel(call_part part, kernel_kind kind) const {
    std::atomic<program*>& known = compiled.kernel(part, kind);
    if (known) return *known;
    const std::string spelled = text("kernel_of_part<given_call, call_part{", static_cast<int>(part), "}, kernel_kind{",
                                     static_cast<int>(kind), "}, call_form{", static_cast<int>(form), "}>()");
    return *(known = &source.compile_kernel(definitions(), spelled, architecture));
  }

  /// A call's kernels compile side by side.
  void start_compiling(call_part part, kernel_kind kind) {
    if (compiled.kernel(part, kind) || !started.emplace(part, kind).second) return;
    compiling.push_back(std::async(std::launch::async, [this, part, kind] { kernel(part, kind); }));
  }

  void finish_compiling() {
    for (std::future<void>& each : compiling) each.get();
  }
};

class compiling_source final : public kernel_source {
 public:
  compiling_source(generated_call& call, const program_facts& facts, call_part part = call_part::whole)
      : call_(call), facts_(facts.parts[static_cast<int>(part)]), part_(part) {}

  const call_facts& facts() const override { return facts_; }
  const void* call() const override { return call_.values.data(); }
  void compile(kernel_kind kind) const override { call_.start_compiling(part_, kind); }
  const void* kernel(kernel_kind kind) const override { return load_kernel(call_.kernel(part_, kind)); }

 private:
  generated_call& call_;
  const call_facts& facts_;
  call_part part_;
};

class compiling_id_source final : public id_source {
 public:
  explicit compiling_id_source(const compiling_source& of_call) : of_call_(of_call) {}

  void compile(kernel_kind kind) const override { of_call_.compile(kind); }
  const void* kernel(kernel_kind kind) const override { return of_call_.kernel(kind); }

 private:
  compiling_source of_call_;
};

/// Starts no launch until all have compiled, so that an error leaves the outputs as they were.
class STRIDEWISE_DETAIL_LOCAL deferring_sink final : public stream_sink {
 public:
  using stream_sink::stream_sink;

  static int architecture() {
    return 10 * device_attribute(cudaDevAttrComputeCapabilityMajor) +
           device_attribute(cudaDevAttrComputeCapabilityMinor);
  }

  void start(const kernel_launch& work) override {
    launches_.push_back(work);
    for (argument_bytes& each : launches_.back().arguments)
      each.data = copies_.emplace_back(static_cast<const char*>(each.data), each.size).data();
  }

  void start_all() {
    for (const kernel_launch& each : launches_) stream_sink::start(each);
  }

 private:
  cudaKernel_t handle_of(const void* kernel) const override {
    return static_cast<cudaKernel_t>(const_cast<void*>(kernel));
  }

  std::vector<kernel_launch> launches_;
  std::list<std::string> copies_;
};

/// Explains a call for a GPU of one architecture, and compiles what that would launch.
class target_sink final : public advising_sink {
 public:
  explicit target_sink(int architecture, bool batch_invariant = false)
      : advising_sink(typical_gpu(architecture), batch_invariant) {}

  void send(const kernel_source& source, const launch& work) override {
    source.compile(work.kernel);
    explain_sink::send(source, work);
  }

 private:
  static gpu typical_gpu(int sm) {
    if (sm < 75) fail("the target's architecture is ", sm, "; expected 75 or newer, such as 90 for sm_90");
    gpu typical;
    if (sm < 90 || sm >= 120) typical.shared_bytes = (sm < 80 ? 64 : sm == 80 || sm == 87 ? 163 : 99) << 10;
    if (sm < 90) typical.largest_cluster = 1;
    return typical;
  }
};

}  // namespace stridewise::detail
