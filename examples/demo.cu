// y = x², SwiGLU on the two halves of a matrix, and a norm: checked against float64, and timed.
#include <charconv>
#include <chrono>
#include <cmath>
#include <cstdio>
#include <random>
#include <string_view>

#include "functors.cuh"
#include "machine.cuh"

namespace sw = stridewise;
using bfloat16 = __nv_bfloat16;

struct Swiglu {
  template <class T>
  STRIDEWISE_FN T operator()(T gate, T up) const {
    return gate * sw::sigmoid(gate) * up;
  }
};

namespace {

template <class T>
std::vector<T> random_values(int64_t count) {
  std::minstd_rand engine(1);  // NOLINT(bugprone-random-generator-seed): each run sees the same data
  std::uniform_real_distribution<float> uniform(-4, 4);
  std::vector<T> values(count);
  for (T& value : values) value = sw::convert<T>(uniform(engine));
  return values;
}

/// The greatest relative error, or NaN.
template <class T, class Reference>
double worst_error(const std::vector<T>& results, Reference reference) {
  double worst = 0;
  for (size_t i = 0; i < results.size(); ++i) {
    const double exact = reference(static_cast<int64_t>(i));
    worst = sw::maximum(worst, std::abs(sw::convert<double>(results[i]) - exact) / std::max(std::abs(exact), 1e-30));
  }
  return worst;
}

template <class Machine>
class Demo {
 public:
  explicit Demo(int64_t size) : size_(size), values_(random_values<float>(size)), x_({size}, values_) {}

  bool run() {
    std::printf("Running on %s, with %lld elements.\n\n", Machine::name().c_str(), static_cast<long long>(size_));
    std::printf("%-14s%10s%10s%14s\n", "", "GB/s", "of copy", "worst error");
    square();
    swiglu();
    norm();
    return all_right_;
  }

 private:
  void square() {
    const Array<float, Machine> y({size_});
    copy_rate_ = rate(2 * y.bytes(), [&] { Machine::copy(y.view.data(), x_.view.data(), y.bytes()); });
    std::printf("%-14s%10.1f\n", "copy", copy_rate_);

    const double speed = rate(2 * y.bytes(), [&] { sw::elementwise(machine_.where, Square{}, y.view, x_.view); });
    report("square, f32", speed, worst_error(y.values(), [&](int64_t i) { return std::pow(double{values_[i]}, 2); }),
           0x1p-24);
  }

  void swiglu() {
    const int64_t cols = std::min<int64_t>(size_, 4096);
    const int64_t rows = size_ / cols;
    const auto values = random_values<bfloat16>(rows * 2 * cols);
    const Array<bfloat16, Machine> x({rows, 2 * cols}, values);
    const Array<bfloat16, Machine> y({rows, cols});

    const double speed = rate(x.bytes() + y.bytes(), [&] {
      sw::elementwise(machine_.where, Swiglu{}, y.view, x.view.slice(1, 0, cols), x.view.slice(1, cols, 2 * cols));
    });
    const auto exact = [&](int64_t i) {
      const int64_t left = i / cols * 2 * cols + i % cols;
      const auto gate = sw::convert<double>(values[left]);
      return gate / (1 + std::exp(-gate)) * sw::convert<double>(values[left + cols]);
    };
    report("swiglu, bf16", speed, worst_error(y.values(), exact), 0x1p-8 + 1e-6);
  }

  void norm() {
    const Array<float, Machine> y(sw::dims{});
    const double speed = rate(x_.bytes(), [&] {
      sw::reduce(machine_.where, sw::sum.of(Square{}).then(Sqrt{}), sw::all_axes, y.view, x_.view);
    });
    double squares = 0;
    for (const double value : values_) squares += value * value;
    report("norm, f32", speed, worst_error(y.values(), [&](int64_t) { return std::sqrt(squares); }), 1e-6);
  }

  /// In GB/s.
  template <class Call>
  static double rate(size_t bytes, Call call) {
    constexpr int calls = 20;
    call();
    Machine::wait();
    const auto start = std::chrono::steady_clock::now();
    for (int i = 0; i < calls; ++i) call();
    Machine::wait();
    const std::chrono::duration<double, std::nano> taken = std::chrono::steady_clock::now() - start;
    return static_cast<double>(bytes) * calls / taken.count();
  }

  void report(const char* name, double speed, double error, double allowed) {
    const bool is_right = error <= allowed;
    std::printf("%-14s%10.1f%10.2f%14.1e  %s\n", name, speed, speed / copy_rate_, error, is_right ? "ok" : "WRONG");
    all_right_ = all_right_ && is_right;
  }

  Machine machine_;
  int64_t size_;
  std::vector<float> values_;
  Array<float, Machine> x_;
  double copy_rate_ = 0;
  bool all_right_ = true;
};

/// The size that the command line gives, or 0 if it makes no sense.
int64_t parse_size(int argc, char** argv, int64_t size) {
  if (argc == 1) return size;
  const std::string_view option = argv[1];
  std::string_view digits;
  if (argc == 3 && option == "--size") digits = argv[2];
  if (argc == 2 && option.substr(0, 7) == "--size=") digits = option.substr(7);
  const auto [end, problem] = std::from_chars(digits.begin(), digits.end(), size);
  return problem == std::errc{} && end == digits.end() ? size : 0;
}

}  // namespace

int main(int argc, char** argv) try {
  const bool on_gpu = has_gpu();
  const int64_t size = parse_size(argc, argv, on_gpu ? 1 << 27 : 1 << 22);
  if (size < 1 || size > int64_t{1} << 32) {
    std::fprintf(stderr, "usage: demo [--size N], where N is a number of elements from 1 to 2^32\n");
    return 2;
  }
  return (on_gpu ? Demo<Gpu>(size).run() : Demo<Host>(size).run()) ? 0 : 1;
} catch (const std::bad_alloc&) {
  std::fprintf(stderr, "demo: out of host memory; try a smaller --size\n");
  return 1;
} catch (const std::exception& e) {
  std::fprintf(stderr, "demo: %s\n", e.what());
  return 1;
}
