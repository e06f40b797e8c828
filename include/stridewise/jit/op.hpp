// jit::make_op: an operator whose kernels are compiled as its calls need them.
#pragma once

#include "../operator/pass_table.hpp"
#include "call.hpp"
#include "op_arguments.hpp"

namespace stridewise {
namespace detail {

inline bool is_real_float_dtype(dtype type) {
  return dispatch(all_dtypes, type, [](auto tag) { return is_real_float<typename decltype(tag)::type>; });
}

/// It takes the dtypes from the views, and so has every variant.
class untyped_op : op_arguments {
 public:
  using op_arguments::signature;

  untyped_op(op_arguments given, std::vector<dtype> dtypes)
      : op_arguments(std::move(given)), dtypes_(std::move(dtypes)), instances_(dtypes_.size()) {
    const auto real = std::find_if(dtypes_.begin(), dtypes_.end(), is_real_float_dtype);
    const functor_facts facts = facts_for(real == dtypes_.end() ? dtypes_.back() : *real);
    const auto require = [&](bool holds, const char* what) {
      if (!holds) fail("the operator ", signature.name, " ", what);
    };
    signature.kind = facts.is_reducer ? verb::reduce : facts.has_reducer ? verb::rowwise : verb::elementwise;
    const bool is_elementwise = signature.kind == verb::elementwise;
    require(parts == 1 || (is_elementwise && facts.result_count % 2 == 0),
            "takes halves, so its functor must be elementwise, and return both halves of each result");
    if (results.empty()) results.resize(static_cast<size_t>(facts.result_count / parts));
    require(static_cast<int>(results.size()) * parts == facts.result_count,
            "needs a result() in sw::args::returns for each of its functor's");
    require(order < 2 || is_elementwise, "is not elementwise, and so has no second derivatives");
    for (size_t o = 0; o < results.size(); ++o) {
      const bool is_smooth = facts.is_smooth[o * parts];
      signature.results.push_back(
          {facts.is_reducer || results[o].is_per_row, is_smooth, is_smooth && !results[o].held});
    }
    const pass_table backward(signature, op_pass::backward);
    for (const pass_tensor& each : backward.outputs)
      require(parts == 1 || !each.traits.is_broadcast, "takes halves, so no tensor is marked .broadcast()");
    signature.derivatives = real != dtypes_.end() && has_smooth_result(facts) && !backward.outputs.empty() ? order : 0;
    complete(signature);
    for (const op_pass pass : op_passes_in_order) tables_.emplace_back(signature, pass);
  }

  const op_instance& instance(size_t position) {
    const std::lock_guard<std::mutex> lock(mutex_);
    std::optional<op_instance>& known = instances_.at(position);
    if (!known) known = make_instance(dtypes_[position]);
    return *known;
  }

 private:
  /// The functor with its members set, its inputs, and the numbers of those that derivatives are taken by.
  struct functor_call {
    functor_text f;
    jit::operands inputs{};
    std::vector<int> by{};
  };

  static bool has_smooth_result(const functor_facts& facts) {
    return std::count(facts.is_smooth, facts.is_smooth + facts.result_count, true) > 0;
  }

  void add_parts(jit::operands& to, const any_view& whole, bool is_per_row, role kind) const {
    for (int part = 0; part < parts; ++part)
      to.emplace_back(parts == 1 ? whole : half_of(whole, part, kind == role::input));
    if (is_per_row && signature.kind == verb::rowwise) to.back().make_per_row();
  }

  /// Without a call, only their types mean anything.
  functor_call read_parameters(dtype type, const op_call* call) const {
    static constexpr int64_t any_key = 0;
    functor_call made{f};
    size_t tensors = 0;
    size_t scalars = 0;
    for (const auto& each : inputs) {
      if (const auto* const own = std::get_if<tensor>(&each)) {
        const size_t number = tensors++;
        const auto given = [&](size_t later) { return (*call)[tensor_role::parameter][number + later]; };
        if (own->is_seed && call)
          made.inputs.emplace_back(random_bits(given(0).as<const int64_t>(), given(1).as<const int64_t>()));
        else if (own->is_seed) made.inputs.emplace_back(random_bits(any_key, any_key));
        if (own->is_seed || own->is_offset) continue;
        for (int part = 0; part < parts && own->traits.is_differentiable; ++part)
          made.by.push_back(static_cast<int>(made.inputs.size()) + part);
        add_parts(made.inputs, call ? given(0) : any_view(nullptr, own->held(type), {0}), own->traits.is_per_row,
                  role::input);
      } else if (const auto* const number = std::get_if<scalar>(&each)) {
        const op_scalar value = call ? call->scalars[scalars++] : op_scalar{};
        if (!number->member) made.inputs.emplace_back(scalar_operand(number->type, value, number->name));
        else if (call) made.f.set_member(number->name, *number->member, value);
      } else {
        made.inputs.emplace_back(std::get<index_input>(each));
      }
    }
    return made;
  }

  functor_facts facts_for(dtype type) const {
    const jit::operands seen = read_parameters(type, nullptr).inputs;
    return f.source->evaluate<functor_facts>(
        "", text("facts_of_functor<", call_text::spell_type(f, f.expression), ", ", spelling_of(type), ", ",
                 call_text::spell_seen(seen, seen.size()), ">()"));
  }

  op_instance make_instance(dtype type) const {
    const functor_facts facts = facts_for(type);
    op_instance made;
    for (const auto& each : inputs) {
      if (const auto* const own = std::get_if<tensor>(&each)) made.tensors.push_back(own->held(type));
    }
    for (size_t o = 0; o < results.size(); ++o)
      made.results.push_back(results[o].held ? results[o].held(type) : facts.usual_results[o * parts]);
    const auto is_double = [](dtype each) { return each == dtype::float64 || each == dtype::complex128; };
    made.precision = any_of(made.tensors, is_double) ? dtype::float64 : dtype::float32;
    made.has_derivatives = signature.derivatives > 0 && is_real_float_dtype(type) && has_smooth_result(facts);
    if (made.has_derivatives && signature.kind != verb::elementwise)
      made.state_bytes = state_bytes_of(f, read_parameters(type, nullptr).inputs);
    made.run = [this, type, first = made, included = f.source->included()](const op_call& call) {
      // Kernels follow the files that the source includes, but the callers go on allocating what they were first told.
      if (f.source->included() != included) {
        if (const op_instance now = make_instance(type);
            now.results != first.results || now.state_bytes != first.state_bytes)
          fail("an included file has changed the results or the state of the operator ", signature.name,
               "; make it again");
      }
      run(type, call, first.state_bytes > 0);
    };
    return made;
  }

  void run(dtype type, const op_call& call, bool has_state) const {
    if (!call.stream) fail("the operator ", signature.name, " is compiled at run time, so it runs only on a GPU");
    functor_call made = read_parameters(type, &call);
    jit::operands outputs;
    size_t taken[tensor_roles] = {};
    const auto add = [&](jit::operands& to, const pass_tensor& each, role kind) {
      if (each.is == tensor_role::parameter || (each.is == tensor_role::state && !has_state)) return;
      const any_view& view = call[each.is][taken[static_cast<int>(each.is)]++];
      if (each.is == tensor_role::state)
        to.emplace_back(
            untyped_operand{state_array{view.data(), view.shape(), view.strides()}, "array_of<given_state>"});
      else if (each.is != tensor_role::parameter_gradient) add_parts(to, view, each.traits.is_per_row, kind);
      else if (each.traits.is_broadcast && !is_compact(call.pass)) to.push_back(jit::reduced("stridewise::sum", view));
      else add_parts(to, view, false, kind);
    };
    const pass_table& table = tables_[static_cast<size_t>(call.pass)];
    for (const pass_tensor& each : table.inputs) add(made.inputs, each, role::input);
    for (const pass_tensor& each : table.outputs) add(outputs, each, role::output);

    if (has_state && call.pass == op_pass::forward) made.f = made.f.derived(derivation::saving);
    if (takes_tangents(call.pass)) made.f = made.f.derived(derivation::tangent, made.by);
    if (takes_gradients(call.pass)) made.f = made.f.derived(derivation::backward, made.by);
    run_untyped(*call.stream, {signature.kind, made.f, call.along, outputs, made.inputs}, usual_tuning,
                is_compact(call.pass));
  }

  std::vector<dtype> dtypes_;
  std::vector<pass_table> tables_;
  std::mutex mutex_;
  std::vector<std::optional<op_instance>> instances_;
};

}  // namespace detail

namespace jit {

/// As `sw::make_op`. It compiles enough to learn the functor's verb and results, and needs no GPU for that.
inline any_op make_op(std::string name, const std::vector<dtype>& dtypes, const functor& f,
                      const std::vector<op_argument>& arguments) {
  if (dtypes.empty()) detail::fail("the operator ", name, " needs a dtype");
  detail::op_arguments given{text_of(f)};
  given.signature.name = std::move(name);
  for (const op_argument& each : arguments) read_into(given, each);
  const auto op = std::make_shared<detail::untyped_op>(std::move(given), dtypes);
  return any_op({op->signature, dtypes, [op](std::size_t i) -> const detail::op_instance& { return op->instance(i); }});
}

template <class... Ts>
any_op make_op(std::string name, dtype_list<Ts...>, const functor& f, const std::vector<op_argument>& arguments) {
  return jit::make_op(std::move(name), std::vector<dtype>{dtype_of<Ts>...}, f, arguments);
}

}  // namespace jit
}  // namespace stridewise
