// The executor that only plans.
#pragma once

#include "../plan/explanation.hpp"
#include "job.hpp"
#include "where.hpp"

namespace stridewise::detail {

/// Stands for scratch while a call is planned. No operand lies there, and it is never followed.
template <class T>
T* unused_address() {
  return reinterpret_cast<T*>(uintptr_t{1} << 62);  // NOLINT(performance-no-int-to-ptr)
}

template <class Map, class Tuning>
explanation execute(explain_t, const map_job<Map, Tuning>& job) {
  explanation result;
  if (job.work.results > 0) describe(job.work, job.plan(), result);
  return result;
}

/// An H100's plan, with the scratch that a GPU without clusters needs.
template <class Map, class Fold, int K, size_t Groups, class Tuning>
explanation execute(explain_t, const reduce_job<Map, Fold, K, Groups, Tuning>& job) {
  explanation result;
  for (const problem& pass : job.passes()) {
    const reduce_plan split = job.plan(pass);
    describe(pass, job.in_clusters(pass, split).value_or(split), result);
    result.scratch_bytes = std::max(result.scratch_bytes, static_cast<size_t>(split.scratch_bytes));
  }
  return result;
}

}  // namespace stridewise::detail
