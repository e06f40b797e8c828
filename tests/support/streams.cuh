// Streams and captured graphs, by CUDA's own calls.
#pragma once

#include <stridewise/runtime/memory_pool.hpp>

#include "run.cuh"

namespace test {

inline void require(cudaError_t code) {
  REQUIRE_MESSAGE(code == cudaSuccess, std::string(cudaGetErrorName(code)));
}

struct stream {
  cudaStream_t handle = nullptr;
  stream() { require(cudaStreamCreateWithFlags(&handle, cudaStreamNonBlocking)); }
  ~stream() { cudaStreamDestroy(handle); }
  stream(const stream&) = delete;
  stream& operator=(const stream&) = delete;
};

class graph {
 public:
  template <class Calls>
  graph(cudaStream_t on, const Calls& calls) : stream_(on) {
    require(cudaStreamBeginCapture(on, cudaStreamCaptureModeGlobal));
    calls();
    require(cudaStreamEndCapture(on, &graph_));
    const sw::detail::relaxed_capture relaxed;  // other threads may be capturing
    require(cudaGraphInstantiateWithFlags(&executable_, graph_, 0));
  }

  ~graph() {
    const sw::detail::relaxed_capture relaxed;
    cudaGraphExecDestroy(executable_);
    cudaGraphDestroy(graph_);
  }

  graph(const graph&) = delete;
  graph& operator=(const graph&) = delete;

  void replay() const {
    const sw::detail::relaxed_capture relaxed;
    require(cudaGraphLaunch(executable_, stream_));
  }

  size_t nodes() const {
    size_t count = 0;
    require(cudaGraphGetNodes(graph_, nullptr, &count));
    return count;
  }

 private:
  cudaStream_t stream_;
  cudaGraph_t graph_ = nullptr;
  cudaGraphExec_t executable_ = nullptr;
};

}  // namespace test
