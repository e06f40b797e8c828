// The derivatives of an operator's passes, each of which is made of the others. With x the parameters, v their
// tangents and g the results' gradients, the passes are f(x), backward g f'(x), tangent f'(x) v, and double backward
// g f''(x) v.
#pragma once

#include <ATen/ops/zeros.h>

#include "registered_op.hpp"

namespace stridewise::detail {

/// One pass at its arguments. A list of tensors here has one for each of the pass's inputs, or for each output.
class pass_derivatives {
 public:
  /// `state` is what a forward pass gave; the others have it among their arguments.
  pass_derivatives(const registered_op& op, op_pass pass, const c10::Stack& arguments, const at::Tensor& state)
      : op_(op), pass_(pass), arguments_(arguments), state_(state) {
    const op_choice choice = op.choose(arguments);
    require(op.has(op_pass::backward), "was defined with no derivatives");
    require(choice.instance.has_derivatives, "has no derivatives for the dtype ", stridewise::name_of(choice.type),
            "; they are derived for real floating ones");
    for (const pass_tensor& entry : op.inputs(pass)) {
      own_.push_back(arguments[entry.position].toTensor());
      if (entry.is == kind::state) state_ = own_.back();
    }
  }

  /// The gradient of each input that `is_needed`, given each output's.
  tensors reverse(const tensors& of_outputs, const std::vector<bool>& is_needed) const {
    const auto& inputs = op_.inputs(pass_);
    tensors of_inputs(inputs.size());
    for (const kind group : {kind::parameter, kind::tangent, kind::gradient}) {
      const std::vector<size_t> members = numbers_of(group);
      uint64_t needed = 0;
      for (size_t i = 0; i < members.size(); ++i) needed |= uint64_t{is_needed[members[i]]} << i;
      if (needed == 0) continue;
      const tensors gradients = reverse(group, of_outputs, needed);
      for (size_t i = 0; i < members.size(); ++i) {
        if (is_needed[members[i]]) of_inputs[members[i]] = gradients[i];
      }
    }
    return of_inputs;
  }

  /// The tangent of each output, given each input's.
  tensors forward(const tensors& of_inputs) const {
    require(pass_ != op_pass::double_backward, "has no third derivatives");
    require(pass_ != op_pass::tangent,
            "has no forward-mode derivative of its forward-mode derivative; take one of the two in reverse mode");
    const tensors tangents = pick(kind::parameter, of_inputs);
    if (pass_ == op_pass::forward) {
      const tensors of_results = call(op_pass::tangent, tangents);
      tensors of_outputs(op_.outputs(pass_).size());
      auto next = of_results.begin();
      for (const pass_tensor& each : op_.outputs(op_pass::tangent)) of_outputs[each.of] = *next++;
      return of_outputs;
    }
    tensors of_outputs = call(op_pass::double_backward, tangents, pick(kind::gradient, own_));
    const tensors through_gradients = call(op_pass::backward, pick(kind::gradient, of_inputs));
    for (size_t i = 0; i < of_outputs.size(); ++i) of_outputs[i] = of_outputs[i].add(through_gradients[i]);
    return of_outputs;
  }

 private:
  using kind = tensor_role;

  template <class... Parts>
  void require(bool holds, const Parts&... otherwise) const {
    TORCH_CHECK_NOT_IMPLEMENTED(holds, "Stridewise: ", op_.signature().name, "() ", otherwise...);
  }

  /// The differentiable inputs of a kind.
  std::vector<size_t> numbers_of(kind group) const {
    std::vector<size_t> numbers;
    const auto& inputs = op_.inputs(pass_);
    for (size_t i = 0; i < inputs.size(); ++i) {
      if (inputs[i].is == group && inputs[i].traits.is_differentiable) numbers.push_back(i);
    }
    return numbers;
  }

  tensors pick(kind group, const tensors& of_inputs) const {
    return c10::fmap(numbers_of(group), [&](size_t i) { return of_inputs[i]; });
  }

  /// The gradients of one kind of input, given the outputs' `u`.
  tensors reverse(kind group, const tensors& u, uint64_t needed) const {
    const bool is_by_x = group == kind::parameter;
    switch (pass_) {
      case op_pass::forward:
        return call(op_pass::backward,
                    c10::fmap(op_.outputs(op_pass::tangent), [&](const pass_tensor& each) { return u[each.of]; }), {},
                    needed);
      case op_pass::backward:
        return is_by_x ? call(op_pass::double_backward, u, pick(kind::gradient, own_)) : call(op_pass::tangent, u);
      case op_pass::tangent:
        return is_by_x ? call(op_pass::double_backward, pick(kind::tangent, own_), u)
                       : call(op_pass::backward, u, {}, needed);
      default:
        require(group == kind::tangent, "has no third derivatives");
        return call(op_pass::double_backward, u, pick(kind::gradient, own_));
    }
  }

  /// A rate that autograd leaves undefined is a zero, which broadcasts.
  tensors call(op_pass pass, const tensors& first, const tensors& second = {}, uint64_t needed = ~uint64_t{0}) const {
    require(op_.has(pass),
            "has no second derivatives; a functor or a row functor gets them from sw::args::second_derivatives");
    c10::Stack stack(arguments_.begin(), arguments_.begin() + static_cast<int64_t>(op_.signature().parameters.size()));
    if (op_.signature().saves_state()) stack.emplace_back(state_);
    for (const tensors* some : {&first, &second}) {
      for (const at::Tensor& each : *some) stack.emplace_back(each.defined() ? each : at::zeros({}, at::kFloat));
    }
    if (pass == op_pass::backward) stack.emplace_back(static_cast<int64_t>(needed));
    return op_.call(pass, std::move(stack));
  }

  const registered_op& op_;
  op_pass pass_;
  const c10::Stack& arguments_;
  at::Tensor state_;
  tensors own_;
};

}  // namespace stridewise::detail
