// A stream on 16 SMs that need not be neighbours, so that large clusters do not fit.
#pragma once

#include "streams.cuh"

#define CALL_DRIVER(name, ...) REQUIRE(test::driver_function<decltype(name)>(#name)(__VA_ARGS__) == CUDA_SUCCESS)

namespace test {

template <class Function>
Function* driver_function(const char* name) {
  void* address = nullptr;
  require(cudaGetDriverEntryPointByVersion(name, &address, CUDA_VERSION, cudaEnableDefault));
  REQUIRE(address);
  return reinterpret_cast<Function*>(address);
}

/// Its context lasts as long as the process.
struct green_stream {
  cudaStream_t handle = nullptr;

  green_stream() {
    CUdevResource whole{};
    CUdevResource part{};
    unsigned parts = 1;
    CUdevResourceDesc description = nullptr;
    CUgreenCtx context = nullptr;
    CALL_DRIVER(cuDeviceGetDevResource, 0, &whole, CU_DEV_RESOURCE_TYPE_SM);
    CALL_DRIVER(cuDevSmResourceSplitByCount, &part, &parts, &whole, nullptr,
                CU_DEV_SM_RESOURCE_SPLIT_IGNORE_SM_COSCHEDULING, 16);
    CALL_DRIVER(cuDevResourceGenerateDesc, &description, &part, 1);
    CALL_DRIVER(cuGreenCtxCreate, &context, description, 0, CU_GREEN_CTX_DEFAULT_STREAM);
    CALL_DRIVER(cuGreenCtxStreamCreate, &handle, context, CU_STREAM_NON_BLOCKING, 0);
  }
};

}  // namespace test
