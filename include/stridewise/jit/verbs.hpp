// Checks what a typed call's compiler would, and takes derivatives apart as gradients.cuh does.
#pragma once

#include "rows.hpp"

namespace stridewise::detail {

/// Types are the same on every GPU. Asking for the current one would start CUDA, perhaps while a library loads.
inline constexpr int any_architecture = 90;

inline void check_kinds(verb kind, const untyped_operands& outputs, const untyped_operands& inputs) {
  if (outputs.empty()) fail("a call needs an output");
  if (inputs.empty() && kind != verb::elementwise) fail("jit::reduce and jit::rowwise need an input");
  if (outputs.size() + inputs.size() > max_jit_operands)
    fail("the call has ", outputs.size() + inputs.size(), " operands; the limit for a jit::functor is ",
         max_jit_operands);
  for (const bool is_output : {true, false}) {
    const untyped_operands& list = is_output ? outputs : inputs;
    for (size_t i = 0; i < list.size(); ++i) {
      const untyped_operand& each = list[i];
      const auto refuse = [&](const char* why) { fail(is_output ? "output " : "input ", i, " is ", why); };
      if (is_output && !each.is_array) refuse("a scalar or an index; expected a view");
      if (is_output && each.is_read_only) refuse("read-only");
      if (each.is_per_row && (kind != verb::rowwise || !each.is_array))
        refuse("an sw::per_row, which takes a view and is for jit::rowwise");
      if (!each.reducer.empty() && (!is_output || kind == verb::reduce || each.is_per_row))
        refuse("a jit::reduced, which is an output of jit::elementwise or jit::rowwise");
    }
  }
}

inline std::string spell_state(const std::string& f, const untyped_operands& inputs) {
  return "saved_state_of<decltype(" + f + "), " + seen_tuple(inputs) + '>';
}

inline bool is_state(const untyped_operand& operand) {
  return operand.spelling.empty();
}

/// Gives a state the type that `f.inner` saves for these inputs.
inline void settle_state(untyped_operand& state, const functor_text& f, const untyped_operands& inputs,
                         int architecture) {
  state.spelling = spell_state(f.inner, inputs);
  const type_facts facts = measure(f, state.spelling, architecture);
  state.array = layout(state.array.shape(), state.array.strides(), static_cast<size_t>(facts.bytes));
  state.alignment = facts.alignment;
}

inline void refuse_stray_state(const untyped_operands& outputs, const untyped_operands& inputs) {
  if (std::any_of(outputs.begin(), outputs.end(), is_state) || std::any_of(inputs.begin(), inputs.end(), is_state))
    fail(
        "a jit::state is the last output of a jit::saving, or follows the inputs of a reducer's or a row functor's "
        "derivative");
}

inline void queue_derivative(launch_queue& queue, const any_tuning& tune, verb kind, const functor_text& f,
                             const any_axes& along, const untyped_operands& outputs, untyped_operands arguments) {
  const auto state = std::find_if(arguments.begin(), arguments.end(), is_state);
  if (state == arguments.begin() || arguments.end() - state < 2)
    fail(
        "the derivative of a reduction or a row functor takes its inputs, the jit::state, then the gradients or "
        "tangents");
  const untyped_operands inputs(arguments.begin(), state);
  settle_state(*state, f, inputs, queue.architecture());
  refuse_stray_state(outputs, arguments);

  const bool is_backward = f.step == derivation::backward;
  std::string choices = (is_backward ? "reverse_mode, " : "forward_mode, ") + f.chosen + ", " + seen_tuple(inputs) +
                        ", " + (kind == verb::reduce ? "true" : "false");
  bool has_row_gradients = false;
  state->is_per_row = true;
  for (auto rate = state + 1; rate != arguments.end(); ++rate) {
    append(choices, rate->is_per_row ? "true" : "false");
    has_row_gradients |= is_backward && rate->is_per_row;
    rate->is_per_row |= is_backward && kind == verb::reduce && rate->is_array;
  }
  const row_shape rows = rows_of(along, inputs);
  make_uniform(arguments, rows);
  if (has_row_gradients) arguments.emplace_back(untyped_operand::of(dtype::int64)).counted = rows.axes;

  const functor_text d{f.source, "derive<" + choices + ">(" + f.inner + ", placeholder<int64_t>(marked == 1))",
                       rows.length()};
  if (kind == verb::rowwise) queue_rowwise(queue, tune, d, along, outputs, arguments);
  else if (is_backward) queue_elementwise(queue, tune, d, outputs, arguments);
  else queue_reduce(queue, tune, d.with("sum_each{}.of(" + d.expression + ')'), along, outputs, arguments);
}

/// `where` is a `context` or a `jit::target`.
template <class Where>
explanation run_untyped(const Where& where, const any_tuning& tune, verb kind, const functor_text& f,
                        const any_axes& along, untyped_operands outputs, untyped_operands inputs) {
  const bool takes_state =
      kind != verb::elementwise && (f.step == derivation::backward || f.step == derivation::tangent);
  // A reducer's backward is a map, whose outputs may be reduced.
  check_kinds(kind == verb::reduce && f.step == derivation::backward ? verb::elementwise : kind, outputs, inputs);
  settle_scalars(outputs, inputs);
  launch_queue queue(where);
  if (takes_state) {
    queue_derivative(queue, tune, kind, f, along, outputs, inputs);
  } else {
    if (f.step == derivation::saving) {
      if (kind == verb::elementwise || !is_state(outputs.back()))
        fail("jit::saving is for jit::reduce and jit::rowwise, with a jit::state as the last output");
      refuse_stray_state({}, inputs);
      settle_state(outputs.back(), f, inputs, queue.architecture());
      outputs.back().is_per_row = kind == verb::rowwise;
    }
    refuse_stray_state(outputs, inputs);
    if (kind == verb::elementwise) queue_elementwise(queue, tune, f, outputs, inputs);
    else if (kind == verb::reduce) queue_reduce(queue, tune, f, along, outputs, inputs);
    else queue_rowwise(queue, tune, f, along, outputs, inputs);
  }
  queue.launch();
  return std::move(queue.explained);
}

inline untyped_operands untyped_list(const std::vector<jit::operand>& operands) {
  untyped_operands all;
  all.reserve(operands.size());
  for (const jit::operand& each : operands) all.push_back(untyped(each));
  return all;
}

}  // namespace stridewise::detail
