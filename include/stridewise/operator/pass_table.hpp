// The tensors that each pass of an operator takes and gives, in order.
#pragma once

#include "any_op.hpp"

namespace stridewise::detail {

inline constexpr op_pass op_passes_in_order[] = {op_pass::forward, op_pass::backward, op_pass::tangent,
                                                 op_pass::double_backward};

struct pass_tensor {
  tensor_role is;
  std::string name;
  size_t of;        // its number among the parameters' tensors, or among the results
  size_t position;  // among the pass's arguments; for a parameter's gradient or update, the parameter's
  tensor_parameter traits;
};

/// A pass's arguments are all of the operator's parameters, then the rest of these inputs. The backward pass then takes
/// `op_call::gradients`, for those that are needed.
struct pass_table {
  std::vector<pass_tensor> inputs;
  std::vector<pass_tensor> outputs;
  std::vector<size_t> returned;  // the outputs of the forward pass that a caller gets, in order

  pass_table(const op_signature& signature, op_pass pass) {
    size_t position = 0;
    size_t sides = 0;
    for (const op_parameter& each : signature.parameters) {
      if (const tensor_parameter* const tensor = each.tensor()) {
        const size_t number = tensor->is_side ? sides++ : inputs.size() - sides;
        inputs.push_back(
            {tensor->is_side ? tensor_role::side : tensor_role::parameter, each.name, number, position, *tensor});
      }
      ++position;
    }
    const std::vector<pass_tensor> parameters = inputs;

    // No parameter's name starts with an underscore.
    pass_tensor state{tensor_role::state, "_state", 0, position, {false, !signature.top_k, false, false}};
    state.traits.is_kept = !state.traits.is_per_row;
    if (signature.saves_state() && pass != op_pass::forward) inputs.emplace_back(state).position = position++;
    for (const pass_tensor& each : parameters) {
      if (!each.traits.is_differentiable) continue;
      if (takes_tangents(pass))
        inputs.push_back({tensor_role::tangent, "_tangent_" + each.name, each.of, position++, each.traits});
      if (takes_gradients(pass)) outputs.emplace_back(each).is = tensor_role::parameter_gradient;
    }
    auto updated = parameters.begin();
    for (size_t o = 0, returned = signature.returned(); o < signature.results.size(); ++o) {
      if (o >= returned) {
        while (!updated->traits.is_updated) ++updated;
        if (pass == op_pass::forward) outputs.emplace_back(*updated).is = tensor_role::update;
        ++updated;
        continue;
      }
      const op_result& result = signature.results[o];
      tensor_parameter traits{false, result.is_per_row, false, result.is_differentiable};
      traits.parts = result.parts;
      traits.is_kept = signature.top_k && !result.is_per_row;
      if (pass == op_pass::forward) outputs.push_back({tensor_role::result, {}, o, 0, traits});
      if (!traits.is_differentiable) continue;
      if (pass == op_pass::tangent) outputs.push_back({tensor_role::result_tangent, {}, o, 0, traits});
      if (takes_gradients(pass)) inputs.push_back({tensor_role::gradient, text("_gradient", o), o, position++, traits});
    }
    if (pass != op_pass::forward) return;
    for (size_t o = 0; o < signature.returned(); ++o) add_returned(signature, o);
    if (signature.saves_state()) outputs.push_back(state);
  }

 private:
  void add_returned(const op_signature& signature, size_t o) {
    const op_result& result = signature.results[o];
    for (const tensor_role role : {tensor_role::codes, tensor_role::scales}) {
      if (!result.format) break;
      returned.push_back(outputs.size());
      outputs.push_back({role, {}, o, 0, {false, false, false, false}});
      outputs.back().traits.format = result.format;
    }
    if (!result.format || (result.is_differentiable && signature.derivatives > 0)) returned.push_back(o);
  }
};

}  // namespace stridewise::detail
