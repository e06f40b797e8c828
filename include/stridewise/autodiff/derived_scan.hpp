// The derivatives of a scan whose result is a function of the one before and a term. Slopes pass along such a scan as
// a linear recurrence does, so each derivative is a scan of that, between two functors.
#pragma once

#include "../reducers/exponentials.hpp"
#include "../reducers/product.hpp"
#include "../reducers/recurrence.hpp"
#include "../reducers/running.hpp"
#include "derived.hpp"

namespace stridewise::detail {

struct add_exponentials {
  template <class T>
  STRIDEWISE_FN T operator()(T a, T b) const {
    return a == b ? a + static_cast<T>(0.6931471805599453)
                  : stridewise::maximum(a, b) + stridewise::log1p(stridewise::exp(-stridewise::abs(a - b)));
  }

  /// Of equal infinities the result is the later one, as in `max`. So the identity takes no share from a first term.
  template <class T>
  STRIDEWISE_FN tuple<T, T> derivative(T a, T b) const {
    const T lead = a == b && stridewise::isinf(a) ? -cstd::numeric_limits<T>::infinity() : a - b;
    return {stridewise::sigmoid(lead), stridewise::sigmoid(-lead)};
  }
};

// A leaf's result after one more term.

template <class Self, class T>
STRIDEWISE_FN T advance(const summing<Self>&, bool /*is_first*/, T before, T term) {
  return before + term;
}

template <class T>
STRIDEWISE_FN T advance(prod_reducer, bool /*is_first*/, T before, T term) {
  return before * term;
}

template <class T>
STRIDEWISE_FN T advance(logsumexp_reducer, bool /*is_first*/, T before, T term) {
  return stridewise::call(add_exponentials{}, before, term);
}

/// Of equal terms the last one has the derivative, as in PyTorch.
template <bool Greatest, class T>
STRIDEWISE_FN T advance(extremum_reducer<Greatest>, bool /*is_first*/, T before, T term) {
  return (Greatest ? term >= before : term <= before) || stridewise::isnan(term) ? term : before;
}

template <class T>
STRIDEWISE_FN T advance(recurrence_reducer, bool is_first, T before, T a, T b) {
  return (is_first ? T(1) : a) * before + b;
}

template <class T>
STRIDEWISE_FN T advance(recurrence_reducer, bool is_first, T before, T a, T b, T start) {
  return a * (is_first ? start : before) + b;
}

/// The result of a scan's one leaf before a term, from which its derivatives work out that step again.
/// With `MarksStart` it is -0 at a row's first term and nowhere else, which takes no more memory.
template <class T, bool MarksStart>
struct before_step {
  T value;

  STRIDEWISE_FN bool starts() const {
    if constexpr (MarksStart) return value == 0 && cstd::signbit(value);
    else return false;
  }
};

template <class Leaf, class T>
STRIDEWISE_FN auto before_step_of(const bound_leaf<Leaf, T>& leaf, const typename bound_leaf<Leaf, T>::state& before,
                                  int64_t position) {
  const auto value = get<0>(leaf.finish(before, position, tuple<>{}));
  using Value = cstd::decay_t<decltype(value)>;
  if constexpr (!bound_leaf<Leaf, T>::needs_positions) return before_step<Value, false>{value};
  else return before_step<Value, true>{position == 0 ? -Value(0) : value + Value(0)};
}

template <class Reducer>
inline constexpr bool is_linked = is_instance<Reducer, mapped> || is_instance<Reducer, finished>;

template <class Reducer>
STRIDEWISE_FN constexpr auto leaf_within(const Reducer& reducer) {
  if constexpr (is_linked<Reducer>) return detail::leaf_within(reducer.inner);
  else return reducer;
}

template <class Scan>
STRIDEWISE_FN constexpr bool check_scan_derivative() {
  using Leaf = decltype(detail::leaf_within(cstd::declval<Scan>().inner));
  constexpr bool is_known = is_one_of<Leaf, sum_reducer, unsaved_sum_reducer, prod_reducer, logsumexp_reducer,
                                      extremum_reducer<true>, extremum_reducer<false>, recurrence_reducer>;
  if constexpr (!is_known) {
    static_assert(never<Leaf>,
                  "Stridewise: only scans of sum, prod, logsumexp, min, max and linear_recurrence have derivatives, "
                  "with any .of and .then");
  }
  return is_known;
}

/// One step of a scan, as a plain functor: from the leaf's result before it, the `N` inputs and those of `.then`, to
/// the leaf's result after it and the scan's results.
template <class Scan, int N, class Kept>
struct scan_step {
  const Scan& scan;
  Kept kept;

  /// A leaf of integers has no slope, so it goes by what was kept.
  template <class T, class... Args>
  STRIDEWISE_FN auto operator()(const T& before, const Args&... arguments) const {
    const tuple<Args...> all(arguments...);
    if constexpr (cstd::is_integral_v<decltype(Kept::value)>)
      return cstd::tuple_cat(tuple<T>(before), get<1>(take(kept.value, all)));
    else
      return cstd::apply([](const T& after, const auto& results) { return cstd::tuple_cat(tuple<T>(after), results); },
                         take(before, all));
  }

 private:
  template <class T, class All>
  STRIDEWISE_FN auto take(const T& before, const All& all) const {
    const auto inputs = detail::part<0, N>(all);
    const auto advance = [&](const auto&... term) {
      return detail::advance(detail::leaf_within(scan.inner), kept.starts(), before, static_cast<T>(term)...);
    };
    const T after = cstd::apply(advance, term_of(scan.inner, inputs));
    const auto results = results_of(scan.inner, (Scan::options & scan_option::exclusive) != 0 ? before : after, all);
    if constexpr (cstd::is_same_v<decltype(Scan::after), as_they_are>) return cstd::make_tuple(after, results);
    else return cstd::make_tuple(after, after_results(scan.after, cstd::tuple_cat(results, inputs)));
  }

  template <class Reducer, class Inputs>
  STRIDEWISE_FN static auto term_of([[maybe_unused]] const Reducer& reducer, const Inputs& inputs) {
    if constexpr (is_instance<Reducer, mapped>) return term_of(reducer.inner, detail::call_on_duals(reducer.f, inputs));
    else if constexpr (is_linked<Reducer>) return term_of(reducer.inner, inputs);
    else return inputs;
  }

  template <class Reducer, class T, class All>
  STRIDEWISE_FN static auto results_of([[maybe_unused]] const Reducer& reducer, const T& of_leaf,
                                       [[maybe_unused]] const All& all) {
    if constexpr (is_instance<Reducer, finished>) {
      const auto own = detail::part<N + extra_count<decltype(Reducer::inner)>, N + extra_count<Reducer>>(all);
      return detail::call_on_duals(reducer.g, cstd::tuple_cat(results_of(reducer.inner, of_leaf, all), own));
    } else if constexpr (is_linked<Reducer>) {
      return results_of(reducer.inner, of_leaf, all);
    } else {
      return tuple<T>(of_leaf);
    }
  }

  template <class After, class Arguments>
  STRIDEWISE_FN static auto after_results(const After& after, const Arguments& arguments) {
    if constexpr (is_instance<After, followed>)
      return detail::call_on_duals(after.second, after_results(after.first, arguments));
    else return detail::call_on_duals(after, arguments);
  }
};

/// A sum whose results go into no function has slopes that need nothing saved.
template <class Scan>
struct save_before_step {
  template <class Reducer>
  STRIDEWISE_FN static constexpr bool is_bare_sum() {
    if constexpr (is_instance<Reducer, mapped>) return is_bare_sum<decltype(Reducer::inner)>();
    else return is_one_of<Reducer, sum_reducer, unsaved_sum_reducer>;
  }

  template <class Bound>
  STRIDEWISE_FN auto operator()([[maybe_unused]] const Bound& bound,
                                [[maybe_unused]] const typename Bound::state& before,
                                [[maybe_unused]] int64_t position) const {
    constexpr bool is_bare =
        cstd::is_same_v<decltype(Scan::after), as_they_are> && is_bare_sum<decltype(Scan::inner)>();
    if constexpr (!check_scan_derivative<Scan>() || is_bare) {
      return saved_state<nothing_kept>{};
    } else {
      const auto kept = detail::before_step_of(bound, before, position);
      return saved_state<cstd::decay_t<decltype(kept)>>{kept};
    }
  }
};

/// A saved state must have one type in the forward pass and in its derivatives, whose outputs differ.
template <class Accumulation, class Arguments, class Scan>
STRIDEWISE_FN constexpr auto bind_scan(const saving_reducer<Scan>& saving) {
  return detail::bind_scan<accumulation<real_t<Arguments>>, Arguments, save_before_step<Scan>>(saving.inner);
}

/// Its arguments are the `N` inputs, the saved state, the rates, and the inputs of `.then`. The recurrence carries the
/// gradient of the leaf's result after each step, or the tangent of that before it.
template <class Mode, class Scan, int N, class By>
struct scan_slopes {
  static constexpr bool is_backward = cstd::is_same_v<Mode, reverse_mode>;
  Scan scan;

  struct coefficients {
    Scan scan;

    template <class... Args>
    STRIDEWISE_FN auto operator()(const Args&... arguments) const {
      const auto [step, at, rates] = take_apart(scan, tuple<Args...>(arguments...));
      using Real = element_t<0, cstd::decay_t<decltype(at)>>;
      const auto slopes = detail::push_forward(step, at, indices<0>{}, batch<rate<Real>, 1>{rate<Real>{1, true}});
      rate<Real> offset{};
      if constexpr (is_backward) offset = detail::pull_back(step, at, indices<0>{}, joined({}, rates))[0];
      else offset = detail::push_forward(step, at, shifted<1>(By{}), rates)[0];
      return tuple<Real, Real>(slopes[0].total(), offset.total());
    }
  };

  template <class Carried, class... Args>
  STRIDEWISE_FN auto operator()(const Carried& carried, const Args&... arguments) const {
    const auto [step, at, rates] = take_apart(scan, tuple<Args...>(arguments...));
    using Real = element_t<0, cstd::decay_t<decltype(at)>>;
    const auto all = joined(detail::given<Real, true>(carried), rates);
    if constexpr (is_backward) {
      return detail::amounts_of(detail::pull_back(step, at, shifted<1>(By{}), all));
    } else {
      const auto tangents = detail::amounts_of(detail::push_forward(step, at, with_before(By{}), all));
      return detail::part<1, length_of<decltype(tangents)>>(tangents);
    }
  }

  template <class All>
  STRIDEWISE_FN static auto take_apart(const Scan& scan, const All& all) {
    constexpr int first_extra = length_of<All> - extra_count<Scan>;
    using Real = real_t<part_t<0, N, All>>;
    const auto kept = [&] {
      if constexpr (cstd::is_same_v<decltype(element_t<N, All>::state), nothing_kept>)
        return before_step<Real, false>{};
      else return get<N>(all).state;
    }();
    const auto at = cstd::tuple_cat(tuple<Real>(static_cast<Real>(kept.value)), detail::part<0, N>(all),
                                    detail::part<first_extra, length_of<All>>(all));
    return cstd::make_tuple(scan_step<Scan, N, cstd::decay_t<decltype(kept)>>{scan, kept}, at,
                            detail::given_rates<Real>(detail::part<N + 1, first_extra>(all)));
  }

  template <class Real, size_t Count>
  STRIDEWISE_FN static auto joined(const cstd::type_identity_t<rate<Real>>& first,
                                   const cstd::array<rate<Real>, Count>& rest) {
    return cstd::apply([&](const auto&... each) { return batch<rate<Real>, Count + 1>{first, each...}; }, rest);
  }

  template <int... I>
  STRIDEWISE_FN static indices<0, (I + 1)...> with_before(indices<I...>) {
    return {};
  }
};

template <class Mode, int N, class By, class Scan>
constexpr auto derivative_scan(const Scan& scan) {
  using Slopes = scan_slopes<Mode, Scan, N, By>;
  constexpr unsigned turn = Slopes::is_backward ? scan_option::reversed : 0;
  return Scan::template with<((Scan::options & scan_option::reversed) ^ turn) | scan_option::exclusive>(
      linear_recurrence.of(typename Slopes::coefficients{scan}), Slopes{scan});
}

}  // namespace stridewise::detail
