// Precompiled, since parsing these is most of what a test of one small file would cost.
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_fp8.h>

#include <cuda/std/array>
#include <cuda/std/cmath>
#include <cuda/std/complex>
#include <cuda/std/span>
#include <cuda/std/tuple>
#include <sstream>
