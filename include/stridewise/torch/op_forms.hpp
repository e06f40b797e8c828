// The forms of an operator that users call, where those are not a pass itself. They are made of passes, so
// autograd, vmap and torch.compile see through them.
#pragma once

#include <ATen/TensorSubclassLikeUtils.h>
#include <ATen/ops/_foreach_mul.h>
#include <ATen/ops/full.h>
#include <ATen/ops/randint.h>
#include <c10/core/impl/TorchDispatchModeTLS.h>
#include <torch/csrc/autograd/functions/utils.h>

#include "../plan/overlap.hpp"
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

/// Makes the tensors that the caller did not give: the optional ones, and the keys of random bits.
/// A key is an ordinary random tensor, so whatever replays or captures PyTorch's generator does so for it too.
/// It is `randint`, which torch.compile knows not to merge with another.
inline void make_missing_tensors(const registered_op& op, c10::Stack& arguments) {
  const auto& inputs = op.inputs(op_pass::forward);
  const auto is_missing = [&](const pass_tensor& entry) { return arguments[entry.position].isNone(); };
  if (!any_of(inputs, is_missing)) return;
  device_vote vote;
  for (const pass_tensor& entry : inputs) {
    if (!is_missing(entry)) vote.add(arguments[entry.position].toTensor(), op.name_of(entry));
  }
  const op_choice choice = op.choose(arguments);
  at::Tensor seed;
  for (const pass_tensor& entry : inputs) {
    if (!is_missing(entry)) continue;
    if (const std::optional<double> value = entry.traits.otherwise) {
      const dtype held = choice.tensor(entry.of, entry.traits);
      const auto is_rounded = [&](auto type) { return round_to<typename decltype(type)::type>(*value) != *value; };
      const bool widens = is_narrow(held) && dispatch(floats + float8s, held, is_rounded);
      arguments[entry.position] =
          at::full({}, *value, at::dtype(widens ? at::kFloat : to_torch(held)).device(vote.device()));
    } else {
      // Each seed serves as its own offset, which saves a launch.
      const bool is_seed = !seed.defined();
      if (is_seed) seed = at::randint(int64_t{1} << 62, {}, at::dtype(at::kLong).device(vote.device()));
      arguments[entry.position] = is_seed ? seed : std::exchange(seed, {});
    }
  }
}

/// Takes the public arguments off the stack, and puts each where the forward pass has it.
inline c10::Stack pop_arguments(const registered_op& op, const c10::OperatorHandle& handle, c10::Stack& stack) {
  const size_t count = handle.schema().arguments().size();
  c10::Stack arguments = ::torch::jit::last(stack, count).vec();
  ::torch::jit::drop(stack, count);
  const auto& parameters = op.signature().parameters;
  for (size_t i = 0; i < parameters.size(); ++i) {
    if (!parameters[i].is_visible()) arguments.emplace(arguments.begin() + static_cast<int64_t>(i));
  }
  return arguments;
}

/// The arguments of the forward pass.
inline c10::Stack completed(const registered_op& op, c10::Stack arguments) {
  make_missing_tensors(op, arguments);
  if (op.signature().kind == verb::elementwise) return arguments;

  const size_t position = op.axes_position();
  const op_parameter& parameter = op.signature().parameters[position];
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

/// Whether anything sees the operators that run on these arguments, as autograd or a tracer does.
inline bool is_watched(const registered_op& op, const c10::Stack& arguments) {
  return any_of(op.inputs(op_pass::forward), [&](const pass_tensor& entry) {
    const at::Tensor& tensor = arguments[entry.position].toTensor();
    check_strided(tensor, op.name_of(entry));
    return ::torch::autograd::compute_requires_grad(tensor) || tensor._fw_grad(0).defined() ||
           at::isTensorSubclassLike(tensor) || tensor.key_set().has(c10::DispatchKey::Functionalize) ||
           tensor.is_conj() || tensor.is_neg() || tensor._is_zerotensor();
  });
}

/// Of two copies over the same memory, the first would be lost. A tracer's tensors show only whether they are one.
inline void check_apart(const at::Tensor& a, const at::Tensor& b, const tensor_name& name) {
  const auto is_plain = [](const at::Tensor& each) {
    return !at::isTensorSubclassLike(each) && !each.is_meta() && !each.key_set().has(c10::DispatchKey::Functionalize);
  };
  bool overlaps = a.is_same(b);
  if (is_plain(a) && is_plain(b)) {
    const any_view first = view_of(a, false, name);
    const any_view second = view_of(b, false, name);
    overlaps = find_overlap(static_cast<const char*>(first.data()), layout_of(first),
                            static_cast<const char*>(second.data()), layout_of(second)) != overlap::no;
  }
  TORCH_CHECK(!overlaps, "Stridewise: ", name, " overlaps another tensor that is updated");
}

inline bool is_transformed(const at::Tensor& tensor) {
  return tensor.key_set().has_any(c10::functorch_transforms_ks);
}

/// Inductor drops a plain clone, and its backward pass would then read the new values. So a tracer also sees the
/// values go through an operator that Inductor neither drops nor runs again. vmap has no foreach, and fp8 has neither.
inline at::Tensor old_values(const at::Tensor& target, bool has_backward) {
  at::Tensor copy = target.clone();
  if (!has_backward || !c10::impl::dispatch_mode_enabled()) return copy;
  const at::Tensor values = c10::isFloat8Type(target.scalar_type()) ? target.detach().to(at::kFloat) : target.detach();
  copy.detach().copy_(is_transformed(values) ? values.unsqueeze(-1).cumsum(-1).squeeze(-1)
                                             : at::_foreach_mul({values}, true)[0]);
  return copy;
}

/// Runs the forward pass, and gives its outputs. `targets` has the parameter that each replaces, or null.
/// On plain tensors the kernel writes over those. Anything that watches sees the forward pass and a copy; the pass then
/// reads a clone, since its derivative needs the old values.
inline tensors run_replacing(const registered_op& op, c10::Stack arguments,
                             const std::vector<const pass_tensor*>& targets) {
  const auto& entries = op.outputs(op_pass::forward);
  const tensors replaced = c10::fmap(
      targets, [&](const pass_tensor* each) { return each ? arguments[each->position].toTensor() : at::Tensor(); });
  for (size_t o = 0; o < targets.size(); ++o) {
    for (size_t earlier = 0; earlier < o && targets[o]; ++earlier) {
      if (targets[earlier]) check_apart(replaced[earlier], replaced[o], op.name_of(*targets[o]));
    }
  }
  // Under torch.func, a level further out may save the arguments though this one does not.
  if (is_watched(op, arguments)) {
    const bool has_backward = any_of(arguments, [](const c10::IValue& each) {
      return each.isTensor() &&
             (is_transformed(each.toTensor()) || ::torch::autograd::compute_requires_grad(each.toTensor()));
    });
    for (const at::Tensor& target : replaced) {
      const at::Tensor before = target.defined() ? old_values(target, has_backward) : target;
      for (c10::IValue& each : arguments) {
        if (each.isTensor() && each.toTensor().is_same(target)) each = before;
      }
    }
  } else {
    pass_runner runner(op, op_pass::forward, arguments);
    bool fits = true;
    for (size_t o = 0; o < targets.size(); ++o)
      fits &= !targets[o] || (!entries[o].traits.is_per_row && runner.fits(entries[o], replaced[o]));
    if (fits) {
      for (const at::Tensor& target : replaced) {
        if (target.defined()) ::torch::autograd::impl::bump_version(target);
      }
      const auto outputs = runner.run(replaced);
      return {outputs.begin(), outputs.end()};
    }
  }

  const tensors outputs = op.call(op_pass::forward, std::move(arguments));
  for (size_t o = 0; o < targets.size(); ++o) {
    if (!targets[o]) continue;
    const tensor_name name = op.name_of(*targets[o]);
    TORCH_CHECK(outputs[o].sym_sizes() == replaced[o].sym_sizes(), "Stridewise: ", name, " has shape ",
                replaced[o].sym_sizes(), ", and cannot hold a result of shape ", outputs[o].sym_sizes());
    TORCH_CHECK(c10::canCast(outputs[o].scalar_type(), replaced[o].scalar_type()), "Stridewise: ", name, " has dtype ",
                name_of(replaced[o].scalar_type()), ", and cannot hold a result of dtype ",
                name_of(outputs[o].scalar_type()));
  }
  for (size_t o = 0; o < targets.size(); ++o) {
    if (targets[o]) replaced[o].copy_(outputs[o]);
  }
  return outputs;
}

/// The results of the forward pass, without its updates and its state.
inline void run_public(const shared_op& op, op_pass, const c10::OperatorHandle& handle, c10::DispatchKeySet,
                       c10::Stack& stack) {
  const op_signature& signature = op->signature();
  c10::Stack arguments = pop_arguments(*op, handle, stack);
  std::vector<const pass_tensor*> targets;
  for (size_t o = signature.returned(); o < signature.results.size(); ++o) {
    const pass_tensor& update = op->outputs(op_pass::forward)[o];
    if (arguments[update.position].isNone()) continue;
    targets.resize(o);
    targets.push_back(&update);
  }
  arguments = completed(*op, std::move(arguments));
  std::vector<int64_t> kept;
  if (signature.keepdim && arguments[*signature.keepdim].toBool()) kept = arguments[op->axes_position()].toIntVector();
  std::sort(kept.rbegin(), kept.rend());

  const registered_op& passes = op->under_autocast && is_under_autocast(arguments) ? *op->under_autocast : *op;
  tensors outputs = targets.empty() ? passes.call(op_pass::forward, std::move(arguments))
                                    : run_replacing(passes, std::move(arguments), targets);
  for (const size_t o : op->returned()) {
    for (const int64_t axis : kept) {
      if (op->outputs(op_pass::forward)[o].traits.is_per_row) outputs[o] = outputs[o].unsqueeze(axis);
    }
    stack.emplace_back(std::move(outputs[o]));
  }
}

inline void run_in_place(const shared_op& op, op_pass, const c10::OperatorHandle& handle, c10::DispatchKeySet,
                         c10::Stack& stack) {
  const c10::Stack arguments = completed(*op, pop_arguments(*op, handle, stack));
  run_replacing(*op, arguments, {op->inputs(op_pass::forward).data()});
  stack.push_back(arguments[0]);
}

}  // namespace stridewise::detail
