// The driver of an elementwise call with no reduced output.
#pragma once

#include "../plan/broadcast.hpp"
#include "../plan/check.hpp"
#include "../plan/make_params.hpp"
#include "../runtime/sink.hpp"
#include "operands.hpp"

namespace stridewise::detail {

inline void drive_map(call_operands& operands, const kernel_source& source, launch_sink& sink, const tuning& tune) {
  if (operands.drive_instead) return operands.drive_instead(operands, source, sink, tune);
  const dims shape = broadcast(operands);
  check_memory(operands, shape.size());
  const problem work = simplify(operands, shape);
  if (work.results == 0) return;
  if (sink.is_host()) return source.run_on_host(work);
  sink.check(work.operands);

  const planning given{source.facts(), tune, sink.device()};
  if (sink.is_batch_invariant && operands.continues_reduction) {  // another kernel might fuse other multiplications
    const map_plan plan = plan_direct_map(work, given, 1);
    return sink.run(source, work, plan, make_direct_map_params<uint64_t>(work, plan));
  }
  if (const auto strips = plan_strips(work, given))
    return sink.run(source, work, *strips, make_strip_params(work, *strips, nullptr));
  const map_plan plan = plan_map(work, given);
  sink.review(work, given, plan);
  if (plan.kernel == kernel_kind::packed) sink.run(source, work, plan, make_direct_map_params<uint32_t>(work, plan));
  else if (plan.kernel == kernel_kind::tiled) sink.run(source, work, plan, make_tiled_map_params(work, plan));
  else sink.run(source, work, plan, make_direct_map_params<uint64_t>(work, plan));
}

}  // namespace stridewise::detail
