// A call with its arrays' layouts settled too, so that each launch takes only tensors' addresses and scalars from
// Python.
#pragma once

#include <stridewise/python/define.hpp>

#include "call.hpp"

namespace stridewise::detail::py {

inline dims dims_of(nb::handle given) {
  const std::optional<dims> list = dims_from(given);
  if (!list) refuse_value(repr_of(given), " is no list of up to ", max_rank, " integers");
  return *list;
}

inline op_scalar scalar_of(nb::handle given) {
  if (nb::isinstance<nb::bool_>(given)) return nb::cast<bool>(given);
  if (nb::isinstance<nb::float_>(given)) return nb::cast<double>(given);
  return scalar_like(int64_t{0}, given, {"the operator", "a scalar"});
}

inline void* address_of(nb::handle tensor) {
  static const nb::handle name = PyUnicode_InternFromString("data_ptr");
  return pointer_from<void*>(nb::cast<int64_t>(tensor.attr(name)()));
}

/// `function(like, bytes)` gives a tensor.
class python_allocator final : public scratch_allocator {
 public:
  python_allocator(nb::handle function, nb::handle like) : function_(function), like_(like) {}

  void* allocate(size_t bytes) override {
    const nb::gil_scoped_acquire locked;
    memory_ = function_(like_, bytes);
    return address_of(memory_);
  }

 private:
  nb::handle function_;
  nb::handle like_;
  nb::object memory_;
};

class launcher {
 public:
  /// Each of `layouts` is an array's shape and strides. A list has one for each of its `positions`.
  launcher(const call& of, nb::handle along, const nb::list& layouts, size_t positions)
      : call_(of), along_(dims_of(along)), positions_(positions) {
    for (const operand_forms* forms : {&of.inputs(), &of.outputs()}) {
      for (const operand_form& each : *forms) {
        for (size_t k = 0; each.takes_array() && k < (each.is_list ? positions : 1); ++k) {
          const nb::object given = layouts[arrays_.size()];
          arrays_.push_back({each.type, dims_of(given[0]), dims_of(given[1])});
        }
      }
    }
  }

  /// On the current stream of the tensors' library. Every run is on the same device.
  void run(int device, nb::handle allocate, const nb::list& tensors, const nb::list& scalars) const {
    const call_values values = values_at([&](size_t k) { return address_of(tensors[k]); }, scalars);
    const nb::object lead = tensors[0];
    const std::optional<cudaStream_t> stream = dlpack_producer(lead, {"the operator", "an array"}).stream(device);
    if (!stream) fail("this PyTorch does not tell its stream through DLPack; expected 2.11 or newer");
    python_allocator allocator(allocate, lead);
    context where(*stream);
    where.allocator = &allocator;
    where.check_pointers = false;
    const nb::gil_scoped_release unlocked;
    const device_scope scope(device);
    scope.check();
    if (architecture_ == 0) architecture_ = deferring_sink::architecture();
    call_.run(where, architecture_, along_, values);
  }

  std::string prepare(const nb::list& addresses, const nb::list& scalars, int architecture) const {
    const call_values values =
        values_at([&](size_t k) { return pointer_from<void*>(nb::cast<int64_t>(addresses[k])); }, scalars);
    const nb::gil_scoped_release unlocked;
    return text(call_.prepare(architecture, along_, values));
  }

 private:
  struct array {
    dtype type;
    dims shape;
    dims strides;
  };

  template <class Address>
  call_values values_at(const Address& address, const nb::list& scalars) const {
    call_values values{{}, {}, positions_};
    values.arrays.reserve(arrays_.size());
    for (const array& each : arrays_)
      values.arrays.emplace_back(address(values.arrays.size()), each.type, each.shape, each.strides);
    for (const nb::handle each : scalars) values.scalars.push_back(scalar_of(each));
    return values;
  }

  const call& call_;
  axes along_;
  std::vector<array> arrays_;
  size_t positions_;
  mutable std::atomic<int> architecture_{0};
};

}  // namespace stridewise::detail::py
