// One functor as a Python function of any library's GPU arrays.
#include <stridewise/python.hpp>

namespace sw = stridewise;

struct Swiglu {
  template <class T>
  STRIDEWISE_FN T operator()(T gate, T up) const {
    return gate * sw::sigmoid(gate) * up;
  }
};

NB_MODULE(kernels, m) {
  sw::python::define(m, "swiglu", sw::dtypes<float, __nv_bfloat16>, Swiglu{}, "gate", "up");
}
