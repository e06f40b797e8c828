// sw::make_op: compiles a functor for a list of dtypes, with its derivatives, into a value that an adapter can
// register. A file that only makes operators needs no framework's headers.
#pragma once

#include "op/passes.cuh"

namespace stridewise {
namespace detail {

template <class T, class F, class... Args>
void run_pass(const F& f, const std::tuple<Args...>& args, const op_call& call) {
  using types = op_types<T, false, F, Args...>;
  using passes = op_passes<T, false, F, Args...>;
  if (call.pass == op_pass::forward) return passes(f, args, call).forward();
  if constexpr (types::has_derivatives) {
    using compact = op_passes<typename types::precision, true, F, Args...>;
    if (call.pass == op_pass::backward) return passes(f, args, call).backward();
    if (call.pass == op_pass::tangent) return compact(f, args, call).tangent();
    if constexpr (derivative_order<Args...> > 1) return compact(f, args, call).curvature();
  }
  fail("the operator was compiled without that derivative");
}

template <class T, class Rule, bool PerRow, bool Broadcast>
void add_dtype(std::vector<dtype>& to, type_tag<tensor_arg<Rule, PerRow, Broadcast>>) {
  to.push_back(dtype_of<held_t<Rule, T>>);
}

template <class T, class Other>
void add_dtype(std::vector<dtype>&, type_tag<Other>) {}

template <class T, class F, class... Args, int... O>
op_instance make_instance(const F& f, const std::tuple<Args...>& args, indices<O...>) {
  using types = op_types<T, false, F, Args...>;
  op_instance instance;
  (detail::add_dtype<T>(instance.tensors, type_tag<Args>{}), ...);
  instance.results = {dtype_of<typename types::template stored<O * types::parts>>...};
  instance.precision = dtype_of<typename types::precision>;
  instance.has_derivatives = types::has_derivatives;
  if constexpr (types::saves_state)
    instance.state_bytes = sizeof(typename op_passes<T, false, F, Args...>::template state_type<>);
  instance.run = [f, args](const op_call& call) { detail::run_pass<T>(f, args, call); };
  return instance;
}

/// The first real floating dtype, which says which results have derivatives; or else the last of all.
template <class T, class... Rest>
auto typical_dtype() {
  if constexpr (is_real_float<T> || sizeof...(Rest) == 0) return type_tag<T>{};
  else return typical_dtype<Rest...>();
}

template <class Types, int... O>
std::vector<op_result> describe_results(indices<O...>) {
  return {op_result{Types::template is_per_row<O>, is_smooth<element_t<O * Types::parts, typename Types::results>>}...};
}

template <class... Ts, class F, class... Args>
any_op make_spelled_op(std::string name, dtype_list<Ts...>, const F& f, const Args&... args) {
  static_assert(derivative_order<Args...> < 2 || verb_of<F> == verb::elementwise,
                "Stridewise: only elementwise operators have second derivatives");
  using typical = op_types<typename decltype(typical_dtype<Ts...>())::type, false, F, Args...>;
  constexpr make_indices<typical::result_count / typical::parts> results;
  op_signature signature{std::move(name), verb_of<F>, {}, detail::describe_results<typical>(results)};
  signature.derivatives = typical::has_derivatives ? derivative_order<Args...> : 0;
  const signature_reader<F> read{signature, f};
  (read(args), ...);
  complete(signature);

  const std::vector<op_instance> instances{detail::make_instance<Ts>(f, std::tuple<Args...>(args...), results)...};
  return any_op({signature, {dtype_of<Ts>...}, [instances](size_t i) -> const op_instance& { return instances[i]; }});
}

}  // namespace detail

/// `f` is a functor, a row functor or a reducer. `args` name its inputs in order, among options: see `sw::args`.
template <class... Ts, class F, class... Args>
any_op make_op(std::string name, dtype_list<Ts...> dtypes, const F& f, const Args&... args) {
  return std::apply([&](const auto&... each) { return detail::make_spelled_op(std::move(name), dtypes, f, each...); },
                    std::tuple_cat(detail::unpacked(args)...));
}

}  // namespace stridewise
