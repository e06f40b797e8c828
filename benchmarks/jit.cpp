// Prints the seconds from source text to a finished first call, for each of several functors.
// Usage: jit CACHE_FOLDER NUMBER...    Without a GPU it only compiles, for sm_90.
#include <chrono>
#include <iostream>
#include <stridewise/jit.hpp>

namespace sw = stridewise;
namespace jit = sw::jit;

int main(int argc, char** argv) try {
  constexpr int size = 1024;
  alignas(16) static float on_host[size];
  void* on_gpu = nullptr;
  const bool has_gpu = cudaMalloc(&on_gpu, sizeof on_host) == cudaSuccess;
  const sw::view<float> x(has_gpu ? static_cast<float*>(on_gpu) : on_host, {size});

  jit::options options;
  options.cache_folder = argc > 1 ? argv[1] : "";
  auto start = std::chrono::steady_clock::now();
  const jit::compiler compiler(options);
  for (int i = 2; i < argc; ++i) {
    const std::string number = std::to_string(std::stoi(argv[i]));
    const jit::functor f("struct F { template <class T> T operator()(T x) const { return x * x + " + number + "; } };",
                         "F", compiler);
    if (has_gpu) {
      jit::elementwise(cudaStream_t{}, f, {x}, {x});
      if (cudaDeviceSynchronize() != cudaSuccess) throw std::runtime_error("the kernel failed");
    } else {
      jit::elementwise(jit::target{90}, f, {x}, {x});
    }
    const auto end = std::chrono::steady_clock::now();
    std::cout << std::chrono::duration<double>(end - start).count() << '\n';
    start = end;
  }
} catch (const std::exception& failure) {
  std::cerr << failure.what() << '\n';
  return 1;
}
