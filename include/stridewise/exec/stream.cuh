// Runs jobs on a stream.
#pragma once

#include "job.hpp"
#include "where.hpp"

#ifdef STRIDEWISE_DETAIL_HAS_KERNELS

#include "launch.cuh"
#include "launcher.hpp"
#include "scratch.hpp"

namespace stridewise::detail {

template <class Map, class Tuning>
void execute(const context& where, const map_job<Map, Tuning>& job) {
  if (job.work.results == 0) return;
  const stream_launcher launcher{where};
  launcher.check(job.work.operands);
  detail::make_launch(job, launcher);
}

template <class Map, class Fold, int K, size_t Groups, class Tuning>
reduce_plan plan_on([[maybe_unused]] const stream_launcher& launcher,
                    const reduce_job<Map, Fold, K, Groups, Tuning>& job, const problem& pass) {
  constexpr reduce_traits traits = reduce_job<Map, Fold, K, Groups, Tuning>::traits;
  const reduce_plan split = job.plan(pass);
  if constexpr (traits.row_pack > 1) {
    const void* const kernel = detail::kernel_address(reduce_direct<traits.row_pack, 1, traits.unroll, Map, Fold, K>);
    const auto clustered = job.in_clusters(pass, split);
    if (clustered && is_built_for_hopper(kernel, launcher.device) && launcher.fits_clusters(kernel, clustered->shape))
      return *clustered;
  }
  return split;
}

template <class Map, class Fold, int K, size_t Groups, class Tuning>
void execute(const context& where, const reduce_job<Map, Fold, K, Groups, Tuning>& job) {
  const auto passes = job.passes();
  if (passes.empty()) return;
  const stream_launcher launcher{where};
  cstd::array<reduce_plan, Groups> plans;
  int64_t scratch_bytes = 0;
  for (size_t i = 0; i < passes.size(); ++i) {
    launcher.check(passes[i].operands);
    plans[i] = detail::plan_on(launcher, job, passes[i]);
    scratch_bytes = std::max(scratch_bytes, plans[i].scratch_bytes);
  }
  const scratch partials(where, launcher.device, scratch_bytes);
  for (size_t i = 0; i < passes.size(); ++i) detail::make_launches(job, passes[i], plans[i], partials.data(), launcher);
}

}  // namespace stridewise::detail

#else

namespace stridewise::detail {

template <class Job>
void execute(const context&, const Job&) {
  static_assert(never<Job>,
                "Stridewise: a call on a stream must be compiled by nvcc; other compilers can use sw::host");
}

}  // namespace stridewise::detail

#endif
