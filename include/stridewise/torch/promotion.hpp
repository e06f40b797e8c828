// A call's dtype, by PyTorch's rules.
#pragma once

#include <ATen/native/TypeProperties.h>

#include "tensors.hpp"

namespace stridewise::detail {

class promotion {
 public:
  void add(const at::Tensor& tensor, const tensor_name& name) {
    state_ = at::native::update_result_type_state(tensor, state_);
    const at::ScalarType now = at::native::result_type(state_);
    if (now != type_) cause_ = name;
    type_ = now;
  }

  bool is_narrow() const {
    const auto own = from_torch(type_);
    return own && detail::is_narrow(*own);
  }

  bool is_in(c10::ArrayRef<dtype> listed) const {
    return std::find(listed.begin(), listed.end(), from_torch(type_)) != listed.end();
  }

  /// A tensor of rank 0 has little say in the dtype, so it may be much finer or larger than a narrow one can hold.
  bool would_round(const at::Tensor& tensor) const {
    return tensor.dim() == 0 && tensor.scalar_type() != type_ && is_narrow();
  }

  bool is_empty() const { return type_ == at::ScalarType::Undefined; }
  at::ScalarType type() const { return type_; }

  /// Where the dtype stands in a list; 0 if no tensor has had a say.
  size_t position_in(c10::ArrayRef<dtype> listed) const {
    const auto* const found = std::find(listed.begin(), listed.end(), from_torch(type_));
    if (found != listed.end() || is_empty()) return is_empty() ? 0 : static_cast<size_t>(found - listed.begin());
    std::string expected;
    for (const dtype each : listed) expected += text(expected.empty() ? "" : ", ", stridewise::name_of(each));
    C10_THROW_ERROR(TypeError,
                    text("Stridewise: ", cause_, " makes the dtype ", name_of(type_), "; expected one of ", expected));
  }

 private:
  at::native::ResultTypeState state_;
  at::ScalarType type_ = at::ScalarType::Undefined;
  tensor_name cause_;
};

/// An input is converted only as PyTorch would: never from complex to real, or from floating to integer.
inline void check_castable(const at::Tensor& tensor, at::ScalarType to, const tensor_name& name) {
  TORCH_CHECK_TYPE(c10::canCast(tensor.scalar_type(), to) && from_torch(tensor.scalar_type()), "Stridewise: ", name,
                   " has dtype ", name_of(tensor.scalar_type()), "; expected ", name_of(to));
}

}  // namespace stridewise::detail
