// The four operators that llama.py swaps in. Their gradients are derived.
#include <stridewise/ops/activations.cuh>
#include <stridewise/ops/cross_entropy.cuh>
#include <stridewise/ops/norms.cuh>
#include <stridewise/ops/rotary.cuh>
#include <stridewise/torch.cuh>

namespace sw = stridewise;

TORCH_LIBRARY(llama, m) {
  using namespace sw::args;
  using sw::torch::define;
  constexpr auto bf16 = sw::dtypes<__nv_bfloat16>;
  define(m, "rms_norm", bf16, sw::ops::rms_norm{}, "x", tensor("weight").precise().broadcast(),
         member("eps", &sw::ops::rms_norm::eps));
  define(m, "swiglu", bf16, sw::ops::swiglu{}, "gate", "up");
  define(m, "rotary", bf16, sw::ops::rotary{}, "x", tensor("cos").precise().constant(),
         tensor("sin").precise().constant(), halves);
  define(m, "cross_entropy", bf16, sw::ops::cross_entropy{}, "logits", tensor("target").as<int64_t>().per_row(),
         sw::index(-1), returns(result().precise().per_row()));
}
