// A reduction over an array that is sharded across an NCCL communicator.
#pragma once

#include <nccl.h>

#include "driver/rows.hpp"
#include "runtime/scratch.hpp"
#include "shards.cuh"

namespace stridewise {
namespace detail {

inline void check_nccl(ncclResult_t code, const char* action) {
  if (code != ncclSuccess) fail(action, " failed: ", ncclGetErrorString(code));
}

/// Up to 2.22, the ranks of one process write straight into one another's buffers, and no peer can reach a pool's.
inline void check_nccl_version() {
  int version = 0;
  check_nccl(ncclGetVersion(&version), "querying NCCL's version");
  if (version < NCCL_VERSION(2, 23, 0)) fail("the NCCL in use has version code ", version, "; expected 2.23 or newer");
}

class communicator {
 public:
  explicit communicator(ncclComm_t handle) : handle_(handle) {
    check_nccl_version();
    check_nccl(ncclCommCount(handle, &ranks_), "querying the communicator");
    check_nccl(ncclCommUserRank(handle, &rank_), "querying the communicator");
  }

  int ranks() const { return ranks_; }
  int rank() const { return rank_; }

  /// This rank's part of a dense array that has one for each, along its first axis.
  template <class T>
  view<T> own(const view<T>& parts) const {
    return parts.slice(0, rank_, rank_ + 1);
  }

  template <class T>
  void gather(const view<T>& parts, cudaStream_t stream) const {
    const size_t bytes = static_cast<size_t>(own(parts).size()) * sizeof(T);
    check_nccl(ncclAllGather(own(parts).data(), parts.data(), bytes, ncclChar, handle_, stream),
               "gathering the shards");
  }

 private:
  ncclComm_t handle_;
  int ranks_ = 0;
  int rank_ = 0;
};

/// Adds up the counts of the ranks before this one.
struct terms_before {
  const int64_t* counts;
  int rank;

  STRIDEWISE_FN int64_t operator()() const {
    int64_t total = 0;
    for (int other = 0; other < rank; ++other) total += counts[other];
    return total;
  }
};

}  // namespace detail

namespace nccl {

/// `sw::reduce` over every rank's inputs, laid end to end in rank order. All ranks call it, each on a thread of its
/// own and outside any NCCL group, and all get the same bits. Their inputs may differ along the first reduced axis.
template <class Reducer, class Axes, class Outputs, class... Inputs>
void reduce(const context& where, ncclComm_t comm, const Reducer& reducer, const Axes& along, const Outputs& outputs,
            const Inputs&... inputs) {
  using namespace detail;
  const auto spread = [](const auto&... each) { return spread_pairs<false>{}.each(cstd::tie(each...)); };
  const auto split = spread(resolver{}(inputs)...);
  using Seen = typename seen_in<cstd::remove_const_t<decltype(split)>>::type;
  using Partial = partial_t<Reducer, Seen>;
  const communicator group(comm);
  const dims shape = get<0>(detail::each_output(outputs)).shape();
  dims all_shape{group.ranks()};
  for (const int64_t extent : shape) all_shape.push_back(extent);

  // What can be refused is, before the other ranks wait for this one in a collective.
  auto first_half = stridewise::partial(reducer);
  const view<Partial> planned(unused_address<Partial>(), all_shape);
  detail::merge_partials_into(explain, reducer, outputs, view<const Partial>(planned));
  const size_t own_bytes =
      stridewise::reduce(explain, first_half, along, group.own(planned).reshape(shape), inputs...).scratch_bytes;
  if (planned.size() == 0) return;

  const int64_t count_bytes = round_up((group.ranks() + 1) * int64_t{sizeof(int64_t)}, chunk_bytes);
  const int64_t gathered_bytes = count_bytes + round_up(planned.size() * int64_t{sizeof(Partial)}, chunk_bytes);
  const scratch memory(where, current_device(), gathered_bytes + static_cast<int64_t>(own_bytes));
  char* const bytes = static_cast<char*>(memory.data());
  context within = where;
  within.scratch = bytes + gathered_bytes;
  within.scratch_bytes = own_bytes;

  if constexpr (bound_shard_t<Reducer, Seen>::needs_positions) {
    const view counts(static_cast<int64_t*>(memory.data()), {group.ranks()});
    const view start(counts.data() + group.ranks(), {});
    call_operands operands;
    cstd::apply([&](const auto&... each) { detail::describe_call(operands, tuple<>{}, each...); }, split);
    const int64_t terms = find_rows(operands, along).length();
    detail::run_elementwise(within, compact_tuning(), pass_through{}, group.own(counts), terms);
    group.gather(counts, stream_of(where));
    detail::run_elementwise(within, compact_tuning(), terms_before{counts.data(), group.rank()}, start);
    first_half.start.in_memory = start.data();
  }
  const view partials(reinterpret_cast<Partial*>(bytes + count_bytes), all_shape);
  stridewise::reduce(within, first_half, along, group.own(partials).reshape(shape), inputs...);
  group.gather(partials, stream_of(where));
  stridewise::merge(within, reducer, outputs, partials);
}

}  // namespace nccl
}  // namespace stridewise
