// The mean, the variance and the place of the greatest value of an array that is sharded across every GPU.
#include <cmath>
#include <cstdio>
#include <future>
#include <random>
#include <stridewise/nccl.cuh>
#include <vector>

#include "machine.cuh"

namespace sw = stridewise;

struct Summary {
  int64_t place;
  float mean;
  float variance;
};

/// What one rank does, on a thread of its own.
Summary summarise(ncclComm_t comm, int gpu, const float* values, size_t count) {
  check(cudaSetDevice(gpu));
  const auto shard = Gpu::allocate(count * sizeof(float));
  const auto results = Gpu::allocate(sizeof(Summary));
  Gpu::copy(shard.get(), values, count * sizeof(float));

  auto* const on_gpu = static_cast<Summary*>(results.get());
  const auto outputs =
      sw::outputs(sw::view(&on_gpu->mean, {}), sw::view(&on_gpu->variance, {}), sw::view(&on_gpu->place, {}));
  sw::nccl::reduce(cudaStream_t{}, comm, sw::fuse(sw::moments, sw::argmax), sw::all_axes, outputs,
                   sw::view(static_cast<const float*>(shard.get()), {count}));
  Summary summary{};
  Gpu::copy(&summary, on_gpu, sizeof(Summary));
  return summary;
}

int main() try {
  int gpus = 0;
  if (cudaGetDeviceCount(&gpus) != cudaSuccess || gpus == 0) {
    std::puts("skipped: there is no GPU");
    return 77;
  }
  std::vector<ncclComm_t> comms(gpus);
  if (ncclCommInitAll(comms.data(), gpus, nullptr) != ncclSuccess) throw std::runtime_error("NCCL did not start");

  std::vector<float> values(10'000'019);
  std::mt19937 engine(1);  // NOLINT(bugprone-random-generator-seed): every run checks the same data
  std::normal_distribution<float> normal(100, 2);
  double mean = 0;
  double variance = 0;
  for (float& value : values) mean += (value = normal(engine)) / static_cast<double>(values.size());
  for (const float value : values) variance += (value - mean) * (value - mean) / static_cast<double>(values.size());
  const int64_t place = std::max_element(values.begin(), values.end()) - values.begin();

  std::vector<std::future<Summary>> ranks;
  for (int gpu = 0; gpu < gpus; ++gpu) {
    const size_t first = values.size() * gpu / gpus;
    ranks.push_back(std::async(std::launch::async, summarise, comms[gpu], gpu, &values[first],
                               values.size() * (gpu + 1) / gpus - first));
  }
  bool is_right = true;
  for (int gpu = 0; gpu < gpus; ++gpu) {
    const Summary got = ranks[gpu].get();
    std::printf("GPU %d: mean %.6f, variance %.6f, greatest at %lld\n", gpu, got.mean, got.variance,
                static_cast<long long>(got.place));
    is_right &= got.place == place && std::abs(got.mean - mean) < 1e-4 && std::abs(got.variance - variance) < 1e-4;
  }
  for (ncclComm_t comm : comms) ncclCommDestroy(comm);
  std::puts(is_right ? "All agree with float64." : "WRONG: they differ from float64.");
  return is_right ? 0 : 1;
} catch (const std::exception& e) {
  std::fprintf(stderr, "%s\n", e.what());
  return 1;
}
