// The words in which `make_op` is told an operator's parameters, results and options.
#pragma once

#include <tuple>

#include "../array/pairs.hpp"
#include "../bind/op_checks.hpp"
#include "any_op.hpp"

namespace stridewise {
namespace detail {

/// How an operand's element type follows from the call's dtype, where it is not named outright.
struct in_call_dtype {};
struct in_precision {};
struct as_seed {};  // of random bits, whose offset is the next tensor
struct as_offset {};
template <class Codec>
struct as_codes {  // of an input
  using codec = Codec;
};
template <class Codec>
struct as_encoded {  // of a result, whose gradient has the call's dtype
  using codec = Codec;
};

template <class Rule, class T>
struct held_by : type_tag<cstd::conditional_t<is_one_of<Rule, as_seed, as_offset>, int64_t, Rule>> {};
template <class T>
struct held_by<in_call_dtype, T> : type_tag<T> {};
template <class T>
struct held_by<in_precision, T> : type_tag<with_precision<T, precision_of<T>>> {};

template <class Codec, class T>
struct held_by<as_codes<Codec>, T> : type_tag<code_t<Codec>> {};
template <class Codec, class T>
struct held_by<as_encoded<Codec>, T> : type_tag<cstd::conditional_t<is_real_float<T>, T, float>> {};

template <class Rule, class T>
using held_t = typename held_by<Rule, T>::type;

/// The options of a tensor or a result, a bit for each.
struct option {
  static constexpr unsigned per_row = 1, broadcast = 2, constant = 4, updated = 8, list = 16, halves = 32, pairs = 64,
                            gathered = 128;
};

constexpr split split_in(unsigned options) {
  return (options & option::pairs) != 0 ? split::pairs : (options & option::halves) != 0 ? split::halves : split::whole;
}

constexpr int count_of(split parts) {
  return parts == split::whole ? 1 : 2;
}

template <class Rule, unsigned Options>
struct with_options {
  static_assert((Options & option::halves) == 0 || (Options & option::pairs) == 0,
                "Stridewise: a tensor is split into halves or into pairs, and not both");
  using rule = Rule;
  static constexpr unsigned options = Options;
  static_assert(!is_quantized<Rule> || (Options & ~option::constant) == 0,
                "Stridewise: what is quantised has no other option but .constant()");
  static_assert((Options & option::gathered) == 0 ||
                    (Options & ~(option::constant | option::broadcast)) == option::gathered,
                "Stridewise: what is gathered is not per row, split, updated or a list");
  static constexpr split parts = split_in(Options);
  static constexpr bool has(unsigned some) { return (Options & some) != 0; }
};

/// What `.quantized` was given.
struct format_arg {
  op_format format;
  std::string tensor_scale;  // the name of that parameter
};

/// The codec of a format, with the elements that `.as` has chosen.
template <class Format, class Rule>
using codec_for = typename with_element<codec_in_t<decltype(detail::as_format(cstd::declval<Format>()))>, Rule>::type;

template <class Rule, class Format>
format_arg make_format_arg(const Format& given, const std::string& tensor_scale) {
  using Codec = codec_for<Format, Rule>;
  constexpr bool in_bytes =
      cstd::is_same_v<Rule, uint8_t> && (can_hold<uint8_t, code_t<Codec>> || can_hold<uint8_t, scale_t_of<Codec>>);
  static_assert(is_one_of<Rule, in_call_dtype, code_t<Codec>> || in_bytes,
                "Stridewise: this format does not store elements of that type");
  if (!tensor_scale.empty() && !has_tensor_scale<Codec>) fail("this format takes no scale for the tensor");
  format_arg made{{{facts_of_codec<Codec>, detail::as_format(given).shape}, !tensor_scale.empty()}, tensor_scale};
  if (in_bytes) made.format.element = dtype::uint8;
  if (in_bytes && sizeof(scale_t_of<Codec>) == 1) made.format.scale = dtype::uint8;
  return made;
}

/// What `.gathered` was given.
struct ids_arg {
  std::string name;
  bool are_padded = false;
};

template <class Rule = in_call_dtype, unsigned Options = 0>
struct tensor_arg : with_options<Rule, Options> {
  std::string name;
  std::optional<double> otherwise{};
  std::optional<format_arg> format{};
  ids_arg ids{};

  /// It is converted to `T`, and has no say in the call's dtype.
  template <class T>
  tensor_arg<T, Options> as() const {
    return {{}, name, otherwise, {}, ids};
  }

  /// Beside 16-bit data it may be float, and is then neither rounded nor the cause of a wider call.
  auto precise() const { return as<in_precision>(); }

  /// It is usually smaller than the others, so its gradient is summed in the pass that writes theirs.
  auto broadcast() const { return with<option::broadcast>(); }

  /// Its gradient is never needed, so none is computed.
  auto constant() const { return with<option::constant>(); }

  /// It has an element for each row, and lacks the rows' axes. Only with `broadcast` may rows share an element.
  auto per_row() const { return with<option::per_row>(); }

  /// It is two inputs: the halves of its last axis, or the even and the odd elements.
  auto halves() const { return with<option::halves>(); }
  auto pairs() const { return with<option::pairs>(); }

  /// One more result of the functor replaces it. It is a constant to derivatives.
  auto updated() const { return with<option::updated | option::constant>(); }

  /// Its first axis is read through ids, as by `sw::gathered`. They are the next parameter, unless an earlier tensor
  /// has ids of that name.
  tensor_arg<Rule, Options | option::gathered> gathered(std::string by) const {
    return {{}, name, otherwise, format, {std::move(by)}};
  }

  /// After `.gathered`. A negative id reads as 0.
  tensor_arg padded() const {
    static_assert((Options & option::gathered) != 0, "Stridewise: .padded() comes after .gathered(ids)");
    return {{}, name, otherwise, format, {ids.name, true}};
  }

  /// It may be None, and then every element is `value`.
  tensor_arg optional(double value) const { return {{}, name, value, {}, ids}; }

  /// It holds a format's codes, and is a constant. NAME_scales follows it, and then a tensor's scale if that is named.
  template <class Format>
  tensor_arg<as_codes<codec_for<Format, Rule>>, Options | option::constant> quantized(
      const Format& given, const std::string& tensor_scale = {}) const {
    return {{}, name, otherwise, detail::make_format_arg<Rule>(given, tensor_scale)};
  }

  template <unsigned More>
  tensor_arg<Rule, Options | More> with() const {
    return {{}, name, otherwise, format, ids};
  }
};

template <class Rule = in_call_dtype, unsigned Options = 0>
struct result_arg : with_options<Rule, Options> {
  std::optional<format_arg> format{};

  template <class T>
  result_arg<T, Options> as() const {
    return {};
  }
  result_arg<in_precision, Options> precise() const { return {}; }
  result_arg<Rule, Options | option::per_row> per_row() const { return {}; }
  result_arg<Rule, Options | option::halves> halves() const { return {}; }
  result_arg<Rule, Options | option::pairs> pairs() const { return {}; }

  /// It has no derivative, though it is floating.
  result_arg<Rule, Options | option::constant> constant() const { return {{}, format}; }

  /// It is the codes and the scales of a format, and then zeros through which the gradient passes. A tensor's scale
  /// that is named is a parameter, where `returns` stands.
  template <class Format>
  result_arg<as_encoded<codec_for<Format, Rule>>, Options> quantized(const Format& given,
                                                                     const std::string& tensor_scale = {}) const {
    return {{}, detail::make_format_arg<Rule>(given, tensor_scale)};
  }

  /// After `.quantized`. Each call draws a key from the framework's generator.
  auto stochastic() const {
    static_assert(is_quantized<Rule>, "Stridewise: .stochastic() comes after .quantized(format)");
    result_arg<as_encoded<stochastic_codec<codec_t<Rule>>>, Options> made{{}, format};
    if (made.format) made.format->format.is_stochastic = true;
    return made;
  }
};

template <class... Results>
struct returns_arg {
  std::vector<std::optional<format_arg>> formats{};
};

/// The one of `op_scalar`'s types that holds a `T`.
template <class T>
using scalar_t =
    cstd::conditional_t<cstd::is_same_v<T, bool>, bool, cstd::conditional_t<cstd::is_integral_v<T>, int64_t, double>>;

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

struct segments_arg {
  std::string name;
  int64_t axis;
};

using random_args = std::tuple<tensor_arg<as_seed>, tensor_arg<as_offset>>;

struct in_place_arg {};
struct batch_invariant_arg {};
struct keepdim_arg {
  std::string name;
};

/// For every tensor and result that is not per row.
template <unsigned Option>
struct split_arg {};

struct unconverted_arg {};  // from an adapter that converts no operand, and so never asks for the wide variants

template <int Order>
struct derivatives_arg {};

}  // namespace detail

namespace args {

/// An input in the call's dtype. A bare name means the same.
inline detail::tensor_arg<> tensor(std::string name) {
  return {{}, std::move(name)};
}

/// An input that is a list of tensors. The operator takes each position in turn, and updates some of the lists.
inline auto tensors(std::string name) {
  return tensor(std::move(name)).with<detail::option::list | detail::option::constant>();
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
  return {tensor(std::move(seed)).as<detail::as_seed>(), tensor(std::move(offset)).as<detail::as_offset>()};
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

/// In place of the axes: a parameter with n + 1 offsets, as for `sw::segments`. An empty segment gives 0.
inline detail::segments_arg segments(std::string name, int64_t axis) {
  return {std::move(name), axis};
}

/// A parameter that is false by default. If it is true, results keep the reduced axes as 1.
inline detail::keepdim_arg keepdim(std::string name = "keepdim") {
  return {std::move(name)};
}

inline detail::result_arg<> result() {
  return {};
}

/// A `result()` for each of the functor's.
template <class... Results>
detail::returns_arg<Results...> returns(const Results&... results) {
  return {{results.format...}};
}

/// Adds the form `NAME_`, whose one result replaces the first tensor.
inline constexpr detail::in_place_arg in_place{};

/// Its results, and its gradients by the tensors of the whole shape, have the same bits in any batch.
inline constexpr detail::batch_invariant_arg batch_invariant{};

/// The same as `.halves()` or `.pairs()` on every tensor and result that is not per row.
inline constexpr detail::split_arg<detail::option::halves> halves{};
inline constexpr detail::split_arg<detail::option::pairs> pairs{};

inline constexpr detail::derivatives_arg<0> no_derivatives{};
inline constexpr detail::derivatives_arg<2> second_derivatives{};

}  // namespace args
}  // namespace stridewise
