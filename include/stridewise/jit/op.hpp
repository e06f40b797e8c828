// jit::make_op: an operator whose kernels are compiled as its calls need them.
#pragma once

#include "op_arguments.hpp"
#include "verbs.hpp"

namespace stridewise {
namespace detail {

inline bool is_real_float_dtype(dtype type) {
  return dispatch(all_dtypes, type, [](auto tag) { return is_real_float<typename decltype(tag)::type>; });
}

/// The same passes as op/passes.cuh. It takes the dtypes from the views, and so has every variant.
class untyped_op : op_arguments {
 public:
  using op_arguments::signature;

  untyped_op(op_arguments given, functor_text f, std::vector<dtype> dtypes)
      : op_arguments(std::move(given)), f_(std::move(f)), dtypes_(std::move(dtypes)), instances_(dtypes_.size()) {
    const auto real = std::find_if(dtypes_.begin(), dtypes_.end(), is_real_float_dtype);
    const functor_facts facts = facts_for(real == dtypes_.end() ? dtypes_.back() : *real);
    if (results.empty()) results.resize(static_cast<size_t>(facts.result_count));
    if (results.size() != static_cast<size_t>(facts.result_count))
      fail("the operator ", signature.name, " needs a result() in sw::args::returns for each of its functor's ",
           facts.result_count);
    signature.kind = facts.is_reducer ? verb::reduce : facts.has_reducer ? verb::rowwise : verb::elementwise;
    if (order > 1 && signature.kind != verb::elementwise) fail("only elementwise operators have second derivatives");
    for (size_t o = 0; o < results.size(); ++o) {
      const bool is_smooth = facts.is_smooth[o];
      signature.results.push_back(
          {facts.is_reducer || results[o].is_per_row, is_smooth, is_smooth && !results[o].held});
    }
    signature.derivatives = real != dtypes_.end() && has_smooth_result(facts) ? order : 0;
    complete(signature);
  }

  const op_instance& instance(size_t position) {
    const std::lock_guard<std::mutex> lock(mutex_);
    std::optional<op_instance>& known = instances_.at(position);
    if (!known) known = make_instance(dtypes_[position]);
    return *known;
  }

 private:
  static bool has_smooth_result(const functor_facts& facts) {
    return std::count(facts.is_smooth, facts.is_smooth + facts.result_count, true) > 0;
  }

  untyped_operands examples(dtype type) const {
    untyped_operands all;
    for (const input& each : inputs)
      all.push_back(each.held ? untyped_operand::of(any_view(nullptr, each.held(type), {})) : each.example);
    return all;
  }

  functor_facts facts_for(dtype type) const {
    return f_.source->evaluate<functor_facts>(
        "facts_of_functor<" + spelling_of(type) + ", " + seen_tuple(examples(type)) + ">(" + f_.expression + ')',
        any_architecture);
  }

  op_instance make_instance(dtype type) const {
    const functor_facts facts = facts_for(type);
    op_instance made;
    for (const input& each : inputs) {
      if (each.held) made.tensors.push_back(each.held(type));
    }
    for (size_t o = 0; o < results.size(); ++o)
      made.results.push_back(results[o].held ? results[o].held(type) : facts.usual_results[o]);
    made.precision = loads_doubles(examples(type)) ? dtype::float64 : dtype::float32;
    made.has_derivatives = order > 0 && is_real_float_dtype(type) && has_smooth_result(facts);
    const bool saves_state = made.has_derivatives && signature.kind != verb::elementwise;
    if (saves_state)
      made.state_bytes =
          static_cast<size_t>(measure(f_, spell_state(f_.expression, examples(type)), any_architecture).bytes);
    made.run = [this, type, saves_state, first = made, may_change = f_.source->includes_files()](const op_call& call) {
      if (may_change) check_outputs_unchanged(first, make_instance(type));
      run(call, saves_state);
    };
    return made;
  }

  /// Kernels follow the files that the source includes, but the callers go on allocating what they were first told.
  void check_outputs_unchanged(const op_instance& first, const op_instance& now) const {
    if (now.results != first.results || now.state_bytes != first.state_bytes)
      fail("an included file has changed the results or the state of the operator ", signature.name, "; make it again");
  }

  void run(const op_call& call, bool saves_state) const {
    if (!call.stream) fail("the operator ", signature.name, " is compiled at run time, so it runs only on a GPU");
    const bool is_rowwise = signature.kind == verb::rowwise;
    auto next_input = call.inputs.begin();
    auto next_output = call.outputs.begin();
    auto next_scalar = call.scalars.begin();
    untyped_operands arguments;
    untyped_operands outputs;
    const auto take = [&](untyped_operands& into, auto& next, bool is_per_row) -> untyped_operand& {
      into.push_back(untyped_operand::of(*next++));
      into.back().is_per_row = is_per_row && is_rowwise;
      return into.back();
    };

    std::vector<int> by;
    for (const input& each : inputs) {
      if (each.tensor.is_differentiable) by.push_back(static_cast<int>(arguments.size()));
      if (each.held) take(arguments, next_input, each.tensor.is_per_row);
      else arguments.push_back(each.from_scalar ? each.from_scalar(*next_scalar++) : each.example);
    }
    const bool is_forward = call.pass == op_pass::forward;
    const bool gives_gradients = call.pass == op_pass::backward || call.pass == op_pass::curvature;
    if (saves_state && !is_forward) take(arguments, next_input, false).spelling.clear();
    for (const int i : by) {
      if (is_compact(call.pass)) take(arguments, next_input, inputs[i].tensor.is_per_row);
      if (!gives_gradients) continue;
      untyped_operand& gradient = take(outputs, next_output, false);
      if (inputs[i].tensor.is_broadcast && !is_compact(call.pass)) gradient.reducer = "stridewise::sum";
    }
    for (const op_result& each : signature.results) {
      if (gives_gradients && each.is_differentiable) take(arguments, next_input, each.is_per_row);
      if (is_forward || (!gives_gradients && each.is_differentiable)) take(outputs, next_output, each.is_per_row);
    }
    if (saves_state && is_forward) take(outputs, next_output, false).spelling.clear();

    functor_text f = saves_state && is_forward ? f_.derived(derivation::saving) : f_;
    if (is_compact(call.pass)) f = f.derived(derivation::tangent, by);
    if (gives_gradients) f = f.derived(derivation::backward, by);
    const any_tuning tune = is_compact(call.pass) ? any_tuning{}.compact() : any_tuning{};
    run_untyped(*call.stream, tune, signature.kind, f, call.along, std::move(outputs), arguments);
  }

  functor_text f_;
  std::vector<dtype> dtypes_;
  std::mutex mutex_;
  std::vector<std::optional<op_instance>> instances_;
};

}  // namespace detail

namespace jit {

/// As `sw::make_op`. It compiles enough to learn the functor's verb and results, and needs no GPU for that.
inline any_op make_op(std::string name, const std::vector<dtype>& dtypes, const functor& f,
                      const std::vector<op_argument>& arguments) {
  if (dtypes.empty()) detail::fail("the operator ", name, " needs a dtype");
  detail::op_arguments given;
  given.signature.name = std::move(name);
  for (const op_argument& each : arguments) read_into(given, each);
  const auto op = std::make_shared<detail::untyped_op>(std::move(given), text_of(f), dtypes);
  return any_op({op->signature, dtypes, [op](std::size_t i) -> const detail::op_instance& { return op->instance(i); }});
}

template <class... Ts>
any_op make_op(std::string name, dtype_list<Ts...>, const functor& f, const std::vector<op_argument>& arguments) {
  return jit::make_op(std::move(name), std::vector<dtype>{dtype_of<Ts>...}, f, arguments);
}

}  // namespace jit
}  // namespace stridewise
