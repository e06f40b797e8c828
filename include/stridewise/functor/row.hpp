// A row functor's parts, each as a plain functor: a term for each stage, and the map.
#pragma once

#include "../scalar/convert.hpp"
#include "../scalar/rate.hpp"
#include "call.hpp"

namespace stridewise::detail {

template <class F, class... Args>
using term_t = decltype(cstd::declval<const F&>().term(cstd::declval<const Args&>()...));

template <class F, class... Args>
using mutable_term_t = decltype(cstd::declval<F&>().term(cstd::declval<const Args&>()...));

/// `sw::stages`. Second derivatives take twice as many as their functor.
template <class... Reducers>
struct staged {
  tuple<Reducers...> each;
};

inline constexpr int max_stages = 16;

/// A row functor's `reducer` is a value, or a function where it depends on other members.
template <class F>
auto reducer_type(const F& f, int) -> decltype(f.reducer());
template <class F>
auto reducer_type(const F& f, long) -> decltype(f.reducer);

template <class F>
using reducer_t = cstd::decay_t<decltype(detail::reducer_type(cstd::declval<const F&>(), 0))>;
template <class F>
using made_reducer_t = decltype(cstd::declval<const F&>().reducer());

template <class Reducer>
inline constexpr int stages_in = 1;
template <class... Reducers>
inline constexpr int stages_in<staged<Reducers...>> = sizeof...(Reducers);

template <class F>
inline constexpr int stage_count = stages_in<reducer_t<F>>;

template <class F>
constexpr reducer_t<F> reducer_of(const F& f) {
  if constexpr (compiles<made_reducer_t, F>) return f.reducer();
  else return f.reducer;
}

/// A tuple of each stage's reducer.
template <class F>
constexpr auto stages_of(const F& f) {
  if constexpr (is_instance<reducer_t<F>, staged>) return detail::reducer_of(f).each;
  else return tuple<reducer_t<F>>(detail::reducer_of(f));
}

/// Whether, in the first stage, every term but a row's first leaves the state as it is.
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

/// The first stage may do without a `term`, unless the functor has one that seems meant for it.
template <class F, int Stage, class... Args>
STRIDEWISE_FN constexpr bool check_term(type_tag<tuple<Args...>>) {
  if constexpr (compiles<term_t, F, Args...>) {
    return true;
  } else if constexpr (compiles<mutable_term_t, F, plain_t<Args>...> || (stage_count<F> == 1 && names_term<F>())) {
    static_assert(never<F>,
                  "Stridewise: a row functor's term must be const, and take one argument for each input; to be "
                  "differentiated it must be a template");
    return false;
  } else {
    static_assert(Stage == 0,
                  "Stridewise: each stage after the first needs a const term, which takes the results of all the "
                  "stages before it, each in its own type, then the inputs");
    return Stage == 0;
  }
}

STRIDEWISE_DETAIL_BEGIN_USER_CALLS

/// What a stage's reducer is given: `f.term(earlier results..., inputs...)`, or the inputs where there is no `term`.
template <class F, int Stage>
struct row_term {
  F f;

  template <class... Args>
  STRIDEWISE_FN auto operator()([[maybe_unused]] const Args&... arguments) const {
    if constexpr (!detail::check_term<cstd::decay_t<F>, Stage>(type_tag<tuple<Args...>>{})) return 0.0F;
    else if constexpr (compiles<term_t, cstd::decay_t<F>, Args...>) return f.term(arguments...);
    else return tuple<Args...>(arguments...);
  }
};

STRIDEWISE_DETAIL_END_USER_CALLS

/// A term or the map, once the results of the stages before it are known.
template <class F, class Results>
struct given_results {
  F f;
  Results results;

  template <class... Args>
  STRIDEWISE_FN auto operator()(const Args&... inputs) const {
    return detail::call_with(f, cstd::tuple_cat(results, tuple<Args...>(inputs...)));
  }
};

/// A stage's results as one element, which waits in scratch for the later passes.
template <class Results>
struct alignas(Results) saved_row {
  using word = cstd::conditional_t<alignof(Results) % 4 == 0, uint32_t, char>;  // nvcc would move bytes one by one
  word words[sizeof(Results) / sizeof(word)];
};

/// A pack of wider ones would take too many registers, and so narrow the packs of 16-bit operands.
inline constexpr int max_packed_saved_bytes = 4;

/// A term or the map in such a pass. Its last inputs are the saved results of so many stages.
template <class F, int Stages>
struct resume_row {
  F f;

  template <class... Args>
  STRIDEWISE_FN auto operator()(const Args&... inputs) const {
    constexpr int own = sizeof...(Args) - Stages;
    return resume(tuple<Args...>(inputs...), make_indices<own>{}, shifted<own>(make_indices<Stages>{}));
  }

 private:
  template <class Results>
  STRIDEWISE_FN static Results restored(const saved_row<Results>& saved) {
    return detail::from_bytes<Results>(&saved);
  }

  template <class Inputs, class Own, int... Saved>
  STRIDEWISE_FN auto resume(const Inputs& inputs, Own own, indices<Saved...>) const {
    return detail::call_with(f, cstd::tuple_cat(restored(get<Saved>(inputs))..., detail::select(inputs, own)));
  }
};

}  // namespace stridewise::detail
