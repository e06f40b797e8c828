// Both modes of autograd for an operator's passes.
// It uses a Node of its own, as PyTorch's operators do: autograd::Function refuses forward mode and torch.func.
#pragma once

#include <torch/csrc/autograd/function.h>
#include <torch/csrc/autograd/functions/utils.h>
#include <torch/csrc/autograd/saved_variable.h>

#include "op_derivatives.hpp"

namespace stridewise::detail {

inline bool is_defined(const at::Tensor& tensor) {
  return tensor.defined();
}

/// It saves the arguments and the rows' state, and no result.
class pass_node : public ::torch::autograd::Node {
 public:
  pass_node(shared_op op, op_pass pass, c10::Stack arguments, const at::Tensor& state)
      : op_(std::move(op)), pass_(pass), arguments_(std::move(arguments)), state_(state, false) {
    for (const pass_tensor& entry : op_->inputs(pass)) {
      const at::Tensor tensor = std::exchange(arguments_[entry.position], {}).toTensor();
      add_next_edge(::torch::autograd::impl::gradient_edge(tensor));
      saved_.emplace_back(tensor, false);
    }
  }

  std::string name() const override { return "Stridewise[" + op_->signature().name + "]Backward"; }

  void release_variables() override {
    const std::lock_guard<std::mutex> lock(mutex_);
    for (auto& each : saved_) each.reset_data();
    state_.reset_data();
  }

 private:
  tensors apply(tensors&& gradients) override {
    const std::lock_guard<std::mutex> lock(mutex_);
    c10::Stack arguments = arguments_;
    std::vector<bool> is_needed;
    for (size_t i = 0; i < saved_.size(); ++i) {
      arguments[op_->inputs(pass_)[i].position] = saved_[i].unpack();
      is_needed.push_back(task_should_compute_output(i));
    }
    const pass_derivatives derivatives(*op_, pass_, arguments, state_.unpack());
    if (!any_of(gradients, is_defined)) return tensors(saved_.size());
    return derivatives.reverse(gradients, is_needed);
  }

  shared_op op_;
  op_pass pass_;
  c10::Stack arguments_;  // without the tensors
  std::vector<::torch::autograd::SavedVariable> saved_;
  ::torch::autograd::SavedVariable state_;
};

/// Older releases of PyTorch hold a node by shared_ptr, and newer ones by intrusive_ptr.
template <class Node, class... Arguments, class Pointer = decltype(::torch::autograd::Edge::function)>
Pointer make_node(Arguments&&... arguments) {
  if constexpr (is_instance<Pointer, std::shared_ptr>)
    return Pointer(new Node(std::forward<Arguments>(arguments)...), [](Node* node) { deleteNode(node); });
  else return c10::make_intrusive<Node>(std::forward<Arguments>(arguments)...);
}

inline void run_autograd(const shared_op& op, op_pass pass, const c10::OperatorHandle& handle, c10::DispatchKeySet keys,
                         c10::Stack& stack) {
  const auto given = ::torch::jit::last(stack, op->argument_count(pass));
  bool requires_grad = false;
  bool has_tangents = false;
  for (const pass_tensor& entry : op->inputs(pass)) {
    const at::Tensor& tensor = given[entry.position].toTensor();
    check_strided(tensor, op->name_of(entry));
    const bool needs_gradient = ::torch::autograd::compute_requires_grad(tensor);
    const bool has_tangent = tensor._fw_grad(0).defined();
    TORCH_CHECK_NOT_IMPLEMENTED(entry.traits.is_differentiable || !(needs_gradient || has_tangent),
                                "Stridewise: ", op->name_of(entry),
                                " is a constant of the operator, but has a derivative; detach it");
    requires_grad |= needs_gradient;
    has_tangents |= has_tangent;
  }
  c10::Stack arguments = requires_grad || has_tangents ? given.vec() : c10::Stack();
  {
    const at::AutoDispatchBelowADInplaceOrView below;
    handle.redispatchBoxed(keys & c10::after_ADInplaceOrView_keyset, &stack);
  }
  if (arguments.empty()) return;

  const op_signature& signature = op->signature();
  const auto outputs = ::torch::jit::last(stack, op->outputs(pass).size());
  // A tangent lies as its tensor does, so the zeros of a quantised result then need their memory.
  for (size_t o = 0; has_tangents && pass == op_pass::forward && o < signature.results.size(); ++o) {
    c10::IValue& output = stack[stack.size() - outputs.size() + o];
    if (signature.results[o].format) output = output.toTensor().contiguous();
  }
  const at::Tensor state =
      pass == op_pass::forward && signature.saves_state() ? outputs.back().toTensor() : at::Tensor();
  // Without derivatives, every floating result gets a node all the same, which says so if it is reached.
  const bool is_derived = pass == op_pass::forward && op->choose(arguments).instance.has_derivatives;
  tensors tracked(outputs.size());
  for (size_t o = 0; o < outputs.size(); ++o) {
    const at::Tensor& output = outputs[o].toTensor();
    if (!::torch::autograd::isDifferentiableType(output.scalar_type()) || !op->is_needed(pass, arguments, o)) continue;
    if (op->outputs(pass)[o].is == tensor_role::update || op->outputs(pass)[o].traits.format) continue;
    if (!is_derived || signature.results[o].is_differentiable) tracked[o] = output;
  }
  if (!any_of(tracked, is_defined)) return;

  if (requires_grad) ::torch::autograd::set_history(tracked, make_node<pass_node>(op, pass, arguments, state));
  if (has_tangents) {
    tensors of_inputs;
    for (const pass_tensor& entry : op->inputs(pass)) {
      const at::Tensor tensor = arguments[entry.position].toTensor();
      of_inputs.push_back(tensor._fw_grad(0));
      if (of_inputs.back().defined()) arguments[entry.position] = tensor._fw_primal(0);
    }
    const tensors tangents = pass_derivatives(*op, pass, arguments, state).forward(of_inputs);
    for (size_t o = 0; o < outputs.size(); ++o) {
      if (tracked[o].defined()) tracked[o]._set_fw_grad(tangents[o], 0, false);
    }
  }
}

}  // namespace stridewise::detail
