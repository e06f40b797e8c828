// An operator as PyTorch's dispatcher has it: one for each pass, and where their arguments stand.
#pragma once

#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/core/stack.h>

#include "../operator/pass_table.hpp"
#include "promotion.hpp"

namespace stridewise::detail {

using tensors = std::vector<at::Tensor>;

class registered_op {
 public:
  /// With `widens_rows`, these are the passes that autocast runs.
  registered_op(const any_op& op, bool widens_rows)
      : has_sides(definition_of(op).signature.has_sides()), op_(op), widens_rows_(widens_rows) {
    for (const op_pass pass : op_passes_in_order) tables_.emplace_back(signature(), pass);
  }

  const op_definition& definition() const { return definition_of(op_); }
  const op_signature& signature() const { return definition().signature; }
  const std::vector<pass_tensor>& inputs(op_pass pass) const { return tables_[static_cast<size_t>(pass)].inputs; }
  const std::vector<pass_tensor>& outputs(op_pass pass) const { return tables_[static_cast<size_t>(pass)].outputs; }
  const std::vector<size_t>& returned() const { return tables_[0].returned; }
  tensor_name name_of(const pass_tensor& entry) const { return {op_.name(), entry.name}; }

  bool has(op_pass pass) const {
    return signature().derivatives >= (pass == op_pass::forward ? 0 : pass == op_pass::double_backward ? 2 : 1);
  }

  size_t argument_count(op_pass pass) const {
    return std::max(signature().parameters.size(), inputs(pass).back().position + 1) +
           (pass == op_pass::backward ? 1 : 0);
  }

  /// Whether a pass gives that output. In the place of a gradient that is not needed it gives an empty tensor.
  static bool is_needed(op_pass pass, c10::ArrayRef<c10::IValue> arguments, size_t output) {
    return pass != op_pass::backward || (static_cast<uint64_t>(arguments.back().toInt()) >> output & 1) != 0;
  }

  /// Where the axes stand, for an operator that has them.
  size_t axes_position() const {
    const auto& all = signature().parameters;
    return std::find_if(all.begin(), all.end(), [](const op_parameter& each) { return each.axes(); }) - all.begin();
  }

  /// The dtype that these arguments promote to, and the operator for it. A tensor that is still None has no say.
  op_choice choose(c10::ArrayRef<c10::IValue> arguments) const {
    const std::vector<dtype>& listed = definition().dtypes;
    promotion promoted = promote(arguments, false);
    const auto& all = inputs(op_pass::forward);
    const bool has_precise = any_of(all, [](const pass_tensor& entry) { return entry.traits.is_precise; });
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
    for (const pass_tensor& entry : inputs(op_pass::forward)) {
      if (entry.traits.is_per_row || entry.traits.is_side) continue;
      const int64_t by_ids = entry.traits.ids ? arguments[entry.traits.ids->position].toTensor().dim() - 1 : 0;
      rank = std::max(rank, arguments[entry.position].toTensor().dim() + by_ids);
    }
    return rank;
  }

  const bool has_sides;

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
    for (const pass_tensor& entry : inputs(op_pass::forward)) {
      if (entry.traits.is_promoted && !arguments[entry.position].isNone() && (with_precise || !entry.traits.is_precise))
        promoted.add(arguments[entry.position].toTensor(), name_of(entry));
    }
    return promoted;
  }

  op_variant choose_variant(c10::ArrayRef<c10::IValue> arguments, const promotion& promoted) const {
    if (!promoted.is_narrow()) return op_variant::usual;
    bool has_wide_precise = false;
    for (const pass_tensor& entry : inputs(op_pass::forward)) {
      if (arguments[entry.position].isNone()) continue;
      const at::Tensor& tensor = arguments[entry.position].toTensor();
      if (entry.traits.is_precise) has_wide_precise |= tensor.scalar_type() != promoted.type();
      else if (entry.traits.is_promoted && promoted.would_round(tensor)) return op_variant::wide;
    }
    return widens_rows_ ? op_variant::wide_rows : has_wide_precise ? op_variant::usual : op_variant::narrow;
  }

  any_op op_;
  bool widens_rows_;
  std::vector<pass_table> tables_;
  std::vector<c10::OperatorHandle> handles_;
};

using shared_op = std::shared_ptr<const registered_op>;

}  // namespace stridewise::detail
