// A scan: a reducer that gives its results at every term.
#pragma once

#include "binder.hpp"

namespace stridewise {
namespace detail {

struct scan_option {
  static constexpr unsigned exclusive = 1;
  static constexpr unsigned reversed = 2;
};

/// What a scan of a plain reducer does with its results.
struct as_they_are {};

/// `After` takes the running results, and then the inputs. A scan stays outermost when it is composed.
template <class Reducer, class After, unsigned Options>
struct running_reducer : composable<running_reducer<Reducer, After, Options>> {
  static constexpr unsigned options = Options;
  Reducer inner;
  After after;

  // NOLINTBEGIN(bugprone-derived-method-shadowing-base-method)
  template <class F>
  constexpr auto of(F f) const {
    return with<Options>(inner.of(f), after);
  }

  template <class G, class... Inputs>
  constexpr auto then(G g, [[maybe_unused]] const Inputs&... inputs) const {
    if constexpr (cstd::is_same_v<After, as_they_are>) {
      return with<Options>(inner.then(g, inputs...), after);
    } else {
      static_assert(sizeof...(Inputs) == 0, "Stridewise: a row functor's .then takes no inputs; give them to the call");
      return with<Options>(inner, followed<After, G>{after, g});
    }
  }

  constexpr auto with_count() const { return with<Options>(inner.with_count(), after); }
  // NOLINTEND(bugprone-derived-method-shadowing-base-method)

  /// It goes from the last term of each row to the first.
  constexpr auto reversed() const { return with<Options ^ scan_option::reversed>(inner, after); }

  template <unsigned Own, class Other, class OtherAfter>
  static constexpr running_reducer<Other, OtherAfter, Own> with(const Other& other, const OtherAfter& other_after) {
    return {{}, other, other_after};
  }
};

template <class Reducer, class After, unsigned Options>
inline constexpr bool is_scan<running_reducer<Reducer, After, Options>> = true;

/// `Save` gives one more result from the state before each term, unless it is void.
template <class Inner, class Arguments, class After, unsigned Options, class Save>
struct bound_scan : Inner {
  using typename Inner::state;
  static constexpr unsigned scan_options = Options;
  After after;

  /// Takes in the term at a position of its row, and gives the results there.
  template <class Extras>
  STRIDEWISE_FN auto step(state& s, const Arguments& item, int64_t position, const Extras& extras) const {
    constexpr bool is_exclusive = (Options & scan_option::exclusive) != 0;
    const state before = s;
    s = Inner::add(s, batch<Arguments, 1>{item}, {position, 1});
    const auto results = apply_after(Inner::finish(is_exclusive ? before : s, position + !is_exclusive, extras), item);
    if constexpr (cstd::is_void_v<Save>) return results;
    else return cstd::tuple_cat(results, cstd::make_tuple(Save{}(*this, before, position)));
  }

  /// Only its type is asked for.
  template <class Extras>
  STRIDEWISE_FN auto finish(state s, int64_t count, const Extras& extras) const
      -> decltype(step(s, cstd::declval<Arguments>(), count, extras));

 private:
  template <class Results>
  STRIDEWISE_FN auto apply_after(const Results& results, [[maybe_unused]] const Arguments& item) const {
    if constexpr (cstd::is_same_v<After, as_they_are>) {
      return results;
    } else if constexpr (accepts<After, joined_t<Results, Arguments>>) {
      return detail::as_tuple(detail::call_with(after, cstd::tuple_cat(results, item)));
    } else {
      static_assert(never<After>,
                    "Stridewise: a row functor's const operator() takes each result of its reducer, then each input");
      return results;
    }
  }
};

template <class Reducer>
using scan_options_t = decltype(Reducer::scan_options);

template <class Accumulation, class Arguments, class Save = void, class Reducer, class After, unsigned Options>
STRIDEWISE_FN constexpr auto bind_scan(const running_reducer<Reducer, After, Options>& scan) {
  auto inner = reducer_binder<typename Accumulation::in_order, Arguments>::make(scan.inner);
  return bound_scan<decltype(inner), Arguments, After, Options, Save>{inner, scan.after};
}

}  // namespace detail

/// A scan of a reducer, or of a row functor with one stage, whose `operator()` then sees the results so far.
/// `sw::scan` makes one of what it is given, and an operator takes one in place of a reducer.
template <class F>
constexpr auto running(const F& f) {
  using namespace detail;
  if constexpr (is_instance<F, saving_reducer>) {
    return saving_reducer<decltype(stridewise::running(f.inner))>{{}, stridewise::running(f.inner)};
  } else if constexpr (is_instance<F, saving_row>) {
    return saving_reducer<decltype(stridewise::running(f.f))>{{}, stridewise::running(f.f)};
  } else if constexpr (is_instance<F, derived>) {
    return f.of_other(stridewise::running(f.f));
  } else if constexpr (is_scan<F>) {
    return f;
  } else if constexpr (is_reducer<F>) {
    return running_reducer<F, as_they_are, 0>{{}, f, {}};
  } else if constexpr (compiles<reducer_t, F>) {
    static_assert(stage_count<F> == 1, "Stridewise: a scan's row functor has one stage");
    const auto inner = get<0>(detail::stages_of(f)).of(row_term<F, 0>{f});
    return running_reducer<cstd::decay_t<decltype(inner)>, F, 0>{{}, inner, f};
  } else {
    static_assert(never<F>, "Stridewise: a scan takes a reducer, or a functor with a member `reducer`");
    return running_reducer<refused_reducer, as_they_are, 0>{};
  }
}

/// The same, where result i is of the terms before i. So the first is the reducer's identity, finished.
template <class F>
constexpr auto exclusive(const F& f) {
  const auto scan = stridewise::running(f);
  using Scan = decltype(scan);
  return Scan::template with<Scan::options | detail::scan_option::exclusive>(scan.inner, scan.after);
}

}  // namespace stridewise
