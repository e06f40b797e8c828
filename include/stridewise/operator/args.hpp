// The words in which `make_op` is told an operator's parameters, results and options.
#pragma once

#include <tuple>

#include "../array/operands.hpp"
#include "../bind/op_checks.hpp"
#include "any_op.hpp"

namespace stridewise {
namespace detail {

/// How an operand's element type follows from the call's dtype, where it is not named outright.
struct in_call_dtype {};
struct in_precision {};
struct as_seed {};  // of random bits, whose offset is the next tensor
struct as_offset {};
template <class Rule>
struct as_constant {};  // by that rule, and with no derivative

template <class Rule, class T>
struct held_by : type_tag<cstd::conditional_t<is_one_of<Rule, as_seed, as_offset>, int64_t, Rule>> {};
template <class T>
struct held_by<in_call_dtype, T> : type_tag<T> {};
template <class T>
struct held_by<in_precision, T> : type_tag<with_precision<T, precision_of<T>>> {};

template <class Rule, class T>
struct held_by<as_constant<Rule>, T> : held_by<Rule, T> {};

template <class Rule, class T>
using held_t = typename held_by<Rule, T>::type;

/// It has no more options, since a later one would replace the rule.
template <class Rule, bool PerRow, bool Broadcast>
struct constant_arg {
  std::string name;
};

template <class Rule = in_call_dtype, bool PerRow = false, bool Broadcast = false>
struct tensor_arg {
  std::string name;

  /// It is converted to `T`, and has no say in the call's dtype.
  template <class T>
  tensor_arg<T, PerRow, Broadcast> as() const {
    return {name};
  }

  /// Beside 16-bit data it may be float, and is then neither rounded nor the cause of a wider call.
  tensor_arg<in_precision, PerRow, Broadcast> precise() const { return {name}; }

  /// It is usually smaller than the others, so its gradient is summed in the pass that writes theirs.
  tensor_arg<Rule, PerRow, true> broadcast() const { return {name}; }

  /// Its gradient is never needed, so none is computed.
  constant_arg<Rule, PerRow, Broadcast> constant() const { return {name}; }

  /// It has an element for each row, and lacks the rows' axes. Only with `broadcast` may rows share an element.
  tensor_arg<Rule, true, Broadcast> per_row() const { return {name}; }
};

template <class Rule = in_call_dtype, bool PerRow = false>
struct result_arg {
  using rule = Rule;
  static constexpr bool is_per_row = PerRow;

  template <class T>
  result_arg<T, PerRow> as() const {
    return {};
  }
  result_arg<in_precision, PerRow> precise() const { return {}; }
  result_arg<Rule, true> per_row() const { return {}; }
};

template <class... Results>
struct returns_arg {};

/// The one of `op_scalar`'s types that holds a `T`.
template <class T>
using scalar_t =
    cstd::conditional_t<cstd::is_same_v<T, bool>, bool, cstd::conditional_t<cstd::is_integral_v<T>, int64_t, double>>;

template <class S>
S scalar_from(const op_scalar& given, const std::string& name) {
  if constexpr (cstd::is_integral_v<S>) {
    if (const auto* const real = std::get_if<double>(&given)) fail(name, " is ", *real, "; expected an integer");
    const auto value = std::visit([](auto number) { return static_cast<int64_t>(number); }, given);
    const auto own = static_cast<S>(value);
    if (static_cast<int64_t>(own) != value || (own != 0 && own < S{1}) != (value < 0))
      fail(name, " is ", value, ", which does not fit ", name_of(dtype_of<S>));
    return own;
  } else {
    return std::visit([](auto number) { return static_cast<S>(number); }, given);
  }
}

/// For `sw::args::halves`. Both halves share an input that is broadcast along its last axis.
template <class View>
View half_of(const View& whole, size_t half, bool is_input) {
  const int64_t length = whole.rank() == 0 ? 1 : whole.extent(-1);
  if (length == 1 && is_input) return whole;
  if (length % 2 != 0) fail("the operator takes the halves of the last axis, but a tensor has shape ", whole.shape());
  return half == 0 ? whole.slice(-1, 0, length / 2) : whole.slice(-1, length / 2, length);
}

template <class T>
struct scalar_arg {
  static_assert(cstd::is_arithmetic_v<T>, "Stridewise: a scalar parameter is a bool, an integer, a float or a double");
  std::string name;
  std::optional<T> otherwise;
};

template <class Class, class T>
struct member_arg {
  using number = typename number_in<T>::type;
  static_assert(cstd::is_arithmetic_v<number>,
                "Stridewise: a member parameter is a bool, an integer, a float or a double");
  std::string name;
  using pointer = T Class::*;  // nvcc would write it out with parentheses that g++ warns of
  pointer member;
};

struct named_member_arg {
  std::string name;
};

struct axes_arg {
  std::string name;
  std::optional<dims> otherwise;
};

using random_args = std::tuple<tensor_arg<as_seed>, tensor_arg<as_offset>>;

struct in_place_arg {};
struct halves_arg {};
struct unconverted_arg {};  // from an adapter that converts no operand, and so never asks for the wide variants

template <int Order>
struct derivatives_arg {};

}  // namespace detail

namespace args {

/// An input in the call's dtype. A bare name means the same.
inline detail::tensor_arg<> tensor(std::string name) {
  return {std::move(name)};
}

/// An input that is passed by value, with or without a default.
template <class T>
detail::scalar_arg<T> scalar(std::string name) {
  return {std::move(name), std::nullopt};
}

template <class T>
detail::scalar_arg<T> scalar(std::string name, T otherwise) {
  return {std::move(name), otherwise};
}

/// The input `sw::random_bits`, with a key that each call draws from the framework's generator. It is no parameter.
inline detail::random_args random_bits() {
  return {};
}

/// The same with a key that the caller chooses, as two parameters: int64 tensors of rank 0.
inline detail::random_args random_bits(std::string seed, std::string offset) {
  return {{std::move(seed)}, {std::move(offset)}};
}

/// A parameter that sets a member of the functor. Its default is the value that the member has.
template <class Class, class T>
detail::member_arg<Class, T> member(std::string name, T Class::* which) {
  return {std::move(name), which};
}

/// The same for `jit::make_op`, whose functor has a member of that name.
inline detail::named_member_arg member(std::string name) {
  return {std::move(name)};
}

/// A parameter that chooses the axes of a reduction or of the rows.
inline detail::axes_arg axes(std::string name, const stridewise::axes& otherwise) {
  return {std::move(name), otherwise.list()};
}

inline detail::axes_arg axes(std::string name, all_axes_t) {
  return {std::move(name), std::nullopt};
}

inline detail::result_arg<> result() {
  return {};
}

/// A `result()` for each of the functor's.
template <class... Results>
detail::returns_arg<Results...> returns(Results...) {
  return {};
}

/// Adds the form `NAME_`, whose one result replaces the first tensor.
inline constexpr detail::in_place_arg in_place{};

/// The functor takes each tensor as two inputs, the halves of its last axis, and gives each result as two.
inline constexpr detail::halves_arg halves{};

inline constexpr detail::derivatives_arg<0> no_derivatives{};
inline constexpr detail::derivatives_arg<2> second_derivatives{};

}  // namespace args
}  // namespace stridewise
