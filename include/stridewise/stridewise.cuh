// All of Stridewise.
#pragma once

#include "elementwise.cuh"
#include "reduce.cuh"
#include "rowwise.cuh"
#include "scalar/fast.hpp"
