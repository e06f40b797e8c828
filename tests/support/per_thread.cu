// Built with per-thread default streams, for a program whose other file is not.
#include "../../examples/functors.cuh"

void square_on_own_stream(const stridewise::view<float>& x, bool sets_member) {
  stridewise::context where(sets_member ? cudaStreamLegacy : nullptr);
  where.stream = nullptr;
  stridewise::elementwise(where, Square{}, x, x);
}
