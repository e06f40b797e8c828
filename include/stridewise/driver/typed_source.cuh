// The source and the sink of a call whose types the compiler knows.
#pragma once

#include "../bind/checks.hpp"
#include "../host/quantize.hpp"
#include "../host/reduce.hpp"
#include "../runtime/advice.hpp"
#include "../runtime/context.hpp"
#include "operands.hpp"

#ifdef STRIDEWISE_DETAIL_HAS_KERNELS
#include "../kernel/kernels.cuh"
#include "../runtime/stream_sink.hpp"
#endif

namespace stridewise::detail {

inline host_sink sink_for(host_t where) {
  return host_sink(where.batch_invariant);
}

inline advising_sink sink_for(const explain_t& where) {
  return advising_sink(where.device, where.batch_invariant);
}

#ifdef STRIDEWISE_DETAIL_HAS_KERNELS

STRIDEWISE_DETAIL_LOCAL inline stream_sink sink_for(const context& where) {
  return stream_sink(where);
}

#else

template <class Context>
host_sink sink_for(const Context&) {
  static_assert(never<Context>,
                "Stridewise: a call on a stream must be compiled by nvcc; other compilers can use sw::host");
  return host_sink();
}

#endif

inline explanation explanation_from(launch_sink& sink) {
  return sink.explained() ? std::move(*sink.explained()) : explanation{};
}

/// Gives `drive` the operands and a sink, after any ids have been sorted.
template <class Call, class Where, class Drive>
explanation run_driver(const Where& where, [[maybe_unused]] const tuning& tune, call_operands& operands,
                       const Drive& drive) {
  auto sink = detail::sink_for(where);
  if constexpr (facts_of<Call>.prepares_ids)
    drive_typed_with_ids(type_tag<Where>{}, operands, sink, tune, drive);  // in indices.cuh
  else drive(operands, sink);
  return explanation_from(sink);
}

template <class Axes>
inline constexpr bool is_segments = cstd::is_same_v<Axes, segment_axis>;

/// It compiles the kernels for a stream, the loops for the host, and neither for an explanation.
template <class Where, class Call, call_form Form = call_form::arrays>
class STRIDEWISE_DETAIL_LOCAL typed_source final : public kernel_source {
  static constexpr bool is_for_host = cstd::is_same_v<Where, host_t>;
  static constexpr bool is_device_only = is_device_lambda<decltype(map_of<Call>::f)>;
  static constexpr bool has_loops = is_for_host && !is_device_only && !Call::has_rows && Form != call_form::lists;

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
    if constexpr (has_loops && Form != call_form::segments && !facts_.reducer.only_scatters &&
                  (!facts_.quantizes || facts_.reducer.state_bytes > 0))
      detail::run_on_host(call_, work);
  }

  void quantize_on_host([[maybe_unused]] const kernel_params<quantize_params>& made) const override {
    if constexpr (has_loops && facts_.quantizes) detail::quantize_on_host(call_, made);
  }

  void walk_on_host([[maybe_unused]] const kernel_params<segment_params<uint64_t>>& made) const override {
    if constexpr (has_loops && (Form == call_form::segments || facts_.reducer.scattered != 0))
      walk_segments_on_host(call_, made);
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
