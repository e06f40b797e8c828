// Between them these calls take every kind of kernel. CI compiles them with the oldest CUDA, for other GPUs.
#include <stridewise/gradients.cuh>
#include <stridewise/ops/norms.cuh>

namespace sw = stridewise;
using Norm = sw::ops::rms_norm;

void train(cudaStream_t stream, const sw::view<__nv_bfloat16>& x, const sw::view<float>& weight,
           const sw::view<sw::state_of<Norm, __nv_bfloat16, float>>& state, const sw::view<__nv_fp8_e4m3>& y) {
  sw::rowwise(stream, sw::saving(Norm{}), sw::axes{-1}, sw::outputs(y, sw::per_row(state)), x, weight);
  sw::rowwise(stream, sw::backward<1>(Norm{}), sw::axes{-1}, sw::reduced(sw::sum, weight), x, weight, state, 1.0F);
  sw::reduce(stream, sw::max, sw::all_axes, weight, sw::list{x, x});
}

struct Same {
  STRIDEWISE_FN float operator()(float x) const { return x; }
};

void gather(cudaStream_t stream, const sw::view<float>& x, const sw::view<int32_t>& ids) {
  sw::elementwise(stream, Same{}, sw::reduced(sw::sum, sw::scattered(x, 0, ids)), sw::gathered(x, 0, ids));
}

void quantize(cudaStream_t stream, const sw::view<__nv_fp4x2_e2m1>& q, const sw::view<__nv_fp8_e8m0>& scales) {
  sw::elementwise(stream, Same{}, sw::quantized(sw::mxfp4, q, scales), sw::quantized(sw::mxfp4, q, scales));
}

void scan_and_select(cudaStream_t stream, const sw::view<float>& x, const sw::view<int32_t>& positions) {
  sw::scan(stream, sw::sum, sw::axes{0}, x, x);
  sw::reduce(stream, sw::top_k(8), sw::axes{0}, sw::outputs(x, positions), x);
}
