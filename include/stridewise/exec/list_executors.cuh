// Calls over lists: on the host, as an explanation, and on a stream.
#pragma once

#include "executors.cuh"
#include "list_table.hpp"

#ifdef STRIDEWISE_DETAIL_HAS_KERNELS
#include "../kernel/list.cuh"
#endif

namespace stridewise::detail {

template <class Map, class Tuning>
using map_table = list_table<Map, Map::end, Tuning>;
template <class Map, class Tuning>
using reduce_table = list_table<Map, position_counter<Map> + 1, Tuning>;

template <class Map, class Describe, class Tuning>
void execute(host_t, const list_map_job<Map, Describe, Tuning>& job) {
  job.members.for_each(
      [&](size_t, const Map& map, const problem& p) { detail::execute(host, map_job<Map, Tuning>{map, job.tune, p}); });
}

template <class Map, class Describe, class Fold, int K, class Tuning>
void execute(host_t, const list_reduce_job<Map, Describe, Fold, K, Tuning>& job) {
  const destination<Fold, K> to = job.to(nullptr);
  const auto finish = [&](size_t result, const typename Fold::state& state, int64_t terms) {
    detail::emit(job.fold, batch<typename Fold::state, 1>{state}, terms, to.memory, to.results.locate(result));
  };
  std::vector<batch<typename Fold::state, 1>> states;
  int64_t terms = 0;
  job.members.for_each([&](size_t position, const Map& map, const problem& p) {
    const auto state = host_reduction<Map, Fold, K>(map, job.fold, p, terms).fold_only_result();
    if (!job.is_whole) return finish(position, state, p.terms);
    states.push_back({state});
    terms += p.terms;
  });
  for (size_t step = 1; step < states.size(); step *= 2) {
    for (size_t i = 0; i + step < states.size(); i += 2 * step)
      states[i][0] = job.fold.merge(states[i][0], states[i + step][0]);
  }
  if (job.is_whole) finish(0, states.empty() ? job.fold.identity() : states[0][0], terms);
}

template <class Table, class Reduction>
explanation explain_table(const Table& table, const Reduction& reduction, int64_t threads) {
  explanation result;
  table.for_each_launch(reduction, [&](const auto& params, int64_t grid) {
    constexpr bool is_flat = sizeof(params.slots[0]) == sizeof(typename Table::flat);
    result.launches.push_back(
        {is_flat ? "list" : "strided list", {params.count}, {}, {}, is_flat ? Table::pack : 1, grid, threads, 0});
  });
  return result;
}

template <class Map, class Describe, class Tuning>
explanation execute(explain_t, const list_map_job<Map, Describe, Tuning>& job) {
  return detail::explain_table(map_table<Map, Tuning>(job.members, job.tune, false, [](operand_list) {}), no_fold{},
                               job.tune.list_threads);
}

template <class Map, class Describe, class Fold, int K, class Tuning>
explanation execute(explain_t, const list_reduce_job<Map, Describe, Fold, K, Tuning>& job) {
  constexpr auto capacity = static_cast<int64_t>(list_merge_params<Fold, K>::capacity);
  const reduce_table<Map, Tuning> table(job.members, job.tune, job.is_whole, [](operand_list) {});
  explanation result = detail::explain_table(table, list_fold<Fold>{job.fold, {}, nullptr}, job.tune.list_threads);
  for (auto left = static_cast<int64_t>(table.ranges().size()); left > 0; left -= capacity) {
    const int64_t grid = std::min(left, capacity);
    result.launches.push_back({"merge", {grid}, {}, {}, 1, grid, job.tune.list_threads, 0});
  }
  result.scratch_bytes = static_cast<size_t>(table.partials()) * sizeof(typename Fold::state);
  return result;
}

#ifdef STRIDEWISE_DETAIL_HAS_KERNELS

template <class Table, class Map, class Member, class Reduction>
auto list_kernel(const list_params<Map, Member, Reduction>&) {
  constexpr int pack = cstd::is_same_v<Member, typename Table::flat> ? Table::pack : 1;
  if constexpr (Table::is_reduction) return reduce_list<pack, Table::unroll, Map, Member, decltype(Reduction::fold)>;
  else return map_list<pack, Table::unroll, Map, Member>;
}

template <class Table, class Reduction>
void launch_table(const stream_launcher& launcher, const Table& table, const Reduction& reduction, launch_shape shape) {
  table.for_each_launch(reduction, [&](const auto& params, int64_t grid) {
    shape.grid = grid;
    launcher(launch<cstd::decay_t<decltype(params)>>{detail::list_kernel<Table>(params), shape, params});
  });
}

template <class Map, class Describe, class Tuning>
void execute(const context& where, const list_map_job<Map, Describe, Tuning>& job) {
  const stream_launcher launcher{where};
  const map_table<Map, Tuning> table(job.members, job.tune, false,
                                     [&](operand_list operands) { launcher.check(operands); });
  detail::launch_table(launcher, table, no_fold{}, {0, job.tune.list_threads, 0});
}

template <class Map, class Describe, class Fold, int K, class Tuning>
void execute(const context& where, const list_reduce_job<Map, Describe, Fold, K, Tuning>& job) {
  using params = list_merge_params<Fold, K>;
  constexpr int64_t state_bytes = sizeof(typename Fold::state);
  const stream_launcher launcher{where};
  launcher.check(job.results.operands);
  const reduce_table<Map, Tuning> table(job.members, job.tune, job.is_whole,
                                        [&](operand_list operands) { launcher.check(operands); });
  const scratch partials(where, launcher.device, table.partials() * state_bytes);
  const destination<Fold, K> to = job.to(partials.data());
  const seating seats = make_seating(job.tune.list_threads, 1, true);
  launch_shape shape{0, job.tune.list_threads, merge_bytes(seats, job.tune.list_threads, state_bytes)};
  detail::launch_table(launcher, table, list_fold<Fold>{job.fold, seats, to.partials}, shape);

  for (size_t first = 0; first < table.ranges().size(); first += params::capacity) {
    shape.grid = static_cast<int64_t>(std::min(table.ranges().size() - first, params::capacity));
    launch<params> merge{merge_list<Tuning::merge_unroll(state_bytes), Fold, K>, shape, {to, seats, first, {}}};
    std::copy_n(&table.ranges()[first], shape.grid, merge.params.ranges);
    launcher(merge);
  }
}

#endif

}  // namespace stridewise::detail
