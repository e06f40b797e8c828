// Many arrays, or a scalar for each, as one operand.
#pragma once

#include <memory>
#include <vector>

#include "operands.hpp"

namespace stridewise {

/// Views of one element type and any shapes, or scalars. It keeps a copy of them, which its own copies share.
template <class Item>
class list {
 public:
  list(std::initializer_list<Item> items) : list(items.begin(), items.end()) {}

  /// From any range of items that convert, such as a list of views that are not const.
  template <class Range, class = ::cuda::std::enable_if_t<::cuda::std::is_convertible_v<
                             decltype(*std::begin(::cuda::std::declval<const Range&>())), Item>>>
  list(const Range& items) : list(std::begin(items), std::end(items)) {}

  detail::size_t size() const { return items_->size(); }
  decltype(auto) operator[](detail::size_t i) const { return (*items_)[i]; }
  auto begin() const { return items_->begin(); }
  auto end() const { return items_->end(); }

 private:
  template <class Iterator>
  list(Iterator first, Iterator last) : items_(std::make_shared<std::vector<Item>>(first, last)) {}

  std::shared_ptr<const std::vector<Item>> items_;
};

template <class Range>
list(const Range&)
    -> list<typename std::iterator_traits<decltype(std::begin(::cuda::std::declval<const Range&>()))>::value_type>;

namespace detail {

template <class Argument>
inline constexpr bool is_list = is_instance<Argument, list>;
template <class Seen, class Input>
inline constexpr bool is_list<cast_input<Seen, Input>> = is_list<Input>;

/// What an argument is at one position of the lists. One that is no list is the same at all of them.
template <class Argument>
decltype(auto) member_of(const Argument& argument, [[maybe_unused]] size_t position) {
  if constexpr (is_instance<Argument, list>) return argument[position];
  else return argument;
}

/// Each member has a stretch of the sequence to itself, which is longer than an array can be.
inline random_input member_of(random_input bits, size_t position) {
  bits.key.first_position = uint64_t{position} << 40;
  return bits;
}

template <class Seen, class Input>
auto member_of(const cast_input<Seen, Input>& cast, size_t position) {
  return stridewise::cast<Seen>(detail::member_of(cast.input, position));
}

template <class Argument>
using member_t = cstd::decay_t<decltype(detail::member_of(cstd::declval<const Argument&>(), 0))>;

}  // namespace detail
}  // namespace stridewise
