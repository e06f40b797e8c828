// A checked call over lists. Its members are described again each time that they are visited,
// since ten thousand described operands would not fit the cache.
#pragma once

#include "../array/list.hpp"
#include "../plan/explanation.hpp"
#include "../plan/list_check.hpp"
#include "../plan/numbering.hpp"
#include "bind_results.hpp"
#include "where.hpp"

namespace stridewise::detail {

template <class Step>
void at_position(size_t position, const Step& step) {
  try {
    step();
  } catch (const cuda_error&) {
    throw;
  } catch (const error& e) {
    throw error(text(e.what(), " (at position ", position, " of the lists)"));
  }
}

/// The length that all the lists among the arguments have. The first `outputs` are the outputs.
template <class... Arguments>
size_t common_length(int outputs, const Arguments&... arguments) {
  std::optional<size_t> length;
  int number = 0;
  const auto compare = [&](const auto& argument) {
    if constexpr (is_list<cstd::decay_t<decltype(argument)>>) {
      if (length && argument.size() != *length) {
        fail(number < outputs ? "output " : "input ", number < outputs ? number : number - outputs, " is a list of ",
             argument.size(), ", but the lists before it have ", *length, ": position ",
             std::min(argument.size(), *length), " is missing from one");
      }
      length = argument.size();
    }
    ++number;
  };
  (compare(detail::without_cast(arguments)), ...);
  return length.value_or(0);
}

/// `describe(position, operands)` describes one member's operands, and returns its mapping.
template <class Map, int K, class Describe>
struct list_members {
  static constexpr bool is_reduction = K > Map::end;

  size_t count;
  Describe describe;
  bool needs_positions = false;

  void check(list_overlap_check& overlaps) const {
    for_each_described([&](size_t position, const Map&, operand_list operands, const dims& shape) {
      check_memory(operands, shape.size());
      overlaps.add(operands, position);
    });
    overlaps.run();
  }

  /// Calls `visit(position, map, problem)`, with every axis reduced if this is a reduction.
  template <class Visit>
  void for_each(const Visit& visit) const {
    for_each_described([&](size_t position, const Map& map, operand_list operands, const dims& shape) {
      if (needs_positions) operands[Map::end].kind = role::position;
      visit(position, map, simplify(operands, shape, is_reduction ? first_axes(shape.size()) : 0));
    });
  }

 private:
  template <class Visit>
  void for_each_described(const Visit& visit) const {
    for (size_t position = 0; position < count; ++position) {
      at_position(position, [&] {
        batch<operand, K> operands;
        const Map map = describe(position, operands.data());
        visit(position, map, operand_list(operands), broadcast(operands));
      });
    }
  }
};

template <class Map, class Describe, class Tuning>
struct list_map_job {
  list_members<Map, Map::end, Describe> members;
  const Tuning& tune;
};

template <class Map, class Describe, class Fold, int K, class Tuning>
struct list_reduce_job {
  static_assert(state_bytes_of<Fold>() > 0);

  list_members<Map, K, Describe> members;
  const Fold& fold;
  const Tuning& tune;
  problem results;  // one for each member, or one for them all
  bool is_whole;

  destination<Fold, K> to(void* partials) const {
    return {fold,
            memory_of<K>(results),
            make_indexer<uint64_t, K>(results, results.kept()),
            0,
            0,
            1,
            static_cast<typename Fold::state*>(partials)};
  }
};

template <class Precision, class Ports, class F, class... Inputs>
using member_mapping =
    decltype(detail::make_mapping<Precision, Ports>(cstd::declval<F>(), cstd::declval<member_t<Inputs>>()...));

template <class Where, class Tuning, class F, class... Outputs, int... O, class... Inputs>
auto map_lists(const Where& where, const Tuning& tune, const F& f, indices<O...>,
               const tuple<const Outputs&...>& outputs, const Inputs&... inputs) {
  using precision = call_precision<tuple<Outputs...>, member_t<Inputs>...>;
  using ports = tuple<output_port<O, stored_t<member_t<Outputs>>>...>;
  using Map = member_mapping<precision, ports, F, Inputs...>;
  const auto describe = [&](size_t i, operand* next) {
    next = detail::describe_operands(next, role::output, 0, whole_shape, get<O>(outputs)[i]...);
    detail::describe_operands(next, role::input, 0, whole_shape, detail::member_of(detail::without_cast(inputs), i)...);
    return detail::make_mapping<precision, ports>(f, detail::member_of(inputs, i)...);
  };
  if constexpr (check_functor<Map, sizeof...(O), !cstd::is_same_v<Where, host_t>>()) {
    const list_members<Map, Map::end, decltype(describe)> members{
        detail::common_length(sizeof...(O), get<O>(outputs)..., inputs...), describe};
    list_overlap_check overlaps;
    members.check(overlaps);
    return execute(where, list_map_job<Map, decltype(describe), Tuning>{members, tune});
  } else {
    return explanation{};
  }
}

template <class Where, class Tuning, class Binding, class... Inputs>
auto reduce_lists(const Where& where, const Tuning& tune, const Binding& binding, const Inputs&... inputs) {
  using precision = call_precision<cstd::decay_t<decltype(binding.views)>, member_t<Inputs>...>;
  using Map = member_mapping<precision, tuple<>, pass_through, Inputs...>;
  constexpr int K = term_operands<Map> + Binding::operand_count;
  auto fold = binding.template fold<precision, results_t<Map>, term_operands<Map>>();
  using Fold = decltype(fold);
  const auto describe = [&](size_t i, operand* next) {
    detail::describe_operands(next, role::input, 0, whole_shape, detail::member_of(detail::without_cast(inputs), i)...);
    return detail::make_mapping<precision, tuple<>>(pass_through{}, detail::member_of(inputs, i)...);
  };
  const list_members<Map, K, decltype(describe)> members{detail::common_length(0, inputs...), describe,
                                                         Fold::needs_positions};

  // To the results, the lists are one axis, which a rank-0 output reduces.
  batch<operand, K> operands;
  binding.describe(operands.data() + term_operands<Map>, 0);
  broadcast(operands);
  const operand& output = operands[term_operands<Map>];
  const dims shape{members.count};
  const bool is_whole = output.array->rank() == 0;
  if (!is_whole && output.array->shape() != shape)
    fail(output.name(), " must have shape ", shape,
         " for a result at each position of the lists, or [] for one over them all");
  for (operand& each : operands) {
    if (!each.is_array()) each.strides[0] = 0;
  }
  line_up_results(operands, shape, is_whole ? 1 : 0);
  check_memory(operands, 1);
  list_overlap_check overlaps;
  overlaps.add(operands, list_overlap_check::no_position);
  members.check(overlaps);

  if constexpr (!Fold::allows_empty) {
    bool has_terms = false;
    const auto refuse = [&] {
      fail(output.name(), " is reduced over no elements, and its reducer has no result for that");
    };
    members.for_each([&](size_t, const Map&, const problem& p) {
      has_terms |= p.terms > 0;
      if (p.terms == 0 && !is_whole) refuse();
    });
    if (is_whole && !has_terms) refuse();
  }
  return execute(where, list_reduce_job<Map, decltype(describe), Fold, K, Tuning>{
                            members, fold, tune, simplify(operands, shape, is_whole ? 1 : 0), is_whole});
}

}  // namespace stridewise::detail
