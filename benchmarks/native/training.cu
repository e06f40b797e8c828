// The operators of the training rows, and of torch_call.
#include <stridewise/ops/cross_entropy.cuh>
#include <stridewise/ops/norms.cuh>
#include <stridewise/torch.cuh>

#include "functors.cuh"

struct Snake {
  template <class T>
  STRIDEWISE_FN T operator()(T x, T alpha) const {
    const T wave = sw::fast::sin(alpha * x);
    return x + sw::fast::divide(wave * wave, alpha);
  }
};

TORCH_LIBRARY(stridewise_benchmarks, m) {
  using namespace sw::args;
  constexpr auto bf16 = sw::dtypes<__nv_bfloat16>;
  sw::torch::define(m, "square", sw::dtypes<float>, Square{}, "x");
  sw::torch::define(m, "swiglu", bf16, Swiglu{}, "gate", "up");
  sw::torch::define(m, "snake", bf16, Snake{}, "x", tensor("alpha").broadcast());
  sw::torch::define(m, "rms_norm", bf16, sw::ops::rms_norm{}, "x", tensor("weight").precise().broadcast());
  sw::torch::define(m, "layer_norm", bf16, sw::ops::layer_norm{}, "x", tensor("weight").broadcast(),
                    tensor("bias").broadcast());
  sw::torch::define(m, "cross_entropy", bf16, sw::ops::cross_entropy{}, "logits",
                    tensor("target").as<int64_t>().per_row(), sw::index(-1), returns(result().per_row()));
}
