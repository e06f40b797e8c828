// What lets an example run on the GPU if there is one, and else on the host.
#pragma once

#include <cuda_runtime.h>

#include <cstdlib>
#include <cstring>
#include <memory>
#include <stdexcept>
#include <stridewise/stridewise.cuh>
#include <string>
#include <vector>

inline void check(cudaError_t code) {
  if (code != cudaSuccess) throw std::runtime_error(cudaGetErrorString(code));
}

struct Gpu {
  cudaStream_t where = nullptr;

  static std::string name() {
    cudaDeviceProp properties{};
    check(cudaGetDeviceProperties(&properties, 0));
    return std::string("the GPU, ") + properties.name;
  }

  static std::shared_ptr<void> allocate(size_t bytes) {
    void* data = nullptr;
    check(cudaMalloc(&data, bytes));
    return {data, cudaFree};
  }

  static void copy(void* to, const void* from, size_t bytes) { check(cudaMemcpy(to, from, bytes, cudaMemcpyDefault)); }
  static void wait() { check(cudaDeviceSynchronize()); }
};

struct Host {
  stridewise::host_t where;

  static std::string name() { return "the host, since there is no GPU"; }
  static std::shared_ptr<void> allocate(size_t bytes) { return std::shared_ptr<char[]>(new char[bytes]); }
  static void copy(void* to, const void* from, size_t bytes) { std::memcpy(to, from, bytes); }
  static void wait() {}
};

inline bool has_gpu() {
  int count = 0;
  return cudaGetDeviceCount(&count) == cudaSuccess && count > 0;
}

/// An array in C order, in a machine's memory.
template <class T, class Machine>
class Array {
 public:
  explicit Array(const stridewise::dims& shape) : view(nullptr, shape), memory_(Machine::allocate(bytes())) {
    view = {static_cast<T*>(memory_.get()), shape};
  }

  Array(const stridewise::dims& shape, const std::vector<T>& values) : Array(shape) {
    Machine::copy(view.data(), values.data(), bytes());
  }

  size_t bytes() const { return static_cast<size_t>(view.size()) * sizeof(T); }

  std::vector<T> values() const {
    std::vector<T> result(static_cast<size_t>(view.size()));
    Machine::copy(result.data(), view.data(), bytes());
    return result;
  }

  stridewise::view<T> view;

 private:
  std::shared_ptr<void> memory_;
};
