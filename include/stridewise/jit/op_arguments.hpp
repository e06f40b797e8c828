// Reads the words of `sw::args` into values, for an operator that has no types.
#pragma once

#include "functor.hpp"

namespace stridewise {
namespace detail {

/// An operand's dtype in a call of another.
using dtype_rule = dtype (*)(dtype);

template <class Rule>
dtype apply_rule(dtype call) {
  return dispatch(all_dtypes, call, [](auto tag) { return dtype_of<held_t<Rule, typename decltype(tag)::type>>; });
}

/// What `make_op`'s arguments say beyond the signature.
struct op_arguments {
  struct tensor {
    dtype_rule held;
    tensor_parameter traits;
    bool is_seed;
    bool is_offset;
  };
  struct scalar {
    std::string name;
    dtype type;
    std::optional<member_facts> member;
  };
  struct result {
    dtype_rule held;  // or the usual one
    bool is_per_row;
  };

  functor_text f;
  op_signature signature{};
  std::vector<std::variant<tensor, scalar, index_input>> inputs{};
  std::vector<result> results{};
  int order = 1;
  int parts = 1;  // of each tensor

  template <class Arg>
  void read(const Arg& arg) {
    signature_reader<std::monostate>{signature, {}}(arg);
    add(arg);
    if (order != 0 && order_asked<Arg> != 1) order = order_asked<Arg>;
  }

  template <class Class, class T>
  void read(const member_arg<Class, T>&) =
      delete;  // a host's pointer says nothing of the source, so give the name alone

  void read(const named_member_arg& arg) {
    const member_facts facts = f.facts_of_member(arg.name);
    op_scalar value = facts.real;
    if (facts.type == dtype::boolean) value = facts.integer != 0;
    else if (facts.type != dtype::float32 && facts.type != dtype::float64) value = facts.integer;
    for (const auto& [name, given] : f.members) {
      if (name == arg.name)
        std::visit([&, &given = given](auto& own) { own = scalar_from<std::decay_t<decltype(own)>>(given, arg.name); },
                   value);
    }
    signature.parameters.push_back({arg.name, scalar_parameter{value, true}});
    inputs.emplace_back(scalar{arg.name, facts.type, facts});
  }

 private:
  template <class Rule, bool PerRow, bool Broadcast>
  void add(const tensor_arg<Rule, PerRow, Broadcast>&) {
    inputs.emplace_back(tensor{apply_rule<Rule>, *signature.parameters.back().tensor(), cstd::is_same_v<Rule, as_seed>,
                               cstd::is_same_v<Rule, as_offset>});
  }

  template <class T>
  void add(const scalar_arg<T>& arg) {
    inputs.emplace_back(scalar{arg.name, dtype_of<T>, std::nullopt});
  }

  void add(const index_input& index) { inputs.emplace_back(index); }
  void add(const halves_arg&) { parts = 2; }

  template <class... Rules, bool... PerRow>
  void add(const returns_arg<result_arg<Rules, PerRow>...>&) {
    results = {result{cstd::is_same_v<Rules, in_call_dtype> ? nullptr : apply_rule<Rules>, PerRow}...};
  }

  template <class Option>
  void add(const Option&) {}
};

}  // namespace detail

namespace jit {

/// A tensor's name, or any of the words in `sw::args`.
class op_argument {
 public:
  template <class Arg>
  op_argument(const Arg& arg)
      : read_([words = detail::unpacked(arg)](detail::op_arguments& into) {
          std::apply([&](const auto&... each) { (into.read(each), ...); }, words);
        }) {}

  friend void read_into(detail::op_arguments& into, const op_argument& argument) { argument.read_(into); }

 private:
  std::function<void(detail::op_arguments&)> read_;
};

}  // namespace jit
}  // namespace stridewise
