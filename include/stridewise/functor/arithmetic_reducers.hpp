// sum, prod, mean, norm, any and all.
#pragma once

#include "../scalar/math.hpp"
#include "reducer.hpp"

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
  template <class T>
  STRIDEWISE_FN T add(T state, T term) const {
    return self().merge(state, term);
  }

  template <class T, size_t N>
  STRIDEWISE_FN T add_pack(T state, const cstd::array<T, N>& terms) const {
    return add(state, detail::merge_tree<N>(self(), terms));
  }

  template <class T>
  STRIDEWISE_FN auto finish(T state) const {
    static_assert(!is_tuple<T>, "Stridewise: this reducer takes one input; combine several with .of(f)");
    if constexpr (is_tuple<T>) return get<0>(state);  // so that no second error follows
    else return state;
  }

 private:
  STRIDEWISE_FN const Self& self() const { return static_cast<const Self&>(*this); }
};

/// Signed overflow is undefined, and integers are to wrap.
template <class T>
using wrapping = cstd::conditional_t<cstd::is_integral_v<T>, uint64_t, T>;

template <class Self>
struct additive : monoid<Self> {
  template <class T>
  STRIDEWISE_FN T identity() const {
    return T{};
  }

  template <class T>
  STRIDEWISE_FN T merge(T a, T b) const {
    if constexpr (is_tuple<T>) return a;  // `finish` says what is wrong
    else return static_cast<T>(static_cast<wrapping<T>>(a) + static_cast<wrapping<T>>(b));
  }
};

struct sum_reducer : additive<sum_reducer> {
  template <class T>
  STRIDEWISE_FN T derivative(T /*total*/, T /*term*/) const {
    return 1;
  }
};

struct mean_reducer : additive<mean_reducer> {
  template <class Term, class Usual>
  using accumulator = fractional<Usual>;

  template <class T>
  STRIDEWISE_FN auto finish(T total, int64_t count) const {
    return additive::finish(total) / static_cast<precision_of<T>>(count);
  }

  template <class T>
  STRIDEWISE_FN T derivative(T /*total*/, T /*term*/, int64_t count) const {
    return 1 / static_cast<T>(count);
  }
};

template <class T>
struct factors {
  T nonzero;     // their product
  T zeros;       // how many
  T times_zero;  // 0, or NaN if one is not finite; the product may have overflowed without that
};

/// A product that keeps its zeros apart, so that any one factor can be divided out again.
struct factored_product : reducer<factored_product> {
  template <class T>
  STRIDEWISE_FN factors<T> identity() const {
    return {1, 0, 0};
  }

  template <class T>
  STRIDEWISE_FN factors<T> add(factors<T> state, T term) const {
    return merge(state, term == 0 ? factors<T>{1, 1, 0} : factors<T>{term, 0, term * 0});
  }

  template <class T>
  STRIDEWISE_FN factors<T> merge(factors<T> a, factors<T> b) const {
    return {a.nonzero * b.nonzero, a.zeros + b.zeros, a.times_zero * b.times_zero};
  }

  template <class T>
  STRIDEWISE_FN T finish(factors<T> state) const {
    return state.zeros == 0 ? state.nonzero : state.times_zero;
  }

  template <class T>
  STRIDEWISE_FN T derivative(factors<T> state, T term) const {
    if (state.zeros > (term == 0 ? 1 : 0)) return state.times_zero;
    return term == 0 ? state.nonzero : state.nonzero / term;
  }
};

struct prod_reducer : monoid<prod_reducer> {
  template <class T>
  STRIDEWISE_FN T identity() const {
    return T{1};
  }

  template <class T>
  STRIDEWISE_FN T merge(T a, T b) const {
    return static_cast<T>(static_cast<wrapping<T>>(a) * static_cast<wrapping<T>>(b));
  }

  STRIDEWISE_FN constexpr factored_product differentiable() const { return {}; }
};

struct norm_reducer : reducer<norm_reducer> {
  template <class Term, class Usual>
  using accumulator = fractional<Usual>;

  template <class T>
  STRIDEWISE_FN precision_of<T> identity() const {
    return 0;
  }

  template <class Real, class T>
  STRIDEWISE_FN Real add(Real squares, T term) const {
    if constexpr (is_complex<T>) return add(add(squares, term.real()), term.imag());
    else return squares + term * term;
  }

  template <class Real, class T, size_t N>
  STRIDEWISE_FN Real add_pack(Real squares, const cstd::array<T, N>& terms) const {
    Real of_pack = 0;
    for (const T& term : terms) of_pack = add(of_pack, term);
    return squares + of_pack;
  }

  template <class Real>
  STRIDEWISE_FN Real merge(Real a, Real b) const {
    return a + b;
  }

  template <class Real>
  STRIDEWISE_FN Real finish(Real squares) const {
    return stridewise::sqrt(squares);
  }

  template <class Real>
  STRIDEWISE_FN Real derivative(Real squares, Real term) const {
    return term * (squares == 0 ? 0 : 1 / finish(squares));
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
inline constexpr detail::prod_reducer prod{};
inline constexpr detail::mean_reducer mean{};
/// The Euclidean norm.
inline constexpr detail::norm_reducer norm{};
inline constexpr detail::logical_reducer<false> any{};
inline constexpr detail::logical_reducer<true> all{};

}  // namespace stridewise
