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

template <class Map, class Fold, int K, size_t Groups, class Tuning>
explanation execute(explain_t, const reduce_job<Map, Fold, K, Groups, Tuning>& job) {
  explanation result;
  for (const problem& pass : job.passes()) describe(pass, job.plan(pass), result);
  return result;
}

}  // namespace stridewise::detail
