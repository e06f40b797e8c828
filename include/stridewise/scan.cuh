// sw::scan: a reducer's results at every term of each row.
#pragma once

#include "reduce.cuh"
#include "reducers/recurrence.hpp"

namespace stridewise {

/// Result i of a row is that of `f` over its terms 0 to i. A row is the positions along `along` in C order, or one of
/// `sw::segments`. `f` is a reducer, a row functor with one stage, or an `sw::exclusive` of either.
template <class F, class Axes, class Outputs, class... Inputs>
void scan(const context& where, const F& f, const Axes& along, const Outputs& outputs, const Inputs&... inputs) {
  stridewise::reduce(where, stridewise::running(f), along, outputs, inputs...);
}

template <class F, class Axes, class Outputs, class... Inputs>
void scan(host_t where, const F& f, const Axes& along, const Outputs& outputs, const Inputs&... inputs) {
  stridewise::reduce(where, stridewise::running(f), along, outputs, inputs...);
}

template <class F, class Axes, class Outputs, class... Inputs>
[[nodiscard]] explanation scan(const explain_t& where, const F& f, const Axes& along, const Outputs& outputs,
                               const Inputs&... inputs) {
  return stridewise::reduce(where, stridewise::running(f), along, outputs, inputs...);
}

}  // namespace stridewise
