// Follows positions from a reducer to its results, so that a call can refuse an output that is too narrow for them.
#pragma once

#include "running.hpp"

namespace stridewise::detail {

struct given_positions {
  uint64_t results = 0;  // a bit for each that is a position, if it is an int64_t
  int64_t per_term = 1;  // more where a term's values are pooled

  /// A function that is given a position may return it anywhere.
  constexpr given_positions through_function() const { return {results == 0 ? 0 : ~uint64_t{0}, per_term}; }

  constexpr given_positions pooled(int64_t values) const { return {results, per_term * values}; }

  /// Of these `count` results, and then the next ones.
  constexpr given_positions before(int count, const given_positions& next) const {
    return {(results & ((uint64_t{1} << count) - 1)) | next.results << count,
            per_term < next.per_term ? next.per_term : per_term};
  }
};

/// Of a bound reducer, whose `.then` takes `Extras`.
template <class Bound, class Extras = tuple<>>
inline constexpr given_positions positions_of{};

template <class Leaf, class T, class Extras>
inline constexpr given_positions positions_of<bound_leaf<Leaf, T>, Extras>{Leaf::gives_positions ? ~uint64_t{0} : 0};

template <class Inner, class F, class Extras>
inline constexpr given_positions positions_of<bound_of<Inner, F>, Extras> = positions_of<Inner, Extras>;

template <class Inner, class Extras>
inline constexpr given_positions positions_of<bound_counted<Inner>, Extras> = positions_of<Inner, Extras>;

template <class Inner, class Extras>
inline constexpr given_positions positions_of<bound_saving<Inner>, Extras> = positions_of<Inner, Extras>;

template <class Inner, int K, class Extras>
inline constexpr given_positions positions_of<bound_pooling<Inner, K>, Extras> = positions_of<Inner, Extras>.pooled(K);

template <class Inner, class G, int... Extra, class Extras>
inline constexpr given_positions positions_of<bound_then<Inner, G, Extra...>, Extras> =
    positions_of<Inner, Extras>.through_function();

template <class First, class Second, class Extras>
inline constexpr given_positions positions_of<bound_pair<First, Second>, Extras> =
    positions_of<First, Extras>.before(length_of<finished_t<First, Extras>>, positions_of<Second, Extras>);

template <class Inner, class Arguments, class After, unsigned Options, class Save, class Extras>
inline constexpr given_positions positions_of<bound_scan<Inner, Arguments, After, Options, Save>, Extras> =
    cstd::is_same_v<After, as_they_are> ? positions_of<Inner, Extras> : positions_of<Inner, Extras>.through_function();

/// Of the row functor that has these stages.
template <class First, class... Rest>
inline constexpr given_positions positions_of<bound_stages<First, Rest...>, tuple<>> =
    positions_of<First>.through_function().before(1, positions_of<bound_stages<Rest...>>).through_function();

/// An element of that type holds every position below 2 to this power. It is 0 if no position is too great for it.
template <class Stored>
STRIDEWISE_FN constexpr int position_bits() {
  if constexpr (cstd::is_integral_v<Stored>) return sizeof(Stored) < 8 ? cstd::numeric_limits<Stored>::digits : 0;
  else if constexpr (is_float8<Stored>) return cstd::is_same_v<Stored, __nv_fp8_e4m3> ? 4 : 3;
  else if constexpr (is_narrow_float<Stored>) return cstd::is_same_v<Stored, __half> ? 11 : 8;
  else return is_number<Stored> && !has_double_precision<Stored> ? 24 : 0;
}

/// The same for an output that takes that one of the `Results`. It is 0 if that is no position.
template <class Results, int Result, class Stored>
STRIDEWISE_FN constexpr int position_bits(uint64_t positions) {
  if constexpr (Result >= length_of<Results>) return 0;  // it has been said why
  else
    return cstd::is_same_v<element_t<Result, Results>, int64_t> && (positions >> Result & 1) != 0
               ? position_bits<Stored>()
               : 0;
}

}  // namespace stridewise::detail
