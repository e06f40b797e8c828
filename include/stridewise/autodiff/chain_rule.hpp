// Derivatives of a plain functor at one point, by calling it on dual numbers.
#pragma once

#include "../functor/call.hpp"
#include "../scalar/math.hpp"

namespace stridewise {
namespace detail {

/// Whether derivatives are taken of, and by, values of this type.
template <class T>
inline constexpr bool is_smooth = cstd::is_floating_point_v<T> || is_dual<T>;

template <class Tuple>
struct smooth_in;
template <class... Ts>
struct smooth_in<tuple<Ts...>> : numbers_where<is_smooth<Ts>...> {};

/// The positions of a tuple's smooth values.
template <class Tuple>
using smooth_indices = typename smooth_in<Tuple>::type;

/// A smooth value as a dual with that slope. Any other stays as it is.
template <class T, class Rate>
STRIDEWISE_FN auto with_slope(const T& x, [[maybe_unused]] const Rate& slope) {
  if constexpr (is_smooth<T>) return dual<T>(x, slope.template as<T>());
  else return x;
}

template <class T>
STRIDEWISE_FN auto value_of(const T& x) {
  if constexpr (is_dual<T>) return x.value;
  else return x;
}

/// A functor may return a constant that is no dual.
template <class Real, class T>
STRIDEWISE_FN rate<Real> slope_of([[maybe_unused]] const T& x) {
  if constexpr (is_dual<T>) return x.slope.template as<Real>();
  else return {};
}

/// The type in which a functor sees its smooth arguments.
template <class Tuple, class = smooth_indices<Tuple>>
struct real_in : type_tag<float> {};
template <class Tuple, int First, int... Rest>
struct real_in<Tuple, indices<First, Rest...>> : type_tag<element_t<First, Tuple>> {};
template <class Tuple>
using real_t = typename real_in<Tuple>::type;

template <class Dual, class Tuple>
inline constexpr bool all_duals_are = false;
template <class Dual, class... Ts>
inline constexpr bool all_duals_are<Dual, tuple<Ts...>> = ((!is_dual<Ts> || cstd::is_same_v<Ts, Dual>) && ...);

STRIDEWISE_DETAIL_NAMES_MEMBER(derivative)

/// The slope of a result with these partial derivatives by each argument.
template <class Real, class Partials, class Duals, int... I>
STRIDEWISE_FN rate<Real> chain_rates(const Partials& partials, const Duals& arguments, indices<I...>) {
  static_assert(length_of<Partials> == length_of<Duals>,
                "Stridewise: a functor's derivative must return a partial derivative for each of its parameters, and a "
                "reducer's for each value of its term");
  rate<Real> total{};
  if constexpr (length_of<Partials> == length_of<Duals>)
    ((total = total + detail::slope_of<Real>(get<I>(arguments)) * static_cast<Real>(get<I>(partials))), ...);
  return total;
}

template <class Real, class Results, class Partials, class Duals, int... O>
STRIDEWISE_FN auto chain_each(const Results& results, const Partials& partials, const Duals& arguments, indices<O...>) {
  const auto slope = [&](const auto& of_one) {
    return detail::chain_rates<Real>(detail::as_tuple(of_one), arguments, make_indices<length_of<Duals>>{});
  };
  if constexpr (sizeof...(O) == 1) return cstd::make_tuple(detail::with_slope(get<0>(results), slope(partials)));
  else return cstd::make_tuple(detail::with_slope(get<O>(results), slope(get<O>(partials)))...);
}

STRIDEWISE_DETAIL_BEGIN_USER_CALLS

template <class F, class... Duals>
inline constexpr bool has_own_derivative =
    compiles<derivative_t, F, decltype(detail::value_of(cstd::declval<Duals>()))...>;

/// `f(duals...)` as a tuple, through the functor's own derivative if it has one.
template <class F, class... Duals>
STRIDEWISE_FN auto call_on_duals(const F& f, const tuple<Duals...>& duals) {
  constexpr bool has_duals = (is_dual<Duals> || ...);
  if constexpr (has_duals && has_own_derivative<F, Duals...>) {
    const auto values = cstd::apply([](const auto&... x) { return cstd::make_tuple(detail::value_of(x)...); }, duals);
    const auto results = detail::call_on_duals(f, values);
    const auto partials = cstd::apply([&f](const auto&... x) { return f.derivative(x...); }, values);
    using Real = decltype(get<0>(detail::select(duals, typename numbers_where<is_dual<Duals>...>::type{})).value);
    return detail::chain_each<Real>(results, partials, duals, make_indices<length_of<decltype(results)>>{});
  } else if constexpr (accepts<F, tuple<Duals...>>) {
    static_assert(!has_duals || cstd::is_final_v<F> || !names_derivative<F>(),
                  "Stridewise: a functor's derivative must be const, and take what its operator() takes; for second "
                  "derivatives it must be a template");
    return detail::as_tuple(detail::call_with(f, duals));
  } else {
    static_assert(never<F>,
                  "Stridewise: to be differentiated, a functor must be a template over the type of its floating "
                  "parameters, or have a member `derivative`");
    return tuple<>{};
  }
}

STRIDEWISE_DETAIL_END_USER_CALLS

/// An argument with a slope of 1 if it `is_seeded` and has any, and else with none.
template <class T>
STRIDEWISE_FN T with_unit_slope(T x, [[maybe_unused]] bool is_seeded) {
  if constexpr (is_dual<T>) x.slope = is_seeded && x.slope.exists ? decltype(x.slope){1, true} : decltype(x.slope){};
  return x;
}

/// Adds what an argument's slope brings to a result, whose partial derivative by it is the slope of `alone`.
template <class Result, class Argument>
STRIDEWISE_FN void add_chained([[maybe_unused]] Result& result, [[maybe_unused]] const Result& alone,
                               [[maybe_unused]] const Argument& argument) {
  if constexpr (is_dual<Result> && is_dual<Argument>) result.slope = result.slope + alone.slope.after(argument.slope);
}

/// The same as `call_on_duals`, by way of the partial derivatives. A gradient calls its functor once for each input,
/// and those calls then share all that happens within `f`.
template <class F, class... Duals, int... I, int... O>
STRIDEWISE_FN auto call_by_partials(const F& f, const tuple<Duals...>& duals, indices<I...>, indices<O...>) {
  const auto by = [&](int seeded) {
    return detail::call_on_duals(f, tuple<Duals...>(detail::with_unit_slope(get<I>(duals), I == seeded)...));
  };
  auto results = by(-1);
  const auto add = [&](const auto& alone, const auto& argument) {
    (detail::add_chained(get<O>(results), get<O>(alone), argument), ...);
  };
  (add(by(I), get<I>(duals)), ...);
  return results;
}

/// A functor that holds duals, or mixes precisions, has slopes that its arguments' do not account for.
template <class F, class... Args>
STRIDEWISE_FN auto call_within(const F& f, const tuple<Args...>& all) {
  using Real = real_t<tuple<Args...>>;
  using Results = decltype(detail::call_on_duals(f, all));
  if constexpr (cstd::is_empty_v<F> && !has_own_derivative<F, Args...> &&
                all_duals_are<Real, joined_t<Results, tuple<Args...>>>)
    return detail::call_by_partials(f, all, make_indices<sizeof...(Args)>{}, make_indices<length_of<Results>>{});
  else return detail::call_on_duals(f, all);
}

/// The smooth values as duals, of which those numbered `By` have `slopes`.
template <class Real, size_t N, class Values, int... I, int... By>
STRIDEWISE_FN auto as_duals(const Values& at, indices<I...>, indices<By...>,
                            [[maybe_unused]] const cstd::array<rate<Real>, N>& slopes) {
  batch<rate<Real>, sizeof...(I)> all{};
  [[maybe_unused]] size_t next = 0;
  ((all[By] = slopes[next++]), ...);
  return cstd::make_tuple(detail::with_slope(get<I>(at), all[I])...);
}

/// The slopes of `f`'s results numbered `Of`.
template <class Real, class F, class Duals, int... Of>
STRIDEWISE_FN batch<rate<Real>, sizeof...(Of)> slopes_at(const F& f, const Duals& duals, indices<Of...>) {
  [[maybe_unused]] const auto results = detail::call_on_duals(f, duals);
  if constexpr (length_of<decltype(results)> == 0) return {};  // it has been said why
  else return {detail::slope_of<Real>(get<Of>(results))...};
}

/// Forward mode: the slopes of `f`'s smooth results, given those of its arguments numbered `By`.
template <class Real, size_t N, class F, class Arguments, class By>
STRIDEWISE_FN auto push_forward(const F& f, const Arguments& at, By by, const cstd::array<rate<Real>, N>& slopes) {
  return detail::slopes_at<Real>(f, detail::as_duals(at, make_indices<length_of<Arguments>>{}, by, slopes),
                                 smooth_indices<tuple_result_t<F, Arguments>>{});
}

/// The slope, by argument `By`, of the sum of the smooth results times `weights`.
template <int By, class Real, size_t N, class F, class Arguments>
STRIDEWISE_FN rate<Real> weighted_slope(const F& f, const Arguments& at, const cstd::array<rate<Real>, N>& weights) {
  const auto slopes = detail::push_forward(f, at, indices<By>{}, batch<rate<Real>, 1>{rate<Real>{1, true}});
  if constexpr (N == 1) {
    return weights[0].exists ? slopes[0] * weights[0].amount : rate<Real>{};
  } else {
    // A weight's absence shows only at run time. As a predicate on one addition it is free, unlike a choice of rates.
    Real total = rate<Real>{}.addend();
    bool exists = false;
    STRIDEWISE_DETAIL_UNROLL
    for (int o = 0; o != int{N}; ++o) {
      if (slopes[o].exists && weights[o].exists) total += (slopes[o] * weights[o].amount).total();
      exists |= slopes[o].exists;
    }
    return exists ? rate<Real>{total, true} : rate<Real>{};
  }
}

/// Reverse mode: the gradients of the arguments numbered `By`, given those of the smooth results. It
/// calls `f` once for each, and the compiler keeps one copy of what the calls have in common.
template <class Real, size_t N, class F, class Arguments, int... By>
STRIDEWISE_FN batch<rate<Real>, sizeof...(By)> pull_back([[maybe_unused]] const F& f,
                                                         [[maybe_unused]] const Arguments& at, indices<By...>,
                                                         [[maybe_unused]] const cstd::array<rate<Real>, N>& gradients) {
  return {detail::weighted_slope<By>(f, at, gradients)...};
}

/// A gradient or tangent as it was given. One of several counts as absent where it is 0, which is
/// how callers leave it out, so that it does not turn another's infinite slope into NaN.
template <class Real, bool IsOneOfSeveral, class T>
STRIDEWISE_FN rate<Real> given(const T& amount) {
  return {static_cast<Real>(amount), !IsOneOfSeveral || is_dual<T> || amount != 0};
}

template <class Real, bool AreOne = false, class... Ts>
STRIDEWISE_FN batch<rate<Real>, sizeof...(Ts)> given_rates(const tuple<Ts...>& amounts) {
  return cstd::apply(
      [](const auto&... each) {
        return batch<rate<Real>, sizeof...(Ts)>{detail::given<Real, (sizeof...(Ts) > 1 && !AreOne)>(each)...};
      },
      amounts);
}

template <class Rates>
STRIDEWISE_FN auto amounts_of(const Rates& rates) {
  return cstd::apply([](const auto&... each) { return cstd::make_tuple(each.total()...); }, rates);
}

}  // namespace detail

/// `f(arguments...)`, for one functor to call another. While they are differentiated, it uses `f`'s own
/// `derivative` if there is one, which a plain call would pass by. Otherwise the gradients of all the inputs share
/// `f`'s.
template <class F, class... Args>
STRIDEWISE_FN auto call(const F& f, const Args&... arguments) {
  using namespace detail;
  const tuple<Args...> all(arguments...);
  if constexpr ((is_dual<Args> || ...)) {
    auto results = detail::call_within(f, all);
    if constexpr (is_tuple<result_t<F, plain_t<Args>...>>) return results;
    else if constexpr (length_of<decltype(results)> == 0) return real_t<tuple<Args...>>{};  // it has been said why
    else return get<0>(results);
  } else {
    return detail::call_with(f, all);
  }
}

}  // namespace stridewise
