// The verbs for functors that are given as source text, and compiled by NVRTC when a call needs them.
// The calling file needs only a host compiler. Link NVRTC and the CUDA runtime.
#pragma once

#include "jit/op.hpp"

namespace stridewise {
namespace detail {

template <class Where>
explanation run_jit(const Where& where, verb kind, const jit::functor& f, const any_axes& along,
                    const std::vector<jit::operand>& outputs, const std::vector<jit::operand>& inputs) {
  return detail::run_untyped(where, {}, kind, text_of(f), along, untyped_list(outputs), untyped_list(inputs));
}

}  // namespace detail

namespace jit {

using operands = std::vector<operand>;

inline void elementwise(const context& where, const functor& f, const operands& outputs, const operands& inputs) {
  detail::run_jit(where, detail::verb::elementwise, f, axes{}, outputs, inputs);
}

inline explanation elementwise(target where, const functor& f, const operands& outputs, const operands& inputs) {
  return detail::run_jit(where, detail::verb::elementwise, f, axes{}, outputs, inputs);
}

/// `along` is `sw::axes` or `sw::all_axes`.
inline void reduce(const context& where, const functor& reducer, const detail::any_axes& along, const operands& outputs,
                   const operands& inputs) {
  detail::run_jit(where, detail::verb::reduce, reducer, along, outputs, inputs);
}

inline explanation reduce(target where, const functor& reducer, const detail::any_axes& along, const operands& outputs,
                          const operands& inputs) {
  return detail::run_jit(where, detail::verb::reduce, reducer, along, outputs, inputs);
}

inline void rowwise(const context& where, const functor& f, const detail::any_axes& along, const operands& outputs,
                    const operands& inputs) {
  detail::run_jit(where, detail::verb::rowwise, f, along, outputs, inputs);
}

inline explanation rowwise(target where, const functor& f, const detail::any_axes& along, const operands& outputs,
                           const operands& inputs) {
  return detail::run_jit(where, detail::verb::rowwise, f, along, outputs, inputs);
}

/// The size of each row's `jit::state`, for a reducer or a row functor on inputs of these types.
inline std::size_t state_bytes(const functor& f, const operands& inputs) {
  const std::string type = detail::spell_state(text_of(f).expression, detail::untyped_list(inputs));
  return static_cast<std::size_t>(detail::measure(text_of(f), type, detail::any_architecture).bytes);
}

}  // namespace jit
}  // namespace stridewise
