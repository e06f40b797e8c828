// Gives an erased call its types back, by what `make_op` was told.
#pragma once

#include <tuple>

#include "../bind/derivatives.hpp"
#include "given_values.hpp"
#include "signature.hpp"

namespace stridewise::detail {

/// A tuple of the operands that a tensor is.
template <split Parts, class T>
auto parts_of(const any_view& tensor) {
  if constexpr (Parts == split::whole) {
    return cstd::make_tuple(tensor.as<T>());
  } else {
    const view<T> whole = detail::to_split(tensor.as<T>(), cstd::is_const_v<T>);
    if constexpr (Parts == split::pairs) return cstd::make_tuple(stridewise::pairs(whole));
    else return cstd::make_tuple(detail::half_of(whole, 0), detail::half_of(whole, 1));
  }
}

/// A table that is read through the call's ids of that number.
template <class T>
auto rows_of(const any_view& table, const op_call& call, size_t number) {
  return detail::gather(table.as<T>(), 0, call.ids[number].first, call.ids[number].second);
}

template <class T>
list<view<T>> typed_list(const list<any_view>& tensors) {
  return detail::map_members(tensors, [](const any_view& each) { return each.as<T>(); });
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

/// How many of the functor's inputs an argument stands for.
template <class Arg>
inline constexpr int inputs_in = is_instance<Arg, scalar_arg> || is_one_of<Arg, index_input>;
template <class Rule, unsigned Options>
inline constexpr int inputs_in<tensor_arg<Rule, Options>> =
    is_one_of<Rule, as_offset> ? 0 : count_of(split_in(Options));

/// Of items that each take so many numbers, the numbers of those that are chosen.
template <int First = 0>
constexpr indices<> numbers_of(indices<>, indices<>) {
  return {};
}

template <int First = 0, int Count, int... Counts, int IsChosen, int... AreChosen>
constexpr auto numbers_of(indices<Count, Counts...>, indices<IsChosen, AreChosen...>) {
  return joined(shifted<First>(make_indices<Count * IsChosen>{}),
                detail::numbers_of<First + Count>(indices<Counts...>{}, indices<AreChosen...>{}));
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
      cstd::conditional_t<Variant == op_variant::narrow && is_one_of<Rule, in_precision>, T, Usual>>;
};

template <class Form, class... Args>
class typed_call {
 public:
  typed_call(const std::tuple<Args...>& args, const op_call& call) : args_(args), call_(call) {}

  /// A tuple of the functor's inputs.
  auto inputs() const { return inputs(make_indices<sizeof...(Args)>{}); }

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
  template <int I, class Rule, unsigned Options>
  auto input(const tensor_arg<Rule, Options>&) const {
    using Arg = tensor_arg<Rule, Options>;
    using Element = const typename Form::template held<Rule>;
    constexpr size_t lists = count_before<I, has_option<Args, option::list>...>();
    [[maybe_unused]] const any_view* const own =
        call_[tensor_role::parameter].data() + (count_before<I, is_tensor_arg<Args>...>() - lists);
    if constexpr (cstd::is_same_v<Rule, as_seed>)
      return cstd::make_tuple(stridewise::random_bits(own[0].as<Element>(), own[1].as<Element>()));
    else if constexpr (cstd::is_same_v<Rule, as_offset>) return tuple<>{};
    else if constexpr (holds_codes<Arg>)
      return cstd::make_tuple(stridewise::cast<precision_of<typename Form::type>>(
          quantized_view<codec_t<Rule>, true>{call_.quantized[count_before<I, holds_codes<Args>...>()]}));
    else if constexpr (Arg::has(option::gathered))
      return cstd::make_tuple(
          detail::rows_of<Element>(*own, call_, count_before<I, has_option<Args, option::gathered>...>()));
    else if constexpr (Arg::has(option::list)) return cstd::make_tuple(detail::typed_list<Element>(call_.lists[lists]));
    else if constexpr (Arg::has(option::per_row) && Arg::parts == split::whole)
      return cstd::make_tuple(stridewise::per_row(own->as<Element>()));
    else return detail::parts_of<Arg::parts, Element>(*own);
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

  template <int I, class F, class Arg>
  void set_member([[maybe_unused]] F& f, [[maybe_unused]] const Arg& arg) const {
    if constexpr (is_instance<Arg, member_arg>) {
      const auto value = scalar_from<typename Arg::number>(scalar<I>(), arg.name);
      try {
        f.*arg.member = value;
      } catch (const error& refusal) {  // the member does not know its name
        const std::string message = refusal.what();
        fail(arg.name, message.substr(std::min(message.find(':'), message.size())));
      }
    }
  }

  template <class F, int... I>
  void set_members(F& f, indices<I...>) const {
    (set_member<I>(f, std::get<I>(args_)), ...);
  }

  const std::tuple<Args...>& args_;
  const op_call& call_;
};

}  // namespace stridewise::detail
