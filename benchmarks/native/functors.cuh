// The arithmetic of the benchmark's workloads.
#pragma once

#include <stridewise/stridewise.cuh>

namespace sw = stridewise;

struct Identity {
  template <class T>
  STRIDEWISE_FN T operator()(T x) const {
    return x;
  }
};

struct Square {
  template <class T>
  STRIDEWISE_FN T operator()(T x) const {
    return x * x;
  }
};

struct Abs {
  template <class T>
  STRIDEWISE_FN T operator()(T x) const {
    return sw::abs(x);
  }
};

struct Add {
  template <class T>
  STRIDEWISE_FN T operator()(T a, T b) const {
    return static_cast<T>(a + b);
  }
};

struct Multiply {
  template <class T>
  STRIDEWISE_FN T operator()(T a, T b) const {
    return a * b;
  }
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
