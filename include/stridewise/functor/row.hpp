// A row functor's two halves, each as a plain functor.
#pragma once

#include "../scalar/convert.hpp"
#include "call.hpp"

namespace stridewise::detail {

template <class F, class... Args>
using term_t = decltype(cstd::declval<const F&>().term(cstd::declval<const Args&>()...));

/// A row functor's `reducer` is a value, or a function where it depends on other members.
template <class F>
auto reducer_type(const F& f, int) -> decltype(f.reducer());
template <class F>
auto reducer_type(const F& f, long) -> decltype(f.reducer);

template <class F>
using reducer_t = cstd::decay_t<decltype(detail::reducer_type(cstd::declval<const F&>(), 0))>;
template <class F>
using made_reducer_t = decltype(cstd::declval<const F&>().reducer());

/// Whether every term but a row's first leaves the state as it is.
template <class F, class = cstd::true_type>
inline constexpr bool has_one_term = false;
template <class F>
inline constexpr bool has_one_term<F, typename F::has_one_term> = true;

/// A bit for each input that the functor needs to be the same along a row.
template <class F, class = void>
inline constexpr uint64_t per_row_inputs_of = 0;
template <class F>
inline constexpr uint64_t per_row_inputs_of<F, cstd::void_t<decltype(F::per_row_inputs)>> = F::per_row_inputs;

STRIDEWISE_DETAIL_NAMES_MEMBER(term)

STRIDEWISE_DETAIL_BEGIN_USER_CALLS

template <class F>
STRIDEWISE_FN constexpr reducer_t<F> reducer_of(const F& f) {
  if constexpr (compiles<made_reducer_t, F>) return f.reducer();
  else return f.reducer;
}

/// What the reducer is given: `f.term(inputs...)`, or the inputs where there is no `term`.
template <class F>
struct row_term {
  F f;

  template <class... Args>
  STRIDEWISE_FN auto operator()(const Args&... inputs) const {
    static_assert(compiles<term_t, F, Args...> || !names_term<F>(),
                  "Stridewise: a row functor's term must be const, and take one argument for each input; to be "
                  "differentiated it must be a template");
    if constexpr (compiles<term_t, F, Args...>) return f.term(inputs...);
    else return tuple<Args...>(inputs...);
  }
};

STRIDEWISE_DETAIL_END_USER_CALLS

/// The map, once the row's results are known.
template <class F, class Results>
struct row_map {
  const F& f;
  Results results;

  template <class... Args>
  STRIDEWISE_FN auto operator()(const Args&... inputs) const {
    return detail::call_with(f, cstd::tuple_cat(results, tuple<Args...>(inputs...)));
  }
};

/// A row's results as one element, which waits in scratch between two passes.
template <class Results>
struct alignas(Results) saved_row {
  char bytes[sizeof(Results)];
};

/// A pack of wider ones would take too many registers, and so narrow the other operands' packs.
inline constexpr int max_packed_saved_bytes = 8;

struct save_row {
  template <class... Ts>
  STRIDEWISE_FN auto operator()(const Ts&... values) const {
    const tuple<Ts...> results(values...);
    return detail::from_bytes<saved_row<tuple<Ts...>>>(&results);
  }
};

/// The map of the second pass, whose last input is the saved row.
template <class F>
struct resume_row {
  F f;

  template <class... Args>
  STRIDEWISE_FN auto operator()(const Args&... inputs) const {
    const tuple<Args...> all(inputs...);
    return resume(get<sizeof...(Args) - 1>(all), all, make_indices<sizeof...(Args) - 1>{});
  }

 private:
  template <class Results, class Inputs, int... I>
  STRIDEWISE_FN auto resume(const saved_row<Results>& saved, const Inputs& inputs, indices<I...>) const {
    const row_map<F, Results> map{f, detail::from_bytes<Results>(&saved)};
    return map(get<I>(inputs)...);
  }
};

}  // namespace stridewise::detail
