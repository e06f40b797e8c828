// torch.func.vmap of a pass: the batch becomes the first axis of one call.
#pragma once

#include <ATen/functorch/BatchedTensorImpl.h>
#include <ATen/functorch/LegacyVmapTransforms.h>

#include "registered_op.hpp"
#include "shapes.hpp"

namespace stridewise::detail {

/// One level of vmap.
struct batch_level {
  int64_t number = 0;
  c10::SymInt size;

  bool batches(const at::Tensor& tensor) const {
    const auto* const batched = at::functorch::maybeGetBatchedImpl(tensor);
    return batched && batched->level() == number;
  }

  /// The tensor with the batch in front, and axes of 1 between that and its own, up to `rank` of those.
  at::Tensor in_front(const at::Tensor& tensor, int64_t rank) const {
    const auto* const batched = at::functorch::maybeGetBatchedImpl(tensor);
    at::Tensor plain = batches(tensor) ? batched->value().movedim(batched->bdim(), 0) : tensor.unsqueeze(0);
    while (plain.dim() <= rank) plain = plain.unsqueeze(1);
    sym_dims shape(plain.sym_sizes());
    shape[0] = size;
    return plain.expand_symint(shape);
  }
};

/// The level that is being dispatched, unless only outer ones batch the arguments.
inline std::optional<batch_level> find_batch_level(const c10::Stack& arguments) {
  batch_level level;
  at::Tensor innermost;
  for (const c10::IValue& each : arguments) {
    const auto* const batched = each.isTensor() ? at::functorch::maybeGetBatchedImpl(each.toTensor()) : nullptr;
    if (!batched || batched->level() <= level.number) continue;
    level = {batched->level(), batched->value().sym_size(batched->bdim())};
    innermost = each.toTensor();
  }
  // The header that gives the current level includes one that PyTorch's packages lack. This function
  // looks that level up, and refuses tensors that are not batched there.
  try {
    at::functorch::MultiBatchVmapTransform::logicalToPhysical(at::TensorList(innermost));
  } catch (const c10::Error&) {
    return std::nullopt;
  }
  return level;
}

inline void run_vmap(const shared_op& op, op_pass pass, const c10::OperatorHandle& handle, c10::DispatchKeySet,
                     c10::Stack& stack) {
  const c10::impl::ExcludeDispatchKeyGuard below(c10::DispatchKey::FuncTorchBatched);
  const c10::Stack given = ::torch::jit::last(stack, op->argument_count(pass)).vec();
  const std::optional<batch_level> level = find_batch_level(given);
  if (!level) return handle.callBoxed(stack);
  // A backward pass may be batched where its forward pass was not, and would then draw other bits.
  TORCH_CHECK_NOT_IMPLEMENTED(!op->signature().is_random, "Stridewise: ", op->signature().name,
                              "() takes random bits, which vmap would move");
  TORCH_CHECK_NOT_IMPLEMENTED(!op->signature().has_ids(), "Stridewise: ", op->signature().name,
                              "() has ids or segments, and so takes no vmap");
  const auto is_bound_to_its_rank = [](const pass_tensor& each) {
    return each.traits.format && (each.traits.format->blocks.is_swizzled || each.traits.format->blocks.axis >= 0);
  };
  TORCH_CHECK_NOT_IMPLEMENTED(
      !any_of(op->outputs(op_pass::forward), is_bound_to_its_rank) && !any_of(op->inputs(pass), is_bound_to_its_rank),
      "Stridewise: ", op->signature().name,
      "() takes vmap only with plain scales, and blocks along an axis that is counted from the last");
  ::torch::jit::drop(stack, given.size());

  device_vote vote;
  for (const pass_tensor& entry : op->inputs(pass)) vote.add(given[entry.position].toTensor(), op->name_of(entry));
  const op_choice choice = op->choose(given);
  const int64_t rank = op->rank_of(given);
  const bool has_axes = op->signature().kind != verb::elementwise;
  const int64_t rows_rank = has_axes && !op->signature().scans
                                ? rank - static_cast<int64_t>(given[op->axes_position()].toListRef().size())
                                : rank;

  c10::Stack batched = given;
  for (const pass_tensor& entry : op->inputs(pass)) {
    const at::Tensor& own = given[entry.position].toTensor();
    const bool is_parameter = entry.is == tensor_role::parameter;
    // Each member of the batch has gradients of its own, so for those even a shared tensor gets the axis.
    const bool needs_axis = level->batches(own) || own.dim() > 0 || entry.traits.is_exact ||
                            (is_parameter && (takes_gradients(pass) || rank == 0));
    if (!needs_axis) continue;
    const int64_t own_rank = (entry.traits.is_per_row ? rows_rank : rank) + (entry.is == tensor_role::state ? 1 : 0);
    // With an axis, a tensor of rank 0 would have more say in the dtype, and could not stay on the CPU. One that
    // must not be rounded makes it a call in float, whose results round to the same.
    const at::ScalarType held =
        entry.traits.is_promoted && is_parameter ? to_torch(choice.tensor(entry.of, entry.traits)) : own.scalar_type();
    batched[entry.position] = level->in_front(own, own_rank);
    if (own.dim() == 0) batched[entry.position] = batched[entry.position].toTensor().to(vote.device(), held);
  }

  std::vector<at::Tensor> outputs = op->call(pass, std::move(batched));
  for (size_t o = 0; o < outputs.size(); ++o) {
    const pass_tensor& entry = op->outputs(pass)[o];
    at::Tensor& output = outputs[o];
    if (!op->is_needed(pass, given, o)) {
      stack.emplace_back(std::move(output));
      continue;
    }
    if (entry.is == tensor_role::parameter_gradient) {
      const at::Tensor& own = given[entry.position].toTensor();
      while (output.dim() > own.dim() + 1) output = output.squeeze(1);
      if (own.is_floating_point()) output = output.to(own.scalar_type());
    } else if (entry.is == tensor_role::result || entry.is == tensor_role::result_tangent) {
      const at::ScalarType type = op->result_dtype(choice, entry.of);
      if (at::isFloatingType(type)) output = output.to(type);
    }
    stack.emplace_back(at::functorch::makeBatched(std::move(output), 0, level->number));
  }
}

}  // namespace stridewise::detail
