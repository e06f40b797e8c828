// jit::operand: a verb's argument whose type is a spelling, and no longer a C++ type.
#pragma once

#include <variant>

#include "../array/list.hpp"

namespace stridewise {
namespace detail {

inline std::string spelling_of(dtype type) {
#define STRIDEWISE_DETAIL_COLUMN(enumerator, name, Type, ...) #Type,
  constexpr const char* spellings[] = {STRIDEWISE_DETAIL_DTYPES(STRIDEWISE_DETAIL_COLUMN)};
#undef STRIDEWISE_DETAIL_COLUMN
  return spellings[static_cast<int>(type)];
}

inline int64_t alignment_of(dtype type) {
  return dispatch(all_dtypes, type, [](auto tag) { return int64_t{alignof(typename decltype(tag)::type)}; });
}

template <class T>
std::string object_bytes(const T& value) {
  return {reinterpret_cast<const char*>(&value), sizeof value};
}

/// An array of the states of `jit::saving`, whose size is known only with its call.
struct state_array {
  const void* data;
  dims shape;
  dims strides;
};

struct scalar_bytes {
  std::string bytes;
};

struct functor_text;

struct untyped_operand {
  std::variant<scalar_bytes, any_view, state_array, index_input, random_input> value;
  std::string type;  // as a typed call would have it, with `array_of` for `view`
  bool is_per_row = false;
  std::shared_ptr<const functor_text> reducer{};                // of a reduced output
  std::shared_ptr<const std::vector<untyped_operand>> items{};  // that output's views, or a list's members

  template <class T>
  const T* as() const {
    return std::get_if<T>(&value);
  }

  bool is_list() const { return items && !reducer; }
  const untyped_operand& member(size_t position) const { return is_list() ? (*items)[position] : *this; }

  untyped_operand& make_per_row() {
    type = "per_row_operand<" + type + '>';
    is_per_row = true;
    return *this;
  }
};

using untyped_operands = std::vector<untyped_operand>;

}  // namespace detail

namespace jit {

/// Any input or output of the typed verbs whose elements have a dtype, an `any_view`, a `jit::reduced` or a
/// `jit::state`.
class operand : public detail::untyped_operand {
 public:
  explicit operand(untyped_operand untyped) : untyped_operand(std::move(untyped)) {}

  operand(const any_view& view) : untyped_operand{view, "array_of<" + detail::spelling_of(view.dtype()) + '>'} {}
  operand(detail::index_input index) : untyped_operand{index, "index_input"} {}
  operand(const detail::random_input& bits) : untyped_operand{bits, "random_input"} {}

  template <class T>
  operand(const view<T>& typed) : operand(any_view(typed)) {}

  template <class T, class = std::enable_if_t<detail::is_number<T>>>
  operand(T scalar)
      : untyped_operand{detail::scalar_bytes{detail::object_bytes(scalar)}, detail::spelling_of(dtype_of<T>)} {}

  template <class View>
  operand(const detail::per_row_operand<View>& per_row) : operand(per_row.view) {
    make_per_row();
  }

  template <class Seen, class Input>
  operand(const detail::cast_input<Seen, Input>& cast) : operand(cast.input) {
    type = "cast_input<" + detail::spelling_of(dtype_of<Seen>) + ", " + type + '>';
  }

  template <class Item>
  operand(const list<Item>& members) : operand(members.size() > 0 ? operand(members[0]) : any_item(type_tag<Item>{})) {
    detail::untyped_operands all;
    for (const Item& each : members) {
      all.push_back(operand(each));
      if (all.back().type != type || all.back().items)
        detail::fail("position ", all.size() - 1, " of a list is no view or scalar of the first one's dtype");
    }
    items = std::make_shared<const detail::untyped_operands>(std::move(all));
  }

 private:
  template <class Item>
  static operand any_item(type_tag<Item>) {
    using Element = std::conditional_t<detail::is_view<Item>, detail::stored_t<Item>, float>;
    if constexpr (detail::is_number<Item>) return Item{};
    else return view<Element>(nullptr, {0});
  }
};

using operands = std::vector<operand>;

/// As `sw::cast`, to a dtype that is known only at run time.
inline operand cast(dtype seen, operand input) {
  input.type = "cast_input<" + detail::spelling_of(detail::known_dtype(seen)) + ", " + input.type + '>';
  return input;
}

/// The last output of a `jit::saving`, which its derivatives take. It has an element of `jit::state_bytes` for
/// each row, in C order.
inline operand state(void* data, const dims& shape) {
  return operand({detail::state_array{data, shape, detail::layout(shape, 1).strides()}, "array_of<given_state>"});
}

}  // namespace jit
}  // namespace stridewise
