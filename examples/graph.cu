// Solves a screened Poisson problem by conjugate gradients, with every scalar kept on the device: first call by call,
// then as one graph, and then for another right-hand side and coefficient without instantiating again.
#include <chrono>
#include <cmath>
#include <cstdio>
#include <random>
#include <stridewise/graph.hpp>
#include <string_view>

#include "functors.cuh"
#include "machine.cuh"

namespace sw = stridewise;
using Input = sw::view<const float>;

/// The five-point Laplacian, plus `shift` on the diagonal.
struct Stencil {
  float shift;
  STRIDEWISE_FN float operator()(float centre, float north, float south, float west, float east) const {
    return (4 + shift) * centre - north - south - west - east;
  }
};

/// y ± (numerator / denominator) x. Once the residual is exactly 0, so is the step.
struct AddScaled {
  float sign;
  STRIDEWISE_FN float operator()(float y, float x, float numerator, float denominator) const {
    return denominator == 0 ? y : y + sign * (numerator / denominator) * x;
  }
};

namespace {

constexpr int iterations = 40;  // enough for any grid, while the shift is 0.5 or more
constexpr double tolerance = 1e-5;

template <class Machine>
class Solver {
 public:
  explicit Solver(int64_t size) : n_(size) {}

  /// x = 0, and r = p = b.
  template <class Where>
  void start(const Where& where, const Input& b) const {
    const Input zero = zero_.view;
    add_scaled(where, x_.view, zero, 1, zero, zero, zero);
    add_scaled(where, r_.view, b, 1, zero, zero, zero);
    add_scaled(where, p(), b, 1, zero, zero, zero);
    dot(where, r_dot_r(0), r_.view, r_.view);
  }

  /// q = A p, the only call that knows the operator.
  template <class Where>
  void apply(const Where& where, float shift) const {
    sw::elementwise(where, Stencil{shift}, q_.view, p(), p(-1, 0), p(1, 0), p(0, -1), p(0, 1));
  }

  /// The rest of an iteration.
  template <class Where>
  void advance(const Where& where, int i) const {
    dot(where, p_dot_q_.view, p(), q_.view);
    add_scaled(where, x_.view, x_.view, 1, p(), r_dot_r(i), p_dot_q_.view);
    add_scaled(where, r_.view, r_.view, -1, q_.view, r_dot_r(i), p_dot_q_.view);
    dot(where, r_dot_r(i + 1), r_.view, r_.view);
    add_scaled(where, p(), r_.view, 1, p(), r_dot_r(i + 1), r_dot_r(i));
  }

  template <class Where>
  void solve(const Where& where, const Input& b, float shift) const {
    start(where, b);
    for (int i = 0; i < iterations; ++i) {
      apply(where, shift);
      advance(where, i);
    }
  }

  /// Prints |b - A x| / |b|, which plain loops work out in double. It then spoils x, so the next solve must write it.
  bool check(const char* label, const Array<float, Machine>& rhs, double shift) const {
    Machine::wait();
    const std::vector<float> x = x_.values();
    const std::vector<float> b = rhs.values();
    const auto at = [&](int64_t i, int64_t j) -> double {
      return i < 0 || j < 0 || i == n_ || j == n_ ? 0 : x[i * n_ + j];
    };
    double residual = 0;
    double norm = 0;
    for (int64_t i = 0; i < n_; ++i) {
      for (int64_t j = 0; j < n_; ++j) {
        const double product = (4 + shift) * at(i, j) - at(i - 1, j) - at(i + 1, j) - at(i, j - 1) - at(i, j + 1);
        residual += std::pow(b[i * n_ + j] - product, 2);
        norm += std::pow(b[i * n_ + j], 2);
      }
    }
    const double relative = std::sqrt(residual / norm);
    std::printf("%-40s residual %.1e  %s\n", label, relative, relative < tolerance ? "ok" : "WRONG");
    Machine::copy(x_.view.data(), std::vector<float>(x.size(), NAN).data(), x_.bytes());
    Machine::wait();
    return relative < tolerance;
  }

 private:
  template <class Where>
  static void add_scaled(const Where& where, const sw::view<float>& out, const Input& y, float sign, const Input& x,
                         const Input& numerator, const Input& denominator) {
    sw::elementwise(where, AddScaled{sign}, out, y, x, numerator, denominator);
  }

  template <class Where>
  static void dot(const Where& where, const sw::view<float>& out, const Input& a, const Input& b) {
    sw::reduce(where, sw::sum.of(Multiply{}), sw::all_axes, out, a, b);
  }

  /// The search direction, or its neighbours. It has a border of zeros.
  sw::view<float> p(int down = 0, int right = 0) const {
    return bordered_p_.view.slice(0, 1 + down, 1 + down + n_).slice(1, 1 + right, 1 + right + n_);
  }

  sw::view<float> r_dot_r(int i) const { return r_dots_.view.slice(0, i, i + 1).reshape({}); }

  int64_t n_;
  Array<float, Machine> x_{{n_, n_}};
  Array<float, Machine> r_{{n_, n_}};
  Array<float, Machine> q_{{n_, n_}};
  Array<float, Machine> bordered_p_{{n_ + 2, n_ + 2}, std::vector<float>((n_ + 2) * (n_ + 2))};
  Array<float, Machine> r_dots_{sw::dims{iterations + 1}};
  Array<float, Machine> p_dot_q_{sw::dims{}};
  Array<float, Machine> zero_{sw::dims{}, {0}};
};

std::vector<float> noise(int64_t n, unsigned seed) {
  std::mt19937 engine(seed);
  std::normal_distribution<float> normal;
  std::vector<float> values(n * n);
  for (float& value : values) value = normal(engine);
  return values;
}

/// By the host's clock, since the cost of launching is the point.
template <class Run>
double milliseconds(const Run& run) {
  constexpr int repeats = 20;
  Gpu::wait();
  const auto start = std::chrono::steady_clock::now();
  for (int i = 0; i < repeats; ++i) run();
  Gpu::wait();
  return std::chrono::duration<double, std::milli>(std::chrono::steady_clock::now() - start).count() / repeats;
}

bool run_on_gpu(int64_t n) {
  cudaStream_t stream = nullptr;
  check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
  const std::shared_ptr<CUstream_st> stream_owner(stream, cudaStreamDestroy);
  const Solver<Gpu> solver(n);
  const Array<float, Gpu> b({n, n}, noise(n, 1));
  const Array<float, Gpu> other_b({n, n}, noise(n, 2));
  Gpu::wait();

  solver.solve(stream, b.view, 0.5);
  bool all_right = solver.check("Call by call", b, 0.5);

  // The calls whose arguments will change become nodes with handles. The others are only captured.
  const auto start = [&](const sw::context& where, const Input& rhs) { solver.start(where, rhs); };
  const auto apply = [&](const sw::context& where, float shift) { solver.apply(where, shift); };
  sw::call_node<std::decay_t<decltype(start)>, Input> start_node;
  std::vector<sw::call_node<std::decay_t<decltype(apply)>, float>> apply_nodes;
  sw::executable_graph graph(sw::graph::capture(stream, [&](const sw::context& where, sw::graph& captured) {
    start_node = captured.add_call(where, start, Input(b.view));
    for (int i = 0; i < iterations; ++i) {
      apply_nodes.push_back(captured.add_call(where, apply, 0.5F));
      solver.advance(where, i);
    }
  }));
  graph.launch(stream);
  all_right &= solver.check("As a graph", b, 0.5);

  const double without_graph = milliseconds([&] { solver.solve(stream, b.view, 0.5); });
  const double with_graph = milliseconds([&] { graph.launch(stream); });

  graph.set(start_node, start, other_b.view);
  for (const auto& node : apply_nodes) graph.set(node, apply, 0.75F);
  graph.launch(stream);
  all_right &= solver.check("With another right-hand side and shift", other_b, 0.75);

  const bool is_in_place = graph.instantiations() == 1;
  std::printf("Instantiations: %lld  %s\n", static_cast<long long>(graph.instantiations()),
              is_in_place ? "ok" : "WRONG");
  std::printf("A solve takes %.3f ms call by call, and %.3f ms as a graph.\n", without_graph, with_graph);
  return all_right && is_in_place;
}

bool run_on_host(int64_t n) {
  const Solver<Host> solver(n);
  const Array<float, Host> b({n, n}, noise(n, 1));
  solver.solve(sw::host, b.view, 0.5);
  return solver.check("Call by call", b, 0.5);
}

int64_t parse_size(int argc, char** argv) {
  if (argc == 1) return 256;
  char* end = nullptr;
  const int64_t size = argc == 3 && std::string_view(argv[1]) == "--size" ? std::strtoll(argv[2], &end, 10) : 0;
  if (size < 1 || size > 1 << 15 || *end != '\0')
    throw std::runtime_error("usage: graph [--size N], with N from 1 to 32768");
  return size;
}

}  // namespace

int main(int argc, char** argv) try {
  const int64_t n = parse_size(argc, argv);
  std::printf("Running on %s.\n%d iterations on a grid of %lld a side.\n",
              (has_gpu() ? Gpu::name() : Host::name()).c_str(), iterations, static_cast<long long>(n));
  if (has_gpu()) return run_on_gpu(n) ? 0 : 1;
  if (!run_on_host(n)) return 1;
  std::printf("skipped: the graph and its timings need a GPU\n");
  return 77;
} catch (const std::exception& e) {
  std::fprintf(stderr, "graph: %s\n", e.what());
  return 1;
}
