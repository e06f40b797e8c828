// Reductions on the CPU, by halving. The order depends on the shape and the layout, not on the threads.
#pragma once

#include <numeric>
#include <vector>

#include "../kernel/emit.hpp"
#include "../plan/make_params.hpp"
#include "map.hpp"

namespace stridewise::detail {

template <class Call>
class host_reduction {
  using Map = map_of<Call>;
  using state = state_in<Call>;
  using Params = direct_reduce_params<uint64_t>;
  static constexpr int K = Call::operand_count;

 public:
  host_reduction(const Call& call, const problem& p, int64_t first_position = 0)
      : map_(call.map),
        reducer_(call.reducer),
        first_position_(first_position),
        width_(contains(p.reduced, 0) ? 1 : max_width),
        is_invariant_(p.is_invariant()) {
    kernel_params<Params> made(p);
    detail::set_destination(made, p, 1, nullptr, 1, false);
    detail::number(made.params.terms, made.records, p, p.reduced);
    to_ = made.params.to;
    terms_ = made.params.terms;
    operands_ = detail::all_records<K>(made);
    for (int axis = p.rank - 1; axis >= 0; --axis) {
      if (contains(p.reduced, axis)) line_length_ = p.extents[axis];
    }
  }

  state only_state() const { return reduce_range(0, 0, to_.term_count)[0]; }

  void emit(uint64_t result, const state& done, int64_t terms) const {
    detail::emit(reducer_, batch<state, 1>{done}, terms, operands_, to_.results.locate(operands_, result));
  }

  void run() const {
    const auto results = static_cast<int64_t>(to_.result_count);
    const int64_t terms = to_.term_count;
    const int64_t groups = ceil_div(results, width_);
    const int64_t parts =
        std::clamp<int64_t>(terms / min_parallel_elements, 1, ceil_div(max_parts, is_invariant_ ? 1 : groups));
    const int64_t part_terms = round_up(ceil_div(terms, parts), leaf_terms);
    [[maybe_unused]] const bool is_large = results * terms >= min_parallel_elements;
    std::vector<states> partials(parts > 1 ? groups * parts : 0, identities());

    STRIDEWISE_DETAIL_PARALLEL_FOR
    for (int64_t index = 0; index < groups * parts; ++index) {
      const int64_t first = std::min(index % parts * part_terms, terms);
      const states part = reduce_range(index / parts, first, std::min(first + part_terms, terms));
      if (parts > 1) partials[index] = part;
      else emit_group(index, part);
    }
    for (int64_t group = 0; group < groups && parts > 1; ++group) {
      states* const own = &partials[group * parts];
      emit_group(group, std::accumulate(own + 1, own + parts, own[0],
                                        [this](const states& a, const states& b) { return merge(a, b); }));
    }
  }

 private:
  static constexpr int max_width = 16;  // neighbouring results go together, and share cache lines
  static constexpr int64_t leaf_terms = 256;
  static constexpr int64_t max_parts = 64;
  static constexpr int batch_terms = 8;
  using states = batch<state, max_width>;

  states identities() const { return detail::tabulate<max_width>(repeat{reducer_.identity()}); }

  struct repeat {
    state value;
    STRIDEWISE_FN state operator()(int) const { return value; }
  };

  int width_of(int64_t group) const {
    return static_cast<int>(std::min(width_, static_cast<int64_t>(to_.result_count) - group * width_));
  }

  states merge(states a, const states& b) const {
    for (int j = 0; j < width_; ++j) a[j] = reducer_.merge(a[j], b[j]);
    return a;
  }

  void emit_group(int64_t group, const states& done) const {
    for (int j = 0; j < width_of(group); ++j) emit(static_cast<uint64_t>(group * width_ + j), done[j], to_.term_count);
  }

  states reduce_range(int64_t group, int64_t first, int64_t last) const {
    if (last - first > leaf_terms) {
      const int64_t middle = first + round_up((last - first) / 2, leaf_terms);
      const states left = reduce_range(group, first, middle);
      return merge(left, reduce_range(group, middle, last));
    }
    states reduced = identities();
    for (int j = 0; j < width_of(group); ++j) {
      const offsets<K> base = to_.results.locate(operands_, static_cast<uint64_t>(group * width_ + j));
      for (int64_t next = first; next < last;) {
        offsets<K> at = terms_.template locate<K>(operands_, batch<uint64_t, 1>{static_cast<uint64_t>(next)}, base)[0];
        const int64_t line_end = std::min(last, round_up(next + 1, line_length_));
        for (; !is_invariant_ && next + batch_terms <= line_end; next += batch_terms)
          add(reduced[j], at, make_indices<batch_terms>{});
        for (; next < line_end; ++next) add(reduced[j], at, make_indices<1>{});
      }
    }
    return reduced;
  }

  template <int... J>
  void add(state& reduced, offsets<K>& at, indices<J...>) const {
    const positions where{first_position_ + at[position_counter<Map>], step(position_counter<Map>)};
    reduced = reducer_.add(reduced, batch<results_t<Map>, sizeof...(J)>{(static_cast<void>(J), take(at))...}, where);
  }

  /// Evaluates the mapping at one place, and moves on along the fastest reduced axis.
  results_t<Map> take(offsets<K>& at) const {
    const auto term = detail::evaluate_at(map_, operands_, at);
    if (detail::writes<Map>(operands_)) detail::store(map_, operands_, at, term);
    for (int k = 0; k < term_operands<Map>; ++k) at[k] += step(k);
    return term[0];
  }

  int64_t step(int k) const { return operands_[k].terms[0]; }

  const Map& map_;
  const typename Call::reducer_type& reducer_;
  int64_t first_position_;
  destination to_{};
  decltype(Params::terms) terms_{};
  records_of<Params, K> operands_{};
  int64_t width_;
  bool is_invariant_;  // then neither the results nor the lines have a say in the order
  int64_t line_length_ = 1;
};

template <class Call>
void run_on_host(const Call& call, const problem& p) {
  host_reduction<Call>(call, p).run();
}

}  // namespace stridewise::detail
