// The drivers of calls over lists.
#pragma once

#include <cstring>
#include <vector>

#include "../kernel/list_params.hpp"
#include "../plan/make_params.hpp"
#include "../runtime/sink.hpp"
#include "list_members.hpp"

namespace stridewise::detail {

/// The entries of the members that one list kernel takes.
class member_entries {
 public:
  template <class Member>
  member_entries(type_tag<Member> tag, const call_facts& facts, kernel_kind kernel)
      : layout_(tag, facts), kernel_(kernel), pack_(kernel == kernel_kind::list ? facts.pack() : 1) {}

  /// Returns where the member's values go.
  template <class Member>
  void* add(const kernel_params<Member>& member, int64_t blocks) {
    blocks_.push_back(blocks);
    entries_.resize(entries_.size() + static_cast<size_t>(layout_.entry_bytes));
    char* const entry = entries_.data() + entries_.size() - layout_.entry_bytes;
    std::memcpy(entry, &member.params, sizeof(Member));
    std::memcpy(entry + sizeof(Member), member.records.begin(), member.records.size() * sizeof member.records[0]);
    return entry + layout_.values_at;
  }

  /// In as many launches as it takes.
  void run(const kernel_source& source, launch_sink& sink, list_params params, launch_shape shape) const {
    const auto total = static_cast<int64_t>(blocks_.size());
    for (int64_t first = 0; first < total; first += layout_.capacity) {
      const int64_t count = std::min(total - first, layout_.capacity);
      std::vector<uint32_t> table(static_cast<size_t>(layout_.bytes) / sizeof(uint32_t));
      shape.grid = 0;
      for (int64_t i = 0; i < count; shape.grid += blocks_[first + i++]) table[i] = static_cast<uint32_t>(shape.grid);
      std::memcpy(&table[layout_.entries_at / sizeof(uint32_t)], &entries_[first * layout_.entry_bytes],
                  count * layout_.entry_bytes);
      params.count = static_cast<uint32_t>(count);
      const argument_bytes members{table.data(), static_cast<size_t>(layout_.bytes)};
      sink.send(source, {kernel_, shape, {&params, sizeof params}, members, {1, {count}}, pack_});
    }
  }

 private:
  table_layout layout_;
  kernel_kind kernel_;
  int pack_;
  std::vector<char> entries_;
  std::vector<int64_t> blocks_;
};

/// Sorts the members into the list kernels' tables, and numbers their blocks.
struct list_plan {
  member_entries flat;
  member_entries strided;
  int64_t block_elements;
  int64_t blocks = 0;
  std::vector<partial_range> ranges{};  // for each member

  list_plan(const list_members& members, const call_facts& facts, launch_sink& sink, const list_tuning& tune,
            bool counts_on)
      : flat(type_tag<flat_member>{}, facts, kernel_kind::list),
        strided(type_tag<strided_member>{}, facts, kernel_kind::strided_list),
        block_elements(tune.threads * facts.pack() * facts.unroll() *
                       (facts.reducer.state_bytes > 0 ? tune.reduce_rounds : 1)) {
    int64_t terms = 0;
    members.for_each(facts.reducer, [&](size_t position, const problem& p) {
      const int64_t size = p.results * p.terms;
      const int64_t own = ceil_div(size, block_elements);
      if (blocks + own > std::numeric_limits<int32_t>::max()) fail("the lists are too large for one call");
      ranges.push_back({static_cast<uint32_t>(blocks), static_cast<uint32_t>(own), size});
      if (size == 0) return;
      sink.check(p.operands);
      const auto packable = [&](const operand& each) { return is_packable(p, each, facts.pack()); };
      const flat_member member{size, counts_on ? terms : 0, static_cast<uint32_t>(blocks),
                               all_of(p.operands, packable)};
      if (p.rank == 1) {
        kernel_params<flat_member> made(p);
        made.params = member;
        members.write_values(position, flat.add(made, own));
      } else {
        kernel_params<strided_member> made(p);
        static_cast<flat_member&>(made.params) = member;
        number(made.params.places, made.records, p, first_axes(p.rank));
        members.write_values(position, strided.add(made, own));
      }
      blocks += own;
      terms += size;
    });
    if (counts_on) ranges = {{0, static_cast<uint32_t>(blocks), terms}};
  }

  void run(const kernel_source& source, launch_sink& sink, const launch_shape& shape,
           const thread_layout& block_layout = {}, void* partials = nullptr) const {
    for (const member_entries* each : {&flat, &strided})
      each->run(source, sink, {static_cast<uint32_t>(block_elements), 0, block_layout, partials}, shape);
  }
};

template <class Lazily = void>
void drive_list_map(const list_members& members, const kernel_source& source, launch_sink& sink, const tuning& tune) {
  list_overlap_check<Lazily> overlaps;
  members.check(overlaps);
  if (sink.is_host()) return members.run_on_host(nullptr, false);
  list_plan(members, source.facts(), sink, tune.list, false).run(source, sink, {0, tune.list.threads, 0});
}

/// `operands` are the reducer's own. To them the lists are one axis, which a rank-0 output reduces.
template <class Lazily = void>
void drive_list_reduce(const list_members& members, call_operands& operands, const kernel_source& source,
                       launch_sink& sink, const tuning& tune) {
  const call_facts& facts = source.facts();
  for (int k = 0; k < facts.mapped; ++k) operands.add();
  operands.add_counters();
  broadcast(operands);
  const operand& output = operands[facts.mapped + counter_count];
  const dims shape{members.size()};
  const bool is_whole = output.array->rank() == 0;
  if (!is_whole && output.array->shape() != shape)
    fail(output, " must have shape ", shape,
         " for a result at each position of the lists, or [] for one over them all");
  for (operand& each : operands) each.strides[0] = 0;
  line_up_results(operands, shape, is_whole ? 1 : 0);
  check_memory(operands, 1);
  list_overlap_check<Lazily> overlaps;
  overlaps.add(operands, overlaps.no_position);
  members.check(overlaps);
  if (facts.reducer.allows_empty == 0) {
    const auto refuse = [&] { fail(output, " is reduced over no elements, and its reducer has no result for that"); };
    bool has_terms = false;
    members.for_each(facts.reducer, [&](size_t, const problem& p) {
      has_terms |= p.terms > 0;
      if (p.terms == 0 && !is_whole) refuse();
    });
    if (is_whole && !has_terms) refuse();
  }
  const problem results = simplify(operands, shape, is_whole ? 1 : 0);
  if (sink.is_host()) return members.run_on_host(&results, is_whole);
  sink.check(results.operands);

  const list_plan plan(members, facts, sink, tune.list, is_whole);
  void* const partials = sink.take_scratch(plan.blocks * facts.reducer.state_bytes);
  const thread_layout block_layout = make_thread_layout(tune.list.threads, 1, true);
  const int64_t shared_bytes = merge_bytes(block_layout, tune.list.threads, facts.reducer.state_bytes);
  map_plan merge{kernel_kind::merge_list, 1, {0, tune.list.threads, shared_bytes}};
  plan.run(source, sink, merge.shape, block_layout, partials);

  kernel_params<list_merge_params> made(results);
  set_destination(made, results, 1, partials, 1, false);
  made.params.block_layout = block_layout;
  for (size_t first = 0; first < plan.ranges.size(); first += list_merge_params::capacity) {
    merge.shape.grid = static_cast<int64_t>(std::min(plan.ranges.size() - first, list_merge_params::capacity));
    made.params.first_result = first;
    std::copy_n(&plan.ranges[first], merge.shape.grid, made.params.ranges);
    sink.run(source, {1, {merge.shape.grid}}, merge, made);
  }
}

}  // namespace stridewise::detail
