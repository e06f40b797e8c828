#include <stridewise/ops/sampling.cuh>

#include "operators.hpp"

// clang-format off
SHARED_FUNCTORS(selection_functors,
  constexpr auto best_two = sw::top_k(2);
  using TopK = decltype(sw::top_k(2));

  struct Router {
    static constexpr auto reducer = sw::stages(sw::top_k(2), sw::sum);
    template <class T>
    STRIDEWISE_FN T term(T x, T bias) const { return sw::sigmoid(x) + bias; }
    template <class T>
    STRIDEWISE_FN T term(T, int64_t, T x, T) const { return sw::sigmoid(x); }
    template <class T>
    STRIDEWISE_FN auto operator()(T, int64_t expert, T total, T x, T) const {
      return cuda::std::tuple{sw::sigmoid(x) / total, expert};
    }
  };
)
// clang-format on

void add_selection(operator_list& all) {
  constexpr auto f64 = sw::dtypes<double>;
  all.source = selection_functors;
  all.add("topk", f64, best_two, "best_two", "x", sw::args::member("k", &TopK::k), sw::args::axes("dim", {-1}));
  all.add("route", f64, Router{}, "Router", "x", sw::args::tensor("bias").constant());
  all.add("sample", sw::dtypes<float>, sw::ops::sample{}, "sw::ops::sample", "logits",
          sw::args::tensor("temperature").per_row(), sw::args::scalar("top_p", 1.0), sw::args::scalar("min_p", 0.0),
          sw::args::random_bits(), sw::args::returns(sw::args::result().per_row()));
}
