// A verb's arguments, other than plain views and scalars.
#pragma once

#include "../kernel/gather_layout.hpp"
#include "../kernel/quantized_layout.hpp"
#include "../reducers/reducer.hpp"

namespace stridewise {

template <class T>
class view;

namespace detail {

/// Stands for a view where only its type counts.
template <class T>
struct array_of {};

template <class T>
inline constexpr bool is_view = is_instance<T, view> || is_instance<T, array_of>;

/// An `sw::scattered` of an `array_of` or of a quantised operand.
template <class Array, class Repeats>
struct scattered_of : Array {
  using repeats = Repeats;
  gather_layout target;
};

/// The same with what only the host needs to know.
template <class Array, class Repeats>
struct scattered_view;

/// The first of the two inputs that `sw::segment_of` stands for.
struct segment_number {
  segment_offsets located;
};

template <class Input>
inline constexpr bool is_segment_number = cstd::is_base_of_v<segment_number, Input>;

template <class T>
struct gathered_view;

/// Stands for one where only its type and its layout count.
template <class T>
struct gathered_of {
  gather_layout located;
};

template <class T>
inline constexpr bool is_gathered = is_instance<T, gathered_view> || is_instance<T, gathered_of>;

template <class T>
struct element_in : type_tag<void> {};
template <class T>
struct element_in<view<T>> : type_tag<T> {};
template <class T>
struct element_in<array_of<T>> : type_tag<T> {};
template <class T>
struct element_in<gathered_view<T>> : type_tag<T> {};
template <class T>
struct element_in<gathered_of<T>> : type_tag<T> {};
template <class T, class Repeats>
struct element_in<scattered_of<array_of<T>, Repeats>> : type_tag<T> {};
template <class T, class Repeats>
struct element_in<scattered_view<array_of<T>, Repeats>> : type_tag<T> {};

/// A view's element type without `const`, and void for any other argument.
template <class T>
using stored_t = cstd::remove_const_t<typename element_in<T>::type>;

struct random_input {
  random_key key;
};

template <class Input>
inline constexpr bool is_random = cstd::is_base_of_v<random_input, Input>;

/// Stands for an `sw::quantized` where only its codec and its layout count.
template <class Codec>
struct quantized_of {
  using codec = Codec;
  static constexpr bool is_read_only = false;
  quantized_layout located;
};

struct index_input {
  int64_t axis;
};

/// An element's position in C order along some axes, a bit for each.
struct position_input {
  uint32_t axes;
};

template <class Seen, class Input>
struct cast_input {
  Input input;
};

template <class Ids>
struct padded_ids {
  Ids ids;
};

template <class Ids>
struct unique_ids {
  Ids ids;
};

/// What `sw::gathered` was given, where an adapter's arrays take the place of views.
template <class Table, class Ids>
struct gathered_operand {
  Table table;
  int64_t axis;
  Ids ids;
  bool are_padded;
};

template <class Array, class Ids, class Repeats>
struct scattered_operand;

template <class Offsets>
struct segment_operand;

/// Follows a view of pairs, and holds the second one's place among the inputs or outputs.
template <class T>
struct pair_partner {};

template <class Codec, class Codes, class Scales, class TensorScale>
struct quantized_operand;

template <class Argument>
inline constexpr bool is_quantized_operand = is_instance<Argument, quantized_operand>;

template <class... Outputs>
struct output_list {
  tuple<Outputs...> items;
};

template <class Reducer, class... Views>
struct reduced_output {
  Reducer reducer;
  tuple<Views...> views;
};

template <class View>
struct per_row_operand {
  View view;
};

/// Whether `Is` holds for an argument, or for one that it wraps.
template <template <class> class Is, class Argument>
inline constexpr bool holds = Is<Argument>::value;
template <template <class> class Is, class Seen, class Input>
inline constexpr bool holds<Is, cast_input<Seen, Input>> = holds<Is, Input>;
template <template <class> class Is, class... Outputs>
inline constexpr bool holds<Is, output_list<Outputs...>> = (holds<Is, Outputs> || ...);
template <template <class> class Is, class... Outputs>
inline constexpr bool holds<Is, tuple<const Outputs&...>> = (holds<Is, Outputs> || ...);
template <template <class> class Is, class Reducer, class... Views>
inline constexpr bool holds<Is, reduced_output<Reducer, Views...>> = (holds<Is, Views> || ...);

/// Whether it reads ids or offsets.
template <class Argument>
using indexes = cstd::bool_constant<is_gathered<Argument> || is_scattered<Argument> || is_segment_number<Argument>>;

template <class Argument>
inline constexpr bool is_reduced = is_instance<Argument, reduced_output>;

template <class Argument>
inline constexpr bool is_per_row = is_instance<Argument, per_row_operand>;

template <class Argument>
const auto& without_per_row(const Argument& argument) {
  if constexpr (is_per_row<Argument>) return argument.view;
  else return argument;
}

template <class Argument>
using without_per_row_t = cstd::decay_t<decltype(detail::without_per_row(cstd::declval<Argument>()))>;

template <class Argument>
const auto& without_cast(const Argument& argument) {
  if constexpr (is_instance<Argument, cast_input>) return argument.input;
  else return argument;
}

template <class... Outputs>
tuple<const Outputs&...> each_output(const output_list<Outputs...>& list) {
  return list.items;
}

template <class Output>
tuple<const Output&> each_output(const Output& output) {
  return cstd::tie(output);
}

}  // namespace detail

/// An input that reaches the functor as `Seen`, whatever the load rules say.
template <class Seen, class Input>
detail::cast_input<Seen, Input> cast(const Input& input) {
  return {input};
}

/// Several outputs, for a functor or reducer with several results.
template <class... Outputs>
detail::output_list<Outputs...> outputs(const Outputs&... items) {
  return {detail::tuple<Outputs...>(items...)};
}

/// An operand of `rowwise` with one element for each row. As an output, it takes the functor's result at the
/// row's first element.
template <class View>
detail::per_row_operand<View> per_row(const View& view) {
  static_assert(!detail::is_quantized_operand<View> && !detail::is_gathered<View> &&
                    !detail::is_instance<View, detail::scattered_operand>,
                "Stridewise: sw::per_row takes a view, and no sw::quantized, sw::gathered or sw::scattered");
  return {view};
}

/// An output of `elementwise` or `rowwise` that is reduced over the axes along which its view would broadcast.
/// A reducer with several results takes a view for each.
template <class Reducer, class... Views>
detail::reduced_output<Reducer, Views...> reduced(const Reducer& reducer, const Views&... views) {
  static_assert(detail::is_reducer<Reducer> && sizeof...(Views) > 0,
                "Stridewise: sw::reduced takes a reducer, then its views");
  return {reducer, detail::tuple<Views...>(views...)};
}

}  // namespace stridewise
