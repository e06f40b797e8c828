// Describes a verb's arguments to its driver, as operands that have no types.
#pragma once

#include "../array/operands.hpp"
#include "../plan/broadcast.hpp"
#include "../reducers/binder.hpp"

namespace stridewise::detail {

class kernel_source;
class launch_sink;
struct tuning;

/// The outputs in order, then the inputs. They point into views, which must outlive them.
/// The results of `sw::reduce` and the per-row outputs are group 0, and each reduced output is a group from 1 on.
struct call_operands : operand_list {
  int groups = 0;                    // of reduced outputs
  per_operand<layout> layouts;       // which no view holds
  bool continues_reduction = false;  // it is a pass over rows, or a derivative, and so can be batch-invariant
  bool goes_backward = false;        // through memory, if it is a pass in strips

  /// Takes the place of the drivers of an elementwise call, if it has quantised outputs.
  void (*drive_instead)(call_operands&, const kernel_source&, launch_sink&, const tuning&) = nullptr;

  /// These take the place of `line_up_reduced` and of a reduction's kernels, for the groups that go through ids.
  struct scattered_groups {
    axis_set (*line_up)(operand_list&, const dims& shape, int group);
    void (*reduce)(operand_list&, const dims& shape, int group, const kernel_source&, launch_sink&, const tuning&);
  };
  const scattered_groups* scattered = nullptr;

  /// Lines up the views of one `sw::reduced`, and returns the axes along which they are reduced.
  axis_set line_up_group(const dims& shape, int group) {
    const bool has_ids =
        scattered && any_of(*this, [&](const operand& each) { return each.group == group && each.indexed; });
    return (has_ids ? scattered->line_up : line_up_reduced)(*this, shape, group);
  }

  /// One with no role, as a scalar is.
  operand& add_operand(int number, int group = whole_shape) {
    operand& added = add();
    added.number = number;
    added.group = group;
    return added;
  }

  /// Puts the operands in a reducing kernel's order: the mapping's, the two counters, then group by group.
  [[gnu::noinline]] void add_counters() {
    for (int i = 0; i < counter_count; ++i) add();
    for (size_t next = 1; next < size(); ++next) {
      for (operand* each = begin() + next; each > begin() && each[-1].group > each->group; --each)
        std::swap(each[-1], *each);
    }
  }

  /// A counter that no kernel reads keeps no role, and so lets more axes merge.
  void use_counters(int first, bool counts_positions, bool counts_results) {
    if (counts_positions) (*this)[first].kind = role::position;
    if (counts_results) (*this)[first + 1].kind = role::result_number;
  }
};

inline void describe_array(operand& into, role kind, const layout& array, const void* data, int64_t alignment) {
  into.kind = kind;
  into.array = &array;
  into.data = static_cast<char*>(const_cast<void*>(data));
  into.size = array.element_size();
  into.alignment = alignment;
}

inline void describe_key(operand& into, const random_argument& bits) {
  for (const int k : {0, 1}) {
    if (bits.keys && bits.is_several[k]) into.keys[k] = &*bits.keys;
    if (!into.keys[k] || into.keys[k]->size() > 0) into.key_words[k] = bits.data(k);
  }
}

inline void describe_quantized(operand& into, role kind, const quantized_arrays& arrays) {
  into.kind = kind == role::output ? role::quantized_output : role::quantized_input;
  into.quantized = &arrays;
  into.array = arrays.positions ? &*arrays.positions : nullptr;
  into.size = 1;
  if (arrays.bits) describe_key(into, *arrays.bits);
}

inline void describe_gathered(operand& into, const indexed_arrays& arrays) {
  into.kind = role::gathered_input;
  into.indexed = &arrays;
  into.array = &arrays.positions;
  into.size = 1;
}

template <class Argument>
void describe_operand([[maybe_unused]] operand& into, [[maybe_unused]] const Argument& argument,
                      [[maybe_unused]] role kind) {
  if constexpr (is_instance<Argument, cast_input>) {
    detail::describe_operand(into, argument.input, kind);
  } else if constexpr (is_per_row<Argument>) {
    detail::describe_operand(into, argument.view, kind);
    if (kind == role::input) into.is_uniform = true;
    else into.group = 0;
  } else if constexpr (is_view<Argument>) {
    describe_array(into, kind, layout_of(argument), argument.data(), alignof(stored_t<Argument>));
  } else if constexpr (cstd::is_same_v<Argument, index_input>) {
    into.kind = role::index;
    into.axis = argument.axis;
  } else if constexpr (cstd::is_same_v<Argument, position_input>) {
    into.kind = role::index;
    into.counted = argument.axes;
  } else if constexpr (cstd::is_same_v<Argument, any_view>) {
    describe_array(into, kind, layout_of(argument), argument.data(), alignment_of(argument.dtype()));
    if (kind == role::output && argument.read_only()) fail(into, " is read-only");
  } else if constexpr (cstd::is_same_v<Argument, random_argument>) {
    into.kind = role::index;
    into.counted = first_axes(max_rank);
    describe_key(into, argument);
  } else if constexpr (is_scattered<Argument> || is_segment_number<Argument>) {
    describe_indexed(into, argument);  // in scattered.hpp and ids.hpp
  } else if constexpr (cstd::is_base_of_v<quantized_arrays, Argument>) {
    describe_quantized(into, kind, argument);
  } else if constexpr (is_gathered<Argument>) {
    describe_gathered(into, argument);
  }
}

template <class... Arguments>
void describe_each([[maybe_unused]] call_operands& all, [[maybe_unused]] role kind, [[maybe_unused]] int number,
                   [[maybe_unused]] int group, const Arguments&... arguments) {
  (detail::describe_operand(all.add_operand(number++, group), arguments, kind), ...);
}

/// A reducer's outputs from `number` on, and the inputs of its `.then`.
template <class Reducer, class Views>
void describe_results(call_operands& all, int number, int group, const Reducer& reducer, const Views& views) {
  cstd::apply([&](const auto&... each) { detail::describe_each(all, role::output, number, group, each...); }, views);
  if constexpr (extra_count<Reducer> > 0) {
    const auto extras = detail::extras_of(reducer);
    cstd::apply([&](const auto&... each) { detail::describe_each(all, role::input, 0, group, each...); }, extras);
    for (operand* each = all.end() - extra_count<Reducer>; each != all.end(); ++each) {
      if (each->array) each->array = &all.layouts.add(*each->array);  // since `extras` is a copy
    }
  }
}

template <class Output>
void describe_output(call_operands& all, int number, const Output& output) {
  if constexpr (is_reduced<Output>) detail::describe_results(all, number, ++all.groups, output.reducer, output.views);
  else if constexpr (!is_instance<Output, pair_partner>)
    detail::describe_each(all, role::output, number, whole_shape, output);
}

template <class... Outputs, class... Inputs>
void describe_call(call_operands& all, const tuple<const Outputs&...>& outputs, const Inputs&... inputs) {
  int number = 0;
  cstd::apply([&](const auto&... each) { (detail::describe_output(all, number++, each), ...); }, outputs);
  detail::describe_each(all, role::input, 0, whole_shape, inputs...);
}

}  // namespace stridewise::detail
