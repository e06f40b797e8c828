// The source of kernels for a call whose types the compiler knows.
#pragma once

#include "../array/scattered.hpp"
#include "../array/segments.hpp"
#include "../bind/checks.hpp"
#include "../plan/tuning.hpp"
#include "../runtime/source.hpp"
#include "drivers.hpp"

#ifdef STRIDEWISE_DETAIL_HAS_KERNELS
#include "../kernel/kernels.cuh"
#endif

namespace stridewise::detail {

template <class Argument>
using has_blocks = cstd::bool_constant<is_quantized<Argument>>;

/// Checks the quantised and the indexed operands among these arguments, if there are any.
template <class Where, class... Arguments>
void prepare_if_indirect(call_operands& operands) {
  detail::prepare_indirect<(holds<has_blocks, Arguments> || ...), (holds<indexes, Arguments> || ...)>(
      operands, cstd::is_same_v<Where, host_t>);
}

template <class Where>
class STRIDEWISE_DETAIL_LOCAL typed_id_source final : public id_source {
 public:
  const void* kernel(kernel_kind /*kind*/) const override {
#ifdef STRIDEWISE_DETAIL_HAS_KERNELS
    if constexpr (cstd::is_same_v<Where, context>) return detail::kernel_address(id_kernel<Where>());
#endif
    return nullptr;
  }
};

/// Gives `drive` the operands and a sink, after any ids have been sorted.
template <class Call, class Where, class Drive>
explanation run_driver(const Where& where, [[maybe_unused]] const tuning& tune, call_operands& operands,
                       const Drive& drive) {
  return detail::with_sink(where, [&](launch_sink& sink) {
    if constexpr (facts_of<Call>.prepares_ids) drive_with_ids(operands, typed_id_source<Where>(), sink, tune, drive);
    else drive(operands, sink);
  });
}

template <class Axes>
inline constexpr bool is_segments = cstd::is_same_v<Axes, segment_axis>;

/// It compiles the kernels for a stream, the loops for the host, and neither for an explanation.
template <class Where, class Call, call_form Form = call_form::arrays>
class STRIDEWISE_DETAIL_LOCAL typed_source final : public kernel_source {
  static constexpr bool is_for_host = cstd::is_same_v<Where, host_t>;
  static constexpr bool is_device_only = is_device_lambda<decltype(map_of<Call>::f)>;
  static constexpr bool has_loops =
      has_drivers && is_for_host && !is_device_only && !Call::has_rows && Form != call_form::lists;

 public:
  explicit typed_source(const Call& call) : call_(call) {
    if constexpr (is_for_host && is_device_only) refuse_device_lambda<Call>();
#ifdef STRIDEWISE_DETAIL_HAS_KERNELS
    if constexpr (cstd::is_same_v<Where, context>) table_ = kernel_table(make_indices<kernel_kinds>{});
#endif
  }

  const call_facts& facts() const override { return facts_; }
  const void* call() const override { return &call_; }
  const void* kernel(kernel_kind kind) const override { return table_[static_cast<int>(kind)]; }

  void run_on_host([[maybe_unused]] const problem& work) const override {
    if constexpr (has_loops && Form != call_form::segments && !facts_.scans && !facts_.reducer.only_scatters &&
                  (!facts_.quantizes || facts_.reducer.state_bytes > 0))
      detail::run_on_host(call_, work);
  }

  void quantize_on_host([[maybe_unused]] const kernel_params<quantize_params>& made) const override {
    if constexpr (has_loops && facts_.quantizes) detail::quantize_on_host(call_, made);
  }

  void walk_on_host([[maybe_unused]] const kernel_params<segment_params<uint64_t>>& made) const override {
    if constexpr (has_loops && !facts_.scans && (Form == call_form::segments || facts_.reducer.scattered != 0))
      walk_segments_on_host(call_, made);
  }

  void scan_on_host([[maybe_unused]] const kernel_params<scan_params<uint64_t>>& made) const override {
    if constexpr (has_loops && facts_.scans) detail::scan_on_host(call_, made);
  }

  void select_on_host([[maybe_unused]] const kernel_params<selection_params<uint64_t>>& made) const override {
    if constexpr (has_drivers && is_for_host && facts_.selection.exists()) detail::select_on_host(call_, made);
  }

 private:
#ifdef STRIDEWISE_DETAIL_HAS_KERNELS
  template <int... Kind>
  static const void* const* kernel_table(indices<Kind...>) {
    static const void* const table[] = {
        detail::kernel_address(kernel_for<static_cast<kernel_kind>(Kind), Call, Form>())...};
    return table;
  }
#endif

  static constexpr call_facts facts_ = facts_of<Call>;
  Call call_;
  const void* const* table_ = nullptr;
};

}  // namespace stridewise::detail
