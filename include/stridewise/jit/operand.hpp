// jit::operand: a verb's argument whose type is a spelling, and no longer a C++ type.
#pragma once

#include <variant>

#include "../array/scattered.hpp"
#include "../array/segments.hpp"
#include "spelling.hpp"

namespace stridewise {
namespace detail {

inline bool is_real_float_dtype(dtype type) {
  return dispatch(all_dtypes + block_dtypes, type,
                  [](auto tag) { return is_real_float<typename decltype(tag)::type>; });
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

/// An array whose elements are pairs.
struct pair_array {
  const void* data;
  layout pairs;
  int64_t alignment;
};

struct scalar_bytes {
  std::string bytes;
};

struct functor_text;

/// What an `sw::scattered` has beside its array.
using untyped_scatter = scattered_operand<std::monostate, any_view, last_rows>;
enum class id_repeats : uint8_t { unique, last, reduced };

struct untyped_operand {
  std::variant<scalar_bytes, any_view, state_array, pair_array, index_input, random_argument, std::monostate,
               std::shared_ptr<const quantized_arrays>, std::shared_ptr<const indexed_arrays>, segment_argument>
      value;
  std::string type;    // as a typed call would have it, with `array_of` for `view`
  std::string seen{};  // the type that it is cast to
  bool is_per_row = false;
  bool is_paired = false;
  std::shared_ptr<const functor_text> reducer{};                // of a reduced output
  std::shared_ptr<const std::vector<untyped_operand>> items{};  // that output's views, or a list's members
  std::shared_ptr<const untyped_scatter> scatter{};
  id_repeats repeats = id_repeats::last;

  template <class T>
  const T* as() const {
    return std::get_if<T>(&value);
  }

  template <class T>
  const T* shared() const {
    const auto* const held = as<std::shared_ptr<const T>>();
    return held ? held->get() : nullptr;
  }

  const quantized_arrays* quantized() const { return shared<quantized_arrays>(); }
  const indexed_arrays* gathered() const { return shared<indexed_arrays>(); }
  bool is_indirect() const { return quantized() || gathered() || scatter || as<segment_argument>(); }

  /// Of a scattered output.
  indexed_arrays target() const {
    const auto with = [this](auto tag) {
      using Repeats = decltype(tag);
      if (quantized()) return scatter->arrays_of<Repeats>(*quantized());
      if (const auto* const own = as<pair_array>())
        return scatter->arrays_of<Repeats>(own->data, own->pairs, own->alignment);
      const any_view& own = std::get<any_view>(value);
      return scatter->arrays_of<Repeats>(own.data(), layout_of(own), alignment_of(own.dtype()));
    };
    return repeats == id_repeats::unique ? with(unique_rows{}) : with(last_rows{});
  }

  bool is_list() const { return items && !reducer; }
  const untyped_operand& member(size_t position) const {
    return is_list() && position < items->size() ? (*items)[position] : *this;
  }

  bool has_mixed_items() const {
    return items && any_of(*items, [this](const untyped_operand& each) { return each.type != type; });
  }

  /// Its whole type at one position of the lists.
  std::string spelled(size_t position = 0) const {
    std::string own = member(position).type;
    constexpr const char* kinds[] = {", unique_rows>", ", last_rows>", ", reduced_rows>"};
    if (scatter) own = "scattered_of<" + own + kinds[static_cast<int>(repeats)];
    if (!seen.empty()) own = "cast_input<" + seen + ", " + own + '>';
    return is_per_row ? "per_row_operand<" + own + '>' : own;
  }

  void cast_to(dtype to) {
    if (!seen.empty()) fail("an input takes one sw::cast");
    seen = spelling_of(to);
  }
};

using untyped_operands = std::vector<untyped_operand>;

inline untyped_operand untyped_quantized(const quantized_arrays& arrays, const std::string& codec) {
  return {std::make_shared<const quantized_arrays>(arrays), "quantized_of<" + codec + '>'};
}

/// Where the format leaves it open, the dtype of `q` chooses the elements.
template <class Codec, class... Parts>
untyped_operand untyped_quantized(const quantized_operand<Codec, Parts...>& given) {
  const dtype held = any_view(given.codes).dtype();
  const auto with = [&](auto element) {
    using Own = typename with_element<Codec, decltype(element)>::type;
    return untyped_quantized(quantized_arrays::of(facts_of_codec<Own>, given), detail::spell_codec(type_tag<Own>{}));
  };
  return held == dtype::float8_e5m2 ? with(__nv_fp8_e5m2{})
         : held == dtype::int8      ? with(cstd::int8_t{})
                                    : with(uint8_t{});
}

template <class T>
untyped_operand untyped_gathered(const gathered_view<T>& given) {
  const dtype type = [&] {
    if constexpr (cstd::is_same_v<T, any_view>) return given.type;
    else return dtype_of<T>;
  }();
  return {std::make_shared<const indexed_arrays>(given), "gathered_of<" + spelling_of(type) + '>'};
}

}  // namespace detail

namespace jit {

/// Any input or output of the typed verbs whose elements have a dtype, an `any_view`, a `jit::reduced` or a
/// `jit::state`.
class operand : public detail::untyped_operand {
 public:
  explicit operand(untyped_operand untyped) : untyped_operand(std::move(untyped)) {}

  operand(const any_view& view) : untyped_operand{view, "array_of<" + detail::spelling_of(view.dtype()) + '>'} {}
  operand(detail::index_input index) : untyped_operand{index, "index_input"} {}
  operand(const detail::random_argument& bits) : untyped_operand{bits, "random_input"} {}

  template <class T>
  operand(const view<T>& typed) : operand(any_view(typed)) {}

  template <class T, class = std::enable_if_t<detail::is_number<T>>>
  operand(T scalar)
      : untyped_operand{detail::scalar_bytes{detail::object_bytes(scalar)}, detail::spelling_of(dtype_of<T>)} {}

  template <class View>
  operand(const detail::per_row_operand<View>& per_row) : operand(per_row.view) {
    is_per_row = true;
  }

  template <class View>
  operand(const detail::paired<View>& pairs) : operand(pairs.view) {
    is_paired = true;
  }

  template <class... Parts>
  operand(const detail::quantized_operand<Parts...>& given) : untyped_operand(detail::untyped_quantized(given)) {}

  template <class T>
  operand(const detail::gathered_view<T>& given) : untyped_operand(detail::untyped_gathered(given)) {}

  template <class Array, class Ids, class Repeats>
  operand(const detail::scattered_operand<Array, Ids, Repeats>& given) : operand(given.array) {
    if (scatter || items || is_per_row || !(quantized() || as<any_view>()))
      detail::fail("sw::scattered takes a view, an sw::pairs or an sw::quantized");
    scatter = std::make_shared<const detail::untyped_scatter>(
        detail::untyped_scatter{{}, given.axis, given.ids, given.are_padded, given.when_empty});
    if (std::is_same_v<Repeats, detail::unique_rows>) repeats = detail::id_repeats::unique;
  }

  template <class Offsets>
  operand(const detail::segment_operand<Offsets>& given) : untyped_operand{given.resolved(), "segment_number"} {}

  template <class Seen, class Input>
  operand(const detail::cast_input<Seen, Input>& cast) : operand(cast.input) {
    cast_to(dtype_of<Seen>);
  }

  template <class Item>
  operand(const list<Item>& members) : operand(members.size() > 0 ? operand(members[0]) : any_item(type_tag<Item>{})) {
    detail::untyped_operands all;
    for (const Item& each : members) {
      all.push_back(operand(each));
      const untyped_operand& added = all.back();
      const bool is_alike = added.as<any_view>() ? as<any_view>() != nullptr : added.type == type;
      if (!is_alike || added.items || added.is_indirect() || added.is_paired || added.seen != seen)
        detail::fail("position ", all.size() - 1,
                     " of a list is not a view, or a scalar of one dtype, as the first is");
    }
    items = std::make_shared<const detail::untyped_operands>(std::move(all));
  }

  /// Any list of `any_view` may be mixed here.
  template <class... Ts>
  operand(const detail::mixed_list<Ts...>& mixed) : operand(mixed.views) {}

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
  input.cast_to(detail::known_dtype(seen));
  return input;
}

/// The last output of a `jit::saving`, which its derivatives take. It has an element of `jit::state_bytes` for
/// each row, in C order.
inline operand state(void* data, const dims& shape) {
  return operand({detail::state_array{data, shape, detail::layout(shape, 1).strides()}, "array_of<given_state>"});
}

}  // namespace jit
}  // namespace stridewise
