// What the typed verbs check at compile time, at run time: whether each operand is of a kind that its verb takes.
#pragma once

#include "../driver/list.hpp"
#include "call_text.hpp"

namespace stridewise::detail {

class checked_call : protected list_members {
 protected:
  checked_call(verb kind, const functor_text& f, any_axes along, const jit::operands& outputs,
               const jit::operands& inputs)
      : kind_(kind), f_(f), along_(along), outputs_(&outputs), inputs_(&inputs) {
    if (outputs.empty()) fail("a call needs an output");
    if (inputs.empty() && kind != verb::elementwise) fail("jit::reduce and jit::rowwise need an input");
    check_states();
    for (size_t o = 0; o < outputs.size(); ++o) check_kind(outputs[o], role::output, o);
    for (size_t i = 0; i < inputs.size(); ++i) check_kind(inputs[i], role::input, i);
    if (has_lists_) check_lists();
  }

  bool is_backward() const { return f_.step == derivation::backward; }
  bool takes_state() const { return kind_ != verb::elementwise && (is_backward() || f_.step == derivation::tangent); }
  bool is_map() const { return kind_ == verb::elementwise || (kind_ == verb::reduce && is_backward()); }
  bool has_results() const { return kind_ == verb::reduce && !takes_state(); }
  static bool is_state(const untyped_operand& each) { return each.as<state_array>() != nullptr; }

  int state_input() const {
    return static_cast<int>(std::find_if(inputs_->begin(), inputs_->end(), is_state) - inputs_->begin());
  }

  verb kind_;
  const functor_text& f_;
  any_axes along_;
  const jit::operands* outputs_;
  const jit::operands* inputs_;
  bool has_lists_ = false;
  bool has_indirect_ = false;

 private:
  void check_states() const {
    const bool saves = f_.step == derivation::saving;
    if (saves && (kind_ == verb::elementwise || !is_state(outputs_->back())))
      fail("jit::saving is for jit::reduce and jit::rowwise, with a jit::state as the last output");
    if (takes_state() && (state_input() == 0 || state_input() + 2 > static_cast<int>(inputs_->size())))
      fail(
          "the derivative of a reduction or a row functor takes its inputs, the jit::state, then the gradients or "
          "tangents");
    const auto count = [](const jit::operands& some) { return std::count_if(some.begin(), some.end(), is_state); };
    if (count(*outputs_) != (saves ? 1 : 0) || count(*inputs_) != (takes_state() ? 1 : 0))
      fail(
          "a jit::state is the last output of a jit::saving, or follows the inputs of a reducer's or a row functor's "
          "derivative");
  }

  void check_kind(const untyped_operand& each, role kind, size_t number) {
    const bool is_output = kind == role::output;
    const char* const noun = is_output ? "output " : "input ";
    const auto refuse = [&](const char* why) { fail(noun, number, " is ", why); };
    const auto* const view = each.as<any_view>();
    has_indirect_ |= each.is_indirect();
    if (is_output && each.gathered()) refuse("an sw::gathered, which is an input");
    if (each.scatter && (!is_output || each.is_per_row || (kind_ == verb::reduce && !is_backward())))
      refuse("an sw::scattered, which is an output of jit::elementwise or jit::rowwise, and no sw::per_row");
    if (is_output && along_.segments && (each.is_indirect() || each.reducer))
      refuse("no plain view, as those along sw::segments are");
    if (is_output && each.quantized() && has_results()) refuse("an sw::quantized, which no reduction's result can be");
    if (is_output && !view && !is_state(each) && !each.quantized()) refuse("a scalar or an index; expected a view");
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

  void check_lists() const {
    if (has_indirect_) fail("a call with lists takes no sw::quantized, and no operand with ids or offsets");
    if (kind_ == verb::rowwise || takes_state()) fail("lists are for jit::elementwise and jit::reduce");
    if (kind_ == verb::reduce && along_.given) fail("lists are reduced over sw::all_axes");
    for (const jit::operand& each : *outputs_) {
      if ((each.is_list() || each.reducer) != (kind_ == verb::elementwise))
        fail("with lists, each output of jit::elementwise is a list or reduced, and each of jit::reduce is a view");
    }
  }
};

}  // namespace stridewise::detail
