// min, max, argmin and argmax.
#pragma once

#include "sums.hpp"

namespace stridewise {
namespace detail {

template <bool Greatest>
struct extremum_reducer;

template <class State, class T>
struct tied {
  State state;
  T ties;
  T runner_up;  // the most extreme term that is not among them
};

/// `Inner`, with a count of the terms that equal its `extreme(state)`. They share that one's derivative
/// equally, and `Inner::derivative_given(state, term, share)` says what comes of it.
template <class Inner, bool Greatest>
struct counting_ties : fractional_reducer<counting_ties<Inner, Greatest>> {
  using extremum = extremum_reducer<Greatest>;
  static constexpr bool allows_empty = Inner::allows_empty;

  template <class T>
  STRIDEWISE_FN auto identity() const {
    auto state = Inner{}.template identity<T>();
    return tied<decltype(state), T>{state, 0, Inner::extreme(state)};
  }

  template <class State, class T, size_t N>
  STRIDEWISE_FN tied<State, T> add_pack(tied<State, T> so_far, const cstd::array<T, N>& terms) const {
    tied<State, T> all{Inner{}.add_pack(so_far.state, terms), 0, so_far.runner_up};
    rank(all, Inner::extreme(so_far.state), so_far.ties);
    for (const T& term : terms) rank(all, term, T{1});
    return all;
  }

  template <class State, class T>
  STRIDEWISE_FN tied<State, T> merge(tied<State, T> a, tied<State, T> b) const {
    tied<State, T> all{Inner{}.merge(a.state, b.state), 0, extremum{}.merge(a.runner_up, b.runner_up)};
    rank(all, Inner::extreme(a.state), a.ties);
    rank(all, Inner::extreme(b.state), b.ties);
    return all;
  }

  template <class State, class T>
  STRIDEWISE_FN auto finish(tied<State, T> all) const {
    return Inner{}.finish(all.state);
  }

  template <class State, class T>
  STRIDEWISE_FN auto derivative(tied<State, T> all, T term) const {
    return Inner::derivative_given(all.state, term, share_of(all, term));
  }

  template <class State, class T, class D, class... Results>
  STRIDEWISE_FN auto derivative_from_results(tied<State, T> all, D term, int64_t, Results... results) const {
    return Inner::derivative_given({results...}, term, D(share_of(all, term.value)));
  }

 private:
  /// A compiler may round a term differently here than in the forward pass, so it is a tie if it is nearer
  /// to the extreme than to the runner-up. Nothing ties with NaN: there every share is 0 × inf, as in PyTorch.
  template <class State, class T>
  STRIDEWISE_FN static T share_of(tied<State, T> all, T term) {
    const T extreme = Inner::extreme(all.state);
    const T halfway = extreme / 2 + all.runner_up / 2;
    const bool is_tie = term == extreme || (Greatest ? term > halfway : term < halfway);
    const T each = 1 / all.ties;
    return is_tie ? each : 0 * each;
  }

  /// Counts some terms of one value, once the extreme is known.
  template <class State, class T>
  STRIDEWISE_FN static void rank(tied<State, T>& all, T value, T count) {
    if (value == Inner::extreme(all.state)) all.ties += count;
    else all.runner_up = extremum{}.merge(all.runner_up, value);
  }
};

template <bool Greatest>
struct extremum_reducer : monoid<extremum_reducer<Greatest>> {
  using never_multiplies = cstd::true_type;

  /// Comparing loses nothing, so no wider type is needed.
  template <class Term, class Usual>
  using accumulator = cstd::conditional_t<cstd::is_integral_v<Term>, Term, Usual>;
  static constexpr bool allows_empty = false;

  template <class T>
  STRIDEWISE_FN T identity() const {
    static_assert(!is_complex<T>, "Stridewise: complex numbers have no order; compare sw::abs of them with .of(f)");
    using limits = cstd::numeric_limits<T>;
    if constexpr (limits::has_infinity) return Greatest ? -limits::infinity() : limits::infinity();
    else return Greatest ? limits::lowest() : limits::max();
  }

  template <class T>
  STRIDEWISE_FN T merge(T a, T b) const {
    if constexpr (Greatest) return stridewise::maximum(a, b);
    else return stridewise::minimum(a, b);
  }

  template <class A, class B>
  STRIDEWISE_FN A operator()(A first, B /*second*/) const {
    static_assert(never<A>,
                  "Stridewise: sw::max and sw::min are reducers; of two values, take sw::maximum or sw::minimum");
    return first;
  }

  STRIDEWISE_FN constexpr counting_ties<extremum_reducer, Greatest> differentiable() const { return {}; }

  template <class T>
  STRIDEWISE_FN static T extreme(T state) {
    return state;
  }

  template <class T>
  STRIDEWISE_FN static T derivative_given(T /*state*/, T /*term*/, T share) {
    return share;
  }
};

template <class T>
struct candidate {
  T value;
  int64_t position;
};

template <bool Greatest>
struct arg_extremum_reducer : reducer<arg_extremum_reducer<Greatest>> {
  using extremum = extremum_reducer<Greatest>;
  template <class Term, class Usual>
  using accumulator = typename extremum::template accumulator<Term, Usual>;
  static constexpr bool allows_empty = false;
  static constexpr bool gives_positions = true;
  static constexpr bool takes_one_input = true;

  template <class T>
  STRIDEWISE_FN candidate<T> identity() const {
    return {extremum{}.template identity<T>(), cstd::numeric_limits<int64_t>::max()};
  }

  template <class T>
  STRIDEWISE_FN candidate<T> add(candidate<T> best, T term, int64_t position) const {
    return merge(best, candidate<T>{term, position});
  }

  template <class T, size_t N>
  STRIDEWISE_FN candidate<T> add_pack(candidate<T> best, const cstd::array<T, N>& terms, int64_t first,
                                      int64_t step) const {
    const T value = detail::merge_tree<N>(extremum{}, terms);
    if (beats(best.value, value)) return best;
    int found = N - 1;
    if (stridewise::isnan(value)) {
      for (int j = N - 2; j >= 0; --j) found = stridewise::isnan(terms[j]) ? j : found;
    } else {
      for (int j = N - 2; j >= 0; --j) found = terms[j] == value ? j : found;
    }
    return add(best, value, first + found * step);
  }

  template <class T>
  STRIDEWISE_FN candidate<T> merge(candidate<T> a, candidate<T> b) const {
    const bool a_is_nan = stridewise::isnan(a.value);
    const bool b_is_nan = stridewise::isnan(b.value);
    const bool tie = a.value == b.value || (a_is_nan && b_is_nan);
    return (tie ? b.position < a.position : b_is_nan || beats(b.value, a.value)) ? b : a;
  }

  template <class T>
  STRIDEWISE_FN int64_t finish(candidate<T> best) const {
    return best.position;
  }

 private:
  template <class T>
  STRIDEWISE_FN static bool beats(T a, T b) {
    return Greatest ? a > b : a < b;
  }
};

}  // namespace detail

/// NaN wins.
inline constexpr detail::extremum_reducer<false> min{};
inline constexpr detail::extremum_reducer<true> max{};

/// The position, in C order over the reduced axes, of the first NaN, or else of the first extreme.
inline constexpr detail::arg_extremum_reducer<false> argmin{};
inline constexpr detail::arg_extremum_reducer<true> argmax{};

}  // namespace stridewise
