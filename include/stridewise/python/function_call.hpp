// One call of an operator from Python: checks its arguments, makes its results, and runs the forward pass.
#pragma once

#include <nanobind/stl/unique_ptr.h>

#include "../plan/broadcast.hpp"
#include "../plan/overlap.hpp"
#include "../runtime/scratch.hpp"
#include "parameters.hpp"
#include "placement.hpp"

namespace stridewise::detail::py {

class function_call {
 public:
  function_call(const any_op& op, const nb::args& positional, const nb::kwargs& keywords)
      : op_(definition_of(op)), signature_(op_.signature), given_(signature_, positional, keywords) {
    for (size_t i = 0; i < signature_.parameters.size(); ++i) {
      const op_parameter& each = signature_.parameters[i];
      const nb::handle value = given_.values[i];
      if (each.scalar()) call_.scalars.push_back(scalar_like(each.scalar()->value, value, name(each.name)));
      if (!each.tensor()) continue;
      arrays_.emplace_back(value, name(each.name));
      inputs_.push_back(*each.tensor());
    }
    read_out();
  }

  nb::object run() {
    const int device = common_device(arrays_);
    const device_scope scope(device);
    scope.check();
    const context where(given_.stream.is_none() ? usual_stream(arrays_) : stream_from(given_.stream, name("stream")));
    for (array_argument& each : arrays_) each.open(where.stream);
    const op_choice choice = choose();
    const op_instance& instance = choice.instance;
    call_.variant = choice.variant;
    find_shapes();

    stream_order order(where.stream, arrays_);
    for (size_t o = 0; o < outs_.size(); ++o) {
      if (const auto position = outs_[o]) check_out(arrays_[*position], instance.results[o], shape_of(o));
      else if (order.is_captured()) refuse_value(out_name(o), " is needed while the stream is being captured");
      else order.add_follower(default_stream());
    }

    nb::list results;
    order.run([&] {
      for (size_t o = 0; o < outs_.size(); ++o) results.append(add_output(o, instance, device, where.stream));
      blaming([&] { launch(instance, where, device); }, signature_.name, "()");
    });
    return outs_.size() == 1 ? nb::object(results[0]) : nb::tuple(results);
  }

 private:
  argument_name name(std::string_view parameter) const { return {signature_.name, parameter}; }
  const dims& shape_of(size_t o) const { return signature_.results[o].is_per_row ? rows_ : shape_; }

  argument_name out_name(size_t o) const {
    return {signature_.name, "out", signature_.results.size() == 1 ? -1 : static_cast<int>(o)};
  }

  void read_out() {
    outs_.resize(signature_.results.size());
    if (given_.out.is_none()) return;
    const nb::tuple items = is_tuple_or_list(given_.out) ? nb::tuple(given_.out) : nb::make_tuple(given_.out);
    if (items.size() != outs_.size())
      refuse_type(name("out"), " holds ", items.size(), "; expected an array or None for each of ", outs_.size());
    for (size_t o = 0; o < outs_.size(); ++o) {
      if (items[o].is_none()) continue;
      outs_[o] = arrays_.size();
      arrays_.emplace_back(items[o], out_name(o));
    }
  }

  /// A precise input may be float in a half call, so each input's dtype is tried. No other instance is asked for, since
  /// that may compile it.
  op_choice choose() const {
    std::string refusal;
    for (size_t lead = 0; lead < inputs_.size(); ++lead) {
      const auto listed = std::find(op_.dtypes.begin(), op_.dtypes.end(), dtype_at(lead));
      if (!inputs_[lead].is_promoted || listed == op_.dtypes.end()) continue;
      const op_instance& instance = op_.instance(static_cast<size_t>(listed - op_.dtypes.begin()));
      const op_choice choice{*listed, instance, is_given_narrow(*listed) ? op_variant::narrow : op_variant::usual};
      size_t i = 0;
      while (i < inputs_.size() && dtype_at(i) == choice.tensor(i, inputs_[i])) ++i;
      if (i == inputs_.size()) return choice;
      if (refusal.empty()) refusal = wrong_dtype(arrays_[i], {choice.tensor(i, inputs_[i])});
    }
    size_t first = 0;
    while (!inputs_[first].is_promoted) ++first;
    refuse_type(refusal.empty() ? wrong_dtype(arrays_[first], op_.dtypes) : refusal);
  }

  /// Whether every precise input has this dtype, and that is a narrow one.
  bool is_given_narrow(dtype type) const {
    for (size_t i = 0; i < inputs_.size(); ++i) {
      if (inputs_[i].is_precise && dtype_at(i) != type) return false;
    }
    return is_narrow(type);
  }

  dtype dtype_at(size_t i) const { return arrays_[i].view().dtype(); }

  static std::string wrong_dtype(const array_argument& array, const std::vector<dtype>& expected) {
    std::string names;
    for (const dtype each : expected) names += text(names.empty() ? "" : " or ", stridewise::name_of(each));
    return text(array.name(), " has dtype ", stridewise::name_of(array.view().dtype()), "; expected ", names);
  }

  void find_shapes() {
    for (size_t i = 0; i < inputs_.size(); ++i) {
      call_[tensor_role::parameter].push_back(arrays_[i].view());
      if (!inputs_[i].is_per_row) broadcast_with(arrays_[i]);
    }
    for (size_t i = 0; i < signature_.parameters.size(); ++i) {
      const op_parameter& each = signature_.parameters[i];
      if (each.axes()) find_rows(given_.values[i], name(each.is_visible() ? std::string_view(each.name) : "the axis"));
    }
    for (size_t i = 0; i < inputs_.size(); ++i) {
      const dims& own = arrays_[i].view().shape();
      if (inputs_[i].is_per_row && !(inputs_[i].is_exact ? own == rows_ : broadcasts_to(own, rows_)))
        refuse_value(arrays_[i].name(), " has shape ", own, "; expected ", rows_, ", an element for each row");
    }
  }

  void broadcast_with(const array_argument& array) {
    const dims& own = array.view().shape();
    dims both;
    for (int back = std::max(own.size(), shape_.size()); back > 0; --back) {
      const int64_t extent = extent_from_end(shape_, back);
      both.push_back(extent == 1 ? extent_from_end(own, back) : extent);
    }
    if (!broadcasts_to(own, both))
      refuse_value(array.name(), " has shape ", own, ", which does not broadcast with ", shape_);
    shape_ = both;
  }

  void find_rows(nb::handle given, const argument_name& name) {
    const axis_set reduced = axes_from(given, shape_.size(), name);
    dims along;
    for (int axis = 0; axis < shape_.size(); ++axis) {
      if (contains(reduced, axis)) along.push_back(axis - shape_.size());
      else rows_.push_back(shape_[axis]);
    }
    call_.along = axes(along);
  }

  static void check_out(const array_argument& out, dtype type, const dims& shape) {
    const any_view& view = out.view();
    if (view.read_only()) refuse_value(out.name(), " is read-only");
    if (view.dtype() != type) refuse_type(wrong_dtype(out, {type}));
    if (view.shape() != shape) refuse_value(out.name(), " has shape ", view.shape(), "; expected ", shape);
    if (!elements_are_distinct(layout_of(view)))
      refuse_value(out.name(), " has strides ", view.strides(), ", with which it may overlap itself");
  }

  nb::object add_output(size_t o, const op_instance& instance, int device, cudaStream_t stream) {
    if (const auto position = outs_[o]) {
      call_[tensor_role::result].push_back(arrays_[*position].view());
      return arrays_[*position].owner().object;
    }
    const auto make = [&] { return std::make_unique<result_array>(instance.results[o], shape_of(o), device, stream); };
    auto result = blaming(make, out_name(o));
    call_[tensor_role::result].push_back(result->view());
    return nb::cast(std::move(result));
  }

  void launch(const op_instance& instance, const context& where, int device) {
    const auto is_empty = [](const any_view& each) { return each.size() == 0; };
    if (std::all_of(call_[tensor_role::result].begin(), call_[tensor_role::result].end(), is_empty)) return;
    const nb::gil_scoped_release unlocked;
    // An operator that was made with derivatives saves each row's state, which nothing here reads.
    const scratch states(where, device, count_elements(rows_) * static_cast<int64_t>(instance.state_bytes));
    if (instance.state_bytes > 0) call_[tensor_role::state].emplace_back(states.data(), dtype::uint8, rows_);
    call_.pass = op_pass::forward;
    call_.stream = &where;
    instance.run(call_);
  }

  const op_definition& op_;
  const op_signature& signature_;
  bound_arguments given_;
  std::vector<array_argument> arrays_;  // the inputs, then those in `out`
  std::vector<tensor_parameter> inputs_;
  std::vector<std::optional<size_t>> outs_;  // for each result, its place in `arrays_` if it was given
  dims shape_;                               // of the inputs, broadcast
  dims rows_;                                // the same without the rows' axes
  op_call call_{};
};

}  // namespace stridewise::detail::py
