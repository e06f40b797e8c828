// What a call does with its ids and offsets before its own kernels: it sorts those of sw::scattered that may repeat,
// and checks those of sw::segment_of.
#pragma once

#include <algorithm>
#include <tuple>

#include "../array/segments.hpp"
#include "../kernel/id_steps.hpp"
#include "rehearsal.hpp"
#include "scattered.hpp"

namespace stridewise::detail {

inline void describe_indexed(operand& into, const segment_argument& given) {
  into.kind = role::index;
  into.axis = given.axis;
  into.offsets = &given.offsets;
}

inline bool needs_id_steps(const operand& each) {
  return each.offsets || (each.indexed && each.indexed->is_sorted);
}

/// The steps for one array of ids or offsets. A template, so that a file with none does not compile them.
template <class Lazily = void>
class id_steps {
 public:
  id_steps(const any_view& array, int number, const kernel_source& source, launch_sink& sink)
      : source_(source), sink_(sink), work_(in_c_order(array)), made_(work_) {
    detail::number(made_.params.places, made_.records, work_, work_.reduced);
    made_.params.number = number;
  }

  id_steps(const id_steps&) = delete;
  id_steps& operator=(const id_steps&) = delete;

  void check(const segment_offsets& offsets, int64_t length) {
    if (sink_.is_host()) return check_offsets(offsets, length, text("input ", made_.params.number));
    made_.params.offsets = offsets;
    made_.params.count = length;
    finish(id_step::check, offsets.count + 1, nullptr);
  }

  /// Keys and positions have 31 bits, so that offsets into them are int32.
  void sort(const id_range& range, arena& memory, const segment_tuning& tune) {
    id_params& p = made_.params;
    p.range = range;
    p.count = work_.terms;
    if (std::max(p.count, range.rows) >= INT32_MAX)
      fail("output ", p.number, " has ", p.count, " ids for ", range.rows,
           " rows; where ids may repeat, the limit for both is 2^31 - 2");
    p.to = memory.take<keyed_position>(p.count);
    if (sink_.is_host()) sort_on_host();
    else if (p.count > 0) sort_by_digits(memory, tune);
    else p.from = p.to;
  }

  sorted_ids find_bounds(arena& memory) {
    const int64_t segments = made_.params.range.rows + 1;
    char* const bounds = finish(id_step::bounds, segments + 1, memory.take<int32_t>(segments + 1));
    return {{bounds, sizeof(int32_t), segments, false}, made_.params.from};
  }

  char* find_winners(arena& memory) {
    return finish(id_step::winners, made_.params.count, memory.take<char>(made_.params.count * operands_[0].size));
  }

 private:
  problem in_c_order(const any_view& array) {
    operand& own = operands_.add();
    describe_operand(own, array, role::input);
    line_up(own, array.rank(), first_axes(array.rank()));
    return simplify(operands_, array.shape(), first_axes(array.rank()), term_order::elements);
  }

  void launch(id_step step, int64_t grid, int64_t threads, int64_t shared_bytes = 0) {
    made_.params.step = step;
    sink_.run(source_, work_, {kernel_kind::ids, 1, {grid, threads, shared_bytes}}, made_);
  }

  char* finish(id_step step, int64_t threads, void* result) {
    id_params& p = made_.params;
    p.step = step;
    p.is_last = true;
    p.result = static_cast<char*>(result);
    for (int64_t i = 0; sink_.is_host() && i < threads; ++i) take_id_step(p, i);
    if (!sink_.is_host() && threads > 0) launch(step, ceil_div(threads, max_threads), max_threads);
    return p.result;
  }

  void sort_by_digits(arena& memory, const segment_tuning& tune) {
    constexpr int64_t warp = 32;
    id_params& p = made_.params;
    const int64_t bits = floor_log2(p.range.rows - (p.range.are_padded ? 0 : 1)) + 1;
    const int64_t passes = ceil_div(bits, tune.digit_bits);
    const auto digit_bits = static_cast<uint32_t>(ceil_div(bits, passes));
    p.digits = 1U << digit_bits;
    p.tile_keys = static_cast<uint32_t>(round_up(ceil_div(p.count, tune.most_tiles), sort_unroll * warp));
    p.tiles = static_cast<uint32_t>(ceil_div(p.count, p.tile_keys));
    p.counts = memory.take<uint32_t>(int64_t{p.digits} * (p.tiles + 1));
    keyed_position* spare = passes > 1 ? memory.take<keyed_position>(p.count) : nullptr;
    const int64_t shared_bytes = (p.digits + 1) * int64_t{sizeof(uint32_t)};
    for (p.shift = 0; p.shift < bits; p.shift += digit_bits) {
      launch(id_step::count, p.tiles, warp, shared_bytes);
      launch(id_step::scan, p.digits, warp);
      launch(id_step::place, p.tiles, warp, shared_bytes);
      p.from = p.to;
      std::swap(p.to, spare);
    }
  }

  void sort_on_host() {
    id_params& p = made_.params;
    const records_of<id_params, 1> ids{{made_.records[0]}};
    for (uint32_t i = 0; i < p.count; ++i) {
      const int64_t id = p.range.read_id(ids.address(0, p.places.locate(ids, i)[0]));
      p.to[i] = {static_cast<uint32_t>(id < 0 ? p.range.rows : id), i};
    }
    std::sort(p.to, p.to + p.count, [](keyed_position a, keyed_position b) {
      return std::tie(a.key, a.position) < std::tie(b.key, b.position);
    });
    p.from = p.to;
  }

  const kernel_source& source_;
  launch_sink& sink_;
  operand_list operands_;
  problem work_;
  kernel_params<id_params> made_;
};

/// Outputs with the same ids share a sort.
template <class Lazily = void>
void sort_and_check(call_operands& operands, per_operand<sorted_ids>& sorted, const kernel_source& source,
                    launch_sink& sink, arena& memory, const tuning& tune) {
  operands.scattered = &sorted_groups;
  for (operand& each : operands) {
    if (each.offsets) {
      const dims shape = broadcast_shape(operands, true, true);
      if (each.axis < -shape.size() || each.axis >= shape.size())
        fail(each, " is sw::segment_of along axis ", each.axis, ", which is no axis of the shape ", shape);
      const int64_t length = shape[static_cast<int>(each.axis < 0 ? each.axis + shape.size() : each.axis)];
      id_steps<Lazily>(*each.offsets, each.number, source, sink).check(locate_offsets(*each.offsets), length);
    }
    if (!each.indexed || !each.indexed->is_sorted) continue;
    const operand& earlier = *std::find_if(operands.begin(), operands.end(), [&](const operand& other) {
      return other.indexed && other.indexed->is_sorted && other.is_array() == each.is_array() &&
             have_same_ids(*other.indexed, *each.indexed);
    });
    if (&earlier != &each) {
      each.sorted = earlier.sorted;
      if (!each.is_array()) each.data = earlier.data;
      continue;
    }
    id_steps<Lazily> steps(each.indexed->ids, each.number, source, sink);
    steps.sort(each.indexed->located, memory, tune.segments);
    if (each.is_array()) each.sorted = &sorted.add(steps.find_bounds(memory));
    else each.data = steps.find_winners(memory);
  }
}

/// Runs `drive(operands, sink)` after those steps.
template <class Drive>
void drive_with_ids(const call_operands& described, const kernel_source& source, launch_sink& whole, const tuning& tune,
                    const Drive& drive) {
  whole.check(described);
  run_rehearsed(whole, [&](launch_sink& sink, arena& memory) {
    call_operands operands = described;
    per_operand<sorted_ids> sorted;
    sort_and_check(operands, sorted, source, sink, memory, tune);
    drive(operands, sink);
  });
}

}  // namespace stridewise::detail
