// sum, mean, any and all.
#pragma once

#include "scaling.hpp"

namespace stridewise {
namespace detail {

STRIDEWISE_DETAIL_BEGIN_USER_CALLS

/// Merges `N` of the terms as a tree: shorter chains for the rounding error, and for the pipeline.
template <size_t N, size_t First = 0, class Reducer, class Terms>
STRIDEWISE_FN auto merge_tree(const Reducer& reducer, const Terms& terms) {
  if constexpr (N == 1) return terms[First];
  else
    return reducer.merge(detail::merge_tree<N / 2, First>(reducer, terms),
                         detail::merge_tree<N - N / 2, First + N / 2>(reducer, terms));
}

/// A reducer whose state is a term, so that `identity` and `merge` say everything.
template <class Self>
struct monoid : reducer<Self> {
  static constexpr bool takes_one_input = true;

  template <class T>
  STRIDEWISE_FN T add(T state, T term) const {
    return self().merge(state, term);
  }

  template <class T, size_t N>
  STRIDEWISE_FN T add_pack(T state, const cstd::array<T, N>& terms) const {
    return add(state, detail::merge_tree<N>(self(), terms));
  }

  template <class T>
  STRIDEWISE_FN T finish(T state) const {
    return state;
  }

 private:
  STRIDEWISE_FN const Self& self() const { return static_cast<const Self&>(*this); }
};

/// Signed overflow is undefined, and integers are to wrap.
template <class T>
using wrapping = cstd::conditional_t<cstd::is_integral_v<T>, uint64_t, T>;

template <class Self>
struct summing : monoid<Self> {
  using never_multiplies = cstd::true_type;

  template <class T>
  STRIDEWISE_FN T identity() const {
    return T{};
  }

  template <class T>
  STRIDEWISE_FN T merge(T a, T b) const {
    return static_cast<T>(static_cast<wrapping<T>>(a) + static_cast<wrapping<T>>(b));
  }

  template <class T>
  STRIDEWISE_FN T derivative(T /*total*/, T /*term*/) const {
    return 1;
  }

  template <class T, class D>
  STRIDEWISE_FN T derivative_from_results(T /*total*/, D /*term*/, int64_t /*count*/, D /*result*/) const {
    return 1;
  }
};

struct unsaved_sum_reducer : summing<unsaved_sum_reducer> {
  static constexpr bool is_saved = false;
};

struct sum_reducer : summing<sum_reducer> {
  /// `sw::saving` leaves this one out, and derivatives see NaN. That is right where no slope depends on its value.
  STRIDEWISE_FN constexpr unsaved_sum_reducer unsaved() const { return {}; }
};

template <class T>
struct two_sums {
  T plain;
  T scaled;  // of the terms scaled down, which cannot overflow, but loses the tiny ones
};

struct mean_reducer : fractional_reducer<mean_reducer> {
  template <class T>
  STRIDEWISE_FN two_sums<T> identity() const {
    return {};
  }

  template <class T, size_t N>
  STRIDEWISE_FN two_sums<T> add_pack(two_sums<T> state, const cstd::array<T, N>& terms) const {
    T scaled = terms[0] * scale_down<precision_of<T>>();
    for (size_t j = 1; j < N; ++j) scaled += terms[j] * scale_down<precision_of<T>>();
    return merge(state, two_sums<T>{detail::merge_tree<N>(sum_reducer{}, terms), scaled});
  }

  template <class T>
  STRIDEWISE_FN two_sums<T> merge(two_sums<T> a, two_sums<T> b) const {
    return {a.plain + b.plain, a.scaled + b.scaled};
  }

  template <class T>
  STRIDEWISE_FN T condense(two_sums<T> state, int64_t count) const {
    if constexpr (is_complex<T>)
      return {divide(state.plain.real(), state.scaled.real(), count),
              divide(state.plain.imag(), state.scaled.imag(), count)};
    else return divide(state.plain, state.scaled, count);
  }

  template <class T>
  STRIDEWISE_FN T finish(T average) const {
    return average;
  }

  template <class T>
  STRIDEWISE_FN T derivative(T /*average*/, T /*term*/, int64_t count) const {
    return 1 / static_cast<T>(count);
  }

  template <class T, class D>
  STRIDEWISE_FN T derivative_from_results(T average, D term, int64_t count, D /*result*/) const {
    return derivative(average, term.value, count);
  }

 private:
  template <class Real>
  STRIDEWISE_FN static Real divide(Real plain, Real scaled, int64_t count) {
    const bool fits = stridewise::isfinite(plain);
    return (fits ? plain : scaled) / static_cast<Real>(count) * (fits ? 1 : scale_up<Real>());
  }
};

template <bool All>
struct logical_reducer : monoid<logical_reducer<All>> {
  template <class Term, class Usual>
  using accumulator = bool;

  template <class T>
  STRIDEWISE_FN bool identity() const {
    return All;
  }

  STRIDEWISE_FN bool merge(bool a, bool b) const { return All ? a && b : a || b; }
};

STRIDEWISE_DETAIL_END_USER_CALLS

}  // namespace detail

inline constexpr detail::sum_reducer sum{};
inline constexpr detail::mean_reducer mean{};
inline constexpr detail::logical_reducer<false> any{};
inline constexpr detail::logical_reducer<true> all{};

}  // namespace stridewise
