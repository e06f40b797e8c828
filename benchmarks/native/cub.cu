// CUB on the workloads that it has a call for. All are contiguous and of rank 1.
#include <cuda_bf16.h>

#include <cub/device/device_reduce.cuh>
#include <cub/device/device_scan.cuh>
#include <cub/device/device_transform.cuh>
#include <stdexcept>

#include "../../examples/functors.cuh"
#include "call.cuh"

namespace {

void check(cudaError_t code) {
  if (code != cudaSuccess) throw std::runtime_error(cudaGetErrorString(code));
}

template <class T>
T* data(const Call& call, int number) {
  return static_cast<T*>(call.tensors[number].data);
}

int count(const Call& call) {
  return static_cast<int>(call.tensors[1].shape[0]);
}

template <class T>
void add(const Call& call) {
  check(cub::DeviceTransform::Transform(cuda::std::tuple{data<const T>(call, 1), data<const T>(call, 2)},
                                        data<T>(call, 0), count(call), Add{}, call.stream));
}

/// Allocated once, so that CUB is timed at its best.
struct Scratch {
  size_t bytes = 16 << 20;
  void* storage = nullptr;
  float* extreme = nullptr;

  static Scratch get() {
    static const Scratch once = [] {
      Scratch fresh;
      check(cudaMalloc(&fresh.storage, fresh.bytes));
      check(cudaMalloc(&fresh.extreme, sizeof(float)));
      return fresh;
    }();
    return once;
  }
};

}  // namespace

WORKLOAD(square_f32) {
  check(cub::DeviceTransform::Transform(data<const float>(call, 1), data<float>(call, 0), count(call), Square{},
                                        call.stream));
}

WORKLOAD(add_f32) {
  add<float>(call);
}
WORKLOAD(add_bf16) {
  add<__nv_bfloat16>(call);
}
WORKLOAD(add_u8) {
  add<uint8_t>(call);
}

WORKLOAD(sum_f32) {
  Scratch scratch = Scratch::get();
  check(cub::DeviceReduce::Sum(scratch.storage, scratch.bytes, data<const float>(call, 1), data<float>(call, 0),
                               count(call), call.stream));
}

WORKLOAD(argmax_f32) {
  Scratch scratch = Scratch::get();
  check(cub::DeviceReduce::ArgMax(scratch.storage, scratch.bytes, data<const float>(call, 1), scratch.extreme,
                                  data<int64_t>(call, 0), count(call), call.stream));
}

WORKLOAD(cumsum) {
  Scratch scratch = Scratch::get();
  check(cub::DeviceScan::InclusiveSum(scratch.storage, scratch.bytes, data<const float>(call, 1), data<float>(call, 0),
                                      count(call), call.stream));
}
