// jit::operand: an input or an output whose type is a spelling, and no longer a C++ type.
#pragma once

#include <array>

#include "../array/operands.hpp"
#include "../scalar/convert.hpp"
#include "functor.hpp"

namespace stridewise {
namespace detail {

inline std::string spelling_of(dtype type) {
  constexpr const char* spellings[] = {"bool",
                                       "cstd::int8_t",
                                       "cstd::int16_t",
                                       "int32_t",
                                       "int64_t",
                                       "uint8_t",
                                       "uint16_t",
                                       "uint32_t",
                                       "uint64_t",
                                       "__nv_fp8_e4m3",
                                       "__nv_fp8_e5m2",
                                       "__half",
                                       "__nv_bfloat16",
                                       "float",
                                       "double",
                                       "cstd::complex<float>",
                                       "cstd::complex<double>"};
  static_assert(std::size(spellings) == static_cast<size_t>(dtype::complex128) + 1);
  return spellings[static_cast<int>(type)];
}

template <class T>
std::string object_bytes(const T& value) {
  return {reinterpret_cast<const char*>(&value), sizeof value};
}

/// An array, a scalar or an index.
struct untyped_operand {
  std::optional<dtype> type;  // nothing for a state,
  std::string spelling{};     // which is spelled once its call is known

  bool is_array = false;
  layout array{{}, 1};
  const void* data = nullptr;
  int64_t alignment = 1;
  bool is_read_only = false;
  bool is_per_row = false;
  bool is_uniform = false;
  std::string reducer{};  // of a reduced output

  std::array<std::string, 2> values{};  // of a scalar, as a functor sees it in single precision and in double
  bool needs_double = false;            // of a floating scalar, for the sake of the outputs

  int64_t axis = 0;                   // of an index,
  std::optional<uint32_t> counted{};  // unless it counts along all of these

  bool is_scalar() const { return !values[0].empty(); }

  static untyped_operand of(dtype type) { return {type, spelling_of(type)}; }

  static untyped_operand of(const any_view& view) {
    untyped_operand result = of(view.dtype());
    result.is_array = true;
    result.array = layout_of(view);
    result.data = view.data();
    result.alignment =
        dispatch(all_dtypes, view.dtype(), [](auto tag) { return alignof(typename decltype(tag)::type); });
    result.is_read_only = view.read_only();
    return result;
  }
};

using untyped_operands = std::vector<untyped_operand>;

inline bool holds_doubles(const untyped_operand& each) {
  return each.type == dtype::float64 || each.type == dtype::complex128;
}

inline bool holds_floating(const untyped_operand& each) {
  return each.type &&
         dispatch(all_dtypes, *each.type, [](auto tag) { return is_floating<typename decltype(tag)::type>; });
}

/// The load rules, as `call_precision` and `make_port` have them.
inline void settle_scalars(const untyped_operands& outputs, untyped_operands& inputs) {
  const auto is_floating_view = [](const untyped_operand& each) { return each.is_array && holds_floating(each); };
  const auto is_integral = [](const untyped_operand& each) { return each.type && !holds_floating(each); };
  if (std::any_of(inputs.begin(), inputs.end(), is_floating_view)) return;
  const bool stores_doubles = std::any_of(outputs.begin(), outputs.end(), holds_doubles);
  const bool stores_integers = std::all_of(outputs.begin(), outputs.end(), is_integral);
  for (untyped_operand& each : inputs)
    each.needs_double = stores_doubles ? holds_floating(each) : stores_integers && holds_doubles(each);
}

inline bool loads_doubles(const untyped_operands& inputs) {
  return std::any_of(inputs.begin(), inputs.end(), [](const untyped_operand& each) {
    return each.needs_double || (each.is_array && holds_doubles(each));
  });
}

inline std::string precision_for(const untyped_operands& inputs) {
  return loads_doubles(inputs) ? "double" : "float";
}

inline std::string seen_as(const untyped_operand& input, const std::string& precision) {
  return "with_precision<" + input.spelling + ", " + precision + '>';
}

/// The tuple that a functor sees.
inline std::string seen_tuple(const untyped_operands& inputs) {
  const std::string precision = precision_for(inputs);
  std::string list;
  for (const untyped_operand& each : inputs) append(list, seen_as(each, precision));
  return "tuple<" + list + '>';
}

}  // namespace detail

namespace jit {

/// An `any_view` or a view, an `sw::per_row` of one, a scalar, an `sw::index`, a `jit::reduced` or a `jit::state`.
class operand {
 public:
  operand(const any_view& view) : untyped_(detail::untyped_operand::of(view)) {}

  template <class T>
  operand(const view<T>& typed) : operand(any_view(typed)) {}

  template <class View>
  operand(const detail::per_row_operand<View>& per_row) : operand(per_row.view) {
    untyped_.is_per_row = true;
  }

  template <class T, class = std::enable_if_t<detail::is_number<T>>>
  operand(T scalar) : untyped_(detail::untyped_operand::of(dtype_of<T>)) {
    untyped_.values[0] = detail::object_bytes(convert<detail::with_precision<T, float>>(scalar));
    untyped_.values[1] = detail::object_bytes(convert<detail::with_precision<T, double>>(scalar));
  }

  operand(detail::index_input index) : untyped_(detail::untyped_operand::of(dtype::int64)) {
    untyped_.axis = index.axis;
  }

  explicit operand(detail::untyped_operand untyped) : untyped_(std::move(untyped)) {}

  friend const detail::untyped_operand& untyped(const operand& of) { return of.untyped_; }

 private:
  detail::untyped_operand untyped_;
};

/// As `sw::reduced`. The reducer is named as in the functor's source, such as "sw::max", and has one result.
inline operand reduced(const std::string& reducer, const any_view& view) {
  detail::untyped_operand output = detail::untyped_operand::of(view);
  output.reducer = detail::value_named(reducer);
  return operand(std::move(output));
}

/// The last output of a `jit::saving`, which its derivatives take. It has an element of `jit::state_bytes` for
/// each row, in C order.
inline operand state(void* data, const dims& shape) {
  return operand(detail::untyped_operand{std::nullopt, {}, true, detail::layout(shape, 1), data});
}

}  // namespace jit
}  // namespace stridewise
