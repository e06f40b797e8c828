// Registers an operator with PyTorch's dispatcher: its schemas, and a kernel for each key that it answers.
#pragma once

#include <torch/library.h>

#include "op_autograd.hpp"
#include "op_forms.hpp"
#include "op_layout.hpp"
#include "op_lists.hpp"
#include "op_vmap.hpp"

namespace stridewise {
namespace detail {

class op_registrar {
 public:
  op_registrar(::torch::Library& library, const any_op& op, bool widens_rows = false)
      : library_(library),
        source_(op),
        op_(std::make_shared<registered_op>(op, widens_rows)),
        signature_(op_->signature()) {}

  void define() const {
    const std::string& name = signature_.name;
    if (signature_.has_lists()) return define_over_lists();
    const auto needs_form = [](const pass_tensor& each) {
      return each.traits.is_drawn || each.traits.is_updated || each.traits.otherwise;
    };
    const bool is_own_pass =
        signature_.kind == verb::elementwise && !op_->has_sides && !any_of(op_->inputs(op_pass::forward), needs_form);
    define_passes(is_own_pass ? name : "_" + name + "_forward", "");
    define_form("_" + name + "_layout", {}, layout_returns(), describe_layout);
    if (!is_own_pass) define_form(name, parameters(true), returns(op_->returned().size()), run_public);
    if (rounds_rows()) define_autocast();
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

  /// Only the public form writes a tensor, or does without one. Each that it writes is an alias set of its own.
  static c10::Argument tensor_argument(const std::string& name, const tensor_parameter& tensor, bool is_public,
                                       size_t position) {
    if (!is_public) return {name, c10::TensorType::get()};
    const std::string schema = text("f(Tensor", tensor.is_updated ? text("(a", position, "!)") : "",
                                    tensor.is_list ? "[]" : "", tensor.otherwise ? "? x=None" : " x", ") -> ()");
    const c10::Argument parsed = ::torch::schema(schema.c_str()).arguments()[0];
    return renamed(parsed, name, parsed.default_value());
  }

  static c10::Argument renamed(const c10::Argument& like, const std::string& name,
                               const std::optional<c10::IValue>& otherwise) {
    return {name,      like.type(), like.N(),
            otherwise, false,       like.alias_info() ? std::optional(*like.alias_info()) : std::nullopt};
  }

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
      if (is_public && !each.is_visible()) continue;
      if (each.tensor()) arguments.push_back(tensor_argument(each.name, *each.tensor(), is_public, arguments.size()));
      if (each.scalar()) arguments.push_back(scalar_argument(each.name, *each.scalar(), is_public));
      if (each.axes()) arguments.push_back(axes_argument(each.name, *each.axes(), is_public));
    }
    const auto is_required = [](const c10::Argument& each) { return !each.default_value(); };
    for (auto each = std::find_if(arguments.rbegin(), arguments.rend(), is_required); each != arguments.rend(); ++each)
      *each = renamed(*each, each->name(), std::nullopt);
    return arguments;
  }

  static std::vector<c10::Argument> returns(size_t count) { return {count, c10::Argument("", c10::TensorType::get())}; }

  void define_schema(const std::string& name, std::vector<c10::Argument> arguments, std::vector<c10::Argument> results,
                     bool is_seeded = false) const {
    c10::FunctionSchema schema(name, "", std::move(arguments), std::move(results));
    schema.setAliasAnalysis(c10::AliasAnalysisKind::FROM_SCHEMA);
    std::vector<at::Tag> tags{at::Tag::pt2_compliant_tag};
    if (is_seeded) tags.push_back(at::Tag::nondeterministic_seeded);
    library_.def(std::move(schema), std::as_const(tags));
  }

  void add_kernel(const std::string& name, c10::DispatchKey key, op_pass pass, handler run) const {
    auto kernel = ::torch::CppFunction::makeFromBoxedFunctor(std::make_unique<boxed_kernel>(op_, pass, run));
    library_.impl(name.c_str(), ::torch::dispatch(key, std::move(kernel)));
  }

  void define_pass(op_pass pass, const std::string& name) const {
    if (!op_->has(pass)) return;
    std::vector<c10::Argument> arguments = parameters(name == signature_.name);
    for (const pass_tensor& entry : op_->inputs(pass)) {
      if (entry.position >= signature_.parameters.size()) arguments.emplace_back(entry.name, c10::TensorType::get());
    }
    if (pass == op_pass::backward) arguments.emplace_back("_needed", c10::IntType::get(), std::nullopt, -1);
    define_schema(name, arguments, returns(op_->outputs(pass).size()));
    op_->add_handle(c10::Dispatcher::singleton().findSchemaOrThrow(library_._resolve(name.c_str()).name.c_str(), ""));
    add_kernel(name, c10::DispatchKey::CompositeExplicitAutograd, pass, run_backend);
    add_kernel(name, c10::DispatchKey::Autograd, pass, run_autograd);
    add_kernel(name, c10::DispatchKey::FuncTorchBatched, pass, run_vmap);
  }

  void define_passes(const std::string& forward, const char* suffix) const {
    define_pass(op_pass::forward, forward + suffix);
    define_pass(op_pass::backward, text('_', signature_.name, "_backward", suffix));
    define_pass(op_pass::tangent, text('_', signature_.name, "_tangent", suffix));
    // Exported programs hold these names.
    define_pass(op_pass::double_backward, text('_', signature_.name, "_curvature", suffix));
  }

  void define_over_lists() const {
    define_schema(signature_.name, parameters(true), {});
    add_kernel(signature_.name, c10::DispatchKey::CompositeExplicitAutograd, op_pass::forward, run_list_backend);
    add_kernel(signature_.name, c10::DispatchKey::Autograd, op_pass::forward, run_list_autograd);
  }

  bool rounds_rows() const {
    const auto& results = signature_.results;
    return any_of(results, [](const op_result& each) { return each.is_per_row && each.follows_call; });
  }

  /// Under autocast a sum or a loss is float, or it and its scaled gradient would overflow. The passes that give it
  /// have names of their own, so that a traced graph records the choice.
  void define_autocast() const {
    const op_registrar wide(library_, source_, true);
    wide.define_passes("_" + signature_.name + "_forward", "_autocast");
    op_->under_autocast = wide.op_;
    // Further down, a tracer would hide that autocast is on.
    for (const auto key : {c10::DispatchKey::AutocastCPU, c10::DispatchKey::AutocastCUDA})
      add_kernel(signature_.name, key, op_pass::forward, run_public);
  }

  void define_form(const std::string& name, std::vector<c10::Argument> arguments, std::vector<c10::Argument> results,
                   handler run) const {
    const bool is_seeded = signature_.draws_key() && name[0] != '_';
    define_schema(name, std::move(arguments), std::move(results), is_seeded);
    add_kernel(name, c10::DispatchKey::CompositeImplicitAutograd, op_pass::forward, run);
    add_kernel(name, c10::DispatchKey::FuncTorchBatched, op_pass::forward, run);
    add_kernel(name, c10::DispatchKey::Functionalize, op_pass::forward, run);
  }

  ::torch::Library& library_;
  const any_op& source_;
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
