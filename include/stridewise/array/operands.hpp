// The operands other than plain views and scalars.
#pragma once

#include "../functor/reducer.hpp"
#include "any_view.hpp"
#include "random_bits.hpp"

namespace stridewise {
namespace detail {

struct index_input {
  int64_t axis;
};

/// An element's position in C order along some axes, a bit for each.
struct position_input {
  uint32_t axes;
};

/// A view whose extent is 1 along the rows.
template <class View>
struct uniform_input {
  View view;
};

template <class Seen, class Input>
struct cast_input {
  Input input;
};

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

}  // namespace detail

/// An input: the element's int64 position along one axis of the broadcast shape.
inline detail::index_input index(detail::integer axis) {
  return {axis.value};
}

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
