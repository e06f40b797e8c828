// sw::rowwise: on the host, as an explanation, and on a stream.
#pragma once

#include <vector>

#include "executors.cuh"
#include "row_job.hpp"

#ifdef STRIDEWISE_DETAIL_HAS_KERNELS
#include "../kernel/rowwise.cuh"
#include "../kernel/rowwise_tiled.cuh"
#endif

namespace stridewise::detail {

/// Both passes are planned before either runs, so that neither can refuse once something is written.
template <class Job>
explanation explain_two_passes(const Job& job) {
  const int64_t saved_bytes = job.saved_bytes();
  explanation result = job.in_two_passes(explain, unused_address<typename Job::saved>());
  result.scratch_bytes += static_cast<size_t>(saved_bytes);
  return result;
}

template <class F, class Ports, class RowPorts, class Fold, class Columns, int K, class... Rest>
void execute(host_t, const row_job<F, Ports, RowPorts, Fold, Columns, K, Rest...>& job) {
  detail::explain_two_passes(job);
  std::vector<typename cstd::decay_t<decltype(job)>::saved> saved(static_cast<size_t>(job.work.results));
  job.in_two_passes(host, saved.data());
}

/// An H100's plan. A lesser GPU or an older build may take two passes, and the same scratch must do for it.
template <class F, class Ports, class RowPorts, class Fold, class Columns, int K, class... Rest>
explanation execute(explain_t, const row_job<F, Ports, RowPorts, Fold, Columns, K, Rest...>& job) {
  using Job = cstd::decay_t<decltype(job)>;
  explanation result;
  bool fits_anywhere = false;
  if constexpr (Job::column_packs() > 0) {
    if (const auto plan = job.plan_with_columns(max_cluster, hopper_shared_bytes)) {
      describe(job.work, *plan, result);
      describe(*plan, job.work.terms, result);
      fits_anywhere = job.plan_with_columns(1, max_shared_bytes).has_value();
    }
  } else if constexpr (!Job::has_columns) {
    if (const auto tiled = job.plan_in_tiles()) {
      describe(job.work, *tiled, result);
      fits_anywhere = true;
    } else if (const auto plan = job.plan(max_cluster, hopper_shared_bytes)) {
      describe(job.work, *plan, result);
      fits_anywhere = job.plan(1, max_shared_bytes) && job.plan(max_cluster, max_shared_bytes);
    }
  }
  if (result.launches.empty()) return detail::explain_two_passes(job);
  if (!fits_anywhere)
    result.scratch_bytes = std::max(result.scratch_bytes, detail::explain_two_passes(job).scratch_bytes);
  return result;
}

#ifdef STRIDEWISE_DETAIL_HAS_KERNELS

/// Returns false, with nothing launched, if the rows must take two passes.
template <class F, class Ports, class RowPorts, class Fold, class Columns, int K, class... Rest>
bool launch_on_chip([[maybe_unused]] const stream_launcher& launcher,
                    const row_job<F, Ports, RowPorts, Fold, Columns, K, Rest...>& job) {
  using Job = cstd::decay_t<decltype(job)>;
  if constexpr (Job::has_tiles) {
    if (const auto plan = job.plan_in_tiles()) {
      const auto to = detail::make_destination<K>(job.fold, job.work, *plan, nullptr);
      launcher(launch<tiled_row_params<F, Ports, Fold, K>>{
          rowwise_tiled<tuning::tiled_row_pack(Job::pack), tuning::tiled_map_unroll, F, Ports, RowPorts, Fold, K>,
          plan->shape, detail::fill_tiled_reduce(job.terms, to, job.work, *plan)});
      return true;
    }
  }
  if constexpr (Job::column_packs() > 0) {
    const auto kernel = rowwise_with_columns<Job::pack, Job::column_packs(), F, Ports, RowPorts, Fold, Columns, K>;
    const void* const address = detail::kernel_address(kernel);
    const int shared_bytes = allow_all_shared_memory(address, launcher.device);
    const auto plan =
        launcher.plan_clusters_for(address, [&](int largest) { return job.plan_with_columns(largest, shared_bytes); });
    if (!plan) return false;
    const problem columns = by_columns(job.work);
    const scratch partials(launcher.where, launcher.device, plan->scratch_bytes);
    const auto rows = detail::fill_rows<F, Ports, K>(job.terms, job.fold, job.work, *plan);
    launcher(launch<row_column_params<F, Ports, Fold, Columns, K>>{
        kernel, plan->shape, detail::fill_columns(rows, job.columns, *plan, partials.data())});
    launcher(detail::merge_launch<K>(job.columns, columns, *plan, partials.data()));
    return true;
  } else if constexpr (!Job::has_columns) {
    const auto kernel = rowwise_on_chip<Job::pack, F, Ports, RowPorts, Fold, K>;
    const void* const address = detail::kernel_address(kernel);
    const auto plan = launcher.plan_clusters_for(address, [&](int largest) {
      const auto usual = job.plan(largest, hopper_shared_bytes);
      if (!usual || usual->shape.shared_bytes <= max_shared_bytes) return usual;  // and the GPU need not be asked
      return job.plan(largest, allow_all_shared_memory(address, launcher.device));
    });
    if (!plan) return false;
    launcher(launch<typename Job::params>{kernel, plan->shape,
                                          detail::fill_rows<F, Ports, K>(job.terms, job.fold, job.work, *plan)});
    return true;
  } else {
    return false;
  }
}

template <class F, class Ports, class RowPorts, class Fold, class Columns, int K, class... Rest>
void execute(const context& where, const row_job<F, Ports, RowPorts, Fold, Columns, K, Rest...>& job) {
  using Job = cstd::decay_t<decltype(job)>;
  const stream_launcher launcher{where};
  launcher.check(job.work.operands);
  if (detail::launch_on_chip(launcher, job)) return;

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
