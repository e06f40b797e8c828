#include <stridewise/torch.cuh>

struct Swiglu {
  template <class T>
  STRIDEWISE_FN T operator()(T gate, T up) const {
    return gate * stridewise::sigmoid(gate) * up;
  }
};

TORCH_LIBRARY(build_time, m) {
  stridewise::torch::define(m, "swiglu", stridewise::dtypes<__half, __nv_bfloat16, float>, Swiglu{}, "gate", "up");
}
