#include <stridewise/ops/sampling.cuh>

#include "views.cuh"

namespace sw = stridewise;

namespace {

struct Router {
  static constexpr auto reducer = sw::stages(sw::top_k(8), sw::logsumexp);

  STRIDEWISE_FN float term(float logit, int64_t /*expert*/, float /*x*/) const { return logit; }
  STRIDEWISE_FN auto operator()(float logit, int64_t expert, float log_sum, float /*x*/) const {
    return cuda::std::tuple{sw::exp(logit - log_sum), expert};
  }
};

}  // namespace

WORKLOAD(top_50) {
  sw::reduce(where(call), sw::top_k(50), axes(call), sw::outputs(view<float>(call, 0), view<int64_t>(call, 1)),
             view<float>(call, 2));
}

WORKLOAD(router_top_8) {
  sw::rowwise(where(call), Router{}, axes(call), sw::outputs(view<float>(call, 0), view<int64_t>(call, 1)),
              view<float>(call, 2));
}

WORKLOAD(sample_top_p) {
  sw::rowwise(where(call), sw::ops::sample{}, axes(call), sw::per_row(view<int64_t>(call, 0)), view<float>(call, 1),
              1.0F, 0.9F, 0.0F, sw::random_bits(1, 0));
}
