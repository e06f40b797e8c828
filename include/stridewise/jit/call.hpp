// Spells a call at run time for its binder, and describes the operands to its driver.
#pragma once

#include <deque>
#include <list>

#include "../driver/indirect.hpp"
#include "../driver/scan.hpp"
#include "../driver/selection.hpp"
#include "checked_call.hpp"
#include "source.hpp"

namespace stridewise::detail {

class untyped_call final : checked_call {
 public:
  untyped_call(verb kind, const functor_text& f, any_axes along, const jit::operands& outputs,
               const jit::operands& inputs, bool is_compact = false)
      : checked_call(kind, f, along, outputs, inputs), is_compact_(is_compact) {
    if (any_of(outputs, is_paired) || any_of(inputs, is_paired)) take_out_pairs();
    if (kind == verb::elementwise && (has_lists_ || !has_reduced_outputs())) read_scalars_once();
    if (const size_t count = outputs_->size() + inputs_->size(); count > max_jit_operands)
      fail("the call has ", count, " operands; the limit for a jit::functor is ", max_jit_operands);
  }

  untyped_call(const untyped_call&) = delete;
  untyped_call& operator=(const untyped_call&) = delete;

  void run(launch_sink& sink, int architecture, const tuning& tune) {
    if (has_split_pairs_ && sink.is_batch_invariant && (kind_ != verb::elementwise || all_of(*outputs_, is_reduced)))
      refuse_split_pairs();
    if (has_lists_) return run_lists(sink, architecture, tune);
    generated_call call = generate(text_, architecture);
    if (facts_->parts[0].selection.narrows) kind_ = verb::rowwise;

    call_operands operands;
    describe_results(operands);
    describe(0, operands);
    if (has_indirect_) prepare_indirect<true, true>(operands, false);
    if (takes_state()) {
      const int extras = kind_ == verb::reduce ? facts_->extras[0] : 0;
      describe_extras(operands, f_, extras, static_cast<int>(inputs_->size()), whole_shape);
      uint64_t by_extras = 0;
      for (size_t i = 0; i < f_.by.size(); ++i) by_extras |= uint64_t{f_.by[i] >= state_input()} << i % 64;
      const derivative_operands given{state_input(), extras, by_extras, is_backward(), kind_ == verb::rowwise};
      const int64_t row_length = given.line_up(operands, along_, facts_->parts[0]);
      std::memcpy(call.values.data(), &row_length, sizeof row_length);
    }
    const auto drive_call = [&](call_operands& own, launch_sink& to) { drive(call, own, to, tune); };
    if (any_of(operands, needs_id_steps))
      drive_with_ids(operands, compiling_id_source({call, *facts_}), sink, tune, drive_call);
    else drive_call(operands, sink);
    call.finish_compiling();
  }

 private:
  void drive(generated_call& call, call_operands& operands, launch_sink& sink, const tuning& tune) const {
    const auto source = [&](call_part part = call_part::whole) { return compiling_source(call, *facts_, part); };
    if (facts_->parts[0].scans) {
      drive_scan(operands, along_, source(), sink, tune);
    } else if (const selection_facts& selection = facts_->parts[0].selection; selection.exists()) {
      drive_selection(operands, along_, selection.narrows ? f_.top_k_count() : 0, source(), sink, tune);
    } else if (kind_ == verb::rowwise) {
      std::optional<compiling_source> passes[max_stages];
      batch<const kernel_source*, max_stages> stages{};
      for (int stage = 0; stage < facts_->parts[0].reducer.stages; ++stage)
        stages[stage] = &passes[stage].emplace(source(stage_part(stage)));
      const row_sources sources{source(), source(call_part::first_elements), source(call_part::all_elements), stages};
      if (along_.segments) drive_rowwise(operands, *along_.segments, sources, sink, tune);
      else drive_rowwise(operands, along_, sources, sink, tune);
    } else if (along_.segments) {
      drive_segments(operands, *along_.segments, source(), sink, tune);
    } else if (is_map() && operands.groups == 0) {
      drive_map(operands, source(), sink, tune);
    } else {
      drive_reduce(operands, is_map() ? nullptr : &along_, source(), sink, tune);
    }
  }

  static bool is_reduced(const untyped_operand& each) { return each.reducer != nullptr; }
  bool has_reduced_outputs() const { return any_of(*outputs_, is_reduced); }

  /// Outputs that are a reduction's results are always split.
  void take_out_pairs() {
    const bool are_results = kind_ == verb::reduce && !is_backward();
    has_split_pairs_ = !is_compact_ && !(have_whole_pairs(*inputs_) && (are_results || have_whole_pairs(*outputs_)));
    is_compact_ |= has_split_pairs_;
    outputs_ = &(own_outputs_ = without_pairs(*outputs_, !is_compact_ && !are_results));
    inputs_ = &(own_inputs_ = without_pairs(*inputs_, !is_compact_));
  }

  /// An input of rank 0 would take the registers of a whole pack, and what depends on it alone would be worked out for
  /// each element.
  void read_scalars_once() {
    const auto is_scalar = [](const untyped_operand& each) {
      return each.as<any_view>() && each.as<any_view>()->shape().size() == 0;
    };
    const auto is_read_once = [&](const untyped_operand& each) {  // an sw::per_row takes no cast
      return is_scalar(each) && each.seen.empty() &&
             (!each.is_list() || (!each.has_mixed_items() && all_of(*each.items, is_scalar)));
    };
    reads_once_ = any_of(*inputs_, is_read_once);
    if (!reads_once_) return;
    inputs_ = &(own_inputs_ = jit::operands(*inputs_));
    for (jit::operand& each : own_inputs_) each.is_per_row = is_read_once(each);
  }

  generated_call generate(call_text& text, int architecture) {
    generated_call call{*f_.source,
                        architecture,
                        has_lists_        ? call_form::lists
                        : along_.segments ? call_form::segments
                                          : call_form::arrays,
                        spell_state(),
                        spell_binder(text),
                        std::string(text.size(), 0)};
    text.write_values(0, call.values.data());
    facts_ = &call.facts([&] { return find_facts(call, text); });
    return call;
  }

  /// Each set of dtypes among the positions is a call of its own.
  void run_lists(launch_sink& sink, int architecture, const tuning& tune) {
    std::vector<size_t> firsts{0};  // position with each set
    const auto are_alike = [&](size_t a, size_t b) {
      const auto is_alike = [&](const untyped_operand& each) { return each.member(a).type == each.member(b).type; };
      return all_of(*outputs_, is_alike) && all_of(*inputs_, is_alike);
    };
    for (size_t position = 0; position < size(); ++position) {
      const auto found =
          std::find_if(firsts.begin(), firsts.end(), [&](size_t first) { return are_alike(first, position); });
      variants_.push_back(static_cast<size_t>(found - firsts.begin()));
      if (found == firsts.end()) firsts.push_back(position);
    }
    const bool reduces = has_results() || has_reduced_outputs();
    if (reduces && firsts.size() > 1) share_precision();

    std::deque<generated_call> calls;
    std::deque<compiling_source> sources;
    list_sources pointers;
    for (const size_t first : firsts) {
      calls.push_back(generate(text_ = call_text(first), architecture));
      if (facts_->parts[0].scans) fail("a scan takes no lists");
      pointers.push_back(&sources.emplace_back(calls.back(), *facts_));
    }
    if (reduces) reduce_lists(pointers, sink, tune);
    else drive_list_map(*this, pointers, sink, tune);
    for (generated_call& each : calls) each.finish_compiling();
  }

  void reduce_lists(const list_sources& sources, launch_sink& sink, const tuning& tune) {
    call_operands results;
    describe_results(results);
    for (int o = 0; o < static_cast<int>(outputs_->size()); ++o) {
      if ((*outputs_)[o].reducer) describe_output(results, o, 0);
    }
    drive_list_reduce(*this, results, sources, sink, tune);
  }

  /// The members of a reduction share one precision, which is double if any of them is.
  void share_precision() {
    inputs_ = &(own_inputs_ = jit::operands(*inputs_));
    for (jit::operand& each : own_inputs_) {
      if (!each.is_list() || !each.seen.empty() || !each.has_mixed_items()) continue;
      const auto dtype_in = [](const untyped_operand& member) { return paired_view(member).dtype(); };
      if (!all_of(*each.items, [&](const untyped_operand& member) { return is_real_float_dtype(dtype_in(member)); }))
        fail("the dtypes of a mixed list that is reduced must all be real floating ones");
      if (any_of(*each.items, [&](const untyped_operand& member) { return dtype_in(member) == dtype::float64; }))
        each.cast_to(dtype::float64);
    }
  }

  std::string spell_state() const {
    if (!takes_state() && f_.step != derivation::saving) return "char";
    return call_text::spell_state(f_, f_.before_step, *inputs_, state_input());
  }

  std::string spell_binder(call_text& text) const {
    constexpr const char* binders[] = {"bind_elementwise<", "bind_reduce<", "bind_rowwise<"};
    const std::string row_length = takes_state() ? ", " + text.reserve("int64_t", sizeof(int64_t)) : "";
    std::string all = takes_state() ? "bind_derivative<" : binders[static_cast<int>(kind_)];
    all += is_compact_ ? "true" : "false";
    if (reads_once_) all += ", true";  // which admits an sw::per_row
    all += !takes_state() ? ">(" : kind_ == verb::rowwise ? ", true>(" : ", false>(";
    all += text.spell(f_);
    std::string outputs;
    for (const untyped_operand& each : *outputs_)
      append(outputs, is_row_state(each) ? "per_row_operand<" + each.type + ">{}" : text.spell(each));
    all += row_length + ", each_output(outputs(" + outputs + "))";
    for (const untyped_operand& each : *inputs_) append(all, text.spell(each));
    return all + ')';
  }

  bool is_row_state(const untyped_operand& output) const { return kind_ == verb::rowwise && is_state(output); }

  /// A plain map's follow from its operands, which spares a new functor a compile.
  program_facts find_facts(const generated_call& call, const call_text& text) const {
    if (kind_ != verb::elementwise || !text.reducer_types().empty()) {
      std::string types = "given_call, given_state";
      if (kind_ == verb::reduce)
        append(types, call_text::spell_type(f_, takes_state() ? f_.before_step : f_.expression));
      if (!text.reducer_types().empty()) append(types, text.reducer_types());
      return f_.source->evaluate<program_facts>(call.definitions(), "facts_of_program<" + types + ">()",
                                                call.architecture);
    }
    program_facts found{};
    call_facts& facts = found.parts[0];
    facts.call = facts.member_values = {static_cast<int64_t>(text.size()), chunk_bytes};
    facts.is_compact = is_compact_;
    for (const jit::operands* some : {outputs_, inputs_}) {
      for (const untyped_operand& given : *some) {
        const untyped_operand& each = given.member(text.position());
        if (some == outputs_ && each.as<std::monostate>()) continue;
        if (const auto* const view = each.as<any_view>(); view && !given.is_per_row)
          facts.add_array(layout_of(*view).element_size(), some == outputs_);
        if (const auto* const array = each.as<pair_array>())
          facts.add_array(array->pairs.element_size(), some == outputs_);
        if (each.quantized()) facts.add_array(1, some == outputs_);
        if (each.gathered()) facts.add_array(each.gathered()->table.element_size(), false);
        facts.gathers |= each.gathered() != nullptr;
        facts.scatters |= each.scatter != nullptr;
        facts.quantizes |= each.quantized() && some == outputs_;
        facts.has_random_bits |= each.as<random_argument>() != nullptr;
        ++facts.mapped;
      }
    }
    return found;
  }

  void describe_one(call_operands& all, const untyped_operand& each, role kind, int number, int group) const {
    operand& into = all.add_operand(number, group);
    if (each.scatter) {
      const indexed_arrays& target = targets_.emplace_back(each.target());
      if (each.quantized()) describe_scattered_codes(into, *each.quantized(), target);
      else describe_scattered(into, target, each.repeats == id_repeats::reduced);
    } else if (const auto* const array = each.as<pair_array>()) {
      describe_array(into, kind, array->pairs, array->data, array->alignment);
    } else if (const auto* const state = each.as<state_array>()) {
      const layout& states =
          all.layouts.add(layout(state->shape, state->strides, static_cast<size_t>(facts_->state.bytes)));
      describe_array(into, kind, states, state->data, facts_->state.alignment);
    } else if (const quantized_arrays* const arrays = each.quantized()) {
      describe_quantized(into, kind, *arrays);
    } else if (each.gathered()) {
      describe_gathered(into, *each.gathered());
    } else {
      std::visit([&](const auto& value) { detail::describe_operand(into, value, kind); }, each.value);
    }
    into.may_wrap = f_.casts_results;
    if (kind == role::input) into.is_uniform = each.is_per_row;
    else if (each.is_per_row || is_row_state(each)) into.group = 0;
  }

  /// The inputs of a `.then` that is in the source are scalars, and come first.
  void describe_extras(call_operands& all, const functor_text& reducer, int count, int number, int group) const {
    const auto first_given = count - static_cast<int>(reducer.values.size() - reducer.members.size());
    for (int i = 0; i < count; ++i) {
      if (i < first_given) all.add_operand(number + i, group);
      else describe_one(all, reducer.values.end()[i - count], role::input, number + i, group);
    }
  }

  /// Those of `jit::reduce`.
  void describe_results(call_operands& all) const {
    if (!has_results()) return;
    for (int o = 0; o < static_cast<int>(outputs_->size()); ++o) describe_one(all, (*outputs_)[o], role::output, o, 0);
    describe_extras(all, f_, facts_->extras[0], 0, 0);
  }

  void describe_output(call_operands& all, int number, size_t position) const {
    const untyped_operand& each = (*outputs_)[number].member(position);
    if (each.as<std::monostate>()) return;
    if (!each.reducer) return describe_one(all, each, role::output, number, whole_shape);
    const int group = ++all.groups;
    for (const untyped_operand& view : *each.items) describe_one(all, view, role::output, number++, group);
    describe_extras(all, *each.reducer, facts_->extras[kind_ == verb::reduce ? group : group - 1], 0, group);
  }

  void describe(size_t position, call_operands& all) const override {
    for (int o = 0; o < static_cast<int>(outputs_->size()) && !has_results(); ++o) {
      if (!has_lists_ || !(*outputs_)[o].reducer) describe_output(all, o, position);
    }
    for (int i = 0; i < static_cast<int>(inputs_->size()); ++i) {
      const untyped_operand& each = (*inputs_)[i].member(position);
      if (has_lists_ && each.as<random_argument>())
        member_of(*each.as<random_argument>(), position);  // which checks it
      describe_one(all, each, role::input, i, whole_shape);
    }
  }

  size_t variant_at(size_t position) const override { return variants_[position]; }
  void write_values(size_t position, void* to) const override { text_.write_values(position, static_cast<char*>(to)); }

  bool is_compact_;               // then its pairs are split
  bool has_split_pairs_ = false;  // because of where they lie
  jit::operands own_outputs_;     // where the caller's need a change
  jit::operands own_inputs_;
  std::vector<size_t> variants_;  // for each position of the lists
  bool reads_once_ = false;
  mutable std::list<indexed_arrays> targets_;  // of the scattered outputs that have been described
  call_text text_;
  const program_facts* facts_ = nullptr;
};

inline void run_untyped(const context& where, untyped_call&& call, const tuning& tune = usual_tuning) {
  deferring_sink sink(where);
  call.run(sink, deferring_sink::architecture(), tune);
  sink.start_all();
}

inline explanation compile_untyped(int architecture, bool batch_invariant, untyped_call&& call) {
  target_sink sink(architecture, batch_invariant);
  call.run(sink, architecture, usual_tuning);
  return std::move(*sink.explained());
}

}  // namespace stridewise::detail
