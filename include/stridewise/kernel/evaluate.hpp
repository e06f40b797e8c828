// A mapping at N neighbouring positions, in three steps: fetch, evaluate, store.
// Fetching only issues loads, so a thread that fetches several packs has them all in flight.
#pragma once

#include "gather_layout.hpp"
#include "pack.hpp"
#include "quantized_layout.hpp"

namespace stridewise::detail {

/// One input on its way from memory. After `draw` and `settle`, `[j]` is what the functor sees.
template <class Operand, int N>
struct fetched;

struct fetch_steps {
  STRIDEWISE_FN void draw() {}                      // computes it, while the other inputs' loads are in flight
  STRIDEWISE_FN void settle() {}                    // arranges what was loaded
  STRIDEWISE_FN void check(int /*input*/) const {}  // stops the kernel if it could not be read
};

template <class Stored, class Seen, int N>
struct fetched<array_input<Stored, Seen>, N> : fetch_steps {
  // Only one of these is loaded. Left undefined, the other would hold its registers for the whole kernel.
  pack<Stored, N> many{};
  pack<Stored, 1> one{};
  bool is_broadcast;

  template <class Memory, class Int>
  STRIDEWISE_FN fetched(array_input<Stored, Seen>, const Memory& memory, int k, Int offset)
      : is_broadcast(memory.step(k) == 0) {
    if (is_broadcast) one.load(memory.address(k, offset));
    else many.load(memory.address(k, offset));
  }

  STRIDEWISE_FN void settle() {  // NOLINT(bugprone-derived-method-shadowing-base-method)
    if (is_broadcast) many.fill(one);
  }

  STRIDEWISE_FN Seen operator[](int j) const { return stridewise::convert<Seen>(many[j]); }
};

template <class Stored, class Seen>
struct fetched<array_input<Stored, Seen>, 1> : fetch_steps {
  Stored value;

  template <class Memory, class Int>
  STRIDEWISE_FN fetched(array_input<Stored, Seen>, const Memory& memory, int k, Int offset)
      : value(*reinterpret_cast<const Stored*>(memory.address(k, offset))) {}

  STRIDEWISE_FN Seen operator[](int) const { return stridewise::convert<Seen>(value); }
};

template <class Stored, class Seen, int N>
struct fetched<uniform_input<Stored, Seen>, N> : fetched<array_input<Stored, Seen>, 1> {
  using fetched<array_input<Stored, Seen>, 1>::fetched;
};

template <class Seen, int N>
struct fetched<scalar_input<Seen>, N> : fetch_steps {
  Seen value;

  template <class Memory, class Int>
  STRIDEWISE_FN fetched(const scalar_input<Seen>& input, const Memory&, int, Int) : value(input.value) {}

  STRIDEWISE_FN Seen operator[](int) const { return value; }
};

template <class Seen, int N>
struct fetched<partner_input<Seen>, N> : fetch_steps {
  template <class Memory, class Int>
  STRIDEWISE_FN fetched(partner_input<Seen>, const Memory&, int, Int) {}
};

template <class Seen, int N>
struct fetched<counter_input<Seen>, N> : fetch_steps {
  int64_t first;
  int64_t step;

  template <class Memory, class Int>
  STRIDEWISE_FN fetched(counter_input<Seen>, const Memory& memory, int k, Int offset)
      : first(memory.count(k, offset)), step(memory.step(k)) {}

  STRIDEWISE_FN Seen operator[](int j) const { return stridewise::convert<Seen>(first + j * step); }
};

template <int I, class Input>
struct numbered : Input {
  using Input::Input;
};

/// All the inputs of a mapping, on their way from memory.
template <class Map, int N, template <class, int> class Fetched = fetched, class = make_indices<Map::input_count>,
          class = make_indices<N>>
struct fetched_inputs;

template <class Map, int N, template <class, int> class Fetched, int... I, int... J>
struct fetched_inputs<Map, N, Fetched, indices<I...>, indices<J...>>
    : numbered<I, Fetched<element_t<I, decltype(Map::inputs)>, N>>... {
  template <int Input>
  using input = numbered<Input, Fetched<element_t<Input, decltype(Map::inputs)>, N>>;

  template <class Memory, class Offsets>
  STRIDEWISE_FN fetched_inputs([[maybe_unused]] const Map& map, [[maybe_unused]] const Memory& memory,
                               [[maybe_unused]] const Offsets& at)
      : input<I>(get<I>(map.inputs), memory, Map::first_input + I, at[Map::first_input + I])... {}

  STRIDEWISE_FN batch<results_t<Map>, N> evaluate(const Map& map) {
    (input<I>::draw(), ...);
    (input<I>::settle(), ...);
    (input<I>::check(I), ...);
    return {detail::as_tuple(detail::call_with(map.f, arguments(J)))...};
  }

 private:
  STRIDEWISE_FN typename Map::arguments arguments([[maybe_unused]] int j) const {
    return typename Map::arguments(argument<I>(j)...);
  }

  template <int Input>
  STRIDEWISE_FN auto argument(int j) const {
    using Operand = element_t<Input, decltype(Map::inputs)>;
    if constexpr (is_instance<Operand, partner_input>) return input<Input - 1>::operator[](j).second;
    else if constexpr (is_pair<typename Operand::seen>) return input<Input>::operator[](j).first;
    else return input<Input>::operator[](j);
  }
};

template <class Inputs, class Map, class Memory, class Places, int... U>
STRIDEWISE_FN batch<Inputs, sizeof...(U)> fetch(const Map& map, const Memory& memory, const Places& at, indices<U...>) {
  return {Inputs(map, memory, at[U])...};
}

/// Starts loading the packs at each of several places.
template <int N, template <class, int> class Fetched = fetched, class Map, class Memory, class Offsets, size_t U>
STRIDEWISE_FN auto fetch(const Map& map, const Memory& memory, const cstd::array<Offsets, U>& at) {
  return detail::fetch<fetched_inputs<Map, N, Fetched>>(map, memory, at, make_indices<U>{});
}

/// The first two steps at once, where nothing is to overlap the loads.
template <int N = 1, class Map, class Memory, class Offsets>
STRIDEWISE_FN batch<results_t<Map>, N> evaluate_at(const Map& map, const Memory& memory, const Offsets& at) {
  return fetched_inputs<Map, N>(map, memory, at).evaluate(map);
}

/// It leaves out the quantised outputs.
template <int O = 0, class Map, class Memory, class Offsets, class Results>
STRIDEWISE_FN void store([[maybe_unused]] const Map& map, const Memory& memory, const Offsets& at,
                         const Results& results) {
#ifdef __CUDA_ARCH__
  // An output may take the place of an input of another type, whose load another result could still be waiting for.
  if constexpr (O == 0 && Map::output_count > 0 && length_of<Results> == 1 && length_of<element_t<0, Results>> != 1)
    asm volatile("" ::: "memory");
#endif
  if constexpr (O < Map::output_count) {
    using operand_type = element_t<O, typename Map::output_types>;
    [[maybe_unused]] constexpr int k = Map::first_output + O;
    if constexpr (!cstd::is_void_v<typename operand_type::stored>)
      detail::store_pack<typename operand_type::stored, operand_type::result>(memory.address(k, at[k]), results);
    else if constexpr (!is_quantized<operand_type>)  // in scatter.hpp
      scatter(operand_type{}, map.targets[O], memory.data(k), memory.count(k, at[k]), memory.step(k), results);
    detail::store<O + 1>(map, memory, at, results);
  }
}

/// All three steps for single elements, at several places.
template <class Map, class Memory, class Offsets, size_t U>
STRIDEWISE_FN void map_elements(const Map& map, const Memory& memory, const cstd::array<Offsets, U>& at) {
  auto inputs = detail::fetch<1>(map, memory, at);
  STRIDEWISE_DETAIL_UNROLL
  for (size_t u = 0; u < U; ++u) detail::store(map, memory, at[u], inputs[u].evaluate(map));
}

}  // namespace stridewise::detail
