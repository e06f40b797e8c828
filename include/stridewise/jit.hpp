// The verbs for functors that are given as source text, and compiled by NVRTC when a call needs them.
// The calling file needs only a host compiler. Link NVRTC and the CUDA runtime.
#pragma once

#include "jit/op.hpp"

namespace stridewise::jit {

/// In place of a stream: the call compiles what it would launch on a GPU of this architecture, such as 90 for sm_90,
/// and returns an `explanation`. It needs no GPU, and follows no pointer.
struct target {
  int architecture;
  bool batch_invariant = false;
};

inline void elementwise(const context& where, const functor& f, const operands& outputs, const operands& inputs) {
  detail::run_untyped(where, {detail::verb::elementwise, text_of(f), all_axes, outputs, inputs});
}

inline explanation elementwise(target where, const functor& f, const operands& outputs, const operands& inputs) {
  return detail::compile_untyped(where.architecture, where.batch_invariant,
                                 {detail::verb::elementwise, text_of(f), all_axes, outputs, inputs});
}

/// `along` is `sw::axes`, `sw::all_axes` or `sw::segments`.
inline void reduce(const context& where, const functor& reducer, detail::any_axes along, const operands& outputs,
                   const operands& inputs) {
  detail::run_untyped(where, {detail::verb::reduce, text_of(reducer), along, outputs, inputs});
}

inline explanation reduce(target where, const functor& reducer, detail::any_axes along, const operands& outputs,
                          const operands& inputs) {
  return detail::compile_untyped(where.architecture, where.batch_invariant,
                                 {detail::verb::reduce, text_of(reducer), along, outputs, inputs});
}

inline void rowwise(const context& where, const functor& f, detail::any_axes along, const operands& outputs,
                    const operands& inputs) {
  detail::run_untyped(where, {detail::verb::rowwise, text_of(f), along, outputs, inputs});
}

inline explanation rowwise(target where, const functor& f, detail::any_axes along, const operands& outputs,
                           const operands& inputs) {
  return detail::compile_untyped(where.architecture, where.batch_invariant,
                                 {detail::verb::rowwise, text_of(f), along, outputs, inputs});
}

inline void scan(const context& where, const functor& f, detail::any_axes along, const operands& outputs,
                 const operands& inputs) {
  jit::reduce(where, jit::running(f), along, outputs, inputs);
}

inline explanation scan(target where, const functor& f, detail::any_axes along, const operands& outputs,
                        const operands& inputs) {
  return jit::reduce(where, jit::running(f), along, outputs, inputs);
}

/// The size of each row's `jit::state`, for a reducer or a row functor on inputs of these types.
inline std::size_t state_bytes(const functor& f, const operands& inputs) {
  return detail::state_bytes_of(text_of(f), inputs);
}

}  // namespace stridewise::jit
