// sw::rowwise through the other drivers, for rows that cannot stay on the chip.
#pragma once

#include "map.hpp"
#include "reduce.hpp"
#include "rehearsal.hpp"
#include "rows.hpp"

namespace stridewise::detail {

inline bool is_row_output(const operand& each) {
  return each.kind == role::output && each.group == 0;
}

/// A pass for each stage, and then the map. They alternate in direction, so each starts with what is still in L2.
struct row_passes {
  const call_operands& described;
  any_axes along;
  const row_shape& rows;
  const row_sources& sources;
  const tuning& tune;

  int64_t scratch_bytes(launch_sink& sink) const { return rehearse(sink, *this).total(); }
  void run(launch_sink& sink) const { run_rehearsed<pass_sink>(sink, *this); }

  void operator()(launch_sink& sink, arena& memory) const {
    const int64_t count = count_elements(rows.kept());
    saved_rows saved{};
    for (int stage = 0; count > 0 && stage < stages(); ++stage) {
      const int64_t each = sources.stages[stage]->facts().saved_row.bytes;
      if (count > (max_span - memory.used()) / each)
        fail("the call has ", count, " rows, whose results would overflow memory");
      saved[stage] = memory.take<char>(count * each);
    }
    drive(sink, saved);
  }

 private:
  using saved_rows = batch<char*, max_stages>;  // the results of each stage

  int stages() const { return sources.on_chip.facts().reducer.stages; }

  void add_saved(call_operands& to, int stage, role kind, const saved_rows& memory) const {
    const type_facts saved = sources.stages[stage]->facts().saved_row;
    describe_array(to.add_operand(0, kind == role::output ? 0 : whole_shape), kind,
                   to.layouts.add(layout(rows.kept(), static_cast<size_t>(saved.bytes))), memory[stage],
                   saved.alignment);
  }

  /// The outputs that `is_wanted` picks, the inputs, and the results of the first stages.
  void describe(call_operands& pass, const kernel_source& source, bool (*is_wanted)(const operand&), int stage_count,
                const saved_rows& memory) const {
    pass.continues_reduction = true;
    int inputs = 0;
    for (const operand& each : described) {
      const bool is_input = is_ungrouped(each) && !each.is_output();
      if (is_input || is_wanted(each)) pass.add(each);
      inputs += is_input ? 1 : 0;
    }
    for (int stage = 0; stage < stage_count; ++stage) {
      add_saved(pass, stage, role::input, memory);
      pass.end()[-1].is_uniform = (source.facts().uniform_inputs >> (inputs + stage) & 1) != 0;
    }
  }

  void drive(launch_sink& sink, const saved_rows& memory) const {
    // With no elements no row is needed, though a reduced output may be.
    if (count_elements(rows.shape) > 0) {
      for (int stage = 0; stage < stages(); ++stage) {
        call_operands terms;
        describe(terms, *sources.stages[stage], [](const operand&) { return false; }, stage, memory);
        add_saved(terms, stage, role::output, memory);
        terms.goes_backward = (stages() - stage) % 2 == 1;
        drive_reduce(terms, &along, *sources.stages[stage], sink, tune);
      }
      call_operands firsts;
      describe(firsts, sources.first_elements, is_row_output, stages(), memory);
      for (operand& each : firsts) take_first_of_rows(each, firsts.layouts);
      if (firsts[0].kind == role::output) drive_map(firsts, sources.first_elements, sink, tune);
    }
    call_operands all;
    describe(all, sources.all_elements, [](const operand& each) { return each.group != 0; }, stages(), memory);
    all.groups = described.groups;
    all.drive_instead = described.drive_instead;
    all.scattered = described.scattered;
    if (all.groups > 0) drive_reduce(all, nullptr, sources.all_elements, sink, tune);
    else if (all[0].is_output()) drive_map(all, sources.all_elements, sink, tune);
  }

  void take_first_of_rows(operand& each, per_operand<layout>& layouts) const {
    each.counted_shape = &rows.shape;
    each.group = whole_shape;
    if (!each.array) return;
    const dims kept = rows.kept();
    layout first = each.kind == role::output ? each.array->reshape(kept) : *each.array;
    int64_t offset = 0;
    for (int back = 1; back <= first.rank(); ++back)
      first = first.slice(first.rank() - back, 0, extent_from_end(kept, back), 1, offset);
    if (first.shape() != each.array->shape()) each.array = &layouts.add(first);
  }
};

}  // namespace stridewise::detail
