// The PyTorch adapter from C++, against PyTorch's own operators in float64.
#include <ATen/ops/arange.h>
#include <ATen/ops/randn.h>
#include <ATen/ops/tensor.h>
#include <torch/csrc/autograd/autograd.h>

#include <stridewise/torch.cuh>

#include "../../examples/functors.cuh"
#include "../support/target.hpp"

// PyTorch's logging has these names too.
#undef CHECK
#define DOCTEST_CONFIG_NO_SHORT_MACRO_NAMES
#include <doctest/doctest.h>

namespace sw = stridewise;

namespace {

struct Product {
  template <class T>
  STRIDEWISE_FN T operator()(T a, T b, T c, T d) const {
    return a * b * c * d;
  }
};

/// A scalar between the tensors, and results that are floating, integer, and floating but stored as integers.
struct Mixed {
  int8_t offset = 3;

  template <class T>
  STRIDEWISE_FN auto operator()(T a, T gain, T b, bool negates) const {
    return cuda::std::tuple{(negates ? -gain : gain) * a + offset, a > b, a + sw::sqrt(b), a * 2};
  }
};

struct Centre {
  static constexpr auto reducer = sw::mean;
  STRIDEWISE_FN auto operator()(float mean, float x) const { return cuda::std::tuple{x - mean, mean}; }
};

constexpr auto doubles = sw::dtypes<double>;

at::TensorOptions options(at::ScalarType type = at::kDouble) {
  return at::dtype(type).device(test::on_gpu ? at::kCUDA : at::kCPU);
}

at::Tensor variable(at::ArrayRef<double> values) {
  return at::tensor(values, options()).requires_grad_();
}

at::Tensor poison(at::IntArrayRef shape, at::ScalarType type = at::kFloat) {
  return at::full(shape, NAN, options(type));
}

std::vector<at::Tensor> call(const char* name, c10::Stack stack) {
  const auto op = c10::Dispatcher::singleton().findSchemaOrThrow(name, "");
  op.schema().checkAndNormalizeInputs(stack);
  op.callBoxed(stack);
  return c10::fmap(stack, [](const c10::IValue& each) { return each.toTensor(); });
}

std::vector<at::Tensor> gradients(const at::Tensor& result, const std::vector<at::Tensor>& inputs) {
  return torch::autograd::grad({result.sum()}, inputs, {}, true, true);
}

bool is_near(const at::Tensor& actual, const at::Tensor& expected, double tolerance = 0) {
  return actual.sizes() == expected.sizes() && actual.to(at::kDouble).allclose(expected, tolerance, tolerance);
}

template <class Call>
void check_refused(const Call& attempt, const std::string& part) {
  std::string message = "no error";
  try {
    attempt();
  } catch (const std::exception& e) {
    message = e.what();
  }
  DOCTEST_CHECK_MESSAGE(message.find(part) != std::string::npos, message, " lacks: ", part);
}

}  // namespace

TORCH_LIBRARY(stridewise_test, m) {
  using namespace sw::args;
  sw::torch::define(m, "product", doubles, Product{}, "a", "b", "c", "d", second_derivatives);
  sw::torch::define(m, "mixed", doubles, Mixed{}, "a", scalar("gain", 1.0), "b", scalar("negates", false),
                    member("offset", &Mixed::offset), returns(result(), result(), result(), result().as<int32_t>()));
  sw::torch::define(m, "prod", doubles, sw::prod, "x");
  sw::torch::define(m, "times", sw::dtypes<__half>, Multiply{}, "a", "b");
}

DOCTEST_TEST_CASE("second derivatives where the first ones are 0") {
  const std::vector inputs{variable({2}), variable({3}), variable({0}), variable({0})};
  const at::Tensor result = call("stridewise_test::product", {inputs.begin(), inputs.end()})[0];
  DOCTEST_CHECK(gradients(gradients(result, inputs)[2], inputs)[3].item<double>() == 6);
}

DOCTEST_TEST_CASE("several results, and scalars by value") {
  const at::Tensor a = variable({1.25, -4});
  const at::Tensor b = variable({0, 4});
  const auto results = call("stridewise_test::mixed", {a, 0.1, b, true});
  DOCTEST_CHECK(is_near(results[0], a.mul(-0.1).add(3), 1e-16));
  DOCTEST_CHECK(results[1].equal(a.gt(b)));
  DOCTEST_CHECK(results[3].equal(a.mul(2).to(at::kInt)));
  DOCTEST_CHECK_FALSE((results[1].requires_grad() || results[3].requires_grad()));

  // The root's infinite slope gets neither into the other input, nor into the other result.
  DOCTEST_CHECK(is_near(gradients(results[2], {a})[0], variable({1, 1})));
  DOCTEST_CHECK(is_near(gradients(results[2], {b})[0], variable({INFINITY, 0.25})));
  DOCTEST_CHECK(is_near(gradients(results[0], {a})[0], variable({-0.1, -0.1})));
  DOCTEST_CHECK(is_near(gradients(results[0], {b})[0], variable({0, 0})));
  check_refused([&] { call("stridewise_test::mixed", {a, 0.1, b, true, 200}); },
                "offset is 200, which does not fit int8");
}

DOCTEST_TEST_CASE("a reducer as an operator") {
  const at::Tensor x = variable({2, 0, 3});
  DOCTEST_CHECK(is_near(gradients(call("stridewise_test::prod", {x})[0], {x})[0], variable({0, 6, 0})));
}

DOCTEST_TEST_CASE("a tensor of rank 0 is not rounded to half, though the operator lacks float") {
  const at::Tensor x = at::full({3}, 0x1p-10, options(at::kHalf)).requires_grad_();
  const at::Tensor scale = at::full({}, 65536, options(at::kFloat)).requires_grad_();
  const at::Tensor y = call("stridewise_test::times", {x, scale})[0];
  DOCTEST_CHECK((y.scalar_type() == at::kHalf && is_near(y, variable({64, 64, 64}))));
  const auto slopes = torch::autograd::grad({y}, {x, scale}, {x.detach()});
  DOCTEST_CHECK(is_near(slopes[0], variable({64, 64, 64})));
  DOCTEST_CHECK(slopes[1].item<float>() == 0x3p-20F);
}

DOCTEST_TEST_CASE("nor is it by a verb") {
  const at::Tensor x = at::full({3}, 0x1p-10, options(at::kHalf));
  const at::Tensor scale = at::full({}, 65536, options(at::kFloat));
  const at::Tensor y = poison({3}, at::kHalf);
  check_refused([&] { sw::torch::elementwise(sw::dtypes<__half>, Multiply{}, y, x, scale); },
                "input 1 has rank 0 and dtype float32, and would be rounded to float16");
  sw::torch::elementwise(sw::dtypes<__half, float>, Multiply{}, y, x, scale);
  DOCTEST_CHECK(is_near(y, variable({64, 64, 64})));
}

DOCTEST_TEST_CASE("only operators that are otherwise alike are joined") {
  const sw::any_op first = sw::make_op("times", sw::dtypes<__half>, Multiply{}, "a", "b");
  check_refused([&] { sw::join_dtypes(first, sw::make_op("times", sw::dtypes<__half>, Multiply{}, "a", "c")); },
                "differ in more than their dtypes");
}

DOCTEST_TEST_CASE("a name that is no identifier never reaches a schema") {
  const auto make = [](const char* op, const char* last) {
    sw::make_op(op, doubles, Product{}, "a", "b", "c", last, sw::args::second_derivatives);
  };
  check_refused([&] { make("f(Tensor x)", "d"); }, "\"f(Tensor x)\" cannot name an operator");
  check_refused([&] { make("f", "_state"); }, "\"_state\" cannot name a parameter");
  check_refused([&] { make("f", "a"); }, "two parameters of one name");
}

DOCTEST_TEST_CASE("a tensor as a view") {
  const at::Tensor x = at::randn({4, 6}, options(at::kBFloat16)).t().slice(0, 1, 6, 2);
  const auto view = sw::torch::view<const __nv_bfloat16>(x);
  DOCTEST_CHECK(
      (view.data() == x.const_data_ptr() && view.shape() == sw::dims{3, 4} && view.strides() == sw::dims{2, 6}));
  DOCTEST_CHECK(sw::torch::view(x).dtype() == sw::dtype::bfloat16);
  check_refused([&] { sw::torch::view<float>(x); }, "holds bfloat16; expected float32");
  check_refused([&] { sw::torch::view(x._neg_view()); }, "resolve_neg");
}

DOCTEST_TEST_CASE("the verbs on tensors") {
  constexpr auto floats = sw::dtypes<float>;
  const at::Tensor x = at::randn({2, 3, 40, 500}, options(at::kFloat)).contiguous(at::MemoryFormat::ChannelsLast);
  const at::Tensor weight = at::randn({3, 1, 1}, options(at::kHalf));
  const at::Tensor exact = x.to(at::kDouble);

  const at::Tensor y = sw::torch::empty_result({weight, x}).fill_(NAN);
  DOCTEST_CHECK((y.scalar_type() == at::kFloat && y.strides() == x.strides()));
  const int64_t version = y._version();
  sw::torch::elementwise(floats, Multiply{}, y, x, weight);
  DOCTEST_CHECK(is_near(y, exact.mul(weight), 1e-7));
  DOCTEST_CHECK(y._version() > version);
  sw::torch::elementwise(floats, Multiply{}, y, x, at::full({}, 2.0, at::kDouble));
  DOCTEST_CHECK(is_near(y, exact.mul(2)));

  const at::Tensor total = poison({}, at::kDouble);
  sw::torch::reduce(floats, sw::norm, sw::all_axes, sw::torch::as<double>(total), x);
  DOCTEST_CHECK(is_near(total, exact.norm(), 1e-12));

  const at::Tensor mean = poison({2, 40, 500});
  sw::torch::rowwise(floats, Centre{}, sw::axes{1}, sw::outputs(y, sw::per_row(mean)), x);
  DOCTEST_CHECK(is_near(mean, exact.mean(1), 1e-6));
  DOCTEST_CHECK(is_near(y, exact.sub(exact.mean(1, true)), 1e-6));

  const std::vector members{at::arange(5, options(at::kFloat)), at::randn({3, 4}, options(at::kFloat)).t()};
  const at::Tensor second = members[1].to(at::kDouble);
  sw::torch::elementwise(floats, Multiply{}, members, members, 0.5);
  DOCTEST_CHECK(is_near(members[0], variable({0, 0.5, 1, 1.5, 2})));
  DOCTEST_CHECK(is_near(members[1], second.mul(0.5)));

  const at::Tensor untouched = poison(x.sizes());
  const auto refuse = [&](const at::Tensor& output, const at::Tensor& input, const char* part) {
    check_refused([&] { sw::torch::elementwise(floats, Multiply{}, output, x, input); }, part);
  };
  refuse(untouched, exact, "input 1 makes the dtype float64; expected one of float32");
  refuse(untouched, x.clone().requires_grad_(), "input 1 requires a gradient");
  refuse(untouched, x.to(at::kMeta), "input 1 is on meta, but input 0 is on");
  refuse(untouched, mean.to_sparse(), "input 1 has the layout Sparse");
  refuse(poison(x.sizes(), at::kHalf), x, "output 0 has dtype float16; expected float32");
  DOCTEST_CHECK(untouched.isnan().all().item<bool>());
}

DOCTEST_TEST_CASE("a verb takes lists of mixed dtypes as they are, and their pairs") {
  constexpr auto dtypes = sw::dtypes<float, __half>;
  const std::vector members{at::arange(4, options(at::kFloat)), at::arange(2, options(at::kHalf)).add(3)};
  sw::torch::elementwise(dtypes, Multiply{}, members, members, 2.0);
  DOCTEST_CHECK(is_near(members[0], variable({0, 2, 4, 6})));
  DOCTEST_CHECK(is_near(members[1], variable({6, 8})));
  const at::Tensor products = poison({2});
  sw::torch::reduce(dtypes, sw::sum.of(Multiply{}), sw::all_axes, sw::torch::as<float>(products), sw::pairs(members));
  DOCTEST_CHECK(is_near(products, variable({24, 48})));
}

DOCTEST_TEST_CASE("the verbs gather from a tensor") {
  const at::Tensor table = at::arange(12, options(at::kFloat)).view({4, 3});
  const at::Tensor ids = at::arange(3, -1, -2, options(at::kInt));
  const at::Tensor y = poison({2, 3});
  sw::torch::elementwise(sw::dtypes<float>, Multiply{}, y, sw::gathered(table, 0, sw::padded(ids)), 2.0F);
  DOCTEST_CHECK(y.equal(table.index_select(0, ids).mul(2)));
}

DOCTEST_TEST_CASE("the verbs scatter into a tensor, and reduce its segments") {
  const at::Tensor x = at::arange(6, options(at::kFloat)).view({3, 2});
  const at::Tensor ids = at::arange(3, options(at::kLong)).mul(3).clamp_max(3);
  const at::Tensor table = at::ones({4, 2}, options(at::kFloat));
  sw::torch::elementwise(sw::dtypes<float>, Multiply{}, sw::scattered(table, 0, ids), x, 2.0F);
  DOCTEST_CHECK(table.flatten().equal(variable({0, 2, 1, 1, 1, 1, 8, 10})));
  const at::Tensor sums = poison({2, 2});
  sw::torch::reduce(sw::dtypes<float>, sw::sum, sw::segments(0, ids), sums, table);
  DOCTEST_CHECK(sums.flatten().equal(variable({2, 4, 0, 0})));
}

DOCTEST_TEST_CASE("the verbs take quantised tensors, and convert none of them") {
  const at::Tensor x = at::arange(-127, 129, options(at::kFloat)).clamp_max(127).view({2, 128});
  const at::Tensor q = at::empty({2, 128}, options(at::kChar));
  const at::Tensor scales = at::empty({2, 1}, options(at::kFloat));
  const auto held = sw::quantized(sw::blocks{1, 128}, sw::torch::as<int8_t>(q), scales);
  sw::torch::elementwise(sw::dtypes<float>, Multiply{}, held, x, 0.5F);
  DOCTEST_CHECK(q.equal(x.to(at::kChar)));
  const at::Tensor y = at::empty_like(x);
  sw::torch::elementwise(sw::dtypes<float>, Multiply{}, y, held, 2.0F);
  DOCTEST_CHECK(y.equal(x));
  const auto wrong = sw::quantized(sw::blocks{1, 128}, sw::torch::as<int8_t>(x), scales);
  DOCTEST_CHECK_THROWS_WITH(sw::torch::elementwise(sw::dtypes<float>, Multiply{}, y, wrong, 2.0F),
                            doctest::Contains("q of dtype float32; expected int8"));
}
