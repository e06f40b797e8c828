// Tells Python how the tensors of an operator's passes line up, from which stridewise.dtensor shards them.
#pragma once

#include "registered_op.hpp"

namespace stridewise::detail {

/// For each pass: its name, the positions of its per-row arguments, and what each output is shaped like.
/// Then the axes that `sw::index`, random bits or blocks may lie along.
inline std::vector<c10::Argument> layout_returns() {
  const auto lists = c10::ListType::create(c10::ListType::ofInts());
  return {{"", c10::ListType::ofStrings()}, {"", lists}, {"", lists}, {"", c10::ListType::ofInts()}};
}

/// The position of the argument that each output is the gradient of, or one of two other numbers.
inline c10::List<int64_t> output_likes(const registered_op& op, op_pass pass) {
  constexpr int64_t whole = -1;
  constexpr int64_t per_row = -2;
  c10::List<int64_t> likes;
  for (const pass_tensor& each : op.outputs(pass)) {
    if (each.is == tensor_role::parameter_gradient) likes.push_back(static_cast<int64_t>(each.position));
    else likes.push_back(each.traits.is_per_row ? per_row : whole);
  }
  return likes;
}

inline void describe_layout(const shared_op& op, op_pass, const c10::OperatorHandle&, c10::DispatchKeySet,
                            c10::Stack& stack) {
  c10::List<std::string> names;
  c10::List<c10::List<int64_t>> per_row;
  c10::List<c10::List<int64_t>> outputs;
  for (const registered_op* each = op.get(); each; each = each->under_autocast.get()) {
    for (const op_pass pass : op_passes_in_order) {
      if (!op->has(pass)) continue;
      const std::string& qualified = each->handle(pass).operator_name().name;
      names.push_back(qualified.substr(qualified.rfind(':') + 1));
      c10::List<int64_t> positions;
      for (const pass_tensor& entry : op->inputs(pass)) {
        if (entry.traits.is_per_row) positions.push_back(static_cast<int64_t>(entry.position));
      }
      per_row.push_back(positions);
      outputs.push_back(output_likes(*op, pass));
    }
  }
  std::vector<int64_t> counted = op->signature().indexed_axes;
  for (int64_t back = 1;
       back <= max_rank && (op->signature().is_random || !op->signature().sums_gradients() || op->has_sides); ++back)
    counted.push_back(-back);
  ::torch::jit::push(stack, names, per_row, outputs, counted);
}

}  // namespace stridewise::detail
