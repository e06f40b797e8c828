// jit::make_op: an operator whose kernels are compiled as its calls need them.
#pragma once

#include "../operator/given_values.hpp"
#include "../operator/pass_table.hpp"
#include "call.hpp"
#include "op_arguments.hpp"

namespace stridewise {
namespace detail {

/// It takes the dtypes from the views, and so has every variant.
class untyped_op : op_arguments {
 public:
  using op_arguments::signature;

  untyped_op(op_arguments given, std::vector<dtype> dtypes)
      : op_arguments(std::move(given)), dtypes_(std::move(dtypes)), instances_(dtypes_.size()) {
    split_tensors();
    const auto real = std::find_if(dtypes_.begin(), dtypes_.end(), is_real_float_dtype);
    const functor_facts facts = facts_for(real == dtypes_.end() ? dtypes_.back() : *real);
    signature.kind = facts.is_reducer ? verb::reduce : facts.has_reducer ? verb::rowwise : verb::elementwise;
    signature.scans = facts.is_scan;
    if (facts.keeps_top_k)
      signature.top_k = [this](const std::vector<op_scalar>& scalars) { return with_members(scalars).top_k_count(); };
    signature_check{signature}.require(
        order < 2 || !facts.is_reducer,
        "is a reducer, which has no second derivatives; unless it is a scan, put it in a row functor");
    describe_results(facts);
    const bool has_gradients = signature.count_tensors(&tensor_parameter::is_differentiable) > 0;
    signature.derivatives =
        real != dtypes_.end() && !of(facts).empty() && has_gradients && !signature.has_lists() ? order : 0;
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
    size_t quantized = 0;  // how many of the call's have been taken
  };

  tensor_parameter& traits_of(const tensor& each) {
    return std::get<tensor_parameter>(signature.parameters[each.position].kind);
  }
  const tensor_parameter& traits_of(const tensor& each) const { return *signature.parameters[each.position].tensor(); }

  void split_tensors() {
    for (const auto& each : inputs) {
      const auto* const own = std::get_if<tensor>(&each);
      if (!own || own->is_seed || own->is_offset || !own->codec.empty()) continue;
      tensor_parameter& traits = traits_of(*own);
      if (!traits.is_per_row && !traits.ids && traits.parts == split::whole) traits.parts = split_in(split_of_all);
    }
  }

  /// Gathers the functor's results into tensors.
  void describe_results(const functor_facts& facts) {
    std::vector<result> updates;
    int own = facts.result_count;
    for (const auto& each : inputs) {
      const auto* const updated = std::get_if<tensor>(&each);
      if (!updated || !traits_of(*updated).is_updated) continue;
      const tensor_parameter& traits = traits_of(*updated);
      const unsigned parts = traits.parts == split::pairs    ? option::pairs
                             : traits.parts == split::halves ? option::halves
                                                             : 0;
      updates.push_back({updated->held, option::constant | parts | (traits.is_per_row ? option::per_row : 0)});
      own -= count_of(traits.parts);
    }
    const unsigned all = facts.is_reducer ? 0 : split_of_all;
    results_ = results.value_or(std::vector<result>(static_cast<size_t>(std::max(own, 0) / count_of(split_in(all)))));
    for (result& each : results_)
      each.options |=
          (each.options & (option::per_row | option::halves | option::pairs)) == 0 && each.codec.empty() ? all : 0;
    results_.insert(results_.end(), updates.begin(), updates.end());

    int next = 0;
    signature.results.resize(results_.size());  // which may have their formats
    for (const result& each : results_) {
      op_result& made = signature.results[firsts_.size()];
      firsts_.push_back(next);
      const bool is_smooth = next < facts.result_count && facts.is_smooth[next];
      made = {(facts.is_reducer && !facts.is_scan) || (each.options & option::per_row) != 0,
              is_smooth && (each.options & option::constant) == 0, is_smooth && (!each.held || made.format),
              split_in(each.options), made.format};
      next += count_of(split_in(each.options));
    }
    signature_check{signature}.require(
        next == facts.result_count,
        "needs a result() in sw::args::returns for each of its functor's, but those that "
        "update a tensor; one that is split into halves or pairs stands for two");
  }

  /// The functor's results that derivatives are taken of.
  std::vector<int> of(const functor_facts& facts) const {
    std::vector<int> numbers;
    for (size_t o = 0; o < results_.size(); ++o) {
      if (!facts.is_smooth[firsts_[o]] || (results_[o].options & option::constant) != 0) continue;
      for (int part = 0; part < count_of(signature.results[o].parts); ++part) numbers.push_back(firsts_[o] + part);
    }
    return numbers;
  }

  static jit::operands parts_of(const any_view& tensor, split parts, role kind) {
    if (parts == split::whole) return {tensor};
    const any_view whole = to_split(tensor, kind == role::input);
    if (parts == split::pairs) return {stridewise::pairs(whole)};
    return {half_of(whole, 0), half_of(whole, 1)};
  }

  void add_parts(jit::operands& to, const any_view& tensor, const tensor_parameter& traits, role kind,
                 const op_call* call) const {
    if (traits.ids && call) {
      to.emplace_back(gather(tensor, 0, (*call)[tensor_role::side][traits.ids->side], traits.ids->are_padded));
      return;
    }
    for (const jit::operand& each : parts_of(tensor, traits.parts, kind))
      to.emplace_back(each).is_per_row = traits.is_per_row && signature.kind == verb::rowwise;
  }

  functor_text with_members(const std::vector<op_scalar>& scalars) const {
    functor_text made = f;
    size_t next = 0;
    for (const auto& each : inputs) {
      const auto* const number = std::get_if<scalar>(&each);
      if (number && number->member) made.set_member(number->name, *number->member, scalars[next]);
      next += number != nullptr;
    }
    return made;
  }

  /// Without a call, only their types mean anything.
  functor_call read_parameters(dtype type, const op_call* call) const {
    static constexpr int64_t any_key = 0;
    functor_call made{call ? with_members(call->scalars) : f};
    size_t tensors = 0;
    size_t lists = 0;
    size_t scalars = 0;
    int next = 0;  // of the functor's inputs
    int differentiable = 0;
    const auto take_tensor = [&](const tensor& own) {
      return call ? (*call)[tensor_role::parameter][tensors++] : any_view(nullptr, own.held(type), {0});
    };
    for (const auto& each : inputs) {
      const auto* const own = std::get_if<tensor>(&each);
      const auto* const number = std::get_if<scalar>(&each);
      if (own && own->is_offset) continue;
      if (own && own->is_seed) {
        const any_view seed = take_tensor(*own);
        made.inputs.emplace_back(call ? random_bits(seed.as<const int64_t>(), take_tensor(*own).as<const int64_t>())
                                      : random_bits(any_key, any_key));
      } else if (own && !own->codec.empty()) {
        take_tensor(*own);
        made.inputs.emplace_back(call ? untyped_quantized(call->quantized[made.quantized++], own->codec)
                                      : untyped_operand{std::monostate{}, "quantized_of<" + own->codec + '>'});
        if (type == dtype::float64) made.inputs.back().cast_to(type);
      } else if (own) {
        const tensor_parameter& traits = traits_of(*own);
        if (traits.is_list && call) made.inputs.emplace_back(call->lists[lists++]);
        else add_parts(made.inputs, take_tensor(*own), traits, role::input, call);
        const bool is_wanted = traits.is_differentiable && (!call || (call->gradients >> differentiable++ & 1) != 0);
        for (int part = 0; part < count_of(traits.parts) && is_wanted; ++part) made.by.push_back(next + part);
        next += count_of(traits.parts) - 1;
      } else if (number) {
        const op_scalar value = call ? call->scalars[scalars++] : op_scalar{};
        if (!number->is_input) continue;
        made.inputs.emplace_back(scalar_operand(number->type, value, number->name));
      } else {
        made.inputs.emplace_back(std::get<index_input>(each));
      }
      ++next;
    }
    return made;
  }

  functor_facts facts_for(dtype type) const {
    const jit::operands seen = without_pairs(read_parameters(type, nullptr).inputs, false);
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
    for (size_t o = 0; o < results_.size(); ++o)
      made.results.push_back(results_[o].held ? results_[o].held(type) : facts.usual_results[firsts_[o]]);
    const auto is_double = [](dtype each) { return each == dtype::float64 || each == dtype::complex128; };
    made.precision =
        any_of(made.tensors, is_double) || (signature.has_sides() && is_double(type)) ? dtype::float64 : dtype::float32;
    const std::vector<int> derived = of(facts);
    made.has_derivatives = signature.derivatives > 0 && is_real_float_dtype(type) && !derived.empty();
    made.gives_any_gradients = true;
    if (made.has_derivatives && signature.kind != verb::elementwise)
      made.state_bytes = state_bytes_of(f, read_parameters(type, nullptr).inputs);
    const auto smooth_count =
        static_cast<size_t>(std::count(facts.is_smooth, facts.is_smooth + facts.result_count, true));
    const auto is_differentiable = [](const op_result& each) { return each.is_differentiable; };
    const bool is_split = signature.kind != verb::reduce && derived.size() > 1 &&
                          std::count_if(signature.results.begin(), signature.results.end(), is_differentiable) == 1;
    const std::vector<int> chosen = is_split || derived.size() < smooth_count ? derived : std::vector<int>{};
    made.run = [this, type, chosen, is_split, first = made, included = f.source->included()](const op_call& call) {
      // Kernels follow the files that the source includes, but the callers go on allocating what they were first told.
      if (f.source->included() != included) {
        if (const op_instance now = make_instance(type);
            now.results != first.results || now.state_bytes != first.state_bytes)
          fail("an included file has changed the results or the state of the operator ", signature.name,
               "; make it again");
      }
      run(type, call, first.state_bytes > 0, chosen, is_split);
    };
    return made;
  }

  /// `chosen` numbers the results that have derivatives, unless the functor needs no telling.
  void run(dtype type, const op_call& call, bool has_state, const std::vector<int>& chosen, bool is_split) const {
    if (!call.stream) fail("the operator ", signature.name, " is compiled at run time, so it runs only on a GPU");
    functor_call made = read_parameters(type, &call);
    jit::operands outputs;
    size_t taken[tensor_roles] = {};
    size_t gradients = 0;
    const auto add = [&](jit::operands& to, const pass_tensor& each, role kind) {
      if (each.is == tensor_role::parameter || each.is >= tensor_role::side ||
          (each.is == tensor_role::state && !has_state))
        return;
      if (each.is == tensor_role::parameter_gradient && (call.gradients >> gradients++ & 1) == 0) return;
      const tensor_role is = each.is == tensor_role::update ? tensor_role::result : each.is;
      const size_t number = taken[static_cast<int>(is)]++;
      if (is == tensor_role::result && !results_[number].codec.empty()) {
        to.emplace_back(untyped_quantized(call.quantized[made.quantized++], results_[number].codec));
      } else if (each.traits.is_list) {
        to.emplace_back(call.lists[call.lists.size() - results_.size() + number]);
      } else if (const any_view& view = call[is][number]; is == tensor_role::state) {
        to.emplace_back(
            untyped_operand{state_array{view.data(), view.shape(), view.strides()}, "array_of<given_state>"});
      } else if (is != tensor_role::parameter_gradient) {
        add_parts(to, view, each.traits, kind, &call);
      } else if (const auto& ids = each.traits.ids) {
        const scattered_operand<any_view, any_view, last_rows> rows{view, 0, call[tensor_role::side][ids->side],
                                                                    ids->are_padded};
        to.push_back(jit::reduced("stridewise::sum", rows));
      } else {
        const bool is_summed = each.traits.is_broadcast && !is_compact(call.pass) && signature.sums_gradients();
        for (const jit::operand& part : parts_of(view, each.traits.parts, kind))
          to.push_back(is_summed ? jit::reduced("stridewise::sum", part) : part);
      }
    };
    const pass_table& table = tables_[static_cast<size_t>(call.pass)];
    for (const pass_tensor& each : table.inputs) add(made.inputs, each, role::input);
    for (const pass_tensor& each : table.outputs) add(outputs, each, role::output);

    if (has_state && call.pass == op_pass::forward) made.f = made.f.derived(derivation::saving);
    if (call.pass != op_pass::forward && !chosen.empty()) made.f = made.f.with_results(chosen, is_split);
    if (takes_tangents(call.pass)) made.f = made.f.derived(derivation::tangent, made.by);
    if (takes_gradients(call.pass)) made.f = made.f.derived(derivation::backward, made.by);
    run_untyped(call.where(signature.is_batch_invariant),
                {signature.kind, made.f, call.segments ? any_axes(*call.segments) : any_axes(call.along), outputs,
                 made.inputs, is_compact(call.pass)});
  }

  std::vector<dtype> dtypes_;
  std::vector<result> results_;  // with those that update a tensor
  std::vector<int> firsts_;      // the number of the first of each among the functor's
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
