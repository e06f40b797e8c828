// The drivers of sw::reduce and sw::rowwise along sw::segments, and of their derivatives.
#pragma once

#include "../array/segments.hpp"
#include "row_passes.hpp"
#include "segment_pass.hpp"

namespace stridewise::detail {

inline void check_segment_offsets(const segment_axis& along, int64_t length, const operand_list& operands,
                                  launch_sink& sink) {
  const auto* const first = static_cast<const char*>(along.offsets.data());
  for (const operand& each : operands) {
    if (each.is_output() && find_overlap(each.data, *each.array, first, layout_of(along.offsets)) != overlap::no)
      fail(each, " may overlap the offsets of sw::segments");
  }
  if (sink.is_host()) return check_offsets(along.located, length, "sw::segments");
  operand_list all = operands;
  all.add().offsets = &along.offsets;
  sink.check(all);
}

/// A call whose operands have been checked, and lined up with its segments.
class segmented_call {
 public:
  segmented_call(call_operands& operands, const segment_axis& along, const call_facts& facts, launch_sink& sink)
      : along_(along) {
    if (operands.groups > 0 ||
        any_of(operands, [](const operand& each) { return each.is_output() && each.is_indirect(); }))
      fail("along sw::segments an output is a view or an sw::per_row; reduce, quantise or scatter it in another call");
    for (operand& each : operands) each.group = each.is_uniform ? 0 : each.group;  // so that it has no say in the shape
    shape_ = broadcast(operands, false);
    axis_ = __builtin_ctz(resolve_axes(along, shape_, operands[0]));
    kept_ = shape_;
    kept_[axis_] = along.located.count;
    for (operand& each : operands) {
      if (each.group == 0 && each.is_array()) line_up_per_segment(each);
      if (each.is_uniform) each.group = whole_shape;
      if (each.is_input() && is_ungrouped(each) && (facts.per_row_inputs >> each.number & 1) != 0 &&
          each.strides[axis_] != 0)
        fail(each, " must be the same along a segment; pass sw::per_row of an array that broadcasts to ", kept_);
    }
    check_memory(operands, shape_.size(), true);
    check_segment_offsets(along, shape_[axis_], operands, sink);
    if (facts.positions.per_term > 0) check_any_segment(operands, facts.positions);
  }

  const dims& kept() const { return kept_; }

  void line_up_per_segment(operand& each) const {
    if (each.is_output() ? each.array->shape() != kept_ : !broadcasts_to(each.array->shape(), kept_))
      fail(each, " has an element for each segment, so it must ",
           each.is_output() ? "have the shape " : "broadcast to ", kept_, ", for inputs of shape ", shape_);
    line_up(each, shape_.size(), first_axes(shape_.size()));
    each.per_segment = std::exchange(each.strides[axis_], 0);
  }

  /// An empty segment gives the caller's value, or else goes by the rule.
  void reduce(call_operands operands, empty_rule rule, const kernel_source& source, launch_sink& sink,
              const tuning& tune) const {
    operands.add_counters();
    const call_facts& facts = source.facts();
    for (int i = 0; i < counter_count; ++i) std::fill_n(operands[facts.mapped + i].strides, shape_.size(), 0);
    operands.use_counters(facts.mapped, facts.reducer.needs_positions, false);
    pass(rule, false).run(operands, source, sink, tune);
  }

  void map(operand_list operands, const kernel_source& source, launch_sink& sink, const tuning& tune) const {
    pass(empty_rule::skip, false).run(operands, source, sink, tune);
  }

  /// An empty segment has no first element. Its saved state is never read, so that needs no value.
  void map_firsts(operand_list operands, const kernel_source& source, launch_sink& sink, const tuning& tune) const {
    pass(source.facts().stores_numbers ? empty_rule::stop : empty_rule::fill, true).run(operands, source, sink, tune);
  }

 private:
  /// Only the device knows the offsets, so a segment may be as long as the axis.
  void check_any_segment(call_operands operands, const position_facts& positions) const {
    operands.add_counters();
    for (const int group : {whole_shape, 0}) check_positions(operands, positions, group, shape_[axis_]);
  }

  segment_pass pass(empty_rule rule, bool takes_firsts) const {
    segment_walk walk{along_.located, nullptr, along_.located.count, rule, {}, 0, takes_firsts};
    if (rule != empty_rule::skip) set_empty_rule(walk, along_.when_empty, rule);
    return {shape_, 1U << axis_, 1U << axis_, walk};
  }

  const segment_axis& along_;
  dims shape_;
  dims kept_;  // of what has an element for each segment
  int axis_;
};

/// A reduction, or the map that is its backward pass.
template <class Lazily = void>
void drive_segments(call_operands& operands, const segment_axis& along, const kernel_source& source, launch_sink& sink,
                    const tuning& tune) {
  const segmented_call call(operands, along, source.facts(), sink);
  const reducer_facts& reducer = source.facts().reducer;
  if (reducer.state_bytes == 0) call.map(operands, source, sink, tune);
  else call.reduce(operands, reducer.allows_empty != 0 ? empty_rule::finish : empty_rule::stop, source, sink, tune);
}

/// The passes of `row_passes`, since no thread knows ahead whether its segment would fit on the chip.
template <class Lazily = void>
void drive_rowwise(call_operands& described, const segment_axis& along, const row_sources& sources, launch_sink& whole,
                   const tuning& tune) {
  const call_facts& facts = sources.on_chip.facts();
  const segmented_call call(described, along, facts, whole);
  run_rehearsed(whole, [&](launch_sink& sink, arena& memory) {
    call_operands inputs;  // with the results of the stages so far
    for (const operand& each : described) {
      if (!each.is_output()) inputs.add(each);
    }
    const auto with_inputs = [&](const kernel_source& source, const operand_list& outputs, int group) {
      call_operands pass;
      for (const operand& each : outputs) {
        if (each.is_output() && each.group == group) pass.add(each);
      }
      for (const operand& each : inputs)
        pass.add(each).is_uniform = (source.facts().uniform_inputs >> (&each - inputs.begin()) & 1) != 0;
      return pass;
    };

    for (int stage = 0; stage < facts.reducer.stages; ++stage) {
      const kernel_source& source = *sources.stages[stage];
      const type_facts row = source.facts().saved_row;
      const layout& rows = inputs.layouts.add(layout(call.kept(), static_cast<size_t>(row.bytes)));
      call_operands saved;
      describe_array(saved.add_operand(0, 0), role::output, rows, memory.take<char>(rows.size() * row.bytes),
                     row.alignment);
      call.line_up_per_segment(saved[0]);
      call.reduce(with_inputs(source, saved, 0), empty_rule::skip, source, sink, tune);
      operand& read = inputs.add(saved[0]);
      read.kind = role::input;
      read.group = whole_shape;
    }
    if (any_of(described, is_row_output))
      call.map_firsts(with_inputs(sources.first_elements, described, 0), sources.first_elements, sink, tune);
    if (any_of(described, is_stored))
      call.map(with_inputs(sources.all_elements, described, whole_shape), sources.all_elements, sink, tune);
  });
}

}  // namespace stridewise::detail
