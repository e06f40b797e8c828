// AdamW whose moments take a byte each. They are decoded, updated and encoded in place, in the step's one pass.
#include <algorithm>
#include <cmath>
#include <cstdio>
#include <random>
#include <stridewise/ops/adamw.cuh>

#include "formats.cuh"
#include "machine.cuh"

namespace sw = stridewise;

/// Of half the squared distance from a target.
struct Gradient {
  STRIDEWISE_FN float operator()(float parameter, float target) const { return parameter - target; }
};

namespace {

constexpr int64_t count = 10000;
constexpr int64_t blocks = (count + 255) / 256;
constexpr int steps = 200;

/// The root mean square of what is left to learn.
template <class Machine, class First, class Second>
double train(const Machine& machine, const std::vector<float>& goal, const First& first, const Second& second) {
  const Array<float, Machine> target({count}, goal);
  const Array<float, Machine> parameter({count}, std::vector<float>(count));
  const Array<float, Machine> gradient({count});
  for (int step = 1; step <= steps; ++step) {
    sw::elementwise(machine.where, Gradient{}, gradient.view, parameter.view, target.view);
    sw::elementwise(machine.where, sw::ops::adamw<>({0.02}, step), sw::outputs(parameter.view, first, second),
                    parameter.view, gradient.view, first, second);
  }
  double squares = 0;
  for (const float each : gradient.values()) squares += each * each;
  return std::sqrt(squares / count);
}

template <class T, class Machine>
Array<T, Machine> zeros(int64_t length) {
  return {{length}, std::vector<T>(length)};
}

template <class Machine>
bool run(const Machine& machine) {
  std::mt19937 engine(1);  // NOLINT(bugprone-random-generator-seed): each run sees the same data
  std::normal_distribution<float> normal;
  std::vector<float> goal(count);
  std::generate(goal.begin(), goal.end(), [&] { return normal(engine); });

  const auto first = zeros<float, Machine>(count);
  const auto second = zeros<float, Machine>(count);
  const double in_floats = train(machine, goal, first.view, second.view);

  const auto first_q = zeros<__nv_fp8_e4m3, Machine>(count);
  const auto first_scales = zeros<float, Machine>(blocks);
  const auto second_q = zeros<uint8_t, Machine>(count);
  const auto second_scales = zeros<float, Machine>(blocks);
  const double in_bytes = train(machine, goal, sw::quantized(sw::blocks{1, 256}, first_q.view, first_scales.view),
                                sw::quantized(FourthRoot{}, second_q.view, second_scales.view));

  const bool is_right = in_floats < 0.1 && in_bytes < 1.5 * in_floats;
  std::printf(
      "Running on %s.\nThe error starts at 1. After %d steps it is %.4f with float moments, and %.4f with bytes  %s\n",
      Machine::name().c_str(), steps, in_floats, in_bytes, is_right ? "ok" : "WRONG");
  return is_right;
}

}  // namespace

int main() try { return (has_gpu() ? run(Gpu{}) : run(Host{})) ? 0 : 1; } catch (const std::exception& e) {
  std::fprintf(stderr, "adamw_8bit: %s\n", e.what());
  return 1;
}
