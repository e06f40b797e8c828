// A reducer with a state of its own: the two greatest terms.
#pragma once

#include <stridewise/stridewise.cuh>

struct TopTwo : stridewise::reducer<TopTwo> {
  template <class T>
  struct State {
    T first;
    T second;
  };

  template <class T>
  STRIDEWISE_FN State<T> identity() const {
    const T lowest = cuda::std::numeric_limits<T>::lowest();
    return {lowest, lowest};
  }

  template <class T>
  STRIDEWISE_FN State<T> add(State<T> top, T term) const {
    return {stridewise::maximum(top.first, term),
            stridewise::maximum(top.second, stridewise::minimum(top.first, term))};
  }

  template <class T>
  STRIDEWISE_FN State<T> merge(State<T> a, State<T> b) const {
    return add(add(a, b.first), b.second);
  }

  template <class T>
  STRIDEWISE_FN cuda::std::tuple<T, T> finish(State<T> top) const {
    return {top.first, top.second};
  }
};
