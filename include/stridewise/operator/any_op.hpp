// An operator with its types erased: a functor over a dtype list, as the adapters see it.
#pragma once

#include <algorithm>
#include <functional>
#include <memory>
#include <optional>
#include <variant>
#include <vector>

#include "../array/list.hpp"
#include "../array/quantized.hpp"
#include "../array/segments.hpp"
#include "../runtime/context.hpp"

namespace stridewise {
namespace detail {

enum class verb : uint8_t { elementwise, reduce, rowwise };

using op_scalar = std::variant<bool, int64_t, double>;

/// Whether a tensor is one of the functor's inputs or results, or two, and how its last axis parts them.
enum class split : uint8_t { whole, halves, pairs };

/// The format of a tensor or a result. Its side tensors are the scales of an input, any tensor scale, and any random
/// key.
struct op_format : any_format {
  bool takes_tensor_scale = false;
  bool is_stochastic = false;
  size_t first_side = 0;  // among those of the operator
};

/// The side tensor that holds some ids or offsets.
struct op_ids {
  size_t position;  // among the parameters
  size_t side;
  bool are_padded = false;
};

struct tensor_parameter {
  bool is_promoted;  // its dtype follows the call's, in which it has a say
  bool is_per_row;
  bool is_broadcast;  // its gradient is a reduced output
  bool is_differentiable;
  bool is_precise = false;  // it has no say in the dtype of a narrow call
  bool is_exact = false;    // it has the shape of the rows, and does not broadcast to it
  bool is_drawn = false;    // the adapter takes it from a generator, and the caller never sees it
  bool is_updated = false;  // a result replaces it
  bool is_list = false;
  split parts = split::whole;
  std::optional<double> otherwise{};  // the value of an optional one that is left out
  std::optional<op_format> format{};  // it holds the codes of that
  bool is_side = false;               // it belongs to a format, or is ids or offsets, and is no input of the functor
  std::optional<op_ids> ids{};        // that its rows are gathered by
  bool is_kept = false;               // it has only the top k of each row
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

  /// Whether a caller passes it.
  bool is_visible() const { return !(axes() && axes()->is_fixed) && !(tensor() && tensor()->is_drawn); }
};

struct op_result {
  bool is_per_row;
  bool is_differentiable;
  bool follows_call = false;  // it is rounded to the call's dtype
  split parts = split::whole;
  std::optional<op_format>
      format{};  // then it is zeros that take no memory, and only carries the gradient of its codes
};

/// What is the same for every dtype.
struct op_signature {
  std::string name;
  verb kind = verb::elementwise;
  std::vector<op_parameter> parameters;
  std::vector<op_result> results;  // the caller's, then one for each tensor that is updated
  bool has_in_place_form = false;
  int derivatives = 0;  // the highest order
  std::vector<int64_t> indexed_axes = {};
  bool is_random = false;  // so its results depend on each element's position in the whole shape

  std::optional<size_t> keepdim{};  // where that parameter stands
  bool is_batch_invariant = false;
  std::optional<op_ids> offsets{};  // that cut its one axis into segments
  bool scans = false;               // it is a reducer whose results, and whose state, have the whole shape

  /// Gives k from a call's scalars, if its functor starts with a top-k.
  std::function<int64_t(const std::vector<op_scalar>&)> top_k{};

  bool saves_state() const { return kind != verb::elementwise && derivatives > 0; }

  /// Whether its kernels can. Otherwise an adapter sums what they write.
  bool sums_gradients() const { return !offsets && !scans && !top_k; }

  size_t count_tensors(bool tensor_parameter::* flag) const {
    const auto has = [flag](const op_parameter& each) { return each.tensor() && each.tensor()->*flag; };
    return static_cast<size_t>(std::count_if(parameters.begin(), parameters.end(), has));
  }

  bool draws_key() const { return count_tensors(&tensor_parameter::is_drawn) > 0; }
  bool has_lists() const { return count_tensors(&tensor_parameter::is_list) > 0; }
  bool has_ids() const {
    return offsets || any_of(parameters, [](const op_parameter& each) { return each.tensor() && each.tensor()->ids; });
  }
  bool has_sides() const {
    return any_of(results, [](const op_result& each) { return each.format.has_value(); }) ||
           count_tensors(&tensor_parameter::is_side) > 0;
  }
  size_t returned() const { return results.size() - count_tensors(&tensor_parameter::is_updated); }
};

/// What a call computes. operator/pass_table.hpp lists the tensors of each.
enum class op_pass : uint8_t {
  forward,
  backward,
  tangent,
  double_backward,  // the backward of `tangent`
};

constexpr bool takes_tangents(op_pass pass) {
  return pass == op_pass::tangent || pass == op_pass::double_backward;
}

constexpr bool takes_gradients(op_pass pass) {
  return pass == op_pass::backward || pass == op_pass::double_backward;
}

/// What a tensor is to a pass. Only differentiable parameters and results have tangents and gradients.
enum class tensor_role : uint8_t {
  parameter,
  state,     // bytes, with strides that count states
  tangent,   // of a parameter
  gradient,  // of a result
  result,
  update,  // the new value of a parameter, which a call has after its results
  result_tangent,
  parameter_gradient,
  side,   // a parameter that is no input of the functor
  codes,  // of a quantised result
  scales,
};

inline constexpr int tensor_roles = 11;

/// The last two passes are rare. They are compiled for the load precision alone, which every floating view of
/// theirs must have, and give gradients in the call's whole shape.
constexpr bool is_compact(op_pass pass) {
  return pass >= op_pass::tangent;
}

inline bool is_narrow(dtype type) {
  return dispatch(all_dtypes + block_dtypes, type,
                  [](auto tag) { return is_narrow_float<typename decltype(tag)::type>; });
}

/// Which operands of a narrow call, one whose dtype is floating and shorter than float, are float.
/// Each variant has kernels of its own, in an operator that can tell it from the usual one.
enum class op_variant : uint8_t {
  usual,      // the precise tensors
  narrow,     // none of the tensors
  wide_rows,  // the precise tensors, and the per-row results
  wide,       // all that follow the call
};

struct op_call {
  op_pass pass;
  const context* stream = nullptr;  // or the host
  std::vector<op_scalar> scalars;
  stridewise::axes along;
  op_variant variant = op_variant::usual;
  uint64_t gradients = ~uint64_t{0};  // a bit for each differentiable parameter, if the pass gives its gradient
  std::vector<any_view> tensors[tensor_roles] = {};
  std::vector<list<any_view>> lists = {};           // the parameters that are lists, then those to update again
  std::vector<quantized_arrays> quantized = {};     // the parameters that are, then the results
  std::vector<std::pair<any_view, bool>> ids = {};  // of each parameter that is gathered, and whether they are padded
  std::optional<segment_axis> segments{};

  context where(bool is_batch_invariant) const {
    context own = *stream;
    own.batch_invariant |= is_batch_invariant;
    return own;
  }

  std::vector<any_view>& operator[](tensor_role role) { return tensors[static_cast<int>(role)]; }
  const std::vector<any_view>& operator[](tensor_role role) const { return tensors[static_cast<int>(role)]; }
};

/// An operator for one dtype.
struct op_instance {
  std::vector<dtype> tensors;
  std::vector<dtype> results;
  dtype precision = dtype::float32;
  size_t state_bytes = 0;
  bool has_derivatives = false;
  std::function<void(const op_call&)> run;
  bool gives_any_gradients = false;  // else all of them, or all but those of the broadcast tensors
};

/// The instance and the variant that a call runs.
struct op_choice {
  dtype type;
  const op_instance& instance;
  op_variant variant = op_variant::usual;

  dtype tensor(size_t number, const tensor_parameter& traits) const {
    if (variant == op_variant::narrow && traits.is_precise) return type;
    return variant == op_variant::wide && traits.is_promoted ? dtype::float32 : instance.tensors[number];
  }

  dtype result(size_t number, const op_result& traits) const {
    const bool is_wide = variant == op_variant::wide || (variant == op_variant::wide_rows && traits.is_per_row);
    return is_wide && traits.follows_call ? dtype::float32 : instance.results[number];
  }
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
