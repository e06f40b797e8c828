// Reads the words of `sw::args` into values, for an operator that has no types.
#pragma once

#include "../operator/given_values.hpp"
#include "functor.hpp"

namespace stridewise {
namespace detail {

/// An operand's dtype in a call of another.
using dtype_rule = dtype (*)(dtype);

template <class Rule>
dtype apply_rule(dtype call) {
  return dispatch(all_dtypes, call, [](auto tag) { return dtype_of<held_t<Rule, typename decltype(tag)::type>>; });
}

template <class Rule>
std::string codec_in() {
  if constexpr (is_quantized<Rule>) return detail::spell_codec(type_tag<codec_t<Rule>>{});
  else return {};
}

/// What `make_op`'s arguments say beyond the signature.
struct op_arguments {
  struct tensor {
    dtype_rule held;
    size_t position;  // among the signature's parameters
    bool is_seed;
    bool is_offset;
    std::string codec;  // if it holds codes
  };
  struct scalar {
    std::string name;
    dtype type;
    std::optional<member_facts> member;
    bool is_input = !member;
  };
  struct result {
    dtype_rule held;  // or the usual one
    unsigned options;
    std::string codec{};  // if it is quantised
  };

  functor_text f;
  op_signature signature{};
  std::vector<std::variant<tensor, scalar, index_input>> inputs{};
  std::optional<std::vector<result>> results{};
  int order = 1;
  unsigned split_of_all = 0;

  template <class Arg>
  void read(const Arg& arg) {
    add(arg);
    signature_reader<std::monostate>{signature, {}}(arg);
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
  template <class Rule, unsigned Options>
  void add(const tensor_arg<Rule, Options>&) {
    inputs.emplace_back(tensor{apply_rule<Rule>, signature.parameters.size(), cstd::is_same_v<Rule, as_seed>,
                               cstd::is_same_v<Rule, as_offset>, codec_in<Rule>()});
  }

  template <class T>
  void add(const scalar_arg<T>& arg) {
    inputs.emplace_back(scalar{arg.name, dtype_of<T>, std::nullopt});
  }

  void add(const index_input& index) { inputs.emplace_back(index); }
  void add(const keepdim_arg& arg) { inputs.emplace_back(scalar{arg.name, dtype::boolean, std::nullopt, false}); }

  template <unsigned Option>
  void add(const split_arg<Option>&) {
    if (split_of_all != 0 && split_of_all != Option)
      fail("the operator ", signature.name, " takes halves or pairs, and not both");
    split_of_all = Option;
  }

  template <class... Rules, unsigned... Options>
  void add(const returns_arg<result_arg<Rules, Options>...>&) {
    results = std::vector<result>{
        result{cstd::is_same_v<Rules, in_call_dtype> ? nullptr : apply_rule<Rules>, Options, codec_in<Rules>()}...};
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
