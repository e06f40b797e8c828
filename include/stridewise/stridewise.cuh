// All of Stridewise.
#pragma once

#include "elementwise.cuh"
#include "functor/chain_rule.hpp"
#include "reduce.cuh"
#include "rowwise.cuh"
#include "scalar/fast.hpp"
