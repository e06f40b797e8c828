#include "operators.hpp"

// clang-format off
SHARED_FUNCTORS(scan_functors,
  struct Decay {
    static constexpr auto reducer = sw::linear_recurrence;
    template <class T>
    STRIDEWISE_FN auto term(T x, T rate) const { return cuda::std::tuple{sw::sigmoid(rate), x}; }
    template <class T>
    STRIDEWISE_FN T operator()(T h, T x, T) const { return h * x; }
  };

  constexpr auto running_decay = sw::running(Decay{});
  constexpr auto cumsum = sw::running(sw::sum);
  constexpr auto cumprod = sw::running(sw::prod);
  constexpr auto cummax = sw::running(sw::max);
  constexpr auto logcumsumexp = sw::running(sw::logsumexp);
)
// clang-format on

void add_scans(operator_list& all) {
  constexpr auto f64 = sw::dtypes<double>;
  const auto dim = sw::args::axes("dim", {-1});
  all.source = scan_functors;
  all.add("decay", f64, running_decay, "running_decay", "x", sw::args::tensor("rate").broadcast(),
          sw::args::segments("offsets", 0));
  all.add("cumsum", f64, cumsum, "cumsum", "x", dim);
  all.add("cumprod", f64, cumprod, "cumprod", "x", dim);
  all.add("cummax", f64, cummax, "cummax", "x", dim);
  all.add("logcumsumexp", f64, logcumsumexp, "logcumsumexp", "x", dim);
}
