// Reads `make_op`'s arguments into a signature.
#pragma once

#include <set>

#include "args.hpp"

namespace stridewise::detail {

template <class Arg>
inline constexpr bool is_tensor_arg = false;
template <class Rule, bool PerRow, bool Broadcast>
inline constexpr bool is_tensor_arg<tensor_arg<Rule, PerRow, Broadcast>> = true;

/// In a call of a real floating dtype.
template <class Arg>
inline constexpr bool is_differentiable_arg = false;
template <class Rule, bool PerRow, bool Broadcast>
inline constexpr bool is_differentiable_arg<tensor_arg<Rule, PerRow, Broadcast>> =
    is_real_float<held_t<Rule, float>> && !is_instance<Rule, as_constant>;

/// Whether an argument is a tensor that is held by `Wanted`, be it constant or not.
template <class Arg, class Wanted>
inline constexpr bool has_rule = false;
template <class Rule, bool PerRow, bool Broadcast, class Wanted>
inline constexpr bool has_rule<tensor_arg<Rule, PerRow, Broadcast>, Wanted> =
    is_one_of<Rule, Wanted, as_constant<Wanted>>;

/// How many of the functor's inputs or results make up one tensor.
template <class... Args>
inline constexpr int parts_of_tensor = is_one_of<halves_arg, Args...> ? 2 : 1;

template <class Arg>
inline constexpr bool takes_scalar = is_instance<Arg, scalar_arg> || is_instance<Arg, member_arg>;

template <class Arg>
inline constexpr int order_asked = 1;
template <int Order>
inline constexpr int order_asked<derivatives_arg<Order>> = Order;

/// The highest derivative that an operator has: the first, unless an option says otherwise.
template <class... Args>
inline constexpr int derivative_order = ((order_asked<Args> == 0) || ...)   ? 0
                                        : ((order_asked<Args> == 2) || ...) ? 2
                                                                            : 1;

/// A bare name stands for a tensor.
template <class Arg>
auto spelled_out(const Arg& arg) {
  if constexpr (cstd::is_convertible_v<const Arg&, std::string>) return args::tensor(arg);
  else return arg;
}

template <class Rule, bool PerRow, bool Broadcast>
tensor_arg<as_constant<Rule>, PerRow, Broadcast> spelled_out(const constant_arg<Rule, PerRow, Broadcast>& arg) {
  return {arg.name};
}

/// A tuple of the arguments that one stands for.
template <class Arg>
auto unpacked(const Arg& arg) {
  if constexpr (cstd::is_same_v<Arg, random_args>) return arg;
  else return std::make_tuple(detail::spelled_out(arg));
}

/// Adds what one argument says.
template <class F>
struct signature_reader {
  op_signature& into;
  const F& f;

  template <class Rule, bool PerRow, bool Broadcast>
  void operator()(const tensor_arg<Rule, PerRow, Broadcast>& arg) const {
    using Arg = tensor_arg<Rule, PerRow, Broadcast>;
    tensor_parameter tensor{has_rule<Arg, in_call_dtype> || has_rule<Arg, in_precision>, PerRow, PerRow || Broadcast,
                            is_differentiable_arg<Arg>};
    tensor.is_precise = has_rule<Arg, in_precision>;
    tensor.is_exact = PerRow && !Broadcast;
    tensor.is_drawn = is_one_of<Rule, as_seed, as_offset> && arg.name.empty();
    into.parameters.push_back(
        {tensor.is_drawn ? text(has_rule<Arg, as_seed> ? "_seed" : "_offset", into.parameters.size()) : arg.name,
         tensor});
    if (has_rule<Arg, as_seed>) into.is_random = true;
  }

  template <class T>
  void operator()(const scalar_arg<T>& arg) const {
    const auto value = static_cast<scalar_t<T>>(arg.otherwise.value_or(T{}));
    into.parameters.push_back({arg.name, scalar_parameter{value, arg.otherwise.has_value()}});
  }

  template <class Class, class T>
  void operator()(const member_arg<Class, T>& arg) const {
    using number = typename member_arg<Class, T>::number;
    (*this)(scalar_arg<number>{arg.name, static_cast<number>(f.*arg.member)});
  }

  void operator()(const named_member_arg&) const = delete;  // only jit::make_op can find a member by its name

  void operator()(const axes_arg& arg) const {
    into.parameters.push_back({arg.name, axes_parameter{arg.otherwise, arg.name.empty()}});
  }
  void operator()(const axes& fixed) const { (*this)(args::axes("", fixed)); }
  void operator()(all_axes_t) const { (*this)(args::axes("", all_axes)); }

  void operator()(index_input index) const {
    if (index.axis >= 0) {
      fail("the operator ", into.name, " has sw::index(", index.axis,
           "); count from the last axis, since batching adds axes in front");
    }
    into.indexed_axes.push_back(index.axis);
  }

  void operator()(in_place_arg) const { into.has_in_place_form = true; }
  void operator()(halves_arg) const { into.indexed_axes.push_back(-1); }  // which no shard may cut either

  void operator()(unconverted_arg) const {}
  template <class... Results>
  void operator()(returns_arg<Results...>) const {}
  template <int Order>
  void operator()(derivatives_arg<Order>) const {}
};

inline bool is_identifier(const std::string& name) {
  constexpr const char* characters = "0123456789_abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ";
  return !name.empty() && name[0] > '9' && name.find_first_not_of(characters) == name.npos;
}

/// Names end up in a framework's schemas, where anything else would be syntax.
inline void check_identifier(const std::string& name, const char* what) {
  if (!is_identifier(name) || name[0] == '_')
    fail("\"", name, "\" cannot name ", what, "; expected a letter, then letters, digits and underscores");
}

/// Checks a signature, and gives a reduction or a row functor its usual axes if it has none.
inline void complete(op_signature& signature) {
  auto& parameters = signature.parameters;
  const auto count = [&](const auto& is) { return std::count_if(parameters.begin(), parameters.end(), is); };
  const auto require = [&](bool holds, const char* what) {
    if (!holds) fail("the operator ", signature.name, " ", what);
  };
  check_identifier(signature.name, "an operator");
  std::set<std::string> names;
  for (const op_parameter& each : parameters) {
    if (!each.is_visible()) continue;
    check_identifier(each.name, "a parameter");
    require(names.insert(each.name).second, "has two parameters of one name");
  }

  const auto axes_count = count([](const op_parameter& each) { return each.axes(); });
  const bool is_elementwise = signature.kind == verb::elementwise;
  require(axes_count <= (is_elementwise ? 0 : 1), "has more sets of axes than it can use");
  if (!is_elementwise && axes_count == 0) {
    const auto usual = signature.kind == verb::reduce ? std::nullopt : std::optional(dims{-1});
    parameters.push_back({"", axes_parameter{usual, true}});
  }
  require(count([](const op_parameter& each) {
            return each.tensor() && each.tensor()->is_promoted && !each.tensor()->is_per_row;
          }) > 0,
          "needs a tensor in the call's dtype that is not per row");
  const auto is_per_row = [](const op_result& each) { return each.is_per_row; };
  require(signature.kind == verb::rowwise ||
              count([](const op_parameter& each) { return each.tensor() && each.tensor()->is_per_row; }) == 0,
          "has a per-row tensor, but no row functor");
  require(!is_elementwise || !any_of(signature.results, is_per_row), "has a per-row result, but no row functor");
  const tensor_parameter* const first = parameters[0].tensor();
  require(!signature.has_in_place_form || (first && !first->is_per_row && !first->is_drawn &&
                                           signature.results.size() == 1 && !signature.results[0].is_per_row),
          "has an in-place form only with a tensor first, and one result of that shape");
}

}  // namespace stridewise::detail
