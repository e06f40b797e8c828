// Where a driver's kernels come from.
#pragma once

#include <vector>

#include "../kernel/call_facts.hpp"
#include "../kernel/quantize_tile.hpp"
#include "../kernel/scan_params.hpp"
#include "../kernel/segment_params.hpp"
#include "../kernel/selection_params.hpp"

namespace stridewise::detail {

struct problem;
template <class Params>
struct kernel_params;

/// One bound call. A typed call's has a table of kernels, and the run-time compiler's compiles them on demand.
class kernel_source {
 public:
  virtual const call_facts& facts() const = 0;
  virtual const void* call() const = 0;                    // the kernels' first argument
  virtual const void* kernel(kernel_kind kind) const = 0;  // a __global__ function or a cudaKernel_t
  virtual void compile(kernel_kind /*kind*/) const {}      // without loading it
  virtual void run_on_host(const problem& /*work*/) const {}
  virtual void quantize_on_host(const kernel_params<quantize_params>& /*made*/) const {}
  virtual void walk_on_host(const kernel_params<segment_params<uint64_t>>& /*made*/) const {}
  virtual void scan_on_host(const kernel_params<scan_params<uint64_t>>& /*made*/) const {}
  virtual void select_on_host(const kernel_params<selection_params<uint64_t>>& /*made*/) const {}

 protected:
  ~kernel_source() = default;
};

/// Of the kernel that sorts ids and checks offsets, whose first argument is a byte.
class id_source : public kernel_source {
 public:
  const call_facts& facts() const override { return facts_; }
  const void* call() const override { return &facts_; }

 protected:
  id_source() { facts_.call.bytes = 1; }
  ~id_source() = default;

 private:
  call_facts facts_;
};

/// A row call, and the calls that bind/row_passes.hpp makes of it.
struct row_sources {
  const kernel_source& on_chip;
  const kernel_source& first_elements;
  const kernel_source& all_elements;
  batch<const kernel_source*, max_stages> stages;
};

/// One for each variant.
using list_sources = std::vector<const kernel_source*>;

template <class Kernel>
const void* kernel_address([[maybe_unused]] Kernel kernel) {
  if constexpr (cstd::is_pointer_v<Kernel>) return reinterpret_cast<const void*>(kernel);
  else return nullptr;
}

}  // namespace stridewise::detail
