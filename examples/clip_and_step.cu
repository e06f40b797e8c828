// Clips a model's gradients by their global norm and takes an AdamW step: two calls, no synchronisation.
#include <cmath>
#include <cstdio>
#include <deque>
#include <numeric>
#include <stridewise/ops/adamw.cuh>

#include "machine.cuh"

namespace sw = stridewise;
using Tensors = sw::list<sw::view<float>>;

struct ClipFactor {
  float max_norm;
  STRIDEWISE_FN float operator()(float norm) const { return sw::minimum(max_norm / (norm + 1e-6F), 1.0F); }
};

namespace {

/// The factor never leaves the device: the step reads it as a rank-0 view.
template <class Where>
void clip_and_step(Where where, const sw::ops::adamw<>& step, const Tensors& weights, const Tensors& gradients,
                   const Tensors& first, const Tensors& second, const sw::view<float>& factor) {
  sw::reduce(where, sw::norm.then(ClipFactor{1}), sw::all_axes, factor, gradients);
  sw::elementwise(where, step, sw::outputs(weights, first, second), weights, gradients, first, second, factor);
}

template <class Machine>
bool run(const Machine& machine) {
  const std::vector<int64_t> sizes{768, 768 * 2304, 2304, 0, 1001, 768 * 768};
  std::deque<Array<float, Machine>> arrays;
  const auto tensors_of = [&](float value) {
    std::vector<sw::view<float>> views;
    views.reserve(sizes.size());
    for (const int64_t size : sizes)
      views.push_back(arrays.emplace_back(sw::dims{size}, std::vector<float>(size, value)).view);
    return Tensors(views);
  };
  const Tensors weights = tensors_of(1);
  const Tensors first = tensors_of(0);
  const Array<float, Machine> factor(sw::dims{});
  const sw::ops::adamw_settings settings;
  clip_and_step(machine.where, sw::ops::adamw<>(settings, 1), weights, tensors_of(0.5), first, tensors_of(0),
                factor.view);

  // Equal gradients are clipped to 1 / sqrt(n), and a first step moves each weight by nearly the rate.
  const double clipped = 1 / std::sqrt(std::accumulate(sizes.begin(), sizes.end(), 0.0));
  const double weight = 1 - settings.rate * (settings.weight_decay + clipped / (clipped + settings.eps));
  bool all_right = true;
  for (size_t i = 0; i < sizes.size(); ++i) {
    for (const float value : arrays[i].values()) all_right = all_right && std::abs(value - weight) < 2e-7;
    for (const float value : arrays[sizes.size() + i].values())
      all_right = all_right && std::abs(value / (0.1 * clipped) - 1) < 1e-5;
  }
  std::printf("Running on %s.\nGradients scaled by %.6f; weights moved to %.6f  %s\n", Machine::name().c_str(),
              factor.values()[0], arrays[0].values()[0], all_right ? "ok" : "WRONG");
  return all_right;
}

}  // namespace

int main() try { return (has_gpu() ? run(Gpu{}) : run(Host{})) ? 0 : 1; } catch (const std::exception& e) {
  std::fprintf(stderr, "clip_and_step: %s\n", e.what());
  return 1;
}
