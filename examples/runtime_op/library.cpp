// Lets Python turn source text into a PyTorch operator. It knows no functor, and g++ alone builds it.
#include <stridewise/jit.hpp>
#include <stridewise/torch/define.hpp>

namespace sw = stridewise;
namespace jit = sw::jit;

namespace {

/// Makes `torch.ops.runtime_op.NAME` of a functor with one input.
void define(const std::string& name, const std::string& source, const std::string& functor) {
  static torch::Library library(torch::Library::FRAGMENT, "runtime_op", std::nullopt, __FILE__, __LINE__);
  sw::torch::define(library, jit::make_op(name, sw::floats, jit::functor(source, functor), {"x"}));
}

/// Compiles the forward and backward kernels for a vector, with no GPU, and says what they are.
std::string prepare(const std::string& source, const std::string& functor, const at::Tensor& x, int64_t architecture) {
  const at::Tensor y = at::empty_like(x);
  const sw::any_view input = sw::torch::view(x);
  const sw::any_view output = sw::torch::view(y);
  const jit::target target{static_cast<int>(architecture)};
  const jit::functor f(source, functor);
  std::ostringstream plans;
  plans << "forward: " << jit::elementwise(target, f, {output}, {input})
        << "backward: " << jit::elementwise(target, jit::backward(f), {output}, {input, input});
  return plans.str();
}

std::tuple<int64_t, int64_t> statistics() {
  const jit::statistics counts = jit::default_compiler().statistics();
  return {counts.compiled, counts.read_from_disk};
}

}  // namespace

TORCH_LIBRARY(runtime_compiler, library) {
  library.def("define", define).def("prepare", prepare).def("statistics", statistics);
}
