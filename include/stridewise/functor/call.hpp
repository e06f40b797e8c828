// Calling a user's function: arguments come as a tuple, and results leave as one.
#pragma once

#include <cuda/std/array>
#include <cuda/std/tuple>

#include "../scalar/config.hpp"

namespace stridewise::detail {

using cstd::get;
using cstd::tuple;

template <class T>
inline constexpr bool is_tuple = is_instance<T, tuple>;

template <class Tuple>
inline constexpr int length_of = static_cast<int>(cstd::tuple_size<Tuple>::value);

template <int I, class Tuple>
using element_t = cstd::tuple_element_t<I, Tuple>;

template <class T>
STRIDEWISE_FN auto as_tuple(const T& value) {
  if constexpr (is_tuple<T>) return value;
  else return tuple<T>(value);
}

template <class F, class... Args>
using result_t = cstd::decay_t<decltype(cstd::declval<const F&>()(cstd::declval<const Args&>()...))>;

template <class F, class... Args>
using derivative_t = decltype(cstd::declval<const F&>().derivative(cstd::declval<const Args&>()...));

template <class F, class Arguments>
inline constexpr bool accepts = false;
template <class F, class... Args>
inline constexpr bool accepts<F, tuple<Args...>> = compiles<result_t, F, Args...>;

STRIDEWISE_DETAIL_BEGIN_USER_CALLS

template <class F, class Arguments, int... I>
STRIDEWISE_FN auto call_with(const F& must_be_STRIDEWISE_FN, const Arguments& arguments, indices<I...>) {
  static_assert(!cstd::is_pointer_v<F>,
                "Stridewise: a pointer to a function cannot go to the GPU; wrap the call in a functor");
  return must_be_STRIDEWISE_FN(get<I>(arguments)...);  // nvcc's error quotes this line
}

STRIDEWISE_DETAIL_END_USER_CALLS

template <class F, class Arguments>
STRIDEWISE_FN auto call_with(const F& f, const Arguments& arguments) {
  return detail::call_with(f, arguments, make_indices<length_of<Arguments>>{});
}

template <class F, class Arguments>
using tuple_result_t = decltype(detail::as_tuple(detail::call_with(cstd::declval<F>(), cstd::declval<Arguments>())));

template <class Tuple, int... I>
STRIDEWISE_FN tuple<element_t<I, Tuple>...> select([[maybe_unused]] const Tuple& all, indices<I...>) {
  return tuple<element_t<I, Tuple>...>(get<I>(all)...);
}

/// The members from `First` up to `End`.
template <int First, int End, class Tuple>
STRIDEWISE_FN auto part(const Tuple& all) {
  return detail::select(all, shifted<First>(make_indices<End - First>{}));
}

template <int First, int End, class Tuple>
using part_t = decltype(detail::part<First, End>(cstd::declval<Tuple>()));

template <class... Tuples>
using joined_t = decltype(cstd::tuple_cat(cstd::declval<Tuples>()...));

template <int I>
struct pick {
  template <class... Ts>
  STRIDEWISE_FN auto operator()(const Ts&... results) const {
    return get<I>(cstd::tie(results...));
  }
};

template <class First, class Second>
struct followed {
  First first;
  Second second;

  template <class... Args>
  STRIDEWISE_FN auto operator()(const Args&... arguments) const {
    return detail::call_with(second, detail::as_tuple(detail::call_with(first, tuple<Args...>(arguments...))));
  }
};

/// Defines `names_MEMBER<F>()`: whether `F` has any member of that name, callable or not. Beside a
/// second one, the name is ambiguous. Of a final class there is no telling, and the answer is yes.
#define STRIDEWISE_DETAIL_NAMES_MEMBER(member)                     \
  struct second_##member {                                         \
    int member;                                                    \
  };                                                               \
  template <class F>                                               \
  struct beside_##member : F, second_##member {};                  \
  template <class F>                                               \
  using only_##member##_t = decltype(&beside_##member<F>::member); \
  template <class F>                                               \
  STRIDEWISE_FN constexpr bool names_##member() {                  \
    if constexpr (cstd::is_final_v<F>) return true;                \
    else return !compiles<only_##member##_t, F>;                   \
  }

/// A few values that a thread holds in registers.
template <class T, int N>
using batch = cstd::array<T, static_cast<size_t>(N)>;

}  // namespace stridewise::detail
