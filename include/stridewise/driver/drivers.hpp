// All that a typed call runs on the host. nvcc reads a file again for each GPU that it compiles for, only to find the
// kernels that it names. There, empty functions take the place of the drivers, which spares it the planners.
#pragma once

#include "../runtime/context.hpp"
#include "operands.hpp"

#ifdef __CUDA_ARCH__

namespace stridewise::detail {

inline constexpr bool has_drivers = false;

template <class... Ts>
explanation with_sink(const Ts&...) {
  return {};
}

template <bool, bool, class... Ts>
void prepare_indirect(const Ts&...) {}

template <class Call>
class host_reduction;

#define STRIDEWISE_DETAIL_LEAVE_OUT(name) \
  template <class... Ts>                  \
  void name(const Ts&...) {}

STRIDEWISE_DETAIL_LEAVE_OUT(describe_indexed)
STRIDEWISE_DETAIL_LEAVE_OUT(drive_list_map)
STRIDEWISE_DETAIL_LEAVE_OUT(drive_list_reduce)
STRIDEWISE_DETAIL_LEAVE_OUT(drive_map)
STRIDEWISE_DETAIL_LEAVE_OUT(drive_reduce)
STRIDEWISE_DETAIL_LEAVE_OUT(drive_rowwise)
STRIDEWISE_DETAIL_LEAVE_OUT(drive_scan)
STRIDEWISE_DETAIL_LEAVE_OUT(drive_segments)
STRIDEWISE_DETAIL_LEAVE_OUT(drive_selection)
STRIDEWISE_DETAIL_LEAVE_OUT(drive_with_ids)
STRIDEWISE_DETAIL_LEAVE_OUT(quantize_on_host)
STRIDEWISE_DETAIL_LEAVE_OUT(run_on_host)
STRIDEWISE_DETAIL_LEAVE_OUT(scan_on_host)
STRIDEWISE_DETAIL_LEAVE_OUT(select_on_host)

#undef STRIDEWISE_DETAIL_LEAVE_OUT

}  // namespace stridewise::detail

#else

#include "../host/quantize.hpp"
#include "../host/reduce.hpp"
#include "../host/scan.hpp"
#include "../host/segments.hpp"
#include "../host/selection.hpp"
#include "../runtime/advice.hpp"
#include "ids.hpp"
#include "indirect.hpp"
#include "list.hpp"
#include "rowwise.hpp"
#include "scan.hpp"
#include "selection.hpp"

#ifdef STRIDEWISE_DETAIL_HAS_KERNELS
#include "../runtime/stream_sink.hpp"
#endif

namespace stridewise::detail {

inline constexpr bool has_drivers = true;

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

template <class Where, class Drive>
explanation with_sink(const Where& where, const Drive& drive) {
  auto sink = detail::sink_for(where);
  drive(sink);
  return sink.explained() ? std::move(*sink.explained()) : explanation{};
}

}  // namespace stridewise::detail

#endif
