// Spells a call's arguments as a typed call would pass them to its binder. What varies from call to call stays out of
// the text, and goes into the kernels' first argument.
#pragma once

#include "functor.hpp"
#include "pairs.hpp"

namespace stridewise::detail {

/// It points to the operands that it has spelled.
class call_text {
 public:
  /// The lists have their types at `position`.
  explicit call_text(size_t position = 0) : position_(position) {}

  /// Room for a value that the caller writes.
  std::string reserve(const std::string& type, size_t bytes) {
    const std::string spelled = "given.at<" + type + ">(" + std::to_string(size_) + ')';
    size_ += static_cast<size_t>(round_up(static_cast<int64_t>(bytes), chunk_bytes));
    return spelled;
  }

  std::string spell(const untyped_operand& each) {
    if (each.reducer) {
      std::string arguments = spell(*each.reducer);
      append(reducer_types_, spell_type(*each.reducer, each.reducer->expression));
      for (const untyped_operand& view : *each.items) append(arguments, spell(view));
      return "stridewise::reduced(" + arguments + ')';
    }
    const size_t bytes = value_of(each, 0).size();
    if (bytes == 0) return each.spelled(position_) + "{}";
    values_.emplace_back(size_, &each);
    return reserve(each.spelled(), bytes);
  }

  std::string spell(const functor_text& f) {
    return f.filled(f.expression, [this](const untyped_operand& each) { return spell(each); });
  }

  /// The type of `expression`, which is `f`'s own or the one before its last step.
  static std::string spell_type(const functor_text& f, const std::string& expression) {
    const auto of_type = [](const untyped_operand& each) { return "cstd::declval<" + each.spelled() + ">()"; };
    return "decltype(" + f.filled(expression, of_type) + ')';
  }

  /// What a functor sees of the first `count` inputs.
  static std::string spell_seen(const jit::operands& inputs, size_t count) {
    std::string types;
    for (size_t i = 0; i < count; ++i) append(types, inputs[i].spelled());
    return "seen_t<" + types + '>';
  }

  static std::string spell_state(const functor_text& f, const std::string& expression, const jit::operands& inputs,
                                 size_t count) {
    return "saved_state_of<" + spell_type(f, expression) + ", " + spell_seen(inputs, count) + '>';
  }

  size_t position() const { return position_; }

  /// Those of the reduced outputs.
  const std::string& reducer_types() const { return reducer_types_; }

  /// Of the values. The kernels' argument cannot be empty.
  size_t size() const { return std::max<size_t>(size_, chunk_bytes); }

  /// As they are at one position of the lists, if there is such a position.
  void write_values(size_t position, char* to) const {
    for (const auto& [offset, each] : values_) {
      if (each->is_list() && position >= each->items->size()) continue;
      const std::string bytes = value_of(*each, position);
      bytes.copy(to + offset, bytes.size());
    }
  }

 private:
  /// What a kernel is given for an operand, besides its record. Most have nothing.
  static std::string value_of(const untyped_operand& each, size_t position) {
    const std::string target = each.scatter ? object_bytes(each.target().located) : "";
    if (each.quantized()) return object_bytes(each.quantized()->located) + target;
    if (const auto* const segments = each.as<segment_argument>()) return object_bytes(segments->located);
    if (each.gathered()) return object_bytes(each.gathered()->located);
    if (const auto* const bits = each.as<random_argument>())
      return object_bytes<random_input>(position == 0 ? *bits : member_of(*bits, position));
    const auto* const scalar = each.member(position).as<scalar_bytes>();
    return scalar ? scalar->bytes : target;
  }

  std::vector<std::pair<size_t, const untyped_operand*>> values_;
  std::string reducer_types_;
  size_t position_;
  size_t size_ = 0;
};

inline size_t state_bytes_of(const functor_text& f, const jit::operands& inputs) {
  const jit::operands spread = without_pairs(inputs, false);
  const std::string type = call_text::spell_state(f, f.expression, spread, spread.size());
  return static_cast<size_t>(f.source->evaluate<type_facts>("", "facts_of_type<" + type + '>').bytes);
}

}  // namespace stridewise::detail
