// Sums up a call's tensors as a key. Python would take longer over that than CUDA does over a launch.
#pragma once

#include <algorithm>
#include <cuda/std/bit>
#include <stridewise/python/dlpack_exchange.hpp>
#include <stridewise/python/values.hpp>
#include <vector>

namespace stridewise::detail::py {

class layout_reader {
 public:
  /// Objects of exactly these types are tensors.
  explicit layout_reader(const nb::tuple& types) {
    for (const nb::handle each : types) {
      const exchange_table* table = exchange_table_of(each);
      if (table && table->borrow_tensor) types_.push_back({nb::borrow(each), table});
    }
  }

  /// Bytes that are equal for calls with the same launches. None, unless each value is None, a number, or a tensor
  /// whose memory holds its elements.
  nb::object key_of(const nb::sequence& values, bool takes_gradients) const {
    std::vector<int64_t> key;
    key.reserve(usual_words);
    for (const nb::handle each : values) {
      key.push_back(reinterpret_cast<intptr_t>(each.type().ptr()));
      if (is_number(each) || each.is_none()) continue;
      nb::dlpack::dltensor tensor;
      if (!borrow(each, tensor) || !tensor.data || nb::cast<bool>(each.attr(is_neg_)())) return nb::none();
      const bool needs_gradient = takes_gradients && nb::cast<bool>(each.attr(requires_grad_));
      key.insert(key.end(), {cuda::std::bit_cast<int32_t>(tensor.dtype), cuda::std::bit_cast<int64_t>(tensor.device),
                             int64_t{needs_gradient}, tensor.ndim});
      key.insert(key.end(), tensor.shape, tensor.shape + tensor.ndim);
      key.insert(key.end(), tensor.strides, tensor.strides + tensor.ndim);
    }
    return nb::bytes(key.data(), key.size() * sizeof(int64_t));
  }

 private:
  static constexpr size_t usual_words = 64;

  struct tensor_type {
    nb::object type;
    const exchange_table* table;
  };

  static bool is_number(nb::handle value) {
    return PyFloat_CheckExact(value.ptr()) || PyLong_CheckExact(value.ptr()) || PyBool_Check(value.ptr());
  }

  bool borrow(nb::handle value, nb::dlpack::dltensor& tensor) const {
    const auto is_own = [&](const tensor_type& each) { return each.type.is(value.type()); };
    const auto found = std::find_if(types_.begin(), types_.end(), is_own);
    if (found == types_.end()) return false;
    if (found->table->borrow_tensor(value.ptr(), &tensor) == 0) return true;
    PyErr_Clear();  // it has no memory of its own, as a transform's wrapper has none
    return false;
  }

  std::vector<tensor_type> types_;
  nb::object is_neg_ = nb::steal(PyUnicode_InternFromString("is_neg"));
  nb::object requires_grad_ = nb::steal(PyUnicode_InternFromString("requires_grad"));
};

}  // namespace stridewise::detail::py
