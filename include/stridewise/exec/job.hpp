// A checked call, ready for any executor: what to compute, and over which operands.
#pragma once

#include "../functor/fold_maker.hpp"
#include "../functor/port.hpp"
#include "../plan/passes.hpp"
#include "../plan/reduce_plan.hpp"

namespace stridewise::detail {

template <class Map, int... I>
constexpr element_sizes sizes_of(indices<I...>) {
  element_sizes sizes;
  const auto add = [&sizes](auto tag, bool is_output) {
    using port = typename decltype(tag)::type;
    sizes.has_random_bits |= is_instance<port, random_port>;
    if constexpr (!cstd::is_void_v<typename port::stored> && !is_instance<port, uniform_port>)
      sizes.add(sizeof(typename port::stored), is_output);
  };
  (add(type_tag<typename Map::template port<I>>{}, I < Map::first_input), ...);
  return sizes;
}

template <class Map>
inline constexpr element_sizes sizes_in = sizes_of<Map>(make_indices<Map::end>{});

template <class Map, class Tuning>
struct map_job {
  static constexpr int pack = Tuning::pack_width(sizes_in<Map>);
  static constexpr int unroll = Tuning::map_unroll(sizes_in<Map>);

  const Map& map;
  const Tuning& tune;
  problem work;

  map_plan plan() const { return plan_map(work, tune, pack, unroll); }
};

template <class Map, class Fold, int K, size_t Groups, class Tuning>
class reduce_job {
  static constexpr int64_t state_bytes = state_bytes_of<Fold>();
  static_assert(state_bytes > 0);  // so that the host, which needs no plan, has the same limit

 public:
  static constexpr reduce_traits traits{Tuning::pack_width(sizes_in<Map>),
                                        Tuning::column_pack_width(sizes_in<Map>, state_bytes),
                                        Tuning::reduce_unroll(sizes_in<Map>), state_bytes, Map::output_count > 0};

  const Map& map;
  const Fold& fold;
  const Tuning& tune;

  /// The operands have been lined up along `shape`; the counters are filled in here.
  reduce_job(const Map& mapping, const Fold& folding, const Tuning& tuned, batch<operand, K>& operands,
             const dims& shape, const cstd::array<output_group, Groups>& groups)
      : map(mapping), fold(folding), tune(tuned) {
    check_reduction(operands, shape, groups);
    if (Fold::needs_positions) operands[position_counter<Map>].kind = role::position;
    operands[result_counter<Map>].kind = role::result_number;
    for (size_t group = 0; group < Groups; ++group) {
      if (!has_pass(groups, group)) continue;
      auto& own = group + 1 == Groups ? operands : (copies_[group] = operands);
      passes_[pass_count_] = make_pass(own, shape, groups, group);
      if (passes_[pass_count_].results > 0) ++pass_count_;
    }
  }

  reduce_job(const reduce_job&) = delete;
  reduce_job& operator=(const reduce_job&) = delete;

  cstd::span<const problem> passes() const { return {passes_.data(), pass_count_}; }
  reduce_plan plan(const problem& pass) const { return plan_reduce(pass, tune, traits); }

  std::optional<reduce_plan> in_clusters(const problem& pass, const reduce_plan& split) const {
    return plan_clusters(pass, tune, traits, split);
  }

 private:
  cstd::array<batch<operand, K>, Groups> copies_;  // each pass merges its own axes
  cstd::array<problem, Groups> passes_;
  size_t pass_count_ = 0;
};

}  // namespace stridewise::detail
