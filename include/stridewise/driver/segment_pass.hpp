// One map or one reduction along segments, with the merges that follow it.
#pragma once

#include "../plan/segment_plan.hpp"
#include "../runtime/sink.hpp"

namespace stridewise::detail {

/// The host reads them all first, so that it writes nothing if one is bad.
template <class Name>
void check_offsets(const segment_offsets& offsets, int64_t length, const Name& name) {
  for (int64_t i = 0; i <= offsets.count; ++i) {
    if (!offsets.is_in_order(i, length))
      fail(name, " has the offset ", offsets[i], " at ", i, "; expected them to rise from 0 to ", length, " at most");
  }
}

inline void check_not_empty(const segment_walk& walk, bool has_terms) {
  for (int64_t i = 0; walk.if_empty == empty_rule::stop && i < walk.results; ++i) {
    if (!has_terms || walk.offsets[i] == walk.offsets[i + 1])
      fail("output ", walk.output, " has no terms for its result ", i,
           "; give .if_empty a value to store there, or sw::unchanged");
  }
}

inline void set_empty_rule(segment_walk& walk, const std::optional<empty_value>& given, empty_rule otherwise) {
  walk.if_empty = !given ? otherwise : given->is_unchanged ? empty_rule::skip : empty_rule::fill;
  walk.fill_value = given.value_or(empty_value{});
}

/// The operands have been lined up, and have their counters if the call reduces.
struct segment_pass {
  const dims& shape;
  axis_set ragged;
  axis_set reduced;  // those, and any others
  segment_walk walk;

  void run(operand_list& operands, const kernel_source& source, launch_sink& sink, const tuning& tune) const {
    const problem work = simplify_segments(operands, shape, ragged, reduced);
    if (work.results == 0) return;
    if (sink.is_host()) {
      check_not_empty(walk, work.terms > 0);
      return source.walk_on_host(make_segment_params<uint64_t>(work, walk, length(), {}, nullptr));
    }
    const planning given{source.facts(), tune, sink.device()};
    const segment_plan plan = plan_segments(work, walk, given, sink.is_batch_invariant);
    if (plan.shape.grid == 0) return;
    sink.review(work, given, plan);
    if (plan.pack > 1) launch<uint32_t>(work, plan, source, sink, tune.segments);
    else launch<uint64_t>(work, plan, source, sink, tune.segments);
  }

 private:
  int64_t length() const { return volume_of(shape.begin(), shape.size(), ragged); }

  template <class Index>
  void launch(const problem& work, segment_plan plan, const kernel_source& source, launch_sink& sink,
              const segment_tuning& tune) const {
    auto made = make_segment_params<Index>(work, walk, length(), plan, sink.take_scratch(plan.scratch_bytes));
    segment_params<Index>& params = made.params;
    params.fan_in = tune.fan_in;
    params.merge_follows = plan.scratch_bytes > 0;
    sink.run(source, work, plan, made);

    params.items = plan.windows;
    params.alternating = 0;
    params.block_layout = make_thread_layout(1, tune.threads, false);
    plan.shape = {ceil_div(plan.windows * (work.results / plan.pack), tune.threads), tune.threads, 0};
    for (params.spacing = 1; params.merge_follows; params.spacing *= tune.fan_in) {
      params.merge_follows = params.spacing * tune.fan_in < plan.windows - 1;
      sink.run(source, work, plan, made);
    }
  }
};

}  // namespace stridewise::detail
