#include "functors.cuh"
#include "views.cuh"

namespace {

struct Times {
  STRIDEWISE_FN float operator()(float x, float weight) const { return x * weight; }
};

auto rows(const Call& call) {
  return sw::gathered(view<bfloat16>(call, 1), 0, view<int64_t>(call, 2));
}

}  // namespace

WORKLOAD(embedding) {
  sw::elementwise(where(call), Same{}, view<bfloat16>(call, 0), rows(call));
}

WORKLOAD(moe_combine) {
  sw::reduce(where(call), sw::sum.of(Times{}), sw::axes{1}, view<bfloat16>(call, 0), rows(call), view<float>(call, 3));
}
