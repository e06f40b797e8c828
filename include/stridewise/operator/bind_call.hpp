// Gives an erased call its types back, by what `make_op` was told.
#pragma once

#include <tuple>

#include "../bind/derivatives.hpp"
#include "signature.hpp"

namespace stridewise::detail {

template <bool Reduced, class Reducer, class View>
auto reduced_if([[maybe_unused]] const Reducer& reducer, const View& view) {
  if constexpr (Reduced) return stridewise::reduced(reducer, view);
  else return view;
}

/// Part `number` of the tensors from `first` on, each of which has `Parts`.
template <class T, int Parts>
view<T> part_among(const std::vector<any_view>& tensors, size_t first, size_t number) {
  const view<T> whole = tensors[first + number / Parts].as<T>();
  if constexpr (Parts == 1) return whole;
  else return detail::half_of(whole, number % 2, cstd::is_const_v<T>);
}

template <class State>
view<State> state_view(const any_view& bytes) {
  using Byte = cstd::conditional_t<cstd::is_const_v<State>, const uint8_t, uint8_t>;
  return {reinterpret_cast<State*>(bytes.as<Byte>().data()), bytes.shape(), bytes.strides()};
}

/// How many of the first `I` flags are set.
template <int I, bool... Flags>
constexpr size_t count_before() {
  size_t count = 0;
  int position = 0;
  ((count += position++ < I && Flags ? 1 : 0), ...);
  return count;
}

template <bool Flag, class... Ts>
tuple<cstd::bool_constant<Flag && !never<Ts>>...> flag_each(const tuple<Ts...>&) {
  return {};
}

template <class... Flags>
typename numbers_where<Flags::value...>::type numbers_flagged(const tuple<Flags...>&) {
  return {};
}

/// What a pass is compiled for. In a compact pass `T` is the load precision, and every floating view has it.
template <class T, op_variant Variant = op_variant::usual, bool Compact = false>
struct pass_form {
  using type = T;
  static constexpr op_variant variant = Variant;
  static constexpr bool is_compact = Compact;

  /// The element type of a tensor.
  template <class Rule, class Usual = held_t<Rule, T>>
  using held = cstd::conditional_t<
      Compact, with_precision<Usual, T>,
      cstd::conditional_t<Variant == op_variant::narrow && has_rule<tensor_arg<Rule>, in_precision>, T, Usual>>;
};

template <class Form, class... Args>
class typed_call {
 public:
  typed_call(const std::tuple<Args...>& args, const op_call& call) : args_(args), call_(call) {}

  /// A tuple of the functor's inputs.
  auto inputs() const { return inputs(make_indices<sizeof...(Args)>{}); }

  /// The numbers of those that derivatives are taken by.
  auto differentiable_inputs() const { return differentiable_inputs(make_indices<sizeof...(Args)>{}); }

  template <class F>
  F with_members(F f) const {
    set_members(f, make_indices<sizeof...(Args)>{});
    return f;
  }

 private:
  template <int I>
  const op_scalar& scalar() const {
    return call_.scalars[count_before<I, takes_scalar<Args>...>()];
  }

  // Each of these gives a tuple of the input that argument `I` stands for, or an empty one.
  template <int I, class Rule, bool PerRow, bool Broadcast>
  auto input(const tensor_arg<Rule, PerRow, Broadcast>&) const {
    using Element = const typename Form::template held<Rule>;
    constexpr size_t first = count_before<I, is_tensor_arg<Args>...>();
    constexpr int parts = is_one_of<Rule, as_seed, as_offset> ? 1 : parts_of_tensor<Args...>;
    const auto given = [this](size_t number) {
      return part_among<Element, parts>(call_[tensor_role::parameter], first, number);
    };
    if constexpr (cstd::is_same_v<Rule, as_seed>) return cstd::make_tuple(stridewise::random_bits(given(0), given(1)));
    else if constexpr (cstd::is_same_v<Rule, as_offset>) return tuple<>{};
    else if constexpr (parts == 2) return cstd::make_tuple(given(0), given(1));
    else return cstd::make_tuple(detail::per_row_if<PerRow>(given(0)));
  }

  template <int I, class Arg>
  auto input([[maybe_unused]] const Arg& arg) const {
    if constexpr (is_instance<Arg, scalar_arg>)
      return cstd::make_tuple(scalar_from<typename decltype(arg.otherwise)::value_type>(scalar<I>(), arg.name));
    else if constexpr (cstd::is_same_v<Arg, index_input>) return cstd::make_tuple(arg);
    else return tuple<>{};
  }

  template <int... I>
  auto inputs(indices<I...>) const {
    return cstd::tuple_cat(input<I>(std::get<I>(args_))...);
  }

  template <int... I>
  auto differentiable_inputs(indices<I...>) const {
    return detail::numbers_flagged(
        cstd::tuple_cat(detail::flag_each<is_differentiable_arg<Args>>(input<I>(std::get<I>(args_)))...));
  }

  template <int I, class F, class Arg>
  void set_member([[maybe_unused]] F& f, [[maybe_unused]] const Arg& arg) const {
    if constexpr (is_instance<Arg, member_arg>)
      f.*arg.member = scalar_from<typename Arg::number>(scalar<I>(), arg.name);
  }

  template <class F, int... I>
  void set_members(F& f, indices<I...>) const {
    (set_member<I>(f, std::get<I>(args_)), ...);
  }

  const std::tuple<Args...>& args_;
  const op_call& call_;
};

}  // namespace stridewise::detail
