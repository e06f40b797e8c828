// An operator's passes for one dtype. Each is one call of a verb.
#pragma once

#include "op_types.cuh"

namespace stridewise::detail {

template <class Form, class F, class... Args>
class op_passes : op_types<Form, F, Args...> {
  using types = op_types<Form, F, Args...>;
  using typename types::precision;
  using types::kind;

 public:
  op_passes(const F& f, const std::tuple<Args...>& args, const op_call& call)
      : call_(call),
        f_(typename types::call(args, call).with_members(f)),
        inputs_(typename types::call(args, call).inputs()) {}

  void forward() const {
    const auto outputs = results(make_indices<types::result_count>{});
    if constexpr (types::saves_state) {
      const auto state = state_view<state_type<>>(call_[tensor_role::state][0]);
      run(stridewise::saving(f_), cstd::tuple_cat(outputs, cstd::make_tuple(in_rows<true>(state))), tuple<>{});
    } else {
      run(f_, outputs, tuple<>{});
    }
  }

  void backward() const {
    run(derived<reverse_mode, F, typename types::by>{f_}, tensor_gradients(),
        cstd::tuple_cat(state(), result_gradients(typename types::of{})));
  }

  void tangent() const {
    run(tangent_functor{f_}, result_tangents(typename types::of{}),
        cstd::tuple_cat(state(), tensor_tangents(typename types::by{})));
  }

  void double_backward() const {
    run(derived<reverse_mode, tangent_functor, typename types::by>{{f_}}, tensor_gradients(),
        cstd::tuple_cat(tensor_tangents(typename types::by{}), result_gradients(typename types::of{})));
  }

  template <class Functor = F>
  using state_type = saved_state_of<Functor, typename types::seen>;

 private:
  using tangent_functor = derived<forward_mode, F, typename types::by>;

  /// In `sw::reduce` and `sw::elementwise` the shape says it all.
  template <bool PerRow, class View>
  static auto in_rows(const View& view) {
    return detail::per_row_if<(PerRow && kind == verb::rowwise)>(view);
  }

  template <class Element>
  view<Element> part(tensor_role role, size_t number, size_t first = 0) const {
    return part_among<Element, types::parts>(call_[role], first, number);
  }

  auto state() const {
    if constexpr (types::saves_state)
      return cstd::make_tuple(state_view<const state_type<>>(call_[tensor_role::state][0]));
    else return tuple<>{};
  }

  template <int... O>
  auto results(indices<O...>) const {
    return cstd::make_tuple(
        in_rows<types::template is_per_row<O>>(part<typename types::template stored<O>>(tensor_role::result, O))...);
  }

  template <int... O>
  auto result_gradients(indices<O...> of) const {
    return cstd::make_tuple(in_rows<types::template is_per_row<O>>(
        part<const typename types::template rate<O>>(tensor_role::gradient, place_of<O>(of)))...);
  }

  template <int... O>
  auto result_tangents(indices<O...> of) const {
    return cstd::make_tuple(
        in_rows<types::template is_per_row<O>>(part<precision>(tensor_role::result_tangent, place_of<O>(of)))...);
  }

  template <int... I>
  auto tensor_tangents(indices<I...> by) const {
    return cstd::make_tuple(in_rows<is_per_row<element_t<I, typename types::inputs>>>(
        part<const precision>(tensor_role::tangent, place_of<I>(by)))...);
  }

  auto tensor_gradients() const { return tensor_gradients(make_indices<sizeof...(Args)>{}); }

  template <int... A>
  auto tensor_gradients(indices<A...>) const {
    return cstd::tuple_cat(gradient<A>(type_tag<Args>{})...);
  }

  /// A tuple of the outputs for the gradient of argument `A`, or an empty one.
  template <int A, class Rule, bool PerRow, bool Broadcast>
  auto gradient(type_tag<tensor_arg<Rule, PerRow, Broadcast>>) const {
    if constexpr (is_differentiable_arg<tensor_arg<Rule, PerRow, Broadcast>>) {
      static_assert(types::parts == 1 || !Broadcast,
                    "Stridewise: with sw::args::halves no tensor is marked .broadcast()");
      constexpr size_t first = count_before<A, is_differentiable_arg<Args>...>();
      using Stored = typename Form::template held<Rule>;
      constexpr bool is_summed = (PerRow || Broadcast) && !Form::is_compact;
      const auto output = [this](size_t half) { return part<Stored>(tensor_role::parameter_gradient, half, first); };
      if constexpr (types::parts == 2) return cstd::make_tuple(output(0), output(1));
      else return cstd::make_tuple(detail::reduced_if<is_summed>(sum, output(0)));
    } else {
      return tuple<>{};
    }
  }

  template <int A, class Other>
  tuple<> gradient(type_tag<Other>) const {
    return {};
  }

  template <int Number, int... Numbers>
  static constexpr size_t place_of(indices<Numbers...>) {
    return (size_t{Numbers < Number} + ...);
  }

  template <class G, class... Outputs, class Extras>
  void run(const G& g, const tuple<Outputs...>& outputs, const Extras& extras) const {
    const auto run_on = [&](const auto& where, const auto&... inputs) {
      constexpr bool is_compact = Form::is_compact || Form::variant == op_variant::wide;
      const auto& tune = get<is_compact>(cstd::tie(usual_tuning, usual_compact_tuning));
      const output_list<Outputs...> list{outputs};
      if constexpr (kind == verb::elementwise) detail::run_elementwise(where, tune, g, list, inputs...);
      else if constexpr (kind == verb::reduce) detail::run_reduce(where, tune, g, call_.along, list, inputs...);
      else detail::run_rowwise(where, tune, g, call_.along, list, inputs...);
    };
    cstd::apply(
        [&](const auto&... inputs) {
          if (!call_.stream) return run_on(host, inputs...);
#ifdef STRIDEWISE_DETAIL_HAS_KERNELS
          run_on(*call_.stream, inputs...);
#else
          fail("this operator was not compiled by nvcc, so it runs only on the CPU");
#endif
        },
        cstd::tuple_cat(inputs_, extras));
  }

  const op_call& call_;
  F f_;
  typename types::inputs inputs_;
};

}  // namespace stridewise::detail
