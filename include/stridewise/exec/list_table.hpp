// Sorts a list's members into the tables of the list kernels, and cuts those into launches.
#pragma once

#include "../kernel/list_params.hpp"
#include "list_job.hpp"

namespace stridewise::detail {

/// `K` operands of each member go into the table.
template <class Map, int K, class Tuning>
class list_table {
 public:
  using flat = flat_member<decltype(Map::inputs), K>;
  using strided = strided_member<decltype(Map::inputs), K>;
  static constexpr bool is_reduction = K > Map::end;
  static constexpr int pack = Tuning::pack_width(sizes_in<Map>);
  static constexpr int unroll = is_reduction ? Tuning::reduce_unroll(sizes_in<Map>) : Tuning::map_unroll(sizes_in<Map>);

  /// `check(operands)` sees each member first.
  template <class Members, class Check>
  list_table(const Members& members, const Tuning& tune, bool is_whole, const Check& check)
      : block_elements_(tune.list_threads * pack * unroll * (is_reduction ? tune.list_reduce_rounds : 1)) {
    flats_.reserve(members.count);
    int64_t terms = 0;
    members.for_each([&](size_t, const Map& map, const problem& p) {
      const int64_t size = p.results * p.terms;
      const int64_t blocks = ceil_div(size, block_elements_);
      if (partials_ + blocks > std::numeric_limits<int32_t>::max()) fail("the lists are too large for one call");
      if (is_reduction && !is_whole)
        ranges_.push_back({static_cast<uint32_t>(partials_), static_cast<uint32_t>(blocks), size});
      if (size == 0) return;
      check(p.operands);
      if (!f_) f_.emplace(map.f);
      const auto packable = [&](const operand& each) { return is_packable(p, each, pack); };
      const flat member{memory_of<K>(p),
                        size,
                        is_whole ? terms : 0,
                        static_cast<uint32_t>(partials_),
                        std::all_of(p.operands.begin(), p.operands.end(), packable),
                        map.inputs};
      if (p.rank == 1) flats_.push_back(member);
      else strideds_.push_back({member, make_indexer<uint64_t, K>(p, first_axes(p.rank))});
      partials_ += blocks;
      terms += size;
    });
    if (is_whole) ranges_.push_back({0, static_cast<uint32_t>(partials_), terms});
  }

  int64_t partials() const { return partials_; }
  const std::vector<partial_range>& ranges() const { return ranges_; }

  /// Calls `take(params, grid)` for each launch.
  template <class Reduction, class Take>
  void for_each_launch(const Reduction& reduction, const Take& take) const {
    cut(flats_, reduction, take);
    cut(strideds_, reduction, take);
  }

 private:
  template <class Member, class Reduction, class Take>
  void cut(const std::vector<Member>& members, const Reduction& reduction, const Take& take) const {
    using params = list_params<Map, Member, Reduction>;
    if (!f_) return;  // every member is empty
    for (size_t first = 0; first < members.size(); first += params::capacity) {
      const size_t count = std::min(members.size() - first, params::capacity);
      params table{*f_, reduction, static_cast<uint32_t>(block_elements_), static_cast<uint32_t>(count), {}, {}};
      int64_t grid = 0;
      for (size_t i = 0; i < count; ++i) {
        table.first_blocks[i] = static_cast<uint32_t>(grid);
        new (&table.slots[i].member) Member(members[first + i]);
        grid += ceil_div(members[first + i].size, block_elements_);
      }
      take(table, grid);
    }
  }

  int64_t block_elements_;
  std::optional<decltype(Map::f)> f_;
  std::vector<flat> flats_;
  std::vector<strided> strideds_;
  std::vector<partial_range> ranges_;
  int64_t partials_ = 0;
};

}  // namespace stridewise::detail
