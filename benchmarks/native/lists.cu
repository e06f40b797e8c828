#include <stridewise/ops/adamw.cuh>
#include <vector>

#include "views.cuh"

namespace sw = stridewise;

namespace {

sw::list<sw::view<float>> list(const Call& call, int first, int count) {
  std::vector<sw::view<float>> views;
  views.reserve(count);
  for (int number = first; number < first + count; ++number) views.push_back(view<float>(call, number));
  return views;
}

}  // namespace

// The parameters, their gradients, and the two moments.
WORKLOAD(adamw_list) {
  const auto count = static_cast<int>(call.tensor_count / 4);
  const auto parameters = list(call, 0, count);
  const auto first = list(call, 2 * count, count);
  const auto second = list(call, 3 * count, count);
  sw::elementwise(call.stream, sw::ops::adamw<>({}, 1), sw::outputs(parameters, first, second), parameters,
                  list(call, count, count), first, second);
}

WORKLOAD(norm_list) {
  sw::reduce(call.stream, sw::norm, sw::all_axes, view<float>(call, 0),
             list(call, 1, static_cast<int>(call.tensor_count) - 1));
}
