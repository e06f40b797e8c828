// An operator over lists of tensors, which updates some of them in place and returns nothing.
#pragma once

#include <torch/csrc/autograd/functions/utils.h>

#include <map>

#include "../operator/list_call.hpp"
#include "op_kernel.hpp"

namespace stridewise::detail {

class list_runner {
 public:
  list_runner(const registered_op& op, c10::Stack arguments)
      : op_(op), inputs_(op.inputs(op_pass::forward)), arguments_(std::move(arguments)) {
    device_vote vote;
    for (const pass_tensor& entry : inputs_) {
      const c10::IValue& given = arguments_[entry.position];
      const tensors& own =
          given_.emplace_back(entry.traits.is_list ? given.toTensorVector() : tensors{given.toTensor()});
      for (const at::Tensor& each : own) vote.add(each, op.name_of(entry), !entry.traits.is_updated);
      if (!entry.traits.is_list) continue;
      TORCH_CHECK_VALUE(own.size() == length_.value_or(own.size()), "Stridewise: ", op.name_of(entry), " has ",
                        own.size(), " tensors, but the lists before it have ", length_.value_or(0));
      length_ = own.size();
    }
    device_ = vote.device();
  }

  void run() {
    op_list_call call(inputs_);
    for (size_t position = 0; position < length_.value_or(0); ++position) {
      for (const pass_tensor& entry : inputs_) {
        if (entry.traits.is_list) arguments_[entry.position] = given_[entry.of][position];
      }
      const op_choice choice = op_.choose(arguments_);
      check(choice, position);
      if (!device_.is_meta())
        call.add(choice, c10::fmap(inputs_, [&](const pass_tensor& entry) { return view(entry, choice); }));
      else if (position == 0 && tensor(inputs_[0]).key_set().has(c10::DispatchKey::Python))
        add_to_compile_cache_key(op_.definition(), choice);
    }
    op_call common{};
    common.scalars = scalars_in(op_.signature(), arguments_);
    std::optional<torch_stream> stream;
    if (device_.is_cuda()) common.stream = &stream.emplace(device_).where();
    call.run(common);
    for (const auto& [target, written] : converted_) target.copy_(written);
  }

 private:
  const at::Tensor& tensor(const pass_tensor& entry) const { return arguments_[entry.position].toTensor(); }

  tensor_name name_at(const pass_tensor& entry, size_t position) const {
    return {op_.signature().name, entry.name, entry.traits.is_list ? static_cast<int>(position) : -1};
  }

  void check(const op_choice& choice, size_t position) const {
    sym_dims shape;
    for (const pass_tensor& entry : inputs_) broadcast_with(shape, tensor(entry).sym_sizes(), name_at(entry, position));
    for (const pass_tensor& entry : inputs_) {
      const at::Tensor& own = tensor(entry);
      const at::ScalarType held = to_torch(choice.tensor(entry.of, entry.traits));
      check_castable(own, held, name_at(entry, position));
      if (!entry.traits.is_updated) continue;
      TORCH_CHECK(own.sym_sizes() == c10::SymIntArrayRef(shape) && c10::canCast(held, own.scalar_type()),
                  "Stridewise: ", name_at(entry, position), " has shape ", own.sym_sizes(), " and dtype ",
                  name_of(own.scalar_type()), ", and cannot hold a result of shape ", c10::SymIntArrayRef(shape),
                  " and dtype ", name_of(held));
    }
  }

  /// A tensor that is no list is converted once for each dtype.
  any_view view(const pass_tensor& entry, const op_choice& choice) {
    const at::Tensor& own = tensor(entry);
    const at::ScalarType type = to_torch(choice.tensor(entry.of, entry.traits));
    at::Tensor& held = entry.traits.is_list ? members_.emplace_back() : shared_[{entry.of, type}];
    if (!held.defined()) held = held_as(own, type, device_);
    if (entry.traits.is_updated) {
      ::torch::autograd::impl::bump_version(own);
      if (!held.is_same(own)) converted_.emplace_back(own, held);
    }
    return view_of(held, entry.traits.is_updated, op_.name_of(entry));
  }

  const registered_op& op_;
  const std::vector<pass_tensor>& inputs_;
  c10::Stack arguments_;        // at the position in hand
  std::vector<tensors> given_;  // for each input
  std::optional<size_t> length_;
  at::Device device_ = at::kCPU;
  tensors members_;
  std::map<std::pair<size_t, at::ScalarType>, at::Tensor> shared_;
  std::vector<std::pair<at::Tensor, at::Tensor>> converted_;  // a tensor, and what is updated in its place
};

inline void run_list_backend(const shared_op& op, op_pass, const c10::OperatorHandle& handle, c10::DispatchKeySet,
                             c10::Stack& stack) {
  list_runner(*op, ::torch::jit::pop(stack, handle.schema().arguments().size())).run();
}

inline void run_list_autograd(const shared_op& op, op_pass, const c10::OperatorHandle& handle, c10::DispatchKeySet keys,
                              c10::Stack& stack) {
  const auto arguments = ::torch::jit::last(stack, handle.schema().arguments().size());
  for (const pass_tensor& entry : op->inputs(op_pass::forward)) {
    const c10::IValue& given = arguments[entry.position];
    for (const at::Tensor& each : entry.traits.is_list ? given.toTensorVector() : tensors{given.toTensor()}) {
      TORCH_CHECK(!::torch::autograd::compute_requires_grad(each) && !each._fw_grad(0).defined(),
                  "Stridewise: ", op->name_of(entry),
                  " has a derivative, and an operator over lists records none; call it under torch.no_grad()");
    }
  }
  const at::AutoDispatchBelowADInplaceOrView below;
  handle.redispatchBoxed(keys & c10::after_ADInplaceOrView_keyset, &stack);
}

}  // namespace stridewise::detail
