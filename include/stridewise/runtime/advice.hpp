// The sink of sw::explain, which also says why a call misses the fastest kernels, and what would mend that.
#pragma once

#include "../plan/row_column_plan.hpp"
#include "sink.hpp"

namespace stridewise::detail {

class advising_sink : public explain_sink {
 public:
  using explain_sink::explain_sink;

  [[gnu::cold]] void review(const problem& p, const planning& given, const map_plan& plan) override {
    const call_facts& facts = given.facts;
    if (plan.kernel == kernel_kind::segments || plan.kernel == kernel_kind::packed_segments)
      return review_segments(p, plan, facts.segment_pack());
    if (facts.scans) return review_sequence(p, plan, contains(p.reduced, 0) ? facts.pack() : facts.scan_column_pack());
    if (facts.selection.exists()) return review_sequence(p, plan, facts.selection_pack());
    const bool is_across = facts.reducer.state_bytes > 0 && !contains(p.reduced, 0);
    const int pack = is_across ? facts.column_pack() : facts.pack();
    const bool is_packed = plan.pack > 1 && plan.kernel != kernel_kind::ragged_columns;
    if (facts.is_compact) return say_compact();
    review_indirect(p, pack);
    if (p.is_invariant()) return review_invariant(p, plan, pack);
    if (is_packed || pack == 1 || p.results * p.terms < pack) return;

    const size_t before = explained()->advice.size();
    for (const operand& each : p.operands) {
      if (each.has_whole_shape() && !is_packable(p, each, pack)) say_unpackable(each, pack);
    }
    if (p.rank > 1 && p.extents[0] % pack != 0) {
      say("the fastest axis has ", p.extents[0], " elements after merging; pad it to a multiple of ", pack);
    } else if (explained()->advice.size() > before) {
      return;
    } else if (p.rank > max_fast_rank || !has_narrow_index(p, first_axes(p.rank), pack)) {
      say("the packed kernels take ", max_fast_rank, " axes after merging, and steps under 2 GiB; split the call");
    } else {
      say("the fastest axis has only ", p.extents[0], " elements after merging; make a longer one the fastest");
    }
  }

  [[gnu::cold]] void review_rows(const problem& rows, const row_plan& plan) override {
    const problem p = plan.segments > 1 ? rows.along(1) : rows;
    review_indirect(p, plan.pack);
    for (const operand& each : p.operands) {
      const operand_staging& staging = plan.staging[p.number_of(each)];
      if (staging.mode == staging_mode::by_element && staging.advance != 0) {
        say(each, is_stored(each) ? " is written" : " is read", " by the element; give its rows a unit stride, and ",
            p.is_invariant() ? "an aligned start" : "the alignment of the outputs' rows");
      }
    }
  }

  [[gnu::cold]] void review_refused_rows(const problem& rows, const planning& given, bool are_tiled) override {
    const call_facts& facts = given.facts;
    const auto because = [&](const auto&... parts) {
      say(are_tiled ? "the rows go through tiles by the element" : "the rows are read more than once", ", because ",
          parts...);
    };
    if (facts.is_compact) say_compact();
    if (rows.results == 0 || rows.terms < facts.row_pack() || is_streamed(rows, given)) return;
    if (rows.is_invariant() && rows.order != term_order::packs) return say_invariant(facts.row_pack());
    if (!contains(rows.reduced, 0)) return because("they are not innermost; make their axes the fastest in memory");
    if (block_lanes(rows, facts.row_pack()) == 0) {
      return because("a warp cannot quantise them; give q aligned rows that are a multiple of ", facts.row_pack(),
                     " elements, in blocks along them of ", facts.row_pack(), " to ", 32 * facts.row_pack());
    }
    if (facts.quantizes && facts.columns.state_bytes > 0)
      return because("the call has both quantised and reduced outputs; reduce those in another call");
    if (facts.columns.needs_positions) return because("a reduced output needs positions; reduce it in another call");
    if (facts.columns.state_bytes > 0 && !facts.reduces_on_chip()) return;

    const bool has_columns = needs_column_states(rows, given);
    const bool has_segments = !has_columns && has_good_segments(rows, given);
    const auto staging = plan_staging(has_segments ? rows.along(1) : rows, given.tune.rows, facts.row_pack());
    if (!staging && rows.reduced > 1 && !has_good_segments(rows, given)) {
      because("they lie in runs of only ", rows.extents[0], " elements; make all their axes the fastest in memory");
    } else if (!staging || (has_columns && (staging->ragged.operand >= 0 || rows.terms % facts.row_pack() != 0))) {
      because("their packs of ", facts.row_pack(), " elements do not line up; give the outputs' rows a unit stride, ",
              "an aligned start, and a multiple of that along their fastest axis");
    } else if (has_columns && rows.volume(rows.kept() & ~axes_of_reduced_outputs(rows)) <
                                  std::min(rows.results, given.tune.rows.min_sharing_rows)) {
      because("few of them, or none, go to the same place in every reduced output; broadcast those along the same ",
              "axes, or reduce one in another call");
    } else if (facts.columns.state_bytes > 0) {
      because(rows.terms, " elements, with the reduced outputs' states, are too many for the chip or for scratch; ",
              "shorten the rows, or reduce those outputs over more of them");
    } else if (!has_segments && gathers_too_much(rows, given, *staging)) {
      because("several inputs that they share are out of line with their packs; pad the rows to a multiple of ",
              facts.row_pack(), " elements");
    } else {
      because(rows.terms, " elements do not fit a cluster's shared memory; shorten the rows, or narrow their dtypes");
    }
  }

  void review_general_blocks() override {
    say("the blocks are quantised by the element; give every operand an aligned start and rows that are a multiple ",
        "of 16 elements, with q's unit stride along its blocks or along the inputs' fastest axis");
  }

 private:
  template <class... Parts>
  void say(const Parts&... parts) {
    std::vector<std::string>& advice = explained()->advice;
    std::string line = text(parts...);
    if (std::find(advice.begin(), advice.end(), line) == advice.end()) advice.push_back(std::move(line));
  }

  void say_compact() {
    say("the call goes by single elements; sw::pairs needs adjacent pairs that start at even ones");
  }

  void say_invariant(int pack) {
    say("batch invariance takes single elements here; reduce the last axes, with the last a multiple of ", pack);
  }

  void review_invariant(const problem& p, const map_plan& plan, int pack) {
    if (plan.pack == 1 && pack > 1 && p.order != term_order::packs) say_invariant(pack);
    for (const operand& each : p.operands) {
      if (plan.kernel == kernel_kind::invariant && each.has_whole_shape() && !is_packable(p, each, pack))
        say_unpackable(each, pack);
    }
  }

  void review_segments(const problem& p, const map_plan& plan, int pack) {
    review_indirect(p, plan.pack);
    if (plan.pack > 1 || pack == 1) return;
    if (is_batch_invariant) return say("batch invariance takes single elements along segments and sorted ids");
    if (contains(p.reduced, 0) || p.extents[0] % pack != 0) {
      return say(
          "the terms of segments or of sorted ids go by the element, unless the fastest axis is another, with a ",
          "multiple of ", pack, " elements");
    }
    for (const operand& each : p.operands) {
      if (each.is_array() && !each.is_uniform && !is_packable_in_segments(p, each, pack)) say_unpackable(each, pack);
    }
  }

  /// A scan or a selection.
  void review_sequence(const problem& p, const map_plan& plan, int pack) {
    review_indirect(p, plan.pack);
    if (plan.pack > 1 || pack == 1) return;
    if (is_batch_invariant) return say("batch invariance takes single elements in a scan or a selection");
    const size_t before = explained()->advice.size();
    for (const operand& each : p.operands) {
      if (each.has_whole_shape() && !is_packable(p, each, pack)) say_unpackable(each, pack);
    }
    if (explained()->advice.size() == before)
      say("the call goes by the element, unless the fastest axis has a multiple of ", pack,
          " elements and no segments");
  }

  /// No plan shows this, since a thread finds it out for each pack.
  void review_indirect(const problem& p, int pack) {
    for (const operand& each : p.operands) {
      if (each.quantized && each.is_input() && pack > 1 && !each.quantized->located.has_packs(pack, each.strides[0])) {
        say(each, " is decoded by the element; give q aligned rows, with its blocks and its unit stride along the ",
            "fastest axis");
      }
      if (!each.indexed || each.is_array() || each.quantized || pack == 1 || each.strides[0] == 0) continue;
      const layout& table = each.indexed->table;
      const int64_t width = access_width(table.element_size() * pack);
      auto addresses = static_cast<int64_t>(reinterpret_cast<uintptr_t>(each.indexed->data));
      for (int axis = 0; axis < table.rank(); ++axis)
        addresses |=
            table.shape()[axis] > 1 && table.strides()[axis] != 1 ? table.strides()[axis] * table.element_size() : 0;
      if (each.strides[0] != 1 || each.indexed->located.inner_elements < pack || addresses % width != 0) {
        say(each, each.is_output() ? " is scattered" : " is gathered",
            " by the element; give its table's rows a unit stride along the fastest axis, and start them at multiples "
            "of ",
            width, " bytes");
      }
    }
  }

  void say_unpackable(const operand& each, int pack) {
    if (each.is_uniform) {
      say(each, " has a value for each row, and the rows are not innermost; make them innermost");
    } else if (each.strides[0] != 0 && each.strides[0] != each.size) {
      say(each, " has a stride of ", each.strides[0] / each.size,
          " along the fastest axis; give every operand the same order in memory, with a unit stride");
    } else {
      say(each, " is misaligned; make its address and its other strides multiples of ", access_width(each.size * pack),
          " bytes");
    }
  }
};

}  // namespace stridewise::detail
