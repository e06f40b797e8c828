// The smallest functors, which the examples, the tests and the benchmarks share.
#pragma once

#include <stridewise/stridewise.cuh>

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

struct Sqrt {
  template <class T>
  STRIDEWISE_FN T operator()(T x) const {
    return stridewise::sqrt(x);
  }
};

struct Abs {
  template <class T>
  STRIDEWISE_FN auto operator()(T x) const {
    return stridewise::abs(x);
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
