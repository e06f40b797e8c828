// Both modes of autograd for an operator's passes, each of whose derivatives is made of the others.
// It uses a Node of its own, as PyTorch's operators do: autograd::Function refuses forward mode and torch.func.
#pragma once

#include <ATen/ops/zeros.h>
#include <torch/csrc/autograd/function.h>
#include <torch/csrc/autograd/functions/utils.h>
#include <torch/csrc/autograd/saved_variable.h>

#include "registered_op.hpp"

namespace stridewise::detail {

using tensors = std::vector<at::Tensor>;

/// The derivatives of one pass at its arguments. With x the parameters, v their tangents and g the results'
/// gradients, the passes are f(x), backward g f'(x), tangent f'(x) v, and curvature g f''(x) v.
class pass_derivatives {
 public:
  pass_derivatives(const registered_op& op, op_pass pass, const c10::Stack& arguments, const at::Tensor& state)
      : op_(op), pass_(pass), arguments_(arguments), state_(state) {
    const std::string& name = op.signature().name;
    const auto [type, instance] = op.instance_for(arguments);
    TORCH_CHECK_NOT_IMPLEMENTED(op.has(op_pass::backward), "Stridewise: ", name, "() was defined with no derivatives");
    TORCH_CHECK_NOT_IMPLEMENTED(instance.has_derivatives, "Stridewise: ", name, "() has no derivatives for the dtype ",
                                name_of(type), "; they are derived for real floating ones");
    TORCH_CHECK_NOT_IMPLEMENTED(pass == op_pass::forward || op.has(op_pass::curvature), "Stridewise: ", name,
                                "() has no second derivatives; an elementwise operator gets them from "
                                "sw::args::second_derivatives");
    TORCH_CHECK_NOT_IMPLEMENTED(pass != op_pass::curvature, "Stridewise: ", name, "() has no third derivatives");
  }

  /// The gradient of each slot, given each output's.
  tensors reverse(const tensors& of_outputs) const {
    const tensors own = rates();
    tensors of_parameters;
    tensors of_rates;
    if (pass_ == op_pass::forward) {
      tensors gradients;
      for (const size_t o : op_.differentiable_results()) gradients.push_back(of_outputs[o]);
      of_parameters = call(op_pass::backward, gradients);
    } else if (pass_ == op_pass::backward) {
      of_parameters = call(op_pass::curvature, of_outputs, own);
      of_rates = call(op_pass::tangent, of_outputs);
    } else {
      of_parameters = call(op_pass::curvature, own, of_outputs);
      of_rates = call(op_pass::backward, of_outputs);
    }
    tensors of_slots(op_.slots(op_pass::forward).size());
    auto next = of_parameters.begin();
    for (const tensor_slot& slot : op_.differentiable_tensors()) of_slots[slot.of] = *next++;
    of_slots.insert(of_slots.end(), of_rates.begin(), of_rates.end());
    return of_slots;
  }

  /// The tangent of each output, given each slot's.
  tensors forward(const tensors& of_slots) const {
    TORCH_CHECK_NOT_IMPLEMENTED(pass_ != op_pass::tangent, "Stridewise: ", op_.signature().name,
                                "() has no forward-mode derivative of its forward-mode derivative; take one of the "
                                "two in reverse mode");
    tensors tangents;
    for (const tensor_slot& slot : op_.differentiable_tensors()) tangents.push_back(of_slots[slot.of]);
    if (pass_ == op_pass::forward) {
      const tensors of_results = call(op_pass::tangent, tangents);
      tensors of_outputs(op_.output_count(pass_));
      auto next = of_results.begin();
      for (const size_t o : op_.differentiable_results()) of_outputs[o] = *next++;
      return of_outputs;
    }
    const auto first_rate = of_slots.begin() + static_cast<int64_t>(op_.slots(op_pass::forward).size());
    tensors of_outputs = call(op_pass::curvature, tangents, rates());
    const tensors through_rates = call(op_pass::backward, tensors(first_rate, of_slots.end()));
    for (size_t i = 0; i < of_outputs.size(); ++i) of_outputs[i] = of_outputs[i].add(through_rates[i]);
    return of_outputs;
  }

 private:
  /// The gradients or tangents that this pass was given.
  tensors rates() const {
    tensors given;
    for (size_t i = op_.signature().parameters.size(); i < arguments_.size(); ++i)
      given.push_back(arguments_[i].toTensor());
    return given;
  }

  /// A rate that autograd leaves undefined is a zero, which broadcasts.
  tensors call(op_pass pass, const tensors& first, const tensors& second = {}) const {
    c10::Stack stack(arguments_.begin(), arguments_.begin() + static_cast<int64_t>(op_.signature().parameters.size()));
    if (op_.signature().saves_state()) stack.emplace_back(state_);
    for (const tensors* some : {&first, &second}) {
      for (const at::Tensor& each : *some) stack.emplace_back(each.defined() ? each : at::zeros({}, at::kFloat));
    }
    return op_.call(pass, std::move(stack));
  }

  const registered_op& op_;
  op_pass pass_;
  const c10::Stack& arguments_;
  const at::Tensor& state_;
};

/// It saves the arguments and the rows' state, and no result.
class pass_node : public ::torch::autograd::Node {
 public:
  pass_node(shared_op op, op_pass pass, c10::Stack arguments, const at::Tensor& state)
      : op_(std::move(op)), pass_(pass), arguments_(std::move(arguments)), state_(state, false) {
    for (const tensor_slot& slot : op_->slots(pass)) {
      const at::Tensor tensor = std::exchange(arguments_[slot.position], {}).toTensor();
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
    for (size_t i = 0; i < saved_.size(); ++i) arguments[op_->slots(pass_)[i].position] = saved_[i].unpack();
    const at::Tensor state = state_.unpack();
    const pass_derivatives derivatives(*op_, pass_, arguments, state);
    const auto is_given = [](const at::Tensor& each) { return each.defined(); };
    if (std::none_of(gradients.begin(), gradients.end(), is_given)) return tensors(saved_.size());
    return derivatives.reverse(gradients);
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
  for (const tensor_slot& slot : op->slots(pass)) {
    const at::Tensor& tensor = given[slot.position].toTensor();
    check_strided(tensor, op->name_of(slot));
    requires_grad |= ::torch::autograd::compute_requires_grad(tensor);
    has_tangents |= tensor._fw_grad(0).defined();
  }
  c10::Stack arguments = requires_grad || has_tangents ? given.vec() : c10::Stack();
  {
    const at::AutoDispatchBelowADInplaceOrView below;
    handle.redispatchBoxed(keys & c10::after_ADInplaceOrView_keyset, &stack);
  }
  if (arguments.empty()) return;

  const op_signature& signature = op->signature();
  const auto outputs = ::torch::jit::last(stack, op->output_count(pass));
  const at::Tensor state =
      pass == op_pass::forward && signature.saves_state() ? outputs.back().toTensor() : at::Tensor();
  // Without derivatives, every floating result gets a node all the same, which says so if it is reached.
  const bool is_derived = pass == op_pass::forward && op->instance_for(arguments).second.has_derivatives;
  const auto is_tracked = [&](size_t o) {
    return ::torch::autograd::isDifferentiableType(outputs[o].toTensor().scalar_type()) &&
           (!is_derived || signature.results[o].is_differentiable);
  };
  if (std::none_of(outputs.begin(), outputs.end(),
                   [&](const c10::IValue& each) { return is_tracked(&each - outputs.data()); }))
    return;

  if (requires_grad) {
    const auto node = make_node<pass_node>(op, pass, arguments, state);
    for (size_t o = 0; o < outputs.size(); ++o)
      ::torch::autograd::set_history(is_tracked(o) ? outputs[o].toTensor() : at::Tensor(), node);
  }
  if (has_tangents) {
    tensors of_slots;
    for (const tensor_slot& slot : op->slots(pass)) {
      const at::Tensor tensor = arguments[slot.position].toTensor();
      of_slots.push_back(tensor._fw_grad(0));
      if (of_slots.back().defined()) arguments[slot.position] = tensor._fw_primal(0);
    }
    const tensors tangents = pass_derivatives(*op, pass, arguments, state).forward(of_slots);
    for (size_t o = 0; o < outputs.size(); ++o) {
      if (is_tracked(o)) outputs[o].toTensor()._set_fw_grad(tangents[o], 0, false);
    }
  }
}

}  // namespace stridewise::detail
