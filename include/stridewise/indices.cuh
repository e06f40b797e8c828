// sw::scattered, sw::segments and sw::segment_of. Programs that use none of them are spared their sort and their
// kernels.
#pragma once

#include "driver/ids.hpp"
#include "driver/segments.hpp"
#include "host/segments.hpp"
#include "stridewise.cuh"

#ifdef STRIDEWISE_DETAIL_HAS_KERNELS
#include "kernel/segments.cuh"
#endif

namespace stridewise::detail {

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

template <class Where, class Drive>
void drive_typed_with_ids(type_tag<Where>, call_operands& operands, launch_sink& sink, const tuning& tune,
                          const Drive& drive) {
  detail::drive_with_ids(operands, typed_id_source<Where>(), sink, tune, drive);
}

template <class Where, class Call>
explanation run_bound_segments(const Where& where, const tuning& tune, const Call& call, const segment_axis& along,
                               call_operands& operands) {
  return detail::run_driver<Call>(where, tune, operands, [&](call_operands& own, launch_sink& sink) {
    drive_segments(own, along, typed_source<Where, Call, call_form::segments>(call), sink, tune);
  });
}

}  // namespace stridewise::detail
