// An operator with its types erased: a functor over a dtype list, as the adapters see it.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <variant>
#include <vector>

#include "../array/any_view.hpp"
#include "../exec/where.hpp"

namespace stridewise {
namespace detail {

enum class verb : uint8_t { elementwise, reduce, rowwise };

using op_scalar = std::variant<bool, int64_t, double>;

struct tensor_parameter {
  bool is_promoted;  // it has a say in the call's dtype
  bool is_per_row;
  bool is_broadcast;  // its gradient is a reduced output
  bool is_differentiable;
};

struct scalar_parameter {
  op_scalar value;  // its type, and its default if it has one
  bool has_default;
};

struct axes_parameter {
  std::optional<dims> value;  // the default; nothing means all of them
  bool is_fixed;              // the caller cannot choose
};

struct op_parameter {
  std::string name;
  std::variant<tensor_parameter, scalar_parameter, axes_parameter> kind;

  const tensor_parameter* tensor() const { return std::get_if<tensor_parameter>(&kind); }
  const scalar_parameter* scalar() const { return std::get_if<scalar_parameter>(&kind); }
  const axes_parameter* axes() const { return std::get_if<axes_parameter>(&kind); }
};

struct op_result {
  bool is_per_row;
  bool is_differentiable;
};

/// What is the same for every dtype.
struct op_signature {
  std::string name;
  verb kind = verb::elementwise;
  std::vector<op_parameter> parameters;
  std::vector<op_result> results;
  bool has_in_place_form = false;
  int derivatives = 0;  // the highest order
  std::vector<int64_t> indexed_axes = {};
  bool is_random = false;  // so its results depend on each element's position in the whole shape

  bool saves_state() const { return kind != verb::elementwise && derivatives > 0; }
};

/// What a call computes. A pass's inputs are the tensors among the parameters, then those named here.
/// "Gradients" and "tangents" are one for each differentiable result or tensor.
enum class op_pass : uint8_t {
  forward,    // gives the results and the state
  backward,   // takes the state and the results' gradients; gives the tensors'
  tangent,    // takes the state and the tensors' tangents; gives the results'
  curvature,  // takes the tensors' tangents and the results' gradients; gives the tensors' gradients of `tangent`
};

/// The last two passes are rare. They are compiled for the load precision alone, which every floating view of
/// theirs must have, and give gradients in the call's whole shape.
constexpr bool is_compact(op_pass pass) {
  return pass >= op_pass::tangent;
}

struct op_call {
  op_pass pass;
  const context* stream = nullptr;  // or the host
  std::vector<any_view> outputs;    // the state is bytes, with strides that count states
  std::vector<any_view> inputs;
  std::vector<op_scalar> scalars;
  stridewise::axes along;
};

/// An operator for one dtype.
struct op_instance {
  std::vector<dtype> tensors;
  std::vector<dtype> results;
  dtype precision = dtype::float32;
  size_t state_bytes = 0;
  bool has_derivatives = false;
  std::function<void(const op_call&)> run;
};

struct op_definition {
  op_signature signature;
  std::vector<dtype> dtypes;
  std::function<const op_instance&(size_t position)> instance;  // for each of those
};

}  // namespace detail

/// What `make_op` gives, and an adapter takes. Its copies share it.
class any_op {
 public:
  explicit any_op(detail::op_definition definition)
      : definition_(std::make_shared<const detail::op_definition>(std::move(definition))) {}

  const std::string& name() const { return definition_->signature.name; }

  friend const detail::op_definition& definition_of(const any_op& op) { return *op.definition_; }

 private:
  std::shared_ptr<const detail::op_definition> definition_;
};

}  // namespace stridewise
