// Finds the tensors within a verb's operands, and puts something else in their places.
#pragma once

#include "../stridewise.cuh"
#include "promotion.hpp"

namespace stridewise::detail {

/// A tensor or a list of them, which is viewed as `T` rather than as the call's dtype.
template <class T, class Tensors>
struct typed_tensors {
  Tensors tensors;
};

/// Stands for the dtype of a quantised operand's tensor, or of ids, which are never converted.
template <bool MayBeWritten>
struct as_it_is {};

template <class T>
inline constexpr bool keeps_dtype = is_one_of<T, as_it_is<false>, as_it_is<true>>;

template <class T, class Otherwise>
using or_else_t = cstd::conditional_t<cstd::is_void_v<T>, Otherwise, T>;

/// Gives an operand of a verb with each tensor in it replaced by `f(tensor, type_tag<T>{})`. `T` is void
/// for the call's dtype. A list of that dtype becomes an `sw::mixed` one, if there are dtypes to `Mix`.
template <class F, class Mix>
struct tensor_replacer {
  F f;

  template <class Argument, class T = void>
  auto operator()(const Argument& argument, [[maybe_unused]] type_tag<T> type = {}) const {
    if constexpr (cstd::is_same_v<Argument, at::Tensor>) {
      return f(argument, type);
    } else if constexpr (cstd::is_convertible_v<const Argument&, at::TensorList>) {
      std::vector<decltype(f(at::Tensor(), type))> members;
      for (const at::Tensor& each : at::TensorList(argument)) members.push_back(f(each, type));
      if constexpr (cstd::is_void_v<T> && !cstd::is_void_v<Mix>) return stridewise::mixed(Mix{}, members);
      else return list(members);
    } else {
      return argument;
    }
  }

  template <class T, class Tensors>
  auto operator()(const typed_tensors<T, Tensors>& typed) const {
    return (*this)(typed.tensors, type_tag<T>{});
  }

  template <class Seen, class Input>
  auto operator()(const cast_input<Seen, Input>& cast) const {
    return stridewise::cast<Seen>((*this)(cast.input));
  }

  template <class View>
  auto operator()(const paired<View>& pairs) const {
    auto replaced = (*this)(pairs.view);
    return paired<decltype(replaced)>{replaced};
  }

  template <class View>
  auto operator()(const per_row_operand<View>& operand) const {
    return stridewise::per_row((*this)(operand.view));
  }

  /// `sw::torch::as` of `q` chooses the elements, where the format leaves them open.
  template <class Given, class T, class... Parts>
  auto operator()(const quantized_operand<Given, typed_tensors<T, at::Tensor>, Parts...>& given) const {
    return (*this)(quantized_operand<typename with_element<Given, T>::type, at::Tensor, Parts...>{
        given.shape, given.codes.tensors, given.scales, given.tensor_scale, given.bits});
  }

  template <class Codec, class TensorScale>
  auto operator()(const quantized_operand<Codec, at::Tensor, at::Tensor, TensorScale>& given) const {
    const auto codes = f(given.codes, type_tag<as_it_is<true>>{});
    [[maybe_unused]] const auto scales = f(given.scales, type_tag<as_it_is<true>>{});
    [[maybe_unused]] const auto tensor_scale = (*this)(given.tensor_scale, type_tag<as_it_is<false>>{});
    if constexpr (cstd::is_same_v<decltype(codes), const any_view>) {
      const quantized_operand<Codec, any_view, any_view, cstd::remove_const_t<decltype(tensor_scale)>> viewed{
          given.shape, codes, scales, tensor_scale, given.bits};
      return quantized_view<Codec, false>{quantized_arrays::of(facts_of_codec<Codec>, viewed)};
    } else {
      return codes;
    }
  }

  template <class Table>
  auto operator()(const gathered_operand<Table, at::Tensor>& given) const {
    const auto table = (*this)(given.table);
    [[maybe_unused]] const auto ids = f(given.ids, type_tag<as_it_is<false>>{});
    if constexpr (cstd::is_same_v<decltype(ids), const any_view>)
      return detail::gather(table, given.axis, ids, given.are_padded);
    else return table;
  }

  template <class Array, class Repeats>
  auto operator()(const scattered_operand<Array, at::Tensor, Repeats>& given) const {
    const auto array = (*this)(given.array);
    return given.into(array, f(given.ids, type_tag<as_it_is<false>>{}));
  }

  auto operator()(const segment_operand<at::Tensor>& given) const {
    auto offsets = f(given.offsets, type_tag<as_it_is<false>>{});
    return segment_operand<decltype(offsets)>{offsets, given.axis};
  }

  template <class Reducer, class... Views>
  auto operator()(const reduced_output<Reducer, Views...>& output) const {
    return cstd::apply([&](const auto&... each) { return stridewise::reduced(output.reducer, (*this)(each)...); },
                       output.views);
  }
};

/// Calls `f(tensor, name, type_tag<T>{})` for each tensor in the operands, and gives a tuple of them with its results.
template <class Mix = void, class F, int... I, class... Operands>
auto replace_tensors(const F& f, const char* noun, indices<I...>, const tuple<const Operands&...>& operands) {
  [[maybe_unused]] const auto replace = [&](int number, const auto& operand) {
    const auto named = [&](const at::Tensor& tensor, auto type) {
      return f(tensor, tensor_name{{}, noun, number}, type);
    };
    return tensor_replacer<decltype(named), Mix>{named}(operand);
  };
  return std::tuple<decltype(replace(I, get<I>(operands)))...>{replace(I, get<I>(operands))...};
}

/// A bit for each way in which an operand has tensors of the call's dtype: 1 alone, and 2 in a list.
template <class Operand>
inline constexpr int untyped_in = cstd::is_same_v<Operand, at::Tensor>                     ? 1
                                  : cstd::is_convertible_v<const Operand&, at::TensorList> ? 2
                                                                                           : 0;
template <class Seen, class Input>
inline constexpr int untyped_in<cast_input<Seen, Input>> = untyped_in<Input>;
template <class View>
inline constexpr int untyped_in<paired<View>> = untyped_in<View>;
template <class View>
inline constexpr int untyped_in<per_row_operand<View>> = untyped_in<View>;
template <class Table, class Ids>
inline constexpr int untyped_in<gathered_operand<Table, Ids>> = 1;
template <class Array, class... Parts>
inline constexpr int untyped_in<scattered_operand<Array, Parts...>> = untyped_in<Array>;
template <class Reducer, class... Views>
inline constexpr int untyped_in<reduced_output<Reducer, Views...>> = (0 | ... | untyped_in<Views>);

}  // namespace stridewise::detail
