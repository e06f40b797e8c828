// The precision in which a call's floating inputs arrive.
#pragma once

#include "../array/list.hpp"
#include "../scalar/convert.hpp"

namespace stridewise::detail {

template <class T>
inline constexpr bool is_view = is_instance<T, view>;

template <class T>
struct stored_in {
  using type = void;
};
template <class T>
struct stored_in<view<T>> {
  using type = cstd::remove_const_t<T>;
};

/// A view's element type, and void for any other argument.
template <class T>
using stored_t = typename stored_in<T>::type;

template <class Input>
struct precision_vote : stored_in<Input> {};
template <class Seen, class T>
struct precision_vote<cast_input<Seen, view<T>>> : type_tag<Seen> {};
template <class View>
struct precision_vote<uniform_input<View>> : stored_in<View> {};

/// The precision that these inputs' views ask for, as what they are cast to.
template <class... Inputs>
using load_precision = precision_of<typename precision_vote<Inputs>::type...>;

/// The tuple of an output's element types.
template <class Output>
struct elements_in : type_tag<tuple<stored_t<member_t<Output>>>> {};
template <class View>
struct elements_in<per_row_operand<View>> : elements_in<View> {};
template <class Reducer, class... Views>
struct elements_in<reduced_output<Reducer, Views...>> : type_tag<tuple<stored_t<Views>...>> {};

/// A scalar whose precision a call has settled, which that call's passes must keep whatever their own outputs are.
template <class Scalar>
struct settled_scalar {
  Scalar value;
};
template <class Scalar>
struct precision_vote<settled_scalar<Scalar>> : type_tag<Scalar> {};

template <class Precision, class Input>
decltype(auto) settle_scalar(const Input& input) {
  using Seen = with_precision<Input, Precision>;
  if constexpr (is_floating<Input>) return settled_scalar<Seen>{stridewise::convert<Seen>(input)};
  else return input;
}

template <class... Inputs, class... Elements>
constexpr bool scalars_need_double(type_tag<tuple<Elements...>>) {
  const bool has_double_scalar = any_has_double_precision<Inputs...>;
  return any_has_double_precision<Elements...> || (has_double_scalar && (cstd::is_integral_v<Elements> && ...));
}

template <class Outputs, class... Inputs>
struct precision_for_call;

template <class... Outputs, class... Inputs>
struct precision_for_call<tuple<Outputs...>, Inputs...> {
  static auto choose() {
    if constexpr (!(is_floating<Inputs> || ...) || (is_floating<typename precision_vote<Inputs>::type> || ...)) {
      return load_precision<Inputs...>{};
    } else {
      using Elements = decltype(cstd::tuple_cat(cstd::declval<typename elements_in<Outputs>::type>()...));
      return cstd::conditional_t<scalars_need_double<Inputs...>(type_tag<Elements>{}), double, float>{};
    }
  }
};

/// The views' precision. Where the only floating inputs are scalars, they lose nothing that the outputs could hold.
template <class Outputs, class... Inputs>
using call_precision = decltype(precision_for_call<Outputs, Inputs...>::choose());

}  // namespace stridewise::detail
