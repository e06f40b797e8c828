#include "functors.cuh"
#include "views.cuh"

WORKLOAD(cumsum) {
  sw::scan(where(call), sw::sum, axes(call), view<float>(call, 0), view<float>(call, 1));
}

WORKLOAD(logcumsumexp) {
  sw::scan(where(call), sw::logsumexp, axes(call), view<float>(call, 0), view<float>(call, 1));
}

WORKLOAD(recurrence) {
  sw::scan(where(call), sw::linear_recurrence, axes(call), view<float>(call, 0), view<float>(call, 1),
           view<float>(call, 2));
}
