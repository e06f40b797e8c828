#include "functors.cuh"
#include "views.cuh"

namespace {

struct Times {
  STRIDEWISE_FN float operator()(float x, float weight) const { return x * weight; }
};

struct Rotate {
  STRIDEWISE_FN auto operator()(float a, float b, float cos, float sin) const {
    return cuda::std::tuple{a * cos - b * sin, a * sin + b * cos};
  }
};

template <class T>
sw::view<T> half_of(const Call& call, int number, int which) {
  const sw::view<T> whole = view<T>(call, number);
  return whole.slice(-1, which * whole.extent(-1) / 2, (which + 1) * whole.extent(-1) / 2);
}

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

WORKLOAD(index_add) {
  const auto sums = sw::reduced(sw::sum, sw::scattered(view<float>(call, 0), 0, view<int64_t>(call, 2)));
  sw::elementwise(where(call), Same{}, sums, view<bfloat16>(call, 1));
}

WORKLOAD(segment_mean) {
  sw::reduce(where(call), sw::mean, sw::segments(0, view<int64_t>(call, 2)), view<bfloat16>(call, 0),
             view<bfloat16>(call, 1));
}

WORKLOAD(rope_into_cache) {
  const auto slots = [&](int which) {
    return sw::scattered(half_of<__nv_fp8_e4m3>(call, 0, which), 0, sw::unique(view<int64_t>(call, 2)));
  };
  const auto angles = [&](int which) {
    return sw::gathered(half_of<bfloat16>(call, 3, which), 0, view<int64_t>(call, 4));
  };
  sw::elementwise(where(call), Rotate{}, sw::outputs(slots(0), slots(1)), half_of<bfloat16>(call, 1, 0),
                  half_of<bfloat16>(call, 1, 1), angles(0), angles(1));
}
