// sw::rowwise: on the host, as an explanation, and on a stream.
#pragma once

#include <memory>

#include "executors.cuh"
#include "row_job.hpp"

#ifdef STRIDEWISE_DETAIL_HAS_KERNELS
#include "../kernel/rowwise.cuh"
#endif

namespace stridewise::detail {

/// Both passes are planned before either runs, so that neither can refuse once something is written.
template <class Job>
explanation explain_two_passes(const Job& job) {
  const int64_t saved_bytes = job.saved_bytes();
  // NOLINTNEXTLINE(performance-no-int-to-ptr): an address at which no operand lies, and which is never followed
  explanation result = job.in_two_passes(explain, reinterpret_cast<typename Job::saved*>(uintptr_t{1} << 62));
  result.scratch_bytes += static_cast<size_t>(saved_bytes);
  return result;
}

template <class F, class Ports, class RowPorts, class Fold, int K, class... Rest>
void execute(host_t, const row_job<F, Ports, RowPorts, Fold, K, Rest...>& job) {
  detail::explain_two_passes(job);
  std::vector<typename cstd::decay_t<decltype(job)>::saved> saved(static_cast<size_t>(job.work.results));
  job.in_two_passes(host, saved.data());
}

template <class F, class Ports, class RowPorts, class Fold, int K, class... Rest>
explanation execute(explain_t, const row_job<F, Ports, RowPorts, Fold, K, Rest...>& job) {
  const auto plan = job.plan(true);
  if (!plan) return detail::explain_two_passes(job);
  explanation result;
  describe(job.work, *plan, result);
  // A build without clusters takes two passes, and the same scratch must do for it.
  if (plan->shape.cluster > 1 && !job.plan(false)) result.scratch_bytes = detail::explain_two_passes(job).scratch_bytes;
  return result;
}

#ifdef STRIDEWISE_DETAIL_HAS_KERNELS

template <class F, class Ports, class RowPorts, class Fold, int K, class... Rest>
void execute(const context& where, const row_job<F, Ports, RowPorts, Fold, K, Rest...>& job) {
  using Job = cstd::decay_t<decltype(job)>;
  const problem& p = job.work;
  const stream_launcher launcher{where};
  launcher.check(p.operands);

  if constexpr (Job::can_stay_on_chip) {
    const auto kernel = rowwise_on_chip<Job::pack, F, Ports, RowPorts, Fold, K>;
    if (const auto plan = job.plan(is_built_for_hopper(reinterpret_cast<const void*>(kernel), launcher.device))) {
      launch<typename Job::params> work{kernel,
                                        plan->shape,
                                        {job.terms,
                                         job.fold,
                                         memory_of<K>(p),
                                         make_indexer<uint32_t, K>(p, p.kept()),
                                         make_indexer<uint32_t, K>(p, p.reduced, Job::pack),
                                         static_cast<uint32_t>(p.results),
                                         static_cast<uint32_t>(p.terms),
                                         static_cast<uint32_t>(plan->lanes),
                                         floor_log2(plan->lanes),
                                         static_cast<uint32_t>(plan->shape.cluster),
                                         plan->ragged,
                                         {},
                                         {}}};
      for (int k = 0; k < K; ++k) work.params.advances[k] = p.operands[k].strides[0] * Job::pack * plan->lanes;
      for (int k = 0; k < Ports::end; ++k) work.params.held[k] = p.operands[k].held;
      return launcher(work);
    }
  }

  const auto needed = static_cast<int64_t>(detail::explain_two_passes(job).scratch_bytes);
  const scratch memory(where, launcher.device, needed);
  context passes = where;
  passes.scratch = static_cast<char*>(memory.data()) + job.saved_bytes();
  passes.scratch_bytes = static_cast<size_t>(needed - job.saved_bytes());
  passes.check_pointers = false;
  job.in_two_passes(passes, static_cast<typename Job::saved*>(memory.data()));
}

#endif

}  // namespace stridewise::detail
