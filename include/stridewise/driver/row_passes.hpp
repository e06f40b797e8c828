// sw::rowwise through the other drivers, for rows that cannot stay on the chip.
#pragma once

#include "map.hpp"
#include "reduce.hpp"
#include "rows.hpp"

namespace stridewise::detail {

/// A row call, and the calls that bind/row_passes.hpp makes of it.
struct row_sources {
  const kernel_source& on_chip;
  const kernel_source& reduction;
  const kernel_source& first_elements;
  const kernel_source& all_elements;
};

inline bool is_row_output(const operand& each) {
  return each.kind == role::output && each.group == 0;
}

/// For the passes of a call that has checked its pointers and taken its scratch.
class pass_sink final : public launch_sink {
 public:
  pass_sink(launch_sink& whole, void* scratch) : whole_(whole), scratch_(scratch) {}

  bool is_host() const override { return whole_.is_host(); }
  gpu device() override { return whole_.device(); }
  void* take_scratch(int64_t) override { return scratch_; }
  void send(const kernel_source& source, const launch& work) override { whole_.send(source, work); }

  bool fits_clusters(const kernel_source& source, kernel_kind kind, const launch_shape& shape) override {
    return whole_.fits_clusters(source, kind, shape);
  }

 private:
  launch_sink& whole_;
  void* scratch_;
};

struct two_passes {
  const call_operands& described;
  any_axes along;
  const row_shape& rows;
  const row_sources& sources;
  const tuning& tune;

  /// A call asks for scratch once, so the passes are rehearsed to learn how much.
  int64_t scratch_bytes(launch_sink& sink) const {
    const int64_t saved = saved_bytes();
    explain_sink rehearsal(sink.device());
    if (!sink.is_host()) drive(rehearsal, unused_address<void>());
    return saved + static_cast<int64_t>(rehearsal.explained()->scratch_bytes);
  }

  void run(launch_sink& sink) const {
    char* const memory = static_cast<char*>(sink.take_scratch(scratch_bytes(sink)));
    pass_sink passes(sink, memory + saved_bytes());
    drive(passes, memory);
  }

 private:
  int64_t saved_bytes() const {
    const int64_t count = count_elements(rows.kept());
    const int64_t each = sources.on_chip.facts().saved_row.bytes;
    if (count > max_span / each) fail("the call has ", count, " rows, whose results would overflow memory");
    return round_up(count * each, chunk_bytes);
  }

  void drive(launch_sink& sink, void* memory) const {
    const type_facts saved = sources.on_chip.facts().saved_row;
    const layout each_row(rows.kept(), static_cast<size_t>(saved.bytes));
    const auto is_input = [](const operand& each) { return is_ungrouped(each) && each.kind != role::output; };
    const auto with_saved = [&](role kind, const auto& is_wanted) {
      call_operands some;
      for (const operand& each : described) {
        if (is_input(each) || is_wanted(each)) some.add(each);
      }
      describe_array(some.add_operand(0, kind == role::output ? 0 : whole_shape), kind, each_row, memory,
                     saved.alignment);
      return some;
    };

    // With no elements no row is needed, though a reduced output may be.
    if (count_elements(rows.shape) > 0) {
      call_operands terms = with_saved(role::output, is_input);
      drive_reduce(terms, &along, sources.reduction, sink, tune);
      call_operands firsts = with_saved(role::input, is_row_output);
      for (operand& each : firsts) take_first_of_rows(each, firsts.layouts);
      if (firsts[0].kind == role::output) drive_map(firsts, sources.first_elements, sink, tune);
    }
    call_operands all = with_saved(role::input, [](const operand& each) { return each.group != 0; });
    all[all.size() - 1].is_uniform = saved.bytes > max_packed_saved_bytes;
    all.groups = described.groups;
    if (all.groups > 0) drive_reduce(all, nullptr, sources.all_elements, sink, tune);
    else if (all[0].kind == role::output) drive_map(all, sources.all_elements, sink, tune);
  }

  void take_first_of_rows(operand& each, per_operand<layout>& layouts) const {
    each.counted_shape = &rows.shape;
    each.group = whole_shape;
    if (!each.is_array()) return;
    const dims kept = rows.kept();
    layout& first = layouts.add(each.kind == role::output ? each.array->reshape(kept) : *each.array);
    int64_t offset = 0;
    for (int back = 1; back <= first.rank(); ++back)
      first = first.slice(first.rank() - back, 0, extent_from_end(kept, back), 1, offset);
    each.array = &first;
  }
};

}  // namespace stridewise::detail
