// The operators of operators.py. The run-time compiler builds only the kernels that their rows take.
#include <stridewise/jit.hpp>
#include <stridewise/torch/define.hpp>

namespace sw = stridewise;

namespace {

const char* const source = R"(
  struct Silu {
    template <class T> T operator()(T x) const { return x * sw::fast::sigmoid(x); }
  };

  struct Swiglu {
    template <class T> T operator()(T gate, T up) const { return gate * sw::fast::sigmoid(gate) * up; }
  };

  struct GroupNormSilu : sw::ops::group_norm {
    template <class... Args> auto operator()(Args... arguments) const {
      return sw::call(Silu{}, group_norm::operator()(arguments...));
    }
  };

  struct BatchNormRelu : sw::ops::batch_norm {
    template <class... Args> auto operator()(Args... arguments) const {
      const auto [y, mean, variance] = batch_norm::operator()(arguments...);
      return cuda::std::tuple{sw::ops::relu{}(y), mean, variance};
    }
  };
)";

}  // namespace

TORCH_LIBRARY(stridewise_operators, m) {
  using namespace sw::args;
  const auto define = [&](const char* name, const char* functor, const std::vector<sw::jit::op_argument>& arguments) {
    sw::torch::define(m,
                      sw::jit::make_op(name, sw::dtypes<__nv_bfloat16>, sw::jit::functor(source, functor), arguments));
  };
  const auto weight = tensor("weight").precise().broadcast();
  const auto bias = tensor("bias").precise().broadcast();
  const auto loss = result().precise().per_row();
  const auto of_channel = [](const char* name) { return tensor(name).precise().per_row(); };

  define("rms_norm", "sw::ops::rms_norm", {"x", weight});
  define("layer_norm", "sw::ops::layer_norm", {"x", weight, bias, axes("dim", {-1})});
  define("adaptive_layer_norm", "sw::ops::adaptive_layer_norm", {"x", weight, bias});
  define("group_norm_silu", "GroupNormSilu", {"x", weight, bias, axes("dim", {2, 3, 4})});
  define("batch_norm_relu", "BatchNormRelu",
         {"x", of_channel("weight"), of_channel("bias"), of_channel("mean").updated(), of_channel("variance").updated(),
          axes("dim", {0, 2, 3})});
  define("qk_norm_rope", "sw::ops::rms_norm_rotary",
         {tensor("x").halves(), tensor("weight").halves().broadcast(), tensor("cos").constant(),
          tensor("sin").constant(), returns(result().halves())});
  define("swiglu", "Swiglu", {tensor("x").halves()});
  define("log_prob_entropy", "sw::ops::log_prob_entropy",
         {"logits", tensor("target").as<int64_t>().per_row(), sw::index(-1), returns(loss, loss)});
  define("kl", "sw::ops::kl_divergence", {"student", tensor("teacher").constant(), returns(loss)});
  define("jsd", "sw::ops::js_divergence", {"student", tensor("teacher").constant(), returns(loss)});
}
