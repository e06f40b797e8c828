// Reads the words of `sw::args` into values, for an operator that has no types.
#pragma once

#include "../op/bind_call.hpp"
#include "operand.hpp"

namespace stridewise {
namespace detail {

/// An operand's dtype in a call of another.
using dtype_rule = dtype (*)(dtype);

template <class Rule>
dtype apply_rule(dtype call) {
  return dispatch(all_dtypes, call, [](auto tag) { return dtype_of<held_t<Rule, typename decltype(tag)::type>>; });
}

template <class Arg>
inline constexpr bool is_constant_arg = false;
template <class Rule, bool PerRow, bool Broadcast>
inline constexpr bool is_constant_arg<constant_arg<Rule, PerRow, Broadcast>> = true;

/// What `make_op`'s arguments say beyond the signature.
struct op_arguments {
  struct input {
    dtype_rule held = nullptr;  // of a tensor
    tensor_parameter tensor{};
    std::function<untyped_operand(const op_scalar&)> from_scalar{};
    untyped_operand example{};  // an index, or a scalar of the right type
  };
  struct result {
    dtype_rule held;  // or the usual one
    bool is_per_row;
  };

  op_signature signature;
  std::vector<input> inputs;
  std::vector<result> results;
  int order = 1;

  template <class Arg>
  void read(const Arg& arg) {
    signature_reader<std::monostate>{signature, {}}(arg);
    add(arg);
    if (order != 0 && order_asked<Arg> != 1) order = order_asked<Arg>;
  }

 private:
  template <class Rule, bool PerRow, bool Broadcast>
  void add(const tensor_arg<Rule, PerRow, Broadcast>&) {
    inputs.push_back({apply_rule<Rule>, *signature.parameters.back().tensor()});
  }

  template <class T>
  void add(const scalar_arg<T>& arg) {
    const auto convert = [name = arg.name](const op_scalar& given) {
      return untyped(jit::operand(scalar_from<T>(given, name)));
    };
    inputs.push_back({nullptr, {}, convert, untyped(jit::operand(T{}))});
  }

  void add(const index_input& index) { inputs.push_back({nullptr, {}, {}, untyped(jit::operand(index))}); }

  template <class... Rules, bool... PerRow>
  void add(const returns_arg<result_arg<Rules, PerRow>...>&) {
    results = {result{cstd::is_same_v<Rules, in_call_dtype> ? nullptr : apply_rule<Rules>, PerRow}...};
  }

  template <class Option>
  void add(const Option&) {}
};

}  // namespace detail

namespace jit {

/// A tensor's name, or any of the words in `sw::args` but those that it refuses.
class op_argument {
 public:
  template <class Arg>
  op_argument(const Arg& arg)
      : read_([spelled = detail::spelled_out(arg)](detail::op_arguments& into) { into.read(spelled); }) {
    static_assert(!detail::is_instance<Arg, detail::member_arg>,
                  "Stridewise: jit::make_op sets no members; use sw::args::scalar");
    static_assert(!detail::is_one_of<Arg, detail::random_args, detail::halves_arg> && !detail::is_constant_arg<Arg>,
                  "Stridewise: random_bits, halves and .constant() are for operators that are compiled ahead of time");
  }

  friend void read_into(detail::op_arguments& into, const op_argument& argument) { argument.read_(into); }

 private:
  std::function<void(detail::op_arguments&)> read_;
};

}  // namespace jit
}  // namespace stridewise
