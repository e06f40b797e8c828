// The forms of an operator that users call, where those are not a pass itself. They are made of passes, so
// autograd, vmap and torch.compile see through them.
#pragma once

#include <ATen/TensorSubclassLikeUtils.h>
#include <ATen/ops/randint.h>
#include <torch/csrc/autograd/functions/utils.h>

#include "op_kernel.hpp"

namespace stridewise::detail {

/// The axes that were asked for, counted from the last. As in PyTorch, None and [] are all of them, and
/// a tensor of rank 0 takes 0 and -1.
inline std::vector<int64_t> resolve_dims(const c10::IValue& given, int64_t rank, const tensor_name& name) {
  std::vector<int64_t> list = given.isNone() ? std::vector<int64_t>() : given.toIntVector();
  if (list.empty()) {
    list.resize(rank);
    std::iota(list.begin(), list.end(), 0);
  }
  const int64_t bound = std::max<int64_t>(rank, 1);
  for (auto axis = list.begin(); axis != list.end(); ++axis) {
    TORCH_CHECK_INDEX(*axis >= -bound && *axis < bound, "Stridewise: ", name, " ", *axis,
                      " is out of range for tensors of rank ", rank);
    if (*axis >= 0) *axis -= bound;
    TORCH_CHECK(std::find(list.begin(), axis, *axis) == axis, "Stridewise: ", name, " ", *axis, " is repeated");
  }
  return rank == 0 ? std::vector<int64_t>() : list;
}

/// The key is an ordinary random tensor, so whatever replays or captures PyTorch's generator does so for it too.
/// It is `randint`, which torch.compile knows not to merge with another.
inline void draw_keys(const registered_op& op, c10::Stack& arguments) {
  device_vote vote;
  for (const pass_tensor& entry : op.inputs(op_pass::forward)) {
    if (!entry.traits.is_drawn) vote.add(arguments[entry.position].toTensor(), op.name_of(entry));
  }
  at::Tensor seed;
  for (const pass_tensor& entry : op.inputs(op_pass::forward)) {
    if (!entry.traits.is_drawn) continue;
    // Each seed serves as its own offset, which saves a launch.
    const bool is_seed = !seed.defined();
    if (is_seed) seed = at::randint(int64_t{1} << 62, {}, at::dtype(at::kLong).device(vote.device()));
    arguments[entry.position] = is_seed ? seed : std::exchange(seed, {});
  }
}

/// Takes the public arguments off the stack, and gives those of the forward pass.
inline c10::Stack pop_forward_arguments(const registered_op& op, const c10::OperatorHandle& handle, c10::Stack& stack) {
  const size_t count = handle.schema().arguments().size();
  c10::Stack arguments = ::torch::jit::last(stack, count).vec();
  ::torch::jit::drop(stack, count);
  const auto& parameters = op.signature().parameters;
  for (size_t i = 0; i < parameters.size(); ++i) {
    if (!parameters[i].is_visible()) arguments.emplace(arguments.begin() + static_cast<int64_t>(i));
  }
  if (op.signature().draws_key()) draw_keys(op, arguments);
  if (op.signature().kind == verb::elementwise) return arguments;

  const size_t position = op.axes_position();
  const op_parameter& parameter = parameters[position];
  const auto& [fixed, is_fixed] = *parameter.axes();
  if (is_fixed) {
    if (fixed) arguments[position] = std::vector<int64_t>(fixed->begin(), fixed->end());
    if (fixed && fixed->size() == 0) return arguments;
  }
  for (const pass_tensor& entry : op.inputs(op_pass::forward))
    check_strided(arguments[entry.position].toTensor(), op.name_of(entry));
  const tensor_name name{op.signature().name, is_fixed ? std::string_view("the axis") : parameter.name};
  arguments[position] = resolve_dims(arguments[position], op.rank_of(arguments), name);
  return arguments;
}

/// Autocast is set for each type of device.
inline bool is_under_autocast(const c10::Stack& arguments) {
  const auto is_cuda = [](const c10::IValue& each) { return each.isTensor() && each.toTensor().is_cuda(); };
  return !c10::impl::tls_is_dispatch_key_excluded(any_of(arguments, is_cuda) ? c10::DispatchKey::AutocastCUDA
                                                                             : c10::DispatchKey::AutocastCPU);
}

/// The results of the forward pass, without its state.
inline void run_public(const shared_op& op, op_pass, const c10::OperatorHandle& handle, c10::DispatchKeySet,
                       c10::Stack& stack) {
  c10::Stack arguments = pop_forward_arguments(*op, handle, stack);
  const registered_op& passes = op->under_autocast && is_under_autocast(arguments) ? *op->under_autocast : *op;
  std::vector<at::Tensor> outputs = passes.call(op_pass::forward, std::move(arguments));
  outputs.resize(op->signature().results.size());
  stack.insert(stack.end(), outputs.begin(), outputs.end());
}

/// On plain tensors the kernel writes over the first. Where anything watches, such as autograd or a tracer, it
/// sees the forward pass and a copy; the pass then reads a clone, since its derivative needs the old values.
inline void run_in_place(const shared_op& op, op_pass, const c10::OperatorHandle& handle, c10::DispatchKeySet,
                         c10::Stack& stack) {
  c10::Stack arguments = pop_forward_arguments(*op, handle, stack);
  const at::Tensor target = arguments[0].toTensor();
  bool is_saved = false;
  bool is_watched = false;
  for (const pass_tensor& entry : op->inputs(op_pass::forward)) {
    const at::Tensor& tensor = arguments[entry.position].toTensor();
    check_strided(tensor, op->name_of(entry));
    is_saved |= ::torch::autograd::compute_requires_grad(tensor) || tensor._fw_grad(0).defined();
    is_watched |= at::isTensorSubclassLike(tensor) || tensor.key_set().has(c10::DispatchKey::Functionalize) ||
                  tensor.is_conj() || tensor.is_neg() || tensor._is_zerotensor();
  }
  stack.emplace_back(target);
  if (!is_saved && !is_watched) {
    pass_runner runner(*op, op_pass::forward, arguments);
    if (runner.fits(target)) {
      ::torch::autograd::impl::bump_version(target);
      runner.run(target);
      return;
    }
  }

  // Under torch.func, a level further out may save the arguments though this one does not.
  const at::Tensor before = is_saved || is_watched ? target.clone() : target;
  for (const pass_tensor& entry : op->inputs(op_pass::forward)) {
    if (arguments[entry.position].toTensor().is_same(target)) arguments[entry.position] = before;
  }
  const at::Tensor result = op->call(op_pass::forward, std::move(arguments))[0];
  const tensor_name name = op->name_of(op->inputs(op_pass::forward)[0]);
  TORCH_CHECK(result.sym_sizes() == target.sym_sizes(), "Stridewise: ", name, " has shape ", target.sym_sizes(),
              ", and cannot hold a result of shape ", result.sym_sizes());
  TORCH_CHECK(c10::canCast(result.scalar_type(), target.scalar_type()), "Stridewise: ", name, " has dtype ",
              name_of(target.scalar_type()), ", and cannot hold a result of dtype ", name_of(result.scalar_type()));
  target.copy_(result);
}

}  // namespace stridewise::detail
