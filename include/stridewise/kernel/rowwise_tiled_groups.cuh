// The fused row kernel for reduced outputs that are broadcast over any axes, such as the gradients of several
// parameters. A tile holds whole rows. After their stages it is walked through once for each group of outputs, in the
// order that suits that group. A walk computes only the result that its group takes.
#pragma once

#include "rowwise_tiled.cuh"

namespace stridewise::detail {

/// The operands' strides for one group's walk.
template <int Group, class Records>
struct group_records {
  const Records& operands;

  __device__ const group_strides& operator[](int k) const { return operands[k].groups[Group]; }
};

/// One of a block's tiles.
template <int U, class Bound, class Records>
struct tile_groups {
  using Map = typename Bound::map_type;
  using Results = typename Bound::reducer_type::results;
  using Place = offsets<Records::size, int32_t>;

  const Bound& bound;
  const tiled_groups_params& p;
  const tile_of_packs<Map, Records>& staged;
  uint32_t split;
  bool is_first;
  bool is_last;
  int32_t results_start = shared_start() + static_cast<int32_t>(p.results_base);

  /// Leaves each row's results in shared memory, for the walks.
  __device__ void reduce_rows() const {
    const tile_rows<1, U, Bound, Records> rows{bound, p, staged};
    rows.reduce_each([&](const Place& row, const auto& map) {
      if (rows.me.lane() == 0) results_at(row) = detail::from_bytes<saved_row<Results>>(&map.f.results);
    });
    __syncthreads();
  }

  /// The first group comes last, since its walk also stores the whole-shaped outputs, which may replace the inputs.
  template <int Group = 0, class First, class Rest>
  __device__ void reduce(const bound_pair<First, Rest>& reducers) const {
    reduce<Group + 1>(reducers.second);
    if (Group == 0 && Map::output_count > 0) __syncthreads();
    reduce<Group>(reducers.first);
  }

  template <int Group = 0, class Inner, class Outputs>
  __device__ void reduce(const bound_output<Inner, Outputs>& reducer) const {
    using State = typename Inner::state;
    const tiled_group& group = p.groups[Group];
    const group_records<Group, Records> strides{staged.global};
    const thread_coord me(group.block_layout);
    State* held = reinterpret_cast<State*>(shared_memory() + group.held_base) + threadIdx.x;

    STRIDEWISE_DETAIL_ROLLED
    for (uint32_t first = 0; first < group.results.count; first += group.block_layout.width, held += blockDim.x) {
      Place mine = staged.origin();
      const bool has_result = me.is_taken() && first + me.result() < group.results.count &&
                              group.results.locate(strides, first + me.result(), staged.last_along(), mine) > 0;
      batch<State, 1> state{group.stays && !is_first ? *held : reducer.identity()};
      if (has_result) {
        group.terms.for_each_short<U>(
            strides, me.lane(), group.block_layout.lanes, staged.last_along(), mine,
            [&](const auto& at) { state[0] = reducer.add(state[0], terms_at<Group == 0>(at), {}); });
      }
      if (group.stays && !is_last) {
        *held = state[0];
        continue;
      }

      me.merge(reducer, state);
      if (!has_result || me.lane() > 0) continue;
      const auto at = staged.in_global(mine);
      if (!group.partials) detail::emit(reducer, state, group.term_count, staged.global, at);
      else *reinterpret_cast<State*>(group.partials + split * group.split_bytes + at[Outputs::first_output]) = state[0];
    }
  }

 private:
  __device__ saved_row<Results>& results_at(const Place& at) const {
    return *reinterpret_cast<saved_row<Results>*>(shared_at(at[result_counter<Map>] + results_start));
  }

  __device__ auto map_at(const Place& at) const {
    using Function = given_results<const decltype(Map::f)&, Results>;
    const saved_row<Results> saved = results_at(at);
    return mapping<Function, typename Map::output_types, decltype(Map::inputs)>{
        {bound.map.f, detail::from_bytes<Results>(&saved)}, bound.map.inputs, bound.map.targets};
  }

  template <bool Stores, size_t Count>
  __device__ auto terms_at(const cstd::array<Place, Count>& at) const {
    const auto maps = detail::tabulate<Count>([&](int u) { return map_at(at[u]); });
    auto inputs = detail::fetch<1>(maps[0], staged, at);
    return detail::tabulate<Count>([&](int u) {
      const auto results = inputs[u].evaluate(maps[u]);
      if constexpr (Stores) detail::store(bound.map, staged, at[u], results);
      return results[0];
    });
  }
};

/// The blocks of one result tile take turns at its term tiles.
template <int U, class Call, class Records>
__global__ void __launch_bounds__(max_threads, 3)
    rowwise_tiled_groups(const __grid_constant__ Call call, const __grid_constant__ tiled_groups_params p,
                         const __grid_constant__ Records operands) {
  using Map = map_of<Call>;
  const auto& bound = call.bound();
  await_predecessor(p.to.partials != nullptr);

  uint32_t split = blockIdx.x;
  const uint32_t own = p.result_tile_count.pop_digit(split);
  STRIDEWISE_DETAIL_ROLLED
  for (uint32_t index = split; index < p.term_tiles.count; index += p.to.splits) {
    const auto where = p.term_tiles.locate(operands, index, p.result_tiles.locate<Records::size>(operands, own));
    const tile_of_packs<Map, Records> staged{{operands, where}, operands};
    const tile_groups<U, bound_t<Call>, Records> work{
        bound, p, staged, split, index == split, index + p.to.splits >= p.term_tiles.count};
    staged.load();
    work.reduce_rows();
    work.reduce(bound.columns);
    __syncthreads();
    staged.store();
  }
}

}  // namespace stridewise::detail
