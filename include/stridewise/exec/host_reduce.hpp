// Reductions on the CPU, by halving. The order depends on the layout alone, not on the threads.
#pragma once

#include <vector>

#include "../kernel/emit.hpp"
#include "host_map.hpp"

namespace stridewise::detail {

template <class Map, class Fold, int K>
class host_reduction {
 public:
  host_reduction(const Map& map, const Fold& fold, const problem& p, int64_t first_position = 0)
      : map_(map),
        first_position_(first_position),
        to_{fold, memory_of<K>(p), make_indexer<uint64_t, K>(p, p.kept()), static_cast<uint64_t>(p.results), p.terms,
            1,    nullptr},
        terms_(make_indexer<uint64_t, K>(p, p.reduced)),
        width_(contains(p.reduced, 0) ? 1 : max_width) {
    for (int axis = p.rank - 1; axis >= 0; --axis) {
      if (contains(p.reduced, axis)) line_length_ = p.extents[axis];
    }
  }

  typename Fold::state fold_only_result() const { return fold_range(0, 0, to_.term_count)[0]; }

  void run() const {
    const auto results = static_cast<int64_t>(to_.result_count);
    const int64_t terms = to_.term_count;
    const int64_t groups = ceil_div(results, width_);
    const int64_t parts = std::clamp<int64_t>(terms / min_parallel_elements, 1, ceil_div(max_parts, groups));
    const int64_t part_terms = round_up(ceil_div(terms, parts), leaf_terms);
    [[maybe_unused]] const bool is_large = results * terms >= min_parallel_elements;
    std::vector<states> partials(parts > 1 ? groups * parts : 0, identities());

    STRIDEWISE_DETAIL_PARALLEL_FOR
    for (int64_t index = 0; index < groups * parts; ++index) {
      const int64_t first = std::min(index % parts * part_terms, terms);
      const states part = fold_range(index / parts, first, std::min(first + part_terms, terms));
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
  using state = typename Fold::state;
  using states = batch<state, max_width>;

  states identities() const {
    const state identity = to_.fold.identity();
    return detail::tabulate<max_width>(repeat{identity});
  }

  struct repeat {
    state value;
    STRIDEWISE_FN state operator()(int) const { return value; }
  };

  int width_of(int64_t group) const {
    return static_cast<int>(std::min(width_, static_cast<int64_t>(to_.result_count) - group * width_));
  }

  states merge(states a, const states& b) const {
    for (int j = 0; j < width_; ++j) a[j] = to_.fold.merge(a[j], b[j]);
    return a;
  }

  void emit_group(int64_t group, const states& done) const {
    for (int j = 0; j < width_of(group); ++j)
      detail::emit(to_, static_cast<uint64_t>(group * width_ + j), batch<state, 1>{done[j]});
  }

  states fold_range(int64_t group, int64_t first, int64_t last) const {
    if (last - first > leaf_terms) {
      const int64_t middle = first + round_up((last - first) / 2, leaf_terms);
      const states left = fold_range(group, first, middle);
      return merge(left, fold_range(group, middle, last));
    }
    states folded = identities();
    for (int j = 0; j < width_of(group); ++j) {
      const offsets<K> base = to_.results.locate(static_cast<uint64_t>(group * width_ + j));
      for (int64_t next = first; next < last;) {
        offsets<K> at = terms_.locate(batch<uint64_t, 1>{static_cast<uint64_t>(next)}, base)[0];
        const int64_t line_end = std::min(last, round_up(next + 1, line_length_));
        for (; next + batch_terms <= line_end; next += batch_terms) add(folded[j], at, make_indices<batch_terms>{});
        for (; next < line_end; ++next) add(folded[j], at, make_indices<1>{});
      }
    }
    return folded;
  }

  template <int... J>
  void add(state& folded, offsets<K>& at, indices<J...>) const {
    const positions where{first_position_ + at[position_counter<Map>], step(position_counter<Map>)};
    folded = to_.fold.add(folded, batch<results_t<Map>, sizeof...(J)>{(static_cast<void>(J), take(at))...}, where);
  }

  /// Evaluates the mapping at one place, and moves on along the fastest reduced axis.
  results_t<Map> take(offsets<K>& at) const {
    const auto term = fetched_inputs<Map, 1>(map_, to_.memory, at).evaluate(map_);
    if (detail::writes<Map>(to_.memory)) detail::store<Map>(to_.memory, at, term);
    for (int k = 0; k < term_operands<Map>; ++k) at[k] += step(k);
    return term[0];
  }

  int64_t step(int k) const { return static_cast<int64_t>(terms_.carries[0][k]); }

  const Map& map_;
  int64_t first_position_;
  destination<Fold, K> to_;
  indexer<uint64_t, K> terms_;
  int64_t width_;
  int64_t line_length_ = 1;
};

template <class Map, class Fold, int K, size_t Groups, class Tuning>
void execute(host_t, const reduce_job<Map, Fold, K, Groups, Tuning>& job) {
  for (const problem& pass : job.passes()) host_reduction<Map, Fold, K>(job.map, job.fold, pass).run();
}

}  // namespace stridewise::detail
