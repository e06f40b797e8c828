#include "operators.hpp"

// clang-format off
SHARED_FUNCTORS(index_functors,
  struct CubeTimes {
    template <class T>
    STRIDEWISE_FN T operator()(T x, T gain, T shift) const { return x * x * x * gain + shift; }
  };

  struct Centered {
    static constexpr auto reducer = sw::mean;
    template <class T>
    STRIDEWISE_FN T term(T x, T) const { return x; }
    template <class T>
    STRIDEWISE_FN T operator()(T mean, T x, T gain) const { return (x - mean) * gain; }
  };
)
// clang-format on

void add_indices(operator_list& all) {
  using sw::args::tensor;
  constexpr auto f64 = sw::dtypes<double>;
  all.source = index_functors;
  all.add("embed", f64, FUNCTOR(CubeTimes), tensor("table").gathered("ids").padded(), tensor("gain").broadcast(),
          tensor("shifts").gathered("ids").padded().constant(), sw::args::second_derivatives);
  all.add("mean_pool", f64, sw::mean, "sw::mean", "tokens", sw::args::segments("offsets", 0));
  all.add("center_segments", f64, FUNCTOR(Centered), "x", tensor("gain").broadcast(), sw::args::segments("offsets", 0));
}
