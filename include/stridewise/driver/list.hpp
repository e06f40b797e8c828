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

/// One for each set of dtypes among the members. In a reduction they have the same state.

/// Sorts the members into the list kernels' tables, and numbers their blocks.
struct list_plan {
  struct variant {
    const kernel_source& source;
    member_entries flat;
    member_entries strided;
    int64_t block_elements;
  };

  std::vector<variant> variants;
  std::vector<partial_range> ranges;  // for each member
  int64_t blocks = 0;
  int64_t terms = 0;

  /// With `counts_on`, a member's positions follow those of the one before.
  list_plan(const list_members& members, const list_sources& sources, launch_sink& sink, const list_tuning& tune,
            bool counts_on) {
    for (const kernel_source* source : sources) {
      const call_facts& facts = source->facts();
      const int64_t rounds = facts.reducer.state_bytes > 0 ? tune.reduce_rounds : 1;
      variants.push_back({*source,
                          {type_tag<flat_member>{}, facts, kernel_kind::list},
                          {type_tag<strided_member>{}, facts, kernel_kind::strided_list},
                          tune.threads * facts.pack() * facts.unroll() * rounds});
    }
    members.for_each(sources[0]->facts().reducer, [&](size_t position, const problem& p) {
      variant& own = variants[members.variant_at(position)];
      const int64_t size = p.results * p.terms;
      const int64_t own_blocks = ceil_div(size, own.block_elements);
      if (blocks + own_blocks > std::numeric_limits<int32_t>::max()) fail("the lists are too large for one call");
      ranges.push_back({static_cast<uint32_t>(blocks), static_cast<uint32_t>(own_blocks), size});
      if (size == 0) return;
      sink.check(p.operands);
      const auto packable = [&](const operand& each) { return is_packable(p, each, own.source.facts().pack()); };
      const flat_member member{size, counts_on ? terms : 0, static_cast<uint32_t>(blocks),
                               all_of(p.operands, packable)};
      if (p.rank == 1) {
        kernel_params<flat_member> made(p);
        made.params = member;
        members.write_values(position, own.flat.add(made, own_blocks));
      } else {
        kernel_params<strided_member> made(p);
        static_cast<flat_member&>(made.params) = member;
        number(made.params.places, made.records, p, first_axes(p.rank));
        members.write_values(position, own.strided.add(made, own_blocks));
      }
      blocks += own_blocks;
      terms += size;
    });
  }

  void run(launch_sink& sink, const launch_shape& shape, const thread_layout& block_layout = {},
           void* partials = nullptr) const {
    for (const variant& own : variants) {
      for (const member_entries* each : {&own.flat, &own.strided})
        each->run(own.source, sink, {static_cast<uint32_t>(own.block_elements), 0, block_layout, partials}, shape);
    }
  }
};

template <class Lazily = void>
void drive_list_map(const list_members& members, const list_sources& sources, launch_sink& sink, const tuning& tune) {
  list_overlap_check<Lazily> overlaps;
  members.check(overlaps);
  if (sink.is_host()) return members.run_on_host(nullptr, nullptr);
  list_plan(members, sources, sink, tune.list, false).run(sink, {0, tune.list.threads, 0});
}

/// The outputs of a reduction over lists, with the inputs of their `.then`. To them the lists are one axis, which an
/// output of rank 0 reduces.
class list_results {
 public:
  list_results(call_operands& operands, const call_facts& facts, size_t length) : shape_{length} {
    for (int k = 0; k < facts.mapped; ++k) operands.add();
    operands.add_counters();
    broadcast(operands);
    for (operand& each : operands) {
      each.strides[0] = 0;
      each.group -= each.group > 0 ? 1 : 0;
      if (each.kind == role::output && each.array->rank() > 0 && each.array->shape() != shape_)
        fail(each, " must have shape ", shape_,
             " for a result at each position of the lists, or [] for one over them all");
    }
    for (const operand& each : operands) {
      if (each.kind != role::output || each.group < static_cast<int>(firsts_.size())) continue;
      firsts_.add(&each);
      line_up_reduced(operands, shape_, each.group);
      if (facts.reducer.needs_positions && is_over_all(each.group) != is_over_all(0))
        fail(each, " and ", *firsts_[0], " would count the positions in the lists in two ways; make two calls");
    }
    check_memory(operands, 1);
  }

  bool is_over_all(int group) const { return firsts_[static_cast<size_t>(group)]->array->rank() == 0; }

  void check_terms(const list_members& members, const reducer_facts& reducer) const {
    for (const operand* output : firsts_) {
      if ((reducer.allows_empty >> output->group & 1) != 0) continue;
      const auto refuse = [&] {
        fail(*output, " is reduced over no elements, and its reducer has no result for that");
      };
      bool has_terms = false;
      members.for_each(reducer, [&](size_t, const problem& p) {
        has_terms |= p.terms > 0;
        if (p.terms == 0 && !is_over_all(output->group)) refuse();
      });
      if (is_over_all(output->group) && !has_terms) refuse();
    }
  }

  void check_position_types(const list_members& members, const operand_list& operands, const call_facts& facts) const {
    if (facts.positions.per_term == 0) return;
    int64_t terms = 0;
    members.for_each(facts.reducer, [&](size_t, const problem& p) {
      terms = is_over_all(0) ? terms + p.terms : std::max(terms, p.terms);
    });
    for (const operand* output : firsts_) check_positions(operands, facts.positions, output->group, terms);
  }

  /// Those of one kind, if there are any. `copy` is of the operands, and holds the problem's.
  std::optional<problem> of_kind(bool over_all, operand_list& copy) const {
    if (!any_of(firsts_, [&](const operand* each) { return is_over_all(each->group) == over_all; }))
      return std::nullopt;
    for (operand& each : copy) {
      if (is_ungrouped(each) || is_over_all(each.group) == over_all) continue;
      each.kind = role::none;
      each.data = nullptr;
    }
    return simplify(copy, shape_, over_all ? 1 : 0);
  }

 private:
  dims shape_;
  per_operand<const operand*> firsts_;  // of each group's outputs
};

/// A block merges the states that make up each result.
inline void run_list_merge(const kernel_source& source, launch_sink& sink, const problem& results,
                           const std::vector<partial_range>& ranges, launch_shape shape,
                           const thread_layout& block_layout, void* partials) {
  kernel_params<list_merge_params> made(results);
  set_destination(made, results, 1, partials, 1, false);
  made.params.block_layout = block_layout;
  for (size_t first = 0; first < ranges.size(); first += list_merge_params::capacity) {
    shape.grid = static_cast<int64_t>(std::min(ranges.size() - first, list_merge_params::capacity));
    made.params.first_result = first;
    std::copy_n(&ranges[first], shape.grid, made.params.ranges);
    sink.run(source, {1, {shape.grid}}, {kernel_kind::merge_list, 1, shape}, made);
  }
}

/// For `sw::reduce`, and for an elementwise call with reduced outputs. `operands` are the reducers' own.
template <class Lazily = void>
void drive_list_reduce(const list_members& members, call_operands& operands, const list_sources& sources,
                       launch_sink& sink, const tuning& tune) {
  const call_facts& facts = sources[0]->facts();
  if (sink.is_batch_invariant && facts.widest_output == 0)
    fail("a reduction of lists cannot be batch-invariant; reduce each member in a call");
  const list_results results(operands, facts, members.size());
  list_overlap_check<Lazily> overlaps;
  overlaps.add(operands, overlaps.no_position);
  members.check(overlaps);
  results.check_terms(members, facts.reducer);
  results.check_position_types(members, operands, facts);
  operand_list copies[] = {operands, operands};
  const std::optional<problem> for_each = results.of_kind(false, copies[0]);
  const std::optional<problem> over_all = results.of_kind(true, copies[1]);
  if (sink.is_host()) return members.run_on_host(for_each ? &*for_each : nullptr, over_all ? &*over_all : nullptr);
  sink.check(operands);

  const list_plan plan(members, sources, sink, tune.list, results.is_over_all(0));
  void* const partials = sink.take_scratch(plan.blocks * facts.reducer.state_bytes);
  const thread_layout block_layout = make_thread_layout(tune.list.threads, 1, true);
  const launch_shape shape{0, tune.list.threads,
                           merge_bytes(block_layout, tune.list.threads, facts.reducer.state_bytes)};
  plan.run(sink, shape, block_layout, partials);
  if (for_each) run_list_merge(*sources[0], sink, *for_each, plan.ranges, shape, block_layout, partials);
  if (over_all) {
    const partial_range all{0, static_cast<uint32_t>(plan.blocks), plan.terms};
    run_list_merge(*sources[0], sink, *over_all, {all}, shape, block_layout, partials);
  }
}

}  // namespace stridewise::detail
