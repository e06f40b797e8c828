// How Python calls a workload: a stream, and its outputs and inputs as plain structs.
#pragma once

#include <cuda_runtime.h>

#include <cstdint>
#include <exception>
#include <string>

struct Tensor {
  void* data;
  int64_t rank;
  int64_t shape[4];
  int64_t strides[4];
};

struct Call {
  cudaStream_t stream;
  int64_t tensor_count;
  const Tensor* tensors;
  int64_t axis_count;
  const int64_t* axes;
  void* scratch;  // or null
  size_t scratch_bytes;
  bool is_batch_invariant;
};

/// Exports `name`, which returns null or the message of what its body threw.
#define WORKLOAD(name)                            \
  static void run_##name(const Call& call);       \
  extern "C" const char* name(const Call* call) { \
    static std::string message;                   \
    try {                                         \
      run_##name(*call);                          \
      return nullptr;                             \
    } catch (const std::exception& e) {           \
      message = e.what();                         \
      return message.c_str();                     \
    }                                             \
  }                                               \
  static void run_##name(const Call& call)
