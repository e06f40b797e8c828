// An operator as PyTorch's dispatcher has it: one for each pass, and where their arguments stand.
#pragma once

#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/core/stack.h>

#include "../op/any_op.hpp"
#include "promotion.hpp"

namespace stridewise::detail {

inline constexpr op_pass op_passes_in_order[] = {op_pass::forward, op_pass::backward, op_pass::tangent,
                                                 op_pass::curvature};

/// A tensor that a pass takes or gives.
struct tensor_slot {
  enum class kind : uint8_t { parameter, state, tangent, gradient };  // a tensor's tangent, or a result's gradient

  kind is;
  std::string name;
  size_t of;        // its number among the parameters' tensors, or among the results
  size_t position;  // on the stack
  tensor_parameter traits;
};

/// Every pass takes the operator's parameters, then the tensors that `op_pass` lists.
class registered_op {
 public:
  /// With `widens_rows`, these are the passes that autocast runs.
  registered_op(const any_op& op, bool widens_rows) : op_(op), widens_rows_(widens_rows) {
    for (const op_pass pass : op_passes_in_order) {
      if (has(pass)) list_slots(pass, slots_[static_cast<int>(pass)]);
    }
  }

  const op_definition& definition() const { return definition_of(op_); }
  const op_signature& signature() const { return definition().signature; }
  bool widens_rows() const { return widens_rows_; }
  const std::vector<tensor_slot>& slots(op_pass pass) const { return slots_[static_cast<int>(pass)]; }
  tensor_name name_of(const tensor_slot& slot) const { return {op_.name(), slot.name}; }

  bool has(op_pass pass) const {
    return signature().derivatives >= (pass == op_pass::forward ? 0 : pass == op_pass::curvature ? 2 : 1);
  }

  size_t argument_count(op_pass pass) const {
    return std::max(signature().parameters.size(), slots(pass).back().position + 1);
  }

  /// The parameters' tensors that have derivatives.
  std::vector<tensor_slot> differentiable_tensors() const {
    std::vector<tensor_slot> found;
    const auto& all = slots(op_pass::forward);
    std::copy_if(all.begin(), all.end(), std::back_inserter(found),
                 [](const tensor_slot& slot) { return slot.traits.is_differentiable; });
    return found;
  }

  /// The numbers of the results that have derivatives.
  std::vector<size_t> differentiable_results() const {
    std::vector<size_t> found;
    for (size_t o = 0; o < signature().results.size(); ++o) {
      if (signature().results[o].is_differentiable) found.push_back(o);
    }
    return found;
  }

  size_t output_count(op_pass pass) const {
    if (pass == op_pass::forward) return signature().results.size() + (signature().saves_state() ? 1 : 0);
    return pass == op_pass::tangent ? differentiable_results().size() : differentiable_tensors().size();
  }

  /// Where the axes stand, for an operator that has them.
  size_t axes_position() const {
    const auto& all = signature().parameters;
    return std::find_if(all.begin(), all.end(), [](const op_parameter& each) { return each.axes(); }) - all.begin();
  }

  /// The dtype that these arguments promote to, and the operator for it.
  op_choice choose(c10::ArrayRef<c10::IValue> arguments) const {
    const std::vector<dtype>& listed = definition().dtypes;
    promotion promoted = promote(arguments, false);
    const auto& all = slots(op_pass::forward);
    const bool has_precise =
        std::any_of(all.begin(), all.end(), [](const tensor_slot& slot) { return slot.traits.is_precise; });
    if (has_precise && !(promoted.is_narrow() && promoted.is_in(listed))) promoted = promote(arguments, true);
    const size_t position = promoted.position_in(listed);
    return {listed[position], definition().instance(position), choose_variant(arguments, promoted)};
  }

  /// The dtype that the caller gets, which need not be the one that the kernel writes.
  at::ScalarType result_dtype(const op_choice& choice, size_t result) const {
    const op_variant variant = widens_rows_ && is_narrow(choice.type) ? op_variant::wide_rows : op_variant::usual;
    return to_torch(op_choice{choice.type, choice.instance, variant}.result(result, signature().results[result]));
  }

  /// The rank of the parameters' broadcast shape.
  int64_t rank_of(c10::ArrayRef<c10::IValue> arguments) const {
    int64_t rank = 0;
    for (const tensor_slot& slot : slots(op_pass::forward)) {
      if (!slot.traits.is_per_row) rank = std::max(rank, arguments[slot.position].toTensor().dim());
    }
    return rank;
  }

  /// Its passes under autocast, if those differ.
  std::shared_ptr<const registered_op> under_autocast;

  /// For each pass in order.
  void add_handle(const c10::OperatorHandle& handle) { handles_.push_back(handle); }

  const c10::OperatorHandle& handle(op_pass pass) const { return handles_[static_cast<int>(pass)]; }

  /// Calls a pass through the dispatcher, from the top.
  std::vector<at::Tensor> call(op_pass pass, c10::Stack stack) const {
    handle(pass).callBoxed(stack);
    std::vector<at::Tensor> outputs;
    for (c10::IValue& each : stack) outputs.push_back(std::move(each).toTensor());
    return outputs;
  }

 private:
  promotion promote(c10::ArrayRef<c10::IValue> arguments, bool with_precise) const {
    promotion promoted;
    for (const tensor_slot& slot : slots(op_pass::forward)) {
      if (slot.traits.is_promoted && (with_precise || !slot.traits.is_precise))
        promoted.add(arguments[slot.position].toTensor(), name_of(slot));
    }
    return promoted;
  }

  op_variant choose_variant(c10::ArrayRef<c10::IValue> arguments, const promotion& promoted) const {
    if (!promoted.is_narrow()) return op_variant::usual;
    bool has_wide_precise = false;
    for (const tensor_slot& slot : slots(op_pass::forward)) {
      const at::Tensor& tensor = arguments[slot.position].toTensor();
      if (slot.traits.is_precise) has_wide_precise |= tensor.scalar_type() != promoted.type();
      else if (slot.traits.is_promoted && promoted.would_round(tensor)) return op_variant::wide;
    }
    return widens_rows_ ? op_variant::wide_rows : has_wide_precise ? op_variant::usual : op_variant::narrow;
  }

  void list_slots(op_pass pass, std::vector<tensor_slot>& slots) const {
    using kind = tensor_slot::kind;
    size_t position = 0;
    for (const op_parameter& each : signature().parameters) {
      if (each.tensor()) slots.push_back({kind::parameter, each.name, slots.size(), position, *each.tensor()});
      ++position;
    }
    if (pass == op_pass::forward) return;
    // No parameter's name starts with an underscore.
    if (signature().saves_state()) slots.push_back({kind::state, "_state", 0, position++, {false, true, false, false}});
    if (pass != op_pass::backward) {
      for (const tensor_slot& slot : differentiable_tensors())
        slots.push_back({kind::tangent, "_tangent_" + slot.name, slot.of, position++, slot.traits});
    }
    if (pass != op_pass::tangent) {
      for (const size_t o : differentiable_results()) {
        const tensor_parameter traits{false, signature().results[o].is_per_row, false, true};
        slots.push_back({kind::gradient, text("_gradient", o), o, position++, traits});
      }
    }
  }

  any_op op_;
  bool widens_rows_;
  std::vector<tensor_slot> slots_[4];
  std::vector<c10::OperatorHandle> handles_;
};

using shared_op = std::shared_ptr<const registered_op>;

}  // namespace stridewise::detail
