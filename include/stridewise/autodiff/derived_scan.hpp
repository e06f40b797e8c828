// The derivatives of a scan whose result is a function of the one before and a term. Slopes pass along such a scan as
// a linear recurrence does, so each derivative is a scan of that, between two functors.
#pragma once

#include "../reducers/running.hpp"
#include "derived.hpp"
#include "scan_steps.hpp"

namespace stridewise::detail {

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
///
/// A product's slopes may be out of range, so its multiplication is left out. The first parameter is then the leaf's
/// result that the scan gives, and the first result is the term.
template <class Scan, int N, class Kept>
struct scan_step {
  static constexpr bool is_exclusive = (Scan::options & scan_option::exclusive) != 0;
  static constexpr bool is_product = is_instance<Kept, before_product>;
  const Scan& scan;
  Kept kept;

  template <class T, class... Args>
  STRIDEWISE_FN auto operator()(const T& before, const Args&... arguments) const {
    const tuple<Args...> all(arguments...);
    const auto terms = term_of(scan.inner, detail::part<0, N>(all));
    if constexpr (is_product) {
      const auto term = static_cast<T>(get<0>(terms));
      const auto factor = decltype(kept.product())::from(static_cast<decltype(kept.value())>(detail::value_of(term)));
      return with_results(term, is_exclusive ? before : detail::moved_to(before, (kept.product() * factor).rounded()),
                          all);
    } else if constexpr (cstd::is_integral_v<decltype(kept.value())>) {  // which has no slope
      return with_results(before, is_exclusive ? kept.value() : after(kept.value(), terms), all);
    } else {
      const T next = after(before, terms);
      return with_results(next, is_exclusive ? before : next, all);
    }
  }

 private:
  template <class T, class Terms>
  STRIDEWISE_FN T after(const T& before, const Terms& terms) const {
    const auto advance = [&](const auto&... term) {
      return detail::advance(detail::leaf_within(scan.inner), kept, before, static_cast<T>(term)...);
    };
    return cstd::apply(advance, terms);
  }

  template <class First, class T, class All>
  STRIDEWISE_FN auto with_results(const First& first, const T& of_leaf, const All& all) const {
    const auto results = results_of(scan.inner, of_leaf, all);
    if constexpr (cstd::is_same_v<decltype(Scan::after), as_they_are>)
      return cstd::tuple_cat(tuple<First>(first), results);
    else
      return cstd::tuple_cat(tuple<First>(first),
                             after_results(scan.after, cstd::tuple_cat(results, detail::part<0, N>(all))));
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
      const Real offset = offset_of<Real>(step, at, rates);
      if constexpr (decltype(step)::is_product) {
        const auto factor = scaled_number<Real>::from(get<0>(cstd::apply(step, at)));
        return cstd::make_tuple(factor, scaled_offset(step, factor, offset));
      } else {
        const auto slopes = detail::push_forward(step, at, indices<0>{}, batch<rate<Real>, 1>{rate<Real>{1, true}});
        return tuple<Real, Real>(slopes[0].total(), offset);
      }
    }
  };

  template <class Carried, class... Args>
  STRIDEWISE_FN auto operator()(const Carried& carried, const Args&... arguments) const {
    const auto [step, at, rates] = take_apart(scan, tuple<Args...>(arguments...));
    using Real = element_t<0, cstd::decay_t<decltype(at)>>;
    const auto all = joined(detail::given<Real, true>(first_rate<Real>(carried, step, at, rates)), rates);
    if constexpr (is_backward) {
      return detail::amounts_of(detail::pull_back(step, at, shifted<1>(By{}), all));
    } else {
      const auto tangents = detail::amounts_of(detail::push_forward(step, at, with_before(By{}), all));
      return detail::part<1, length_of<decltype(tangents)>>(tangents);
    }
  }

  /// What a step's own rates bring: the gradient of its first parameter, or the tangent of its first result.
  template <class Real, class Step, class At, class Rates>
  STRIDEWISE_FN static Real offset_of(const Step& step, const At& at, const Rates& rates) {
    if constexpr (is_backward) return detail::pull_back(step, at, indices<0>{}, joined({}, rates))[0].total();
    else return detail::push_forward(step, at, shifted<1>(By{}), rates)[0].total();
  }

  /// The same through a product's multiplication.
  template <class Step, class Real>
  STRIDEWISE_FN static scaled_number<Real> scaled_offset(const Step& step, const scaled_number<Real>& factor,
                                                         Real offset) {
    const auto own = scaled_number<Real>::from(offset);
    if constexpr (!is_backward) return times(own, step.kept.product());
    else return Step::is_exclusive ? own : times(own, factor);
  }

  /// The gradient of a step's first result, or the tangent of its first parameter.
  template <class Real, class Carried, class Step, class At, class Rates>
  STRIDEWISE_FN static auto first_rate(const Carried& carried, [[maybe_unused]] const Step& step,
                                       [[maybe_unused]] const At& at, [[maybe_unused]] const Rates& rates) {
    if constexpr (!Step::is_product) {
      return carried;
    } else {
      const auto own = Carried::from(Step::is_exclusive ? 0 : offset_of<Real>(step, at, rates));
      if constexpr (is_backward) {
        return times(carried + own, step.kept.product()).rounded();
      } else {
        const auto factor = Carried::from(Step::is_exclusive ? 1 : get<0>(cstd::apply(step, at)));
        return (times(carried, factor) + times(own, step.kept.product())).rounded();
      }
    }
  }

  /// A rate of 0 is none, whatever it is multiplied by.
  template <class Scaled>
  STRIDEWISE_FN static Scaled times(const Scaled& rate, const Scaled& factor) {
    return rate.is_zero() ? rate : rate * factor;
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
    const auto at = cstd::tuple_cat(tuple<Real>(static_cast<Real>(kept.value())), detail::part<0, N>(all),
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
