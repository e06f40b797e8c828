// Registers an operator with PyTorch's dispatcher: its schemas, and a kernel for each key that it answers.
#pragma once

#include <torch/library.h>

#include "op_autograd.hpp"
#include "op_forms.hpp"
#include "op_layout.hpp"
#include "op_vmap.hpp"

namespace stridewise {
namespace detail {

class op_registrar {
 public:
  op_registrar(::torch::Library& library, const any_op& op)
      : library_(library), op_(std::make_shared<registered_op>(op)), signature_(op_->signature()) {}

  void define() const {
    const std::string& name = signature_.name;
    const bool is_elementwise = signature_.kind == verb::elementwise;
    define_pass(op_pass::forward, is_elementwise ? name : "_" + name + "_forward");
    define_pass(op_pass::backward, "_" + name + "_backward");
    define_pass(op_pass::tangent, "_" + name + "_tangent");
    define_pass(op_pass::curvature, "_" + name + "_curvature");
    define_form("_" + name + "_layout", {}, layout_returns(), describe_layout);
    if (!is_elementwise) define_form(name, parameters(true), returns(signature_.results.size()), run_public);
    if (!signature_.has_in_place_form) return;

    const c10::AliasInfo written(true, std::set<std::string>{"alias::a"}, {"alias::a"});
    std::vector<c10::Argument> arguments = parameters(true);
    arguments[0] = c10::Argument(arguments[0].name(), c10::TensorType::get(), {}, {}, false, written);
    define_form(name + "_", arguments, {c10::Argument("", c10::TensorType::get(), {}, {}, false, written)},
                run_in_place);
  }

 private:
  using handler = void (*)(const shared_op&, op_pass, const c10::OperatorHandle&, c10::DispatchKeySet, c10::Stack&);

  struct boxed_kernel : c10::OperatorKernel {
    boxed_kernel(shared_op of, op_pass which, handler function) : op(std::move(of)), pass(which), run(function) {}
    void operator()(const c10::OperatorHandle& handle, c10::DispatchKeySet keys, c10::Stack* stack) const {
      run(op, pass, handle, keys, *stack);
    }

    shared_op op;
    op_pass pass;
    handler run;
  };

  static c10::Argument scalar_argument(const std::string& name, const scalar_parameter& scalar, bool is_public) {
    const c10::IValue value = std::visit([](auto each) { return c10::IValue(each); }, scalar.value);
    return {name, value.type(), std::nullopt, is_public && scalar.has_default ? std::optional(value) : std::nullopt};
  }

  static c10::Argument axes_argument(const std::string& name, const axes_parameter& axes, bool is_public) {
    if (!is_public) return {"_axes", c10::ListType::ofInts()};
    const c10::IValue value =
        axes.value ? c10::IValue(std::vector<int64_t>(axes.value->begin(), axes.value->end())) : c10::IValue();
    return {name, c10::OptionalType::create(c10::ListType::ofInts()), 1, value};
  }

  /// A pass takes no defaults, and its axes spelled out. A default counts only if all that follow it have one.
  std::vector<c10::Argument> parameters(bool is_public) const {
    std::vector<c10::Argument> arguments;
    for (const op_parameter& each : signature_.parameters) {
      if (each.tensor()) arguments.emplace_back(each.name, c10::TensorType::get());
      if (each.scalar()) arguments.push_back(scalar_argument(each.name, *each.scalar(), is_public));
      if (each.axes() && !(is_public && each.axes()->is_fixed))
        arguments.push_back(axes_argument(each.name, *each.axes(), is_public));
    }
    const auto is_required = [](const c10::Argument& each) { return !each.default_value(); };
    for (auto each = std::find_if(arguments.rbegin(), arguments.rend(), is_required); each != arguments.rend(); ++each)
      *each = c10::Argument(each->name(), each->type(), each->N());
    return arguments;
  }

  static std::vector<c10::Argument> returns(size_t count) { return {count, c10::Argument("", c10::TensorType::get())}; }

  void define_schema(const std::string& name, std::vector<c10::Argument> arguments,
                     std::vector<c10::Argument> results) const {
    c10::FunctionSchema schema(name, "", std::move(arguments), std::move(results));
    schema.setAliasAnalysis(c10::AliasAnalysisKind::FROM_SCHEMA);
    library_.def(std::move(schema), {at::Tag::pt2_compliant_tag});
  }

  void add_kernel(const std::string& name, c10::DispatchKey key, op_pass pass, handler run) const {
    auto kernel = ::torch::CppFunction::makeFromBoxedFunctor(std::make_unique<boxed_kernel>(op_, pass, run));
    library_.impl(name.c_str(), ::torch::dispatch(key, std::move(kernel)));
  }

  void define_pass(op_pass pass, const std::string& name) const {
    if (!op_->has(pass)) return;
    std::vector<c10::Argument> arguments = parameters(name == signature_.name);
    for (const tensor_slot& slot : op_->slots(pass)) {
      if (slot.is != tensor_slot::kind::parameter) arguments.emplace_back(slot.name, c10::TensorType::get());
    }
    define_schema(name, arguments, returns(op_->output_count(pass)));
    op_->add_handle(c10::Dispatcher::singleton().findSchemaOrThrow(library_._resolve(name.c_str()).name.c_str(), ""));
    add_kernel(name, c10::DispatchKey::CompositeExplicitAutograd, pass, run_backend);
    add_kernel(name, c10::DispatchKey::Autograd, pass, run_autograd);
    add_kernel(name, c10::DispatchKey::FuncTorchBatched, pass, run_vmap);
  }

  void define_form(const std::string& name, std::vector<c10::Argument> arguments, std::vector<c10::Argument> results,
                   handler run) const {
    define_schema(name, std::move(arguments), std::move(results));
    add_kernel(name, c10::DispatchKey::CompositeImplicitAutograd, op_pass::forward, run);
    add_kernel(name, c10::DispatchKey::FuncTorchBatched, op_pass::forward, run);
    add_kernel(name, c10::DispatchKey::Functionalize, op_pass::forward, run);
  }

  ::torch::Library& library_;
  std::shared_ptr<registered_op> op_;
  const op_signature& signature_;
};

}  // namespace detail

namespace torch {

/// Within `TORCH_LIBRARY`, makes `op` an operator of that library, with autograd, vmap and shape inference.
inline void define(::torch::Library& library, const any_op& op) {
  detail::op_registrar(library, op).define();
}

}  // namespace torch
}  // namespace stridewise
