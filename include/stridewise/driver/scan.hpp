// The driver of sw::scan, and of its derivatives.
#pragma once

#include "../plan/scan_plan.hpp"
#include "segments.hpp"

namespace stridewise::detail {

template <class Index>
void launch_scan(const scan_problem& work, const scan_plan& plan, const kernel_source& source, launch_sink& sink) {
  auto made = make_scan_params<Index>(work, plan, sink.take_scratch(plan.link_words * int64_t{sizeof(uint64_t)}));
  if (const int64_t items = std::max(plan.link_words, work.offsets ? work.offsets->count + 1 : 0); items > 0) {
    map_plan preparing = plan;
    preparing.shape = {std::min<int64_t>(ceil_div(items, 4 * max_threads), 1024), max_threads};
    made.params.prepares = true;
    sink.run(source, work, preparing, made);
    made.params.prepares = false;
  }
  sink.run(source, work, plan, made);
}

/// The operands are described as a reduction's, but all have the whole shape.
template <class Lazily = void>
void drive_scan(call_operands& operands, any_axes along, const kernel_source& source, launch_sink& sink,
                const tuning& tune) {
  const call_facts& facts = source.facts();
  operands.add_counters();
  for (operand& each : operands) each.group = whole_shape;
  const dims shape = broadcast(operands);
  const axis_set axes = resolve_axes(along, shape, operands[facts.mapped + counter_count]);
  check_memory(operands, shape.size());
  const int64_t length = volume_of(shape.begin(), shape.size(), axes);
  check_positions(operands, facts.positions, whole_shape, length);
  if (along.segments) {
    if (sink.is_batch_invariant) fail("a scan along sw::segments cannot be batch-invariant; scan each one alone");
    check_segment_offsets(*along.segments, length, operands, sink);
  }
  if (count_elements(shape) == 0) return;

  const scan_problem work = simplify_scan(operands, shape, axes, facts.scans_backward,
                                          along.segments ? &along.segments->located : nullptr, sink.is_batch_invariant);
  if (sink.is_host()) return source.scan_on_host(make_scan_params<uint64_t>(work, {}, nullptr));
  sink.check(operands);
  const planning given{facts, tune, sink.device()};
  const scan_plan plan = plan_scan(work, given, sink.is_batch_invariant);
  sink.review(work, given, plan);
  if (plan.pack > 1) launch_scan<uint32_t>(work, plan, source, sink);
  else launch_scan<uint64_t>(work, plan, source, sink);
}

}  // namespace stridewise::detail
