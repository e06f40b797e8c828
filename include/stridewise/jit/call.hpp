// What the typed verbs do at compile time, at run time: checks the arguments' kinds, spells the call for its binder,
// and describes the operands to its driver.
#pragma once

#include "../driver/list.hpp"
#include "../driver/rowwise.hpp"
#include "call_text.hpp"
#include "source.hpp"

namespace stridewise::detail {

class untyped_call final : list_members {
 public:
  untyped_call(verb kind, const functor_text& f, any_axes along, const jit::operands& outputs,
               const jit::operands& inputs)
      : kind_(kind), f_(f), along_(along), outputs_(outputs), inputs_(inputs) {
    if (outputs.empty()) fail("a call needs an output");
    if (inputs.empty() && kind != verb::elementwise) fail("jit::reduce and jit::rowwise need an input");
    if (outputs.size() + inputs.size() > max_jit_operands)
      fail("the call has ", outputs.size() + inputs.size(), " operands; the limit for a jit::functor is ",
           max_jit_operands);
    check_states();
    for (size_t o = 0; o < outputs.size(); ++o) check_kind(outputs[o], role::output, o);
    for (size_t i = 0; i < inputs.size(); ++i) check_kind(inputs[i], role::input, i);
    if (!has_lists_) return;
    if (kind == verb::rowwise || takes_state()) fail("lists are for jit::elementwise and jit::reduce");
    if (kind == verb::reduce && along.given) fail("lists are reduced over sw::all_axes");
    for (const jit::operand& each : outputs) {
      if (each.is_list() != (kind == verb::elementwise))
        fail("with lists, each output of jit::elementwise is a list, and each of jit::reduce is a view");
    }
  }

  void run(launch_sink& sink, int architecture, const tuning& tune, bool is_compact) {
    generated_call call{
        *f_.source, architecture, has_lists_, spell_state(), spell_binder(is_compact), std::string(text_.size(), 0)};
    text_.write_values(0, call.values.data());
    facts_ = &call.facts([&] { return find_facts(call, is_compact); });
    const auto source = [&](call_part part = call_part::whole) { return compiling_source(call, *facts_, part); };

    call_operands operands;
    if (has_results()) describe_results(operands, f_, outputs_, 0, 0);
    if (has_lists_ && kind_ == verb::reduce) return drive_list_reduce(*this, operands, source(), sink, tune);
    if (has_lists_) return drive_list_map(*this, source(), sink, tune);
    describe(0, operands);
    if (takes_state()) {
      const int64_t row_length =
          line_up_derivative(operands, along_, state_input(), is_backward(), kind_ == verb::rowwise);
      std::memcpy(call.values.data(), &row_length, sizeof row_length);
    }
    if (kind_ == verb::rowwise) {
      return drive_rowwise(operands, along_,
                           {source(), source(call_part::row_reduction), source(call_part::first_elements),
                            source(call_part::all_elements)},
                           sink, tune);
    }
    if (!is_map()) drive_reduce(operands, &along_, source(), sink, tune);
    else if (operands.groups > 0) drive_reduce(operands, nullptr, source(), sink, tune);
    else drive_map(operands, source(), sink, tune);
  }

 private:
  bool is_backward() const { return f_.step == derivation::backward; }
  bool takes_state() const { return kind_ != verb::elementwise && (is_backward() || f_.step == derivation::tangent); }
  bool is_map() const { return kind_ == verb::elementwise || (kind_ == verb::reduce && is_backward()); }
  bool has_results() const { return kind_ == verb::reduce && !takes_state(); }
  static bool is_state(const untyped_operand& each) { return each.as<state_array>() != nullptr; }

  int state_input() const {
    return static_cast<int>(std::find_if(inputs_.begin(), inputs_.end(), is_state) - inputs_.begin());
  }

  void check_states() const {
    const bool saves = f_.step == derivation::saving;
    if (saves && (kind_ == verb::elementwise || !is_state(outputs_.back())))
      fail("jit::saving is for jit::reduce and jit::rowwise, with a jit::state as the last output");
    if (takes_state() && (state_input() == 0 || state_input() + 2 > static_cast<int>(inputs_.size())))
      fail(
          "the derivative of a reduction or a row functor takes its inputs, the jit::state, then the gradients or "
          "tangents");
    const auto count = [](const jit::operands& some) { return std::count_if(some.begin(), some.end(), is_state); };
    if (count(outputs_) != (saves ? 1 : 0) || count(inputs_) != (takes_state() ? 1 : 0))
      fail(
          "a jit::state is the last output of a jit::saving, or follows the inputs of a reducer's or a row functor's "
          "derivative");
  }

  void check_kind(const untyped_operand& each, role kind, size_t number) {
    const bool is_output = kind == role::output;
    const char* const noun = is_output ? "output " : "input ";
    const auto refuse = [&](const char* why) { fail(noun, number, " is ", why); };
    const auto* const view = each.as<any_view>();
    if (is_output && !view && !is_state(each)) refuse("a scalar or an index; expected a view");
    if (is_output && view && view->read_only()) refuse("read-only");
    if (each.is_per_row && (kind_ != verb::rowwise || !view))
      refuse("an sw::per_row, which takes a view and is for jit::rowwise");
    const bool may_reduce = is_map() || kind_ == verb::rowwise;
    if (each.reducer && (!is_output || each.is_per_row || !may_reduce))
      refuse("a jit::reduced, which is an output of jit::elementwise or jit::rowwise");
    if (each.reducer && each.reducer->source && each.reducer->source != f_.source)
      refuse("reduced by a reducer from another source or compiler than the functor's");
    if (!each.items) return;
    for (const untyped_operand& item : *each.items) check_kind(item, kind, number);
    if (each.is_list()) add_list(each.items->size(), noun, static_cast<int>(number));
    has_lists_ |= each.is_list();
  }

  std::string spell_state() const {
    if (!takes_state() && f_.step != derivation::saving) return "char";
    return call_text::spell_state(f_, f_.before_step, inputs_, state_input());
  }

  std::string spell_binder(bool is_compact) {
    constexpr const char* binders[] = {"bind_elementwise<", "bind_reduce<", "bind_rowwise<"};
    const std::string row_length = takes_state() ? ", " + text_.reserve("int64_t", sizeof(int64_t)) : "";
    std::string all = takes_state() ? "bind_derivative<" : binders[static_cast<int>(kind_)];
    all += is_compact ? "true" : "false";
    all += !takes_state() ? ">(" : kind_ == verb::rowwise ? ", true>(" : ", false>(";
    all += text_.spell(f_);
    std::string outputs;
    for (const untyped_operand& each : outputs_)
      append(outputs, is_row_state(each) ? "per_row_operand<" + each.type + ">{}" : text_.spell(each));
    all += row_length + ", each_output(outputs(" + outputs + "))";
    for (const untyped_operand& each : inputs_) append(all, text_.spell(each));
    return all + ')';
  }

  bool is_row_state(const untyped_operand& output) const { return kind_ == verb::rowwise && is_state(output); }

  /// A plain map's follow from its operands, which spares a new functor a compile.
  program_facts find_facts(const generated_call& call, bool is_compact) const {
    if (kind_ != verb::elementwise || !text_.reducer_types().empty()) {
      std::string types = "given_call, given_state";
      if (has_results()) append(types, call_text::spell_type(f_, f_.expression));
      else if (!text_.reducer_types().empty()) append(types, text_.reducer_types());
      return f_.source->evaluate<program_facts>(call.definitions(), "facts_of_program<" + types + ">()",
                                                call.architecture);
    }
    program_facts found{};
    call_facts& facts = found.parts[0];
    facts.call = facts.member_values = {static_cast<int64_t>(text_.size()), chunk_bytes};
    facts.is_compact = is_compact;
    for (const jit::operands* some : {&outputs_, &inputs_}) {
      for (const untyped_operand& each : *some) {
        if (const auto* const view = each.as<any_view>())
          facts.add_array(layout_of(*view).element_size(), facts.mapped < static_cast<int>(outputs_.size()));
        facts.has_random_bits |= each.as<random_input>() != nullptr;
        ++facts.mapped;
      }
    }
    return found;
  }

  void describe_one(call_operands& all, const untyped_operand& each, role kind, int number, int group) const {
    operand& into = all.add_operand(number, group);
    if (const auto* const view = each.as<any_view>()) {
      describe_array(into, kind, layout_of(*view), view->data(), alignment_of(view->dtype()));
    } else if (const auto* const state = each.as<state_array>()) {
      const layout& states =
          all.layouts.add(layout(state->shape, state->strides, static_cast<size_t>(facts_->state.bytes)));
      describe_array(into, kind, states, state->data, facts_->state.alignment);
    } else {
      std::visit([&](const auto& value) { detail::describe_operand(into, value, kind); }, each.value);
    }
    if (kind == role::input) into.is_uniform = each.is_per_row;
    else if (each.is_per_row || is_row_state(each)) into.group = 0;
  }

  /// The inputs of a `.then` that is in the source are scalars, and come first.
  template <class Views>
  void describe_results(call_operands& all, const functor_text& reducer, const Views& views, int number,
                        int group) const {
    for (const untyped_operand& each : views) describe_one(all, each, role::output, number++, group);
    const int count = facts_->extras[std::max(group - 1, 0)];
    const auto first_given = count - static_cast<int>(reducer.values.size() - reducer.members.size());
    for (int i = 0; i < count; ++i) {
      if (i < first_given) all.add_operand(i, group);
      else describe_one(all, reducer.values.end()[i - count], role::input, i, group);
    }
  }

  void describe(size_t position, call_operands& all) const override {
    for (int o = 0; o < static_cast<int>(outputs_.size()) && !has_results(); ++o) {
      const untyped_operand& each = outputs_[o].member(position);
      if (each.reducer) describe_results(all, *each.reducer, *each.items, o, ++all.groups);
      else describe_one(all, each, role::output, o, whole_shape);
    }
    for (int i = 0; i < static_cast<int>(inputs_.size()); ++i)
      describe_one(all, inputs_[i].member(position), role::input, i, whole_shape);
  }

  void write_values(size_t position, void* to) const override { text_.write_values(position, static_cast<char*>(to)); }

  verb kind_;
  const functor_text& f_;
  any_axes along_;
  const jit::operands& outputs_;
  const jit::operands& inputs_;
  bool has_lists_ = false;
  call_text text_;
  const program_facts* facts_ = nullptr;
};

inline void run_untyped(const context& where, untyped_call&& call, const tuning& tune = usual_tuning,
                        bool is_compact = false) {
  deferring_sink sink(where);
  call.run(sink, deferring_sink::architecture(), tune, is_compact);
  sink.start_all();
}

inline explanation compile_untyped(int architecture, untyped_call&& call) {
  target_sink sink(architecture);
  call.run(sink, architecture, usual_tuning, false);
  return std::move(*sink.explained());
}

}  // namespace stridewise::detail
