// sw::make_op: compiles a functor for a list of dtypes, with its derivatives, into a value that an adapter can
// register. A file that only makes operators needs no framework's headers.
#pragma once

#include "operator/join.hpp"
#include "operator/passes.cuh"

namespace stridewise {
namespace detail {

template <class Form, class F, class... Args>
void run_form(const F& f, const std::tuple<Args...>& args, const op_call& call) {
  using types = op_types<Form, F, Args...>;
  using passes = op_passes<Form, F, Args...>;
  if (call.pass == op_pass::forward) return passes(f, args, call).forward();
  if constexpr (types::has_derivatives()) {
    using compact = op_passes<pass_form<typename types::precision, op_variant::usual, true>, F, Args...>;
    if (call.pass == op_pass::backward) return passes(f, args, call).backward();
    if (call.pass == op_pass::tangent) return compact(f, args, call).tangent();
    if constexpr (derivative_order<Args...> > 1) return compact(f, args, call).double_backward();
  }
  fail("the operator was compiled without that derivative");
}

/// Compiles only the variants that differ from the usual one, and that a call can need.
template <class T, bool ListsFloat, class F, class... Args>
void run_pass(const F& f, const std::tuple<Args...>& args, const op_call& call) {
  if constexpr (is_narrow_float<T>) {
    using types = op_types<pass_form<T>, F, Args...>;
    constexpr int plain = (int{has_rule<Args, in_call_dtype> || holds_codes<Args>} + ...);
    constexpr int precise = (int{has_rule<Args, in_precision>} + ...);
    constexpr bool converts = !is_one_of<unconverted_arg, Args...>;
    if constexpr (precise > 0) {
      if (call.variant == op_variant::narrow) return run_form<pass_form<T, op_variant::narrow>>(f, args, call);
    }
    if constexpr (converts && types::rounds_rows(typename types::result_numbers{})) {
      if (call.variant == op_variant::wide_rows) return run_form<pass_form<T, op_variant::wide_rows>>(f, args, call);
    }
    if constexpr (converts && plain > 0 && plain + precise > 1) {
      // Where there are no kernels for float to share, single elements will do for so rare a call.
      using wide = pass_form<float, ListsFloat ? op_variant::usual : op_variant::wide>;
      if (call.variant == op_variant::wide) return run_form<wide>(f, args, call);
    }
  }
  run_form<pass_form<T>>(f, args, call);
}

template <class T, class Rule, unsigned Options>
void add_dtype(std::vector<dtype>& to, type_tag<tensor_arg<Rule, Options>>) {
  to.push_back(dtype_of<held_t<Rule, T>>);
}

template <class T, class Other>
void add_dtype(std::vector<dtype>&, type_tag<Other>) {}

template <class T, bool ListsFloat, class F, class... Args, int... O>
op_instance make_instance(const F& f, const std::tuple<Args...>& args, indices<O...>) {
  using types = op_types<pass_form<T>, F, Args...>;
  op_instance instance;
  (detail::add_dtype<T>(instance.tensors, type_tag<Args>{}), ...);
  instance.results = {dtype_of<typename types::template stored<O>>...};
  instance.precision = dtype_of<typename types::precision>;
  instance.has_derivatives = types::has_derivatives();
  if constexpr (types::saves_state())
    instance.state_bytes = sizeof(typename op_passes<pass_form<T>, F, Args...>::template state_type<>);
  instance.run = [f, args](const op_call& call) { detail::run_pass<T, ListsFloat>(f, args, call); };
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
  return {op_result{Types::template is_per_row<O>, Types::template is_differentiable<O>,
                    Types::template follows_call<O>, Types::template arg<O>::parts}...};
}

template <class Typical, class... Ts, class F, class... Args>
op_definition define_op(std::string name, dtype_list<Ts...>, const F& f, const Args&... args) {
  using typical = op_types<Typical, F, Args...>;
  constexpr typename typical::result_numbers results;
  op_signature signature{std::move(name), verb_of<F>, {}, detail::describe_results<typical>(results)};
  signature.derivatives = typical::has_derivatives() ? derivative_order<Args...> : 0;
  signature.scans = is_scan<F>;
  if constexpr (keeps_top_k<F>) {
    signature.top_k = [f, all = std::tuple<Args...>(args...)](const std::vector<op_scalar>& scalars) {
      const op_call call{op_pass::forward, nullptr, scalars, {}};
      return detail::top_k_count(typename typical::call(all, call).with_members(f));
    };
  }
  const signature_reader<F> read{signature, f};
  (read(args), ...);
  complete(signature);

  const std::vector<op_instance> instances{
      detail::make_instance<Ts, is_one_of<float, Ts...>>(f, std::tuple<Args...>(args...), results)...};
  return {signature, {dtype_of<Ts>...}, [instances](size_t i) -> const op_instance& { return instances[i]; }};
}

template <class... Ts, class F, class... Args>
any_op make_spelled_op(std::string name, dtype_list<Ts...> dtypes, const F& f, const Args&... args) {
  using typical = pass_form<typename decltype(typical_dtype<Ts...>())::type>;
  if constexpr (!detail::check_op_functor<F>(type_tag<seen_in_call<typical, Args...>>{})) {
    return any_op({});
  } else if constexpr (!op_types<typical, F, Args...>::is_sound) {
    static_assert(never<F>,
                  "Stridewise: sw::args::returns takes a result() for each of the functor's, but those that update a "
                  "tensor; one that is split into halves or pairs stands for two");
    return any_op({});
  } else if constexpr (!op_types<typical, F, Args...>::are_lists_sound(
                           typename op_types<typical, F, Args...>::result_numbers{})) {
    static_assert(never<F>,
                  "Stridewise: an operator with sw::args::tensors has an elementwise functor, each of whose results "
                  "replaces a list that is .updated()");
    return any_op({});
  } else if constexpr (derivative_order<Args...> > 1 && is_reducer<F>) {
    static_assert(never<F>,
                  "Stridewise: a reducer has no second derivatives; unless it is a scan, put it in a row functor");
    return any_op({});
  } else {
    return any_op(detail::define_op<typical>(std::move(name), dtypes, f, args...));
  }
}

}  // namespace detail

/// `f` is a functor, a row functor or a reducer. `args` name its inputs in order, among options: see `sw::args`.
template <class... Ts, class F, class... Args>
any_op make_op(std::string name, dtype_list<Ts...> dtypes, const F& f, const Args&... args) {
  constexpr unsigned split = detail::split_of_all<Args...>;
  const auto make = [&](const auto&... each) {
    return detail::make_spelled_op(std::move(name), dtypes, f, detail::with_split<split>(each)...);
  };
  return std::apply(make, std::tuple_cat(detail::unpacked(args)...));
}

}  // namespace stridewise
