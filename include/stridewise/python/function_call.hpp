// One call of an operator from Python: checks its arguments, makes its results, and runs the forward pass.
#pragma once

#include <nanobind/stl/unique_ptr.h>

#include "../operator/list_call.hpp"
#include "../operator/side_tensors.hpp"
#include "../runtime/scratch.hpp"
#include "call_shapes.hpp"
#include "placement.hpp"

namespace stridewise::detail::py {

class function_call {
 public:
  function_call(const any_op& op, const nb::args& positional, const nb::kwargs& keywords)
      : signature_(definition_of(op).signature),
        given_(signature_, positional, keywords),
        inputs_(definition_of(op), given_.values) {
    for (size_t i = 0; i < signature_.parameters.size(); ++i) {
      const op_parameter& each = signature_.parameters[i];
      if (each.scalar()) call_.scalars.push_back(scalar_like(each.scalar()->value, given_.values[i], name(each.name)));
    }
    read_out();
  }

  nb::object run() {
    std::vector<array_argument>& arrays = inputs_.arrays;
    device_ = common_device(arrays);
    const device_scope scope(device_);
    scope.check();
    const context where(given_.stream.is_none() ? usual_stream(arrays) : stream_from(given_.stream, name("stream")));
    for (array_argument& each : arrays) each.open(where.stream);
    call_.stream = &where;
    stream_order order(where.stream, arrays);
    nb::object results = signature_.has_lists() ? run_lists(order) : run_arrays(order);
    // No stream of that array's can be made to wait, so the host does, unless the caller has taken charge of the order.
    if (writes_with_no_stream_ && given_.stream.is_none() && !order.is_captured()) {
      const nb::gil_scoped_release released;
      check_cuda(cudaStreamSynchronize(where.stream), "waiting for an array to be written");
    }
    return results;
  }

 private:
  argument_name name(std::string_view parameter) const { return {signature_.name, parameter}; }
  argument_name out_name(size_t o) const {
    return {signature_.name, "out", outs_.size() == 1 ? -1 : static_cast<int>(o)};
  }

  void read_out() {
    const pass_table table(signature_, op_pass::forward);
    for (const size_t o : table.returned) {
      if (o >= signature_.results.size() || !signature_.results[o].format) returned_.push_back(table.outputs[o]);
    }
    outs_.resize(returned_.size());
    if (given_.out.is_none()) return;
    const nb::tuple items = is_tuple_or_list(given_.out) ? nb::tuple(given_.out) : nb::make_tuple(given_.out);
    if (items.size() != outs_.size())
      refuse_type(name("out"), " holds ", items.size(), "; expected an array or None for each of ", outs_.size());
    for (size_t o = 0; o < outs_.size(); ++o) {
      if (items[o].is_none()) continue;
      outs_[o] = inputs_.arrays.size();
      inputs_.arrays.emplace_back(items[o], out_name(o));
    }
  }

  template <class Launch>
  void launch(const Launch& work) {
    const auto unlocked = [&] {
      const nb::gil_scoped_release released;
      work();
    };
    blaming(unlocked, signature_.name, "()");
  }

  nb::object run_lists(stream_order& order) {
    op_list_call lists(inputs_.parameters);
    for (size_t position = 0; position < inputs_.length(); ++position) {
      std::vector<any_view> views;
      for (const pass_tensor& each : inputs_.parameters) {
        const array_argument& array = *inputs_.at(each, position);
        if (each.traits.is_updated) check_out(array, array.view().dtype(), array.view().shape());
        views.push_back(array.view());
      }
      lists.add(inputs_.choose(position), std::move(views));
    }
    order.run([&] { launch([&] { lists.run(call_); }); });
    return nb::none();
  }

  nb::object run_arrays(stream_order& order) {
    const op_choice choice = inputs_.choose();
    const call_shapes shapes(signature_, inputs_, given_, call_.scalars);
    call_.variant = choice.variant;
    call_.along = axes(shapes.along);
    for (size_t o = 0; o < outs_.size(); ++o) {
      if (const auto position = outs_[o])
        check_out(inputs_.arrays[*position], dtype_of_result(o, choice), shape_of(o, shapes));
      else if (order.is_captured()) refuse_value(out_name(o), " is needed while the stream is being captured");
      else order.add_follower(default_stream());
    }
    call_operands updated;
    for (const pass_tensor& each : inputs_.parameters) {
      if (!each.traits.is_updated || !inputs_.at(each)) continue;
      check_updated(*inputs_.at(each), each.traits, shapes);
      describe_each(updated, role::output, static_cast<int>(outs_.size() + updated.size()), whole_shape,
                    inputs_.at(each)->view());
    }
    blaming([&] { check_memory(updated, 0); }, signature_.name, "()");

    nb::list results;
    order.run([&] {
      for (size_t o = 0; o < outs_.size(); ++o)
        results.append(add_result(o, dtype_of_result(o, choice), shape_of(o, shapes)));
      launch([&] { run_pass(choice, shapes); });
    });
    if (outs_.empty()) return nb::none();
    return outs_.size() == 1 ? nb::object(results[0]) : nb::tuple(results);
  }

  dtype dtype_of_result(size_t o, const op_choice& choice) const {
    const auto& format = returned_[o].traits.format;
    return !format                                 ? choice.instance.results[returned_[o].of]
           : returned_[o].is == tensor_role::codes ? format->element
                                                   : format->scale;
  }

  dims shape_of(size_t o, const call_shapes& shapes) const {
    const tensor_parameter& traits = returned_[o].traits;
    if (traits.format) return shapes.of(*traits.format, returned_[o].is == tensor_role::scales, out_name(o));
    const bool keeps_axes =
        traits.is_per_row && signature_.keepdim && nb::cast<bool>(given_.values[*signature_.keepdim]);
    return keeps_axes ? shapes.kept : shapes.of(traits);
  }

  void check_out(const array_argument& out, dtype type, const dims& shape) {
    writes_with_no_stream_ |= !out.stream();
    const any_view& view = out.view();
    if (view.read_only()) refuse_value(out.name(), " is read-only");
    if (view.dtype() != type) refuse_type(call_inputs::wrong_dtype(out, {type}));
    if (view.shape() != shape) refuse_value(out.name(), " has shape ", view.shape(), "; expected ", shape);
    if (!elements_are_distinct(layout_of(view)))
      refuse_value(out.name(), " has strides ", view.strides(), ", with which it may overlap itself");
  }

  /// One that is per row is still read after its new values are known, so those are copied over it afterwards.
  void check_updated(const array_argument& array, const tensor_parameter& traits, const call_shapes& shapes) {
    check_out(array, array.view().dtype(), shapes.of(traits));
    const layout& own = layout_of(array.view());
    if (traits.is_per_row && (own.begin_byte() != 0 || own.end_byte() != own.size() * own.element_size()))
      refuse_value(array.name(), " has strides ", own.strides(),
                   "; expected an array with no gaps, since it is updated");
  }

  nb::object add_result(size_t o, dtype type, const dims& shape) {
    const tensor_role is = returned_[o].is;
    if (is == tensor_role::codes)
      call_[tensor_role::result].emplace_back(static_cast<void*>(nullptr), type, shape);  // holds the result's place
    if (const auto position = outs_[o]) {
      call_[is].push_back(inputs_.arrays[*position].view());
      return inputs_.arrays[*position].owner().object;
    }
    auto result = blaming([&] { return std::make_unique<result_array>(type, shape, device_, call_.stream->stream); },
                          out_name(o));
    call_[is].push_back(result->view());
    return nb::cast(std::move(result));
  }

  void* temporary(int64_t count, size_t size) {
    return temporaries_.emplace_back(*call_.stream, device_, count * static_cast<int64_t>(size)).data();
  }

  /// A byte at a time, since a copy from the host could not be captured.
  any_view filled(dtype type, double value) {
    auto* const data = static_cast<uint8_t*>(temporary(1, size_of(type)));
    dispatch(all_dtypes, type, [&](auto tag) {
      const auto element = stridewise::convert<typename decltype(tag)::type>(value);
      const auto bytes = detail::from_bytes<batch<uint8_t, sizeof element>>(&element);
      for (size_t i = 0; i < bytes.size(); ++i) {
        if (i == 0 || bytes[i] != bytes[i - 1])
          check_cuda(cudaMemsetAsync(data + i, bytes[i], bytes.size() - i, call_.stream->stream), "filling an array");
      }
    });
    return {data, type, {}};
  }

  void run_pass(const op_choice& choice, const call_shapes& shapes) {
    std::vector<std::pair<any_view, any_view>> copies;  // to an array that is updated, from its new values
    for (const pass_tensor& each : inputs_.parameters) {
      const array_argument* const array = inputs_.at(each);
      if (each.traits.is_side) {
        call_[tensor_role::side].push_back(array->view());
        continue;
      }
      const dtype type = choice.tensor(each.of, each.traits);
      const any_view& view = call_[tensor_role::parameter].emplace_back(
          array ? array->view() : filled(type, each.traits.otherwise.value_or(0)));
      if (!each.traits.is_updated) continue;
      const dims shape = shapes.of(each.traits);
      const auto room = [&] { return temporary(count_elements(shape), size_of(type)); };
      if (!array) call_[tensor_role::result].emplace_back(room(), type, shape);
      else if (!each.traits.is_per_row) call_[tensor_role::result].push_back(view);
      else copies.emplace_back(view, call_[tensor_role::result].emplace_back(room(), type, shape, view.strides()));
    }
    // Empty rows update nothing.
    const auto& results = call_[tensor_role::result];
    const auto is_empty = [](const any_view& each) { return each.size() == 0; };
    const auto written =
        static_cast<int64_t>(count_elements(shapes.whole) == 0 ? signature_.returned() : results.size());
    if (std::all_of(results.begin(), results.begin() + written, is_empty)) return;
    // An operator that was made with derivatives saves each row's state, which nothing here reads.
    if (const size_t bytes = choice.instance.state_bytes)
      call_[tensor_role::state].emplace_back(temporary(count_elements(shapes.rows), bytes), dtype::uint8, shapes.rows);
    take_side_tensors(signature_, call_);
    choice.instance.run(call_);
    for (const auto& [to, from] : copies) {
      check_cuda(
          cudaMemcpyAsync(const_cast<void*>(to.data()), from.data(), static_cast<size_t>(layout_of(to).end_byte()),
                          cudaMemcpyDefault, call_.stream->stream),
          "updating an array");
    }
    temporaries_.clear();
  }

  const op_signature& signature_;
  bound_arguments given_;
  call_inputs inputs_;                       // whose arrays those in `out` follow
  std::vector<pass_tensor> returned_;        // nothing here takes gradients, so a quantised result has no zeros
  std::vector<std::optional<size_t>> outs_;  // for each of those, its place among the arrays if it was given
  std::list<scratch> temporaries_;
  int device_ = 0;
  bool writes_with_no_stream_ = false;
  op_call call_{op_pass::forward, nullptr, {}, {}};
};

}  // namespace stridewise::detail::py
