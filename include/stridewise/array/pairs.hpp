// sw::pairs, and the two forms that it takes in a call. Where every pair is adjacent and aligned, it is one element of
// twice the size. Otherwise it is split into two views with a step of 2, for kernels that take single elements.
#pragma once

#include <optional>

#include "list.hpp"

namespace stridewise {
namespace detail {

template <class View>
struct paired {
  View view;
};

template <class View>
inline constexpr bool is_list<paired<View>> = is_list<View>;

template <class Argument>
inline constexpr bool has_pairs = is_instance<Argument, paired>;
template <class View, class... Parts>
inline constexpr bool has_pairs<scattered_operand<paired<View>, Parts...>> = true;
template <class Seen, class Input>
inline constexpr bool has_pairs<cast_input<Seen, Input>> = has_pairs<Input>;
template <class View>
inline constexpr bool has_pairs<per_row_operand<View>> = has_pairs<View>;
template <class Reducer, class... Views>
inline constexpr bool has_pairs<reduced_output<Reducer, Views...>> =
    sizeof...(Views) > 0 && (is_instance<Views, paired> && ...);
template <class... Outputs>
inline constexpr bool has_pairs<output_list<Outputs...>> = (has_pairs<Outputs> || ...);

/// `sw::segment_of` gives a pair too, but one that is never split.
template <class Argument>
inline constexpr bool may_be_split = has_pairs<Argument>;
template <class Offsets>
inline constexpr bool may_be_split<paired<segment_operand<Offsets>>> = false;
template <class Seen, class Input>
inline constexpr bool may_be_split<cast_input<Seen, Input>> = may_be_split<Input>;

inline void check_pairs(const layout& whole) {
  if (whole.rank() == 0 || whole.shape()[whole.rank() - 1] % 2 != 0)
    fail("sw::pairs needs an even extent along the last axis, but the view has shape ", whole.shape());
}

/// The layout of the pairs as elements, if they can be that.
inline std::optional<layout> layout_of_pairs(const layout& whole, const void* data, int64_t alignment) {
  check_pairs(whole);
  const int last = whole.rank() - 1;
  if (whole.strides()[last] != 1 || reinterpret_cast<uintptr_t>(data) % static_cast<uintptr_t>(alignment) != 0)
    return std::nullopt;
  dims shape = whole.shape();
  dims strides = whole.strides();
  shape[last] /= 2;
  for (int axis = 0; axis < last; ++axis) {
    if (strides[axis] % 2 != 0 && shape[axis] > 1) return std::nullopt;
    strides[axis] /= 2;
  }
  return layout(shape, strides, 2 * static_cast<size_t>(whole.element_size()));
}

/// The first or the second of each pair.
template <class View>
View side_of_pairs(const View& whole, int side) {
  if constexpr (is_instance<View, mixed_list>) {
    return {detail::side_of_pairs(whole.views, side)};
  } else if constexpr (is_list<View>) {
    return detail::map_members(whole, [side](const auto& each) { return detail::side_of_pairs(each, side); });
  } else {
    check_pairs(layout_of(whole));
    return whole.slice(-1, side, whole.extent(-1), 2);
  }
}

template <class T>
using pair_of = cstd::conditional_t<cstd::is_const_v<T>, const element_pair<cstd::remove_const_t<T>>, element_pair<T>>;

/// Whether an argument's pairs, if it has any that would be, can be elements.
template <class Argument>
bool has_whole_pairs(const Argument&) {
  return true;
}

template <class T>
bool has_whole_pairs(const paired<view<T>>& pairs) {
  return layout_of_pairs(layout_of(pairs.view), pairs.view.data(), alignof(pair_of<T>)).has_value();
}

template <class View>
bool has_whole_pairs(const paired<list<View>>& pairs) {
  return all_of(pairs.view, [](const View& each) { return detail::has_whole_pairs(paired<View>{each}); });
}

template <class View, class... Parts>
bool has_whole_pairs(const scattered_operand<paired<View>, Parts...>& given) {
  return detail::has_whole_pairs(given.array);
}

template <class T>
view<pair_of<T>> whole_pairs(const view<T>& whole) {
  // NOLINTNEXTLINE(bugprone-unchecked-optional-access): has_whole_pairs comes first
  const layout pairs = layout_of_pairs(layout_of(whole), whole.data(), alignof(pair_of<T>)).value();
  return {reinterpret_cast<pair_of<T>*>(whole.data()), pairs.shape(), pairs.strides()};
}

/// Gives a tuple of the arguments that one stands for.
template <bool IsWhole>
struct spread_pairs {
  template <class Argument>
  tuple<Argument> operator()(const Argument& argument) const {
    return tuple<Argument>(argument);
  }

  template <class View>
  auto operator()(const paired<View>& pairs) const {
    if constexpr (is_instance<View, segment_operand>) {
      return cstd::make_tuple(pairs.view, pair_partner<int64_t>{});
    } else if constexpr (!compiles<layout_t, member_t<View>>) {
      static_assert(never<View>, "Stridewise: sw::pairs takes a view, or a list of views");
      return tuple<View, View>(pairs.view, pairs.view);
    } else if constexpr (IsWhole && is_view<View>) {
      return cstd::make_tuple(detail::whole_pairs(pairs.view), pair_partner<stored_t<View>>{});
    } else if constexpr (IsWhole && is_view<member_t<View>>) {
      const auto members = detail::map_members(pairs.view, [](const auto& each) { return detail::whole_pairs(each); });
      return cstd::make_tuple(members, pair_partner<stored_t<member_t<View>>>{});
    } else {
      return cstd::make_tuple(detail::side_of_pairs(pairs.view, 0), detail::side_of_pairs(pairs.view, 1));
    }
  }

  template <class Seen, class View>
  auto operator()(const cast_input<Seen, paired<View>>& cast) const {
    const auto [first, second] = (*this)(cast.input);
    using First = paired_like<stored_t<member_t<cstd::remove_const_t<decltype(first)>>>, Seen>;
    return cstd::make_tuple(stridewise::cast<First>(first), stridewise::cast<Seen>(second));
  }

  template <class View, class... Parts>
  auto operator()(const scattered_operand<paired<View>, Parts...>& given) const {
    const auto [first, second] = (*this)(given.array);
    if constexpr (IsWhole) return cstd::make_tuple(given.into(first), second);
    else return cstd::make_tuple(given.into(first), given.into(second));
  }

  // What is smaller than the call gains nothing from wide accesses.

  template <class View>
  auto operator()(const per_row_operand<paired<View>>& per_row) const {
    const auto side = [&](int which) { return stridewise::per_row(detail::side_of_pairs(per_row.view.view, which)); };
    return cstd::make_tuple(side(0), side(1));
  }

  template <class Reducer, class... Views>
  auto operator()(const reduced_output<Reducer, paired<Views>...>& output) const {
    const auto side = [&](int which) {
      const auto reduced = [&](const auto&... each) {
        return stridewise::reduced(output.reducer, detail::side_of_pairs(each.view, which)...);
      };
      return cstd::apply(reduced, output.views);
    };
    return cstd::make_tuple(side(0), side(1));
  }

  template <class... Arguments>
  auto each(const tuple<const Arguments&...>& arguments) const {
    return cstd::apply([this](const auto&... each) { return cstd::tuple_cat((*this)(each)...); }, arguments);
  }
};

[[noreturn]] inline void refuse_split_pairs() {
  fail("in a batch-invariant call, sw::pairs needs adjacent pairs that start at even elements; copy the array first");
}

}  // namespace detail

/// Elements 2i and 2i + 1 of the last axis, as two inputs or two outputs. It takes a view or a list of them.
template <class View>
detail::paired<View> pairs(const View& view) {
  return {view};
}

}  // namespace stridewise
