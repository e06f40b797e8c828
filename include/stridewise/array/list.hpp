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

  // With no move, one in a cuda::std::tuple calls no host function from code that nvcc takes for the device's.
  list(const list&) = default;
  list& operator=(const list&) = default;
  ~list() = default;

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

/// `sw::mixed`
template <class... Ts>
struct mixed_list {
  list<any_view> views;

  size_t size() const { return views.size(); }
  const any_view& operator[](size_t i) const { return views[i]; }
};

template <class Argument>
inline constexpr bool is_list = is_instance<Argument, list> || is_instance<Argument, mixed_list>;
template <class Seen, class Input>
inline constexpr bool is_list<cast_input<Seen, Input>> = is_list<Input>;

template <class Item, class F>
auto map_members(const list<Item>& members, const F& f) {
  std::vector<decltype(f(members[0]))> mapped;
  mapped.reserve(members.size());
  for (const auto& each : members) mapped.push_back(f(each));
  return list(mapped);
}

/// What an argument is at one position of the lists. One that is no list is the same at all of them.
template <class Argument>
decltype(auto) member_of(const Argument& argument, [[maybe_unused]] size_t position) {
  if constexpr (is_list<Argument>) return argument[position];
  else return argument;
}

/// Each member has a stretch of the sequence to itself, which is longer than an array can be.
inline random_argument member_of(random_argument bits, size_t position) {
  if (bits.keys) fail("with lists, sw::random_bits takes one seed and one offset");
  bits.key.first_count = uint64_t{position} << 40;
  return bits;
}

template <class Seen, class Input>
auto member_of(const cast_input<Seen, Input>& cast, size_t position) {
  return stridewise::cast<Seen>(detail::member_of(cast.input, position));
}

template <class Argument>
using member_t = cstd::decay_t<decltype(detail::member_of(cstd::declval<const Argument&>(), 0))>;

}  // namespace detail

/// A list whose members may each have any of these dtypes. A call's mixed lists have one dtype at each position.
template <class... Ts>
detail::mixed_list<Ts...> mixed(dtype_list<Ts...>, const list<any_view>& views) {
  return {views};
}

}  // namespace stridewise
