// What a generated program is written in: the binders and the kernels of typed calls, and the few words here.
#pragma once

#include <cuda/std/bit>

#include "../bind/derivatives.hpp"
#include "../bind/op_checks.hpp"
#include "../bind/row_passes.hpp"
#include "../kernel/kernels.cuh"
#include "../kernel/random.hpp"
#include "../ops/activations.cuh"
#include "../ops/adamw.cuh"
#include "../ops/cross_entropy.cuh"
#include "../ops/divergences.cuh"
#include "../ops/dropout.cuh"
#include "../ops/norms.cuh"
#include "../ops/quantize.cuh"
#include "../ops/rotary.cuh"
#include "../ops/rounding.cuh"
#include "../ops/sampling.cuh"
#include "facts.hpp"

namespace stridewise::detail {

/// What a name stands for, whether it is a type's or a constant's.
template <class T>
constexpr T named() {
  return T{};
}

template <const auto& Value>
constexpr auto named() {
  constexpr auto copy = Value;
  return copy;
}

template <class F, size_t Bytes>
using of_size = cstd::enable_if_t<sizeof(F) == Bytes, F>;

template <class Codec>
constexpr codec_facts facts_of_format() {
  if constexpr (check_codec<Codec>()) return facts_of_codec<Codec>;
  else return {};
}

template <class Codec, int Block, int Bits, class Scale, bool HasTensorScale>
struct codec_check : type_tag<Codec> {
  static_assert(Codec::block == Block && Codec::bits == Bits && same_dtype<scale_t_of<Codec>, Scale>() &&
                    has_tensor_scale<Codec> == HasTensorScale,
                "Stridewise: the source's format differs from the host's of that name");
};

template <class Codec, int Block, int Bits, class Scale, bool HasTensorScale>
using codec_like = typename codec_check<Codec, Block, Bits, Scale, HasTensorScale>::type;

template <class F, class Member, class Value>
constexpr F assigned(F f, Member member, const Value& value) {
  f.*member = value;
  return f;
}

/// The scalars, random keys and members that come with each call.
template <size_t Bytes>
struct alignas(16) call_values {
  char bytes[Bytes];

  template <class T>
  const T& at(size_t offset) const {
    return *reinterpret_cast<const T*>(bytes + offset);
  }
};

/// Takes a bound call's place as a kernel's argument. The host cannot make one, so each thread binds it from the
/// values, which the compiler reduces to reading them.
template <class Binder, call_part Part>
struct deferred_call {
  using member_values = typename Binder::values;
  member_values values;

  auto bound() const {
    if constexpr (Part == call_part::whole) return Binder::bind(values);
    else if constexpr (Part == call_part::first_elements) return detail::bind_first_elements(Binder::bind(values));
    else if constexpr (Part == call_part::all_elements) return detail::bind_all_elements(Binder::bind(values));
    else
      return detail::bind_stage_pass<static_cast<int>(Part) - static_cast<int>(call_part::first_stage)>(
          Binder::bind(values));
  }

  static auto inputs_of(const member_values& of_member) { return Binder::bind(of_member).map.inputs; }
};

template <class Binder, int... Part>
constexpr void add_parts(program_facts& facts, indices<Part...>) {
  ((facts.parts[Part] = facts_of<deferred_call<Binder, static_cast<call_part>(Part)>>), ...);
}

template <class Binder, class State, class... Reducers>
constexpr program_facts facts_of_program() {
  program_facts facts{{}, facts_of_type<State>, {extra_count<Reducers>...}};
  using Whole = deferred_call<Binder, call_part::whole>;
  if constexpr (!is_refused<bound_t<Whole>>) {
    constexpr int row_parts = static_cast<int>(stage_part(facts_of<Whole>.reducer.stages));
    detail::add_parts<Binder>(
        facts, make_indices<(bound_t<Whole>::has_rows && !facts_of<Whole>.selection.exists() ? row_parts : 1)>{});
  }
  return facts;
}

template <class Binder, call_part Part, kernel_kind Kind, call_form Form>
constexpr auto kernel_of_part() {
  if constexpr (is_refused<bound_t<deferred_call<Binder, call_part::whole>>>) return nullptr;
  else if constexpr (Kind == kernel_kind::ids) return id_kernel<Binder>();
  else return kernel_for<Kind, deferred_call<Binder, Part>, Form>();
}

template <class F, class T, class... Results>
constexpr functor_facts facts_of_results(type_tag<tuple<Results...>>) {
  return {is_reducer<F>,
          compiles<reducer_t, F>,
          is_scan<F>,
          keeps_top_k<F>,
          sizeof...(Results),
          {dtype_of<typename decltype(usual_result<Results, T>())::type>...},
          {is_smooth<Results>...}};
}

/// For an operator's call of dtype `T`.
template <class F, class T, class Inputs>
constexpr functor_facts facts_of_functor() {
  if constexpr (detail::check_op_functor<F>(type_tag<Inputs>{})) return facts_of_results<F, T>(op_results<F, Inputs>());
  else return {};
}

template <class T>
using bounds_t = decltype(T::greatest - T::least);

template <class T>
constexpr member_facts facts_of_member(const T& member) {
  using Number = typename number_in<T>::type;
  static_assert(cstd::is_arithmetic_v<Number>, "Stridewise: only a bool, an integer, a float or a double can be set");
  const Number value = member;
  constexpr double infinity = cstd::numeric_limits<double>::infinity();
  member_facts facts{dtype_of<Number>, 0, static_cast<double>(value), -infinity, infinity};
  if constexpr (cstd::is_integral_v<Number>) facts.integer = static_cast<int64_t>(value);
  if constexpr (compiles<bounds_t, T>) {
    facts.least = T::least;
    facts.greatest = T::greatest;
  }
  return facts;
}

}  // namespace stridewise::detail
