// The driver of an elementwise call with quantised outputs.
#pragma once

#include "../plan/quantize_plan.hpp"
#include "reduce.hpp"

namespace stridewise::detail {

/// Reduced outputs take a pass of their own first, while the inputs are as they were.
template <class Lazily = void>
void drive_quantize(call_operands& described, const kernel_source& source, launch_sink& sink, const tuning& tune) {
  operand_list operands;
  for (const operand& each : described) {
    if (is_ungrouped(each)) operands.add(each);
  }
  const dims shape = broadcast(operands);
  check_memory(operands, shape.size());
  const problem work = simplify(operands, shape);
  const auto reduce = [&] {
    described.drive_instead = nullptr;
    if (described.groups > 0) drive_reduce(described, nullptr, source, sink, tune);
  };
  if (work.results == 0) return reduce();
  const auto run = [&](const map_plan& plan, const auto& made) {
    reduce();
    sink.run(source, work, plan, made);
  };

  if (sink.is_host()) {
    const quantize_plan plan = plan_general_quantize(work, tune);
    reduce();
    return source.quantize_on_host(plan.made);
  }
  sink.check(operands);
  if (!sink.is_batch_invariant || !described.continues_reduction) {  // another kernel might fuse other multiplications
    const planning given{source.facts(), tune, sink.device()};
    if (const auto plan = plan_direct_quantize(work, given))
      return run(*plan, make_direct_map_params<uint32_t>(work, *plan));
    if (const auto plan = plan_tiled_quantize(work, given)) return run(*plan, plan->made);
  }
  sink.review_general_blocks();
  const quantize_plan plan = plan_general_quantize(work, tune);
  run(plan, plan.made);
}

}  // namespace stridewise::detail
