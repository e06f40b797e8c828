// The math functions, the reducers and the ready functors on the host, for test_samples.py to call through ctypes.
#include <stridewise/gradients.cuh>
#include <stridewise/ops/activations.cuh>
#include <stridewise/ops/adamw.cuh>
#include <stridewise/ops/cross_entropy.cuh>
#include <stridewise/ops/norms.cuh>
#include <stridewise/ops/softmax.cuh>
#include <string>
#include <string_view>
#include <vector>

namespace sw = stridewise;
namespace ops = sw::ops;

struct Tensor {
  void* data;
  int64_t rank;
  const int64_t* shape;
  const int64_t* strides;
};

struct Call {
  const char* name;
  const char* dtype;
  double parameter;
  int64_t axis_count;
  const int64_t* axes;
  const Tensor* inputs;
  const Tensor* outputs;
  const Tensor* input_gradients;  // each has the inputs' broadcast shape
  const Tensor* output_gradients;
};

namespace {

sw::dims dims_of(const int64_t* first, int64_t count) {
  return sw::dims(std::vector<int64_t>(first, first + count));
}

template <class T>
sw::view<T> view(const Tensor& tensor) {
  return {static_cast<T*>(tensor.data), dims_of(tensor.shape, tensor.rank), dims_of(tensor.strides, tensor.rank)};
}

// clang-format off
#define OF_ANY_NUMBERS(X) \
  X(abs, sw::abs(a)) X(sign, sw::sign(a)) X(maximum, sw::maximum(a, b)) X(minimum, sw::minimum(a, b)) \
  X(clamp, sw::clamp(a, b, c)) X(fmod, sw::fmod(a, b)) X(floor_mod, sw::floor_mod(a, b)) \
  X(floor_divide, sw::floor_divide(a, b))
#define UNARY(X, name) X(name, sw::name(a))
#define BINARY(X, name) X(name, sw::name(a, b))
#define READY(X, name) X(ops::name, ops::name{}(a))
#define OF_FLOATS(X) \
  UNARY(X, exp) UNARY(X, exp2) UNARY(X, expm1) UNARY(X, log) UNARY(X, log2) UNARY(X, log10) UNARY(X, log1p) \
  UNARY(X, sqrt) UNARY(X, rsqrt) UNARY(X, sin) UNARY(X, cos) UNARY(X, tan) UNARY(X, asin) UNARY(X, acos) \
  UNARY(X, atan) UNARY(X, sinh) UNARY(X, cosh) UNARY(X, tanh) UNARY(X, sigmoid) UNARY(X, erf) UNARY(X, erfc) \
  UNARY(X, normal_cdf) UNARY(X, floor) UNARY(X, ceil) UNARY(X, trunc) UNARY(X, rint) UNARY(X, isnan) \
  UNARY(X, isinf) UNARY(X, isfinite) BINARY(X, pow) BINARY(X, atan2) BINARY(X, hypot) BINARY(X, copysign) \
  X(multiply, a * b) X(divide, a / b) X(fma, sw::fma(a, b, c)) \
  READY(X, relu) READY(X, sigmoid) READY(X, tanh) READY(X, softplus) READY(X, silu) READY(X, gelu) \
  READY(X, gelu_tanh) X(ops::leaky_relu, ops::leaky_relu{parameter}(a)) X(ops::gated, ops::gated<ops::sigmoid>{}(a, b))
// clang-format on

/// One functor for them all, so that the library builds quickly.
struct Named {
  std::string_view name;
  double parameter;

  template <class T>
  T operator()(T a, T b, T c) const {
#define COMPUTE(label, computed) \
  if (name == #label) return computed;
    OF_ANY_NUMBERS(COMPUTE)
    if constexpr (!std::is_integral_v<T>) {
      OF_FLOATS(COMPUTE)
    }
    return 12345;  // the outputs' poison
  }
};

/// One call, on tensors of `T`.
template <class T>
struct runner {
  const Call& call;
  sw::axes axes{dims_of(call.axes, call.axis_count)};

  sw::view<const T> x(int i = 0) const { return view<const T>(call.inputs[i]); }
  sw::view<T> y(int i = 0) const { return view<T>(call.outputs[i]); }
  sw::view<T> dx(int i = 0) const { return view<T>(call.input_gradients[i]); }
  sw::view<const T> dy(int i = 0) const { return view<const T>(call.output_gradients[i]); }

  /// The forward pass's state for each row.
  template <class State>
  struct states {
    std::vector<State> memory;
    sw::view<State> all;

    explicit states(const sw::dims& shape)
        : memory(sw::view<State>(nullptr, shape).size()), all(memory.data(), shape) {}
  };

  sw::dims row_shape() const {
    sw::dims shape = x().shape();
    for (const int64_t axis : axes.list()) shape[static_cast<int>(axis)] = 1;
    return shape;
  }

  void map() const {
    const Named f{call.name, call.parameter};
    sw::elementwise(sw::host, f, y(), x(0), x(1), x(2));
    if constexpr (!std::is_integral_v<T>)
      sw::elementwise(sw::host, sw::backward(f), sw::outputs(dx(0), dx(1), dx(2)), x(0), x(1), x(2), dy());
  }

  template <int... Result, class Reducer>
  void reduce(const Reducer& r) const {
    const states<sw::state_of<Reducer, T>> saved(row_shape());
    sw::reduce(sw::host, r, axes, sw::outputs(y(Result)...), x());
    // The gradient takes a reducer with more state, whose results must be right too.
    sw::reduce(sw::host, sw::saving(r), axes, sw::outputs(y(int{sizeof...(Result)} + Result)..., saved.all), x());
    sw::reduce(sw::host, sw::backward(r), axes, dx(), x(), saved.all, dy(Result)...);
  }

  template <class Result, class Reducer>
  void reduce_to(const Reducer& r) const {
    sw::reduce(sw::host, r, axes, view<Result>(call.outputs[0]), x());
  }

  /// Derivatives are taken by the floating inputs, which come first.
  template <int... By, class F, class... Others>
  void rows(const F& f, const sw::view<const Others>&... others) const {
    const states<sw::state_of<F, typename decltype(x(By))::element_type..., Others...>> saved(row_shape());
    sw::rowwise(sw::host, sw::saving(f), axes, sw::outputs(y(), sw::per_row(saved.all)), x(By)..., others...);
    sw::rowwise(sw::host, sw::backward(f), axes, sw::outputs(dx(By)...), x(By)..., others..., saved.all, dy());
  }

  void cross_entropy() const {
    const ops::cross_entropy f{static_cast<int64_t>(call.parameter)};
    const states<sw::state_of<ops::cross_entropy, T, int64_t, int64_t>> saved(row_shape());
    const auto target = view<const int64_t>(call.inputs[1]);
    const auto classes = sw::index(static_cast<int>(call.axes[0]));
    sw::rowwise(sw::host, sw::saving(f), axes, sw::outputs(sw::per_row(y()), sw::per_row(saved.all)), x(), target,
                classes);
    sw::rowwise(sw::host, sw::backward(f), axes, dx(), x(), target, classes, saved.all, sw::per_row(dy()));
  }

  void run() const {
    const std::string_view name = call.name;
    const double parameter = call.parameter;
    if (name == "sum") reduce<0>(sw::sum);
    else if (name == "mean") reduce<0>(sw::mean);
    else if (name == "prod") reduce<0>(sw::prod);
    else if (name == "norm") reduce<0>(sw::norm);
    else if (name == "min") reduce<0>(sw::min);
    else if (name == "max") reduce<0>(sw::max);
    else if (name == "logsumexp") reduce<0>(sw::logsumexp);
    else if (name == "moments") reduce<0, 1>(sw::moments.with_correction(parameter));
    else if (name == "argmin") reduce_to<int64_t>(sw::argmin);
    else if (name == "argmax") reduce_to<int64_t>(sw::argmax);
    else if (name == "any") reduce_to<bool>(sw::any);
    else if (name == "all") reduce_to<bool>(sw::all);
    else if (name == "ops::softmax") rows<0>(ops::softmax{});
    else if (name == "ops::log_softmax") rows<0>(ops::log_softmax{});
    else if (name == "ops::masked_softmax") rows<0>(ops::masked_softmax{}, view<const bool>(call.inputs[1]));
    else if (name == "ops::rms_norm") rows<0, 1>(ops::rms_norm{parameter});
    else if (name == "ops::layer_norm") rows<0, 1, 2>(ops::layer_norm{parameter});
    else if (name == "ops::cross_entropy") cross_entropy();
    else if (name == "ops::adamw")
      sw::elementwise(sw::host, ops::adamw<>({}, static_cast<int64_t>(parameter)), sw::outputs(y(0), y(1), y(2)), x(0),
                      x(1), x(2), x(3));
    else map();
  }
};

}  // namespace

/// Null, or the message of the error that the call threw.
extern "C" const char* run(const Call* call) {
  static std::string message;
  try {
    const std::string_view dtype = call->dtype;
    if (dtype == "torch.int64") runner<int64_t>{*call}.map();
    else if (dtype == "torch.float32") runner<float>{*call}.run();
    else runner<double>{*call}.run();
    return nullptr;
  } catch (const sw::error& error) {
    message = error.what();
    return message.c_str();
  }
}
