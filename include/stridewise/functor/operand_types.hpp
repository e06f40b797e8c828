// An operand as a kernel knows it at compile time: what is stored, and what the functor sees.
#pragma once

#include "../scalar/element_pair.hpp"
#include "call.hpp"

namespace stridewise::detail {

/// An input in memory.
template <class Stored, class Seen>
struct array_input {
  using stored = Stored;
  using seen = Seen;
};

/// An input in memory that is the same along a row, and so along a pack. What a functor works out
/// from it alone is worked out once for them.
template <class Stored, class Seen>
struct uniform_input : array_input<Stored, Seen> {};

/// A scalar, which travels in the kernel's parameters.
template <class Seen>
struct scalar_input {
  using stored = void;
  using seen = Seen;
  Seen value;
};

/// The second of a pair. The input before this one loads both, and is itself the first.
template <class Seen>
struct partner_input {
  using stored = void;
  using seen = Seen;
};

/// `sw::index`. It has strides like any operand, and its offset is its value.
template <class Seen>
struct counter_input {
  using stored = void;
  using seen = Seen;
};

/// A number in the kernel's parameters, or one of those in memory.
struct key_word {
  uint64_t value;  // with an address, the bits of the counter that say which
  const uint64_t* address;
};

struct random_key {
  key_word seed;
  key_word offset;
  uint64_t first_count;
  uint32_t shift;  // the counter's low bits choose among several keys, and the rest is the position
};

/// `sw::random_bits`. Like an index it has strides, and its offset is a counter.
template <class Seen>
struct philox_input {
  using stored = void;
  using seen = Seen;
  random_key key;
};

/// An output, which takes element `Result` of a tuple of results, and the next too if it stores pairs.
template <int Result, class Stored>
struct array_output {
  using stored = Stored;
  static constexpr int result = Result;
};

template <class Stored, class Seen>
struct gathered_input;
struct gather_layout;
struct no_targets {};

// How a scattered output's ids may repeat.
struct unique_rows {};   // they never do
struct last_rows {};     // and the last one wins
struct reduced_rows {};  // and their terms are reduced

template <class T>
using repeats_t = typename T::repeats;

/// Of an output, or of a verb's argument.
template <class T>
inline constexpr bool is_scattered = compiles<repeats_t, T>;

/// What a kernel does at each position. Its outputs, then its inputs, are the operands from number `First` on.
template <class F, class Outputs, class Inputs, int First = 0>
struct mapping;

template <class F, class... Outputs, class... Inputs, int First>
struct mapping<F, tuple<Outputs...>, tuple<Inputs...>, First> {
  using output_types = tuple<Outputs...>;
  using arguments = tuple<unpaired_t<typename Inputs::seen>...>;
  static constexpr int output_count = sizeof...(Outputs);
  static constexpr int input_count = sizeof...(Inputs);
  static constexpr int first_output = First;
  static constexpr int first_input = First + output_count;
  static constexpr int end = first_input + input_count;
  static constexpr bool has_uniform_inputs = (is_instance<Inputs, uniform_input> || ...);
  static constexpr bool gathers = (is_instance<Inputs, gathered_input> || ...);
  static constexpr bool scatters = First == 0 && (is_scattered<Outputs> || ...);

  template <int K>
  using operand_type = element_t<K - First, tuple<Outputs..., Inputs...>>;

  /// The type that operand `K` has in memory, or void.
  template <int K>
  using stored = typename operand_type<K>::stored;

  F f;
  tuple<Inputs...> inputs;
  cstd::conditional_t<scatters, batch<gather_layout, output_count>, no_targets> targets{};  // of the scattered outputs
};

/// The function of a plain reduction, whose reducer sees the inputs themselves.
struct pass_through {
  template <class... Ts>
  STRIDEWISE_FN tuple<Ts...> operator()(const Ts&... values) const {
    return tuple<Ts...>(values...);
  }
};

/// The tuple that a mapping gives at each position.
template <class Map>
using results_t = tuple_result_t<decltype(Map::f), typename Map::arguments>;

}  // namespace stridewise::detail
