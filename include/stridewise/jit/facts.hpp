// What a generated program tells the host, which has none of its types. NVRTC works these out as constants.
#pragma once

#include "../functor/op_check.hpp"
#include "../kernel/params.hpp"

namespace stridewise::detail {

inline constexpr int max_jit_operands = 30;

struct type_facts {
  int64_t bytes;
  int64_t alignment;
};

struct fold_facts {
  int64_t state_bytes;
  bool needs_positions;
  uint32_t allows_empty;  // a bit for each group of outputs
};

struct call_facts {
  type_facts parts[3];  // the members of `call_parts`
  fold_facts fold;
  fold_facts columns;
  int64_t params_bytes;
};

struct functor_facts {
  bool is_reducer;
  bool has_reducer;
  int result_count;
  dtype usual_results[max_jit_operands];
  bool is_smooth[max_jit_operands];
};

/// The members of a kernel's parameters whose types come from the user's text.
template <class Map, class Fold = no_columns, class Columns = no_columns>
struct call_parts {
  using map_type = Map;
  using fold_type = Fold;
  using columns_type = Columns;

  Map map;
  Fold fold;
  Columns columns;
};

template <class T>
inline constexpr type_facts facts_of_type{sizeof(T), alignof(T)};

template <class Fold>
inline constexpr uint32_t groups_allowing_empty = Fold::allows_empty;
template <class First, class Rest>
inline constexpr uint32_t groups_allowing_empty<pair_fold<First, Rest>> =
    groups_allowing_empty<First> | groups_allowing_empty<Rest> << 1U;

template <class Fold>
constexpr fold_facts facts_of_fold() {
  if constexpr (cstd::is_same_v<Fold, no_columns>) return {};
  else return {state_bytes_of<Fold>(), Fold::needs_positions, groups_allowing_empty<Fold>};
}

/// Where only the facts are wanted there is no kernel.
template <class Map, class Fold, class Columns, class Params = char>
constexpr call_facts facts_of_call(const call_parts<Map, Fold, Columns>&, void (* /*kernel*/)(Params) = nullptr) {
  return {{facts_of_type<Map>, facts_of_type<Fold>, facts_of_type<Columns>},
          facts_of_fold<Fold>(),
          facts_of_fold<Columns>(),
          sizeof(Params)};
}

template <class F, class T, class... Results>
constexpr functor_facts facts_of_results(type_tag<tuple<Results...>>) {
  return {is_reducer<F>,
          compiles<reducer_t, F>,
          sizeof...(Results),
          {dtype_of<typename decltype(usual_result<Results, T>())::type>...},
          {is_smooth<Results>...}};
}

/// For an operator's call of dtype `T`.
template <class T, class Inputs, class F>
constexpr functor_facts facts_of_functor(const F&) {
  if constexpr (detail::check_op_functor<F>(type_tag<Inputs>{})) {
    using arguments = typename decltype(detail::map_arguments<F, Inputs>())::type;
    if constexpr (is_reducer<F>) return detail::facts_of_results<F, T>(type_tag<arguments>{});
    else return detail::facts_of_results<F, T>(type_tag<tuple_result_t<F, arguments>>{});
  } else {
    return {};
  }
}

}  // namespace stridewise::detail
