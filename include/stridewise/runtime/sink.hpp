// Where a driver's launches go.
#pragma once

#include <memory>

#include "../plan/numbering.hpp"
#include "../plan/row_plan.hpp"
#include "source.hpp"

namespace stridewise::detail {

struct argument_bytes {
  const void* data;
  size_t size;
};

/// It borrows all that it points to.
struct launch {
  kernel_kind kernel;
  launch_shape shape;
  argument_bytes params;
  argument_bytes records;

  // Only to explain it:
  const merged_axes& axes;
  int pack = 1;
  const box* tile = nullptr;
  int64_t segments = 1;
};

/// A stream, a graph's node, an explanation, or the host.
class launch_sink {
 public:
  const bool is_batch_invariant;

  virtual bool is_host() const { return false; }
  virtual explanation* explained() { return nullptr; }
  virtual gpu device() { return {}; }

  /// Refuses operands that a kernel could not reach.
  virtual void check(const operand_list& /*operands*/) {}

  virtual bool fits_clusters(const kernel_source&, kernel_kind, const launch_shape&) { return true; }

  /// Shows an explanation what was planned. Rows that the row kernels refuse go through tiles, or take several passes.
  virtual void review(const problem& /*work*/, const planning& /*given*/, const map_plan& /*plan*/) {}
  virtual void review_rows(const problem& /*work*/, const row_plan& /*plan*/) {}
  virtual void review_refused_rows(const problem& /*work*/, const planning& /*given*/, bool /*are_tiled*/) {}
  virtual void review_general_blocks() {}

  virtual bool has_scratch_for(int64_t /*bytes*/) const { return true; }

  /// A call asks once at most, and has the memory until the sink is gone.
  virtual void* take_scratch(int64_t bytes) = 0;

  virtual void send(const kernel_source& source, const launch& work) = 0;

  template <class Params>
  void run(const kernel_source& source, const merged_axes& work, const map_plan& plan,
           const kernel_params<Params>& made) {
    const argument_bytes params{&made.params, sizeof made.params};
    const argument_bytes records{made.records.begin(), made.records.size() * sizeof made.records[0]};
    send(source, {plan.kernel, plan.shape, params, records, work, plan.pack, plan.is_tiled() ? &plan.tile : nullptr,
                  plan.segments});
  }

 protected:
  explicit launch_sink(bool batch_invariant) : is_batch_invariant(batch_invariant) {}
  ~launch_sink() = default;
};

/// Drivers run the host's loops in place of launches, so it has only scratch to give.
class host_sink final : public launch_sink {
 public:
  explicit host_sink(bool batch_invariant = false) : launch_sink(batch_invariant) {}

  bool is_host() const override { return true; }

  void* take_scratch(int64_t bytes) override {
    scratch_.reset(new char[static_cast<size_t>(bytes)]);
    return scratch_.get();
  }

  void send(const kernel_source&, const launch&) override {}

 private:
  std::unique_ptr<char[]> scratch_;
};

class explain_sink : public launch_sink {
 public:
  explicit explain_sink(const gpu& device, bool batch_invariant = false)
      : launch_sink(batch_invariant), device_(device) {
    if (device.sm_count < 1 || device.shared_bytes < default_shared_bytes || device.largest_cluster < 1)
      fail("an sw::gpu needs an SM, ", default_shared_bytes,
           " bytes of shared memory, and a largest cluster of 1 at least");
    device_.largest_cluster = static_cast<int>(floor_pow2(std::min<int>(device.largest_cluster, max_cluster)));
  }

  explanation* explained() override { return &explained_; }
  gpu device() override { return device_; }

  void* take_scratch(int64_t bytes) override {
    explained_.scratch_bytes = std::max(explained_.scratch_bytes, static_cast<size_t>(bytes));
    return unused_address<void>();
  }

  void send(const kernel_source&, const launch& work) override {
    constexpr const char* names[kernel_kinds] = {"general",
                                                 "packed",
                                                 "packed columns",
                                                 "ragged columns",
                                                 "invariant",
                                                 "strips",
                                                 "tiled",
                                                 "tiled short",
                                                 "tiled rows",
                                                 "tiled groups",
                                                 "rows",
                                                 "rows and columns",
                                                 "general blocks",
                                                 "packed blocks",
                                                 "tiled blocks",
                                                 "segments",
                                                 "packed segments",
                                                 "ids",
                                                 "scan",
                                                 "packed scan",
                                                 "column scan",
                                                 "selection",
                                                 "packed selection",
                                                 "merge",
                                                 "list",
                                                 "strided list",
                                                 "merge"};
    const auto& [grid, threads, shared_bytes, cluster] = work.shape;
    explained_launch& added = explained_.launches.emplace_back(explained_launch{names[static_cast<int>(work.kernel)],
                                                                                {},
                                                                                {},
                                                                                {},
                                                                                work.pack,
                                                                                grid,
                                                                                threads,
                                                                                shared_bytes,
                                                                                cluster,
                                                                                work.segments});
    for (int axis = work.axes.rank - 1; axis >= 0; --axis) {
      if (contains(work.axes.reduced, axis)) added.reduced_axes.push_back(added.shape.size());
      if (work.tile) added.tile.push_back(work.tile->extents[axis]);
      added.shape.push_back(work.axes.extents[axis]);
    }
  }

 private:
  gpu device_;
  explanation explained_;
};

}  // namespace stridewise::detail
