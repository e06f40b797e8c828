// The arithmetic of the benchmark's workloads.
#pragma once

#include "../../examples/functors.cuh"

namespace sw = stridewise;

struct Same {
  STRIDEWISE_FN float operator()(float x) const { return x; }
};

struct Affine {
  template <class T>
  STRIDEWISE_FN T operator()(T x, T scale, T shift) const {
    return x * scale + shift;
  }
};

// These two store bfloat16, which the fast functions keep within one unit in the last place.
struct Gelu {
  template <class T>
  STRIDEWISE_FN T operator()(T x) const {
    return x * sw::fast::normal_cdf(x);
  }
};

struct Swiglu {
  template <class T>
  STRIDEWISE_FN T operator()(T gate, T up) const {
    return gate * sw::fast::sigmoid(gate) * up;
  }
};
