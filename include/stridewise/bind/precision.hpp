// The precision in which a call's floating inputs arrive.
#pragma once

#include "arguments.hpp"

namespace stridewise::detail {

template <class Input>
struct precision_vote : type_tag<stored_t<without_per_row_t<Input>>> {};
template <class Seen, class Input>
struct precision_vote<cast_input<Seen, Input>> : cstd::conditional<is_view<Input>, Seen, void> {};

/// The precision that these inputs' views ask for, as what they are cast to.
template <class... Inputs>
using load_precision = precision_of<typename precision_vote<Inputs>::type...>;

/// The tuple of an output's element types.
template <class Output>
struct elements_in : type_tag<tuple<stored_t<without_per_row_t<Output>>>> {};
template <class Reducer, class... Views>
struct elements_in<reduced_output<Reducer, Views...>> : type_tag<tuple<stored_t<Views>...>> {};

template <class... Inputs, class... Elements>
constexpr bool scalars_need_double(type_tag<tuple<Elements...>>) {
  const bool has_double_scalar = any_has_double_precision<Inputs...>;
  return any_has_double_precision<Elements...> || (has_double_scalar && (cstd::is_integral_v<Elements> && ...));
}

/// The views' precision. Where the only floating inputs are scalars, they lose nothing that the outputs could hold.
template <class... Inputs, class... Outputs>
auto call_precision(const tuple<const Outputs&...>&) {
  if constexpr (!(is_floating<Inputs> || ...) || (is_floating<typename precision_vote<Inputs>::type> || ...)) {
    return load_precision<Inputs...>{};
  } else {
    using Elements = decltype(cstd::tuple_cat(cstd::declval<typename elements_in<Outputs>::type>()...));
    return cstd::conditional_t<scalars_need_double<Inputs...>(type_tag<Elements>{}), double, float>{};
  }
}

}  // namespace stridewise::detail
