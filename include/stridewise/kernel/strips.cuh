// The kernel for rows that are not innermost. A thread keeps to a strip that is one pack wide, and steps along the
// rows. So it reads each row's results once, and what the functor works out from those stays in registers.
#pragma once

#include "reduce.cuh"
#include "row_mapping.hpp"

namespace stridewise::detail {

template <int N, class Map, class Records, class = make_indices<Map::input_count>>
class strip;

template <int N, class Map, class Records, int... I>
class strip<N, Map, Records, indices<I...>> {
  using Offsets = offsets<Records::size>;

 public:
  __device__ strip(const Map& map, const strip_params& p, const Records& operands, const batch<Offsets, N>& columns)
      : f_(map.f),
        p_(p),
        operands_(operands),
        top_(columns[0]),
        inputs_(detail::of_columns(get<I>(map.inputs), Map::first_input + I, operands, columns)...) {}

  /// Takes the steps `first`, `first + lanes`, ... `U` of them, and gives `add` their results and their places.
  template <int U, class Add>
  __device__ void take(uint32_t first, const Add& add) const {
    const auto at = detail::tabulate<U>([&](int u) { return place(first + u * p_.block_layout.lanes); });
    [[maybe_unused]] auto packs = cstd::make_tuple(read(get<I>(inputs_), Map::first_input + I, at)...);
    // Few threads fit an SM, and have no registers for more loads in flight. So L2 gets those of two turns ahead.
    const uint32_t ahead = first + 2 * p_.splits * U * p_.block_layout.lanes;
    if (U > 1 && ahead + (U - 1) * p_.block_layout.lanes < p_.step_count)
      (prefetch<U>(get<I>(inputs_), get<I>(packs), Map::first_input + I, ahead), ...);
    const auto terms = detail::tabulate<U>([&](int u) {
      auto inputs = cstd::make_tuple(get<I>(packs)[u]...);
      using Step = mapping<const decltype(Map::f)&, typename Map::output_types, decltype(inputs)>;
      const Step step{f_, inputs};
      const auto results = detail::evaluate_at<N>(step, operands_, at[u]);
      if (detail::writes<Map>(operands_)) detail::store(step, operands_, at[u], results);
      return results;
    });
    add(terms, at);
  }

 private:
  __device__ Offsets place(uint32_t step) const {
    Offsets at = top_;
    for (int k = 0; k < Records::size; ++k) at[k] += int64_t{static_cast<int32_t>(step)} * operands_[k].stride;
    return at;
  }

  /// One branch serves all the steps. Packs may be narrow, and a choice for each would tell.
  template <class Input, size_t U>
  __device__ auto read([[maybe_unused]] const Input& input, [[maybe_unused]] int k,
                       [[maybe_unused]] const cstd::array<Offsets, U>& at) const {
    if constexpr (is_instance<Input, array_input>) {
      using Stored = typename Input::stored;
      batch<held_input<typename Input::seen, pack<Stored, N>>, U> held;
      if (operands_.step(k) != 0) {
        for (size_t u = 0; u < U; ++u) held[u].values.load(operands_.address(k, at[u][k]));
      } else {
        pack<Stored, 1> one[U];
        for (size_t u = 0; u < U; ++u) one[u].load(operands_.address(k, at[u][k]));
        for (size_t u = 0; u < U; ++u) held[u].values.fill(one[u]);
      }
      return held;
    } else {
      return detail::tabulate<U>([&](int) { return input; });
    }
  }

  /// A stage's pass has all the inputs, though its terms may need few.
  template <int U, class Input, class Held>
  __device__ void prefetch(const Input&, [[maybe_unused]] Held& held, [[maybe_unused]] int k,
                           [[maybe_unused]] uint32_t first) const {
    if constexpr (is_instance<Input, array_input>) {
      if (operands_[k].stride == 0) return;
      for (int u = 0; u < U; ++u)
        prefetch_to_l2(operands_.address(k, place(first + u * p_.block_layout.lanes)[k]),
                       held[u].values.first_register());
    }
  }

  const decltype(Map::f)& f_;
  const strip_params& p_;
  const Records& operands_;
  Offsets top_;
  tuple<decltype(detail::of_columns(cstd::declval<element_t<I, decltype(Map::inputs)>>(), 0, cstd::declval<Records>(),
                                    batch<Offsets, N>{}))...>
      inputs_;
};

/// A map, or a reduction with a state for each column.
template <int N, int U, class Call, class Records>
__global__ void __launch_bounds__(max_threads, 2)
    walk_strips(const __grid_constant__ Call call, const __grid_constant__ strip_params p,
                const __grid_constant__ Records operands) {
  using Map = map_of<Call>;
  constexpr int K = Records::size;
  const auto& bound = call.bound();
  const thread_coord me(p.block_layout);
  const uint32_t lanes = p.block_layout.lanes;
  uint32_t split = p.is_reversed ? gridDim.x - 1 - blockIdx.x : blockIdx.x;
  const uint32_t first = (p.groups.pop_digit(split) * p.block_layout.width + me.result()) * N;
  const bool has_strip = me.is_taken() && first < p.column_count;
  const auto columns =
      p.columns.locate<K>(operands, detail::tabulate<N>([&](int j) { return first + j; }), offsets<K>{});
  await_predecessor(p.partials != nullptr);

  const auto walk = [&](const auto& add) {
    if (!has_strip) return;
    const strip<N, Map, Records> own(bound.map, p, operands, columns);
    uint32_t next = split * U * lanes + me.lane();
    STRIDEWISE_DETAIL_ROLLED
    for (; next + (U - 1) * lanes < p.step_count; next += p.splits * U * lanes) own.template take<U>(next, add);
    STRIDEWISE_DETAIL_ROLLED
    for (; next < p.step_count; next += lanes) own.template take<1>(next, add);
  };

  if constexpr (cstd::is_same_v<typename bound_t<Call>::reducer_type, no_reducer>) {
    walk([](const auto&, const auto&) {});
  } else {
    auto states = detail::tabulate<N>([&](int) { return bound.reducer.identity(); });
    walk([&](const auto& terms, const auto& at) {
      detail::add_to_columns<position_counter<Map>>(bound.reducer, states, terms, operands, at);
    });
    me.merge(bound.reducer, states);
    if (!has_strip || me.lane() > 0) return;
    // The states move to the front in turn, so that there is one copy of the code that finishes them.
    STRIDEWISE_DETAIL_ROLLED
    for (uint32_t column = first; column < first + N; ++column) {
      const batch<state_in<Call>, 1> state{states[0]};
      if (p.partials) static_cast<state_in<Call>*>(p.partials)[uint64_t{split} * p.column_count + column] = state[0];
      else detail::emit(bound.reducer, state, p.step_count, operands, p.columns.locate(operands, column));
      STRIDEWISE_DETAIL_UNROLL
      for (int j = 1; j < N; ++j) states[j - 1] = states[j];
    }
  }
}

}  // namespace stridewise::detail
