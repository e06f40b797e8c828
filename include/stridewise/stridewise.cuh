// All of Stridewise. NVRTC reads only what a functor can use.
#pragma once

#include "autodiff/chain_rule.hpp"
#include "formats/built_in.hpp"
#include "reducers/exponentials.hpp"
#include "reducers/moments.hpp"
#include "reducers/norms.hpp"
#include "reducers/product.hpp"
#include "reducers/recurrence.hpp"
#include "reducers/running.hpp"

#ifndef __CUDACC_RTC__
#include "elementwise.cuh"
#include "reduce.cuh"
#include "rowwise.cuh"
#include "scan.cuh"
#endif
