// A call over lists whose types the compiler knows.
#pragma once

#include "../array/list.hpp"
#include "list_members.hpp"
#include "typed_source.cuh"

namespace stridewise::detail {

/// What an argument is when the call is bound for all its members at once: for a list, one with no meaning.
template <class Argument>
decltype(auto) any_member([[maybe_unused]] const Argument& argument) {
  if constexpr (is_list<Argument>)
    return detail::from_bytes<member_t<Argument>>(batch<char, sizeof(member_t<Argument>)>{}.data());
  else return argument;
}

/// What an argument is where the mixed lists have the dtype `T`. With `Widens` they are seen as double.
template <class T, bool Widens, class Argument>
const Argument& in_dtype(const Argument& argument) {
  return argument;  // NOLINT(bugprone-return-const-ref-from-parameter): it outlives the call
}

template <class T, bool Widens, class... Ts>
cstd::conditional_t<Widens, cast_input<double, array_of<T>>, array_of<T>> in_dtype(const mixed_list<Ts...>&) {
  return {};
}

template <class T, bool Widens, class Seen, class... Ts>
cast_input<Seen, array_of<T>> in_dtype(const cast_input<Seen, mixed_list<Ts...>>&) {
  return {};
}

/// The dtypes of the first mixed list; or void.
template <class... Arguments>
struct mixed_dtypes : type_tag<dtype_list<void>> {};
template <class First, class... Rest>
struct mixed_dtypes<First, Rest...> : mixed_dtypes<Rest...> {};
template <class... Ts, class... Rest>
struct mixed_dtypes<mixed_list<Ts...>, Rest...> : type_tag<dtype_list<Ts...>> {};
template <class Seen, class... Ts, class... Rest>
struct mixed_dtypes<cast_input<Seen, mixed_list<Ts...>>, Rest...> : type_tag<dtype_list<Ts...>> {};

template <class Visit, class... Arguments>
void for_each_numbered(const tuple<const Arguments&...>& arguments, const Visit& visit) {
  int number = 0;
  cstd::apply([&](const auto&... each) { (visit(detail::without_cast(each), number++), ...); }, arguments);
}

/// A call's arguments, and `bind(outputs, inputs...)`, which binds those of one position.
template <class Bind, class Outputs, class Inputs>
struct list_call {
  const Bind& bind;
  const Outputs& outputs;
  const Inputs& inputs;

  /// `member` picks one of each list.
  template <class T, bool Widens, class Member>
  auto bound(const Member& member) const {
    const auto any_outputs = [](const auto&... each) {
      return stridewise::outputs(detail::any_member(detail::in_dtype<T, false>(each))...);
    };
    const auto listed = cstd::apply(any_outputs, outputs);
    const auto bind_all = [&](const auto&... each) {
      return bind(detail::each_output(listed), member(detail::in_dtype<T, Widens>(each))...);
    };
    return cstd::apply(bind_all, inputs);
  }

  template <class T, bool Widens>
  auto bound_for_all() const {
    return bound<T, Widens>([](const auto& each) { return detail::any_member(each); });
  }

  template <class Visit>
  void for_each_mixed(const Visit& visit) const {
    const auto filter = [&]([[maybe_unused]] const auto& each, int) {
      if constexpr (is_instance<cstd::decay_t<decltype(each)>, mixed_list>) visit(each.views);
    };
    detail::for_each_numbered(inputs, filter);
    detail::for_each_numbered(outputs, filter);
  }
};

/// It has a variant for each of `Ts`.
template <class Where, class ListCall, bool Widens, class... Ts>
class typed_members final : public list_members {
  using First = element_t<0, tuple<type_tag<Ts>...>>;
  template <class T>
  using call_for = decltype(cstd::declval<ListCall>().template bound_for_all<T, Widens>());
  using Call = call_for<typename First::type>;
  static constexpr bool reduces = facts_of<Call>.reducer.state_bytes > 0;
  static_assert((cstd::is_same_v<state_in<Call>, state_in<call_for<Ts>>> && ...),
                "Stridewise: the dtypes of a mixed list that is reduced must all be real floating ones");

 public:
  explicit typed_members(const ListCall& call) : call_(call) {
    const auto add_lists = [this](const char* noun, const auto& arguments) {
      detail::for_each_numbered(arguments, [&]([[maybe_unused]] const auto& each, [[maybe_unused]] int number) {
        if constexpr (is_list<cstd::decay_t<decltype(each)>>) add_list(each.size(), noun, number);
      });
    };
    add_lists("output ", call.outputs);
    add_lists("input ", call.inputs);
    call.for_each_mixed([this](const list<any_view>& views) { mixed_.push_back(&views); });
  }

  /// `results` are the operands of its reducers.
  explanation run(const Where& where, const tuning& tune, call_operands& results) const {
    return detail::with_sink(where, [&](launch_sink& sink) {
      drive(sink, tune, results,
            typed_source<Where, call_for<Ts>, call_form::lists>(call_.template bound_for_all<Ts, Widens>())...);
    });
  }

  void describe(size_t position, call_operands& operands) const override {
    for (const list<any_view>* each : mixed_) {
      if ((*each)[position].dtype() != dtype_at(position))
        fail("the mixed lists have the dtypes ", name_of(dtype_at(position)), " and ",
             name_of((*each)[position].dtype()));
    }
    with_type(position, [](auto) {});  // which refuses a dtype that is not listed
    detail::for_each_numbered(call_.outputs, [&]([[maybe_unused]] const auto& each, [[maybe_unused]] int number) {
      if constexpr (is_list<cstd::decay_t<decltype(each)>>)
        detail::describe_each(operands, role::output, number, whole_shape, each[position]);
    });
    detail::for_each_numbered(call_.inputs, [&](const auto& each, int number) {
      detail::describe_each(operands, role::input, number, whole_shape, detail::member_of(each, position));
    });
  }

  size_t variant_at(size_t position) const override {
    size_t variant = 0;
    with_type(position, [&](auto type) {
      static_cast<void>(((is_one_of<decltype(type), type_tag<Ts>> || (++variant, false)) || ...));
    });
    return variant;
  }

  void write_values(size_t position, void* to) const override {
    with_call(position, [to](const auto& call) {
      std::memcpy(to, static_cast<const void*>(&call.map.inputs), sizeof call.map.inputs);
    });
  }

  void run_on_host([[maybe_unused]] const problem* for_each_member,
                   [[maybe_unused]] const problem* over_all) const override {
    if constexpr (!has_drivers || !cstd::is_same_v<Where, host_t> || is_device_lambda<decltype(map_of<Call>::f)>) {
      return;
    } else if constexpr (reduces) {
      reduce_on_host(for_each_member, over_all);
    } else {
      for_each({}, [&](size_t position, const problem& p) {
        if (p.results > 0) with_call(position, [&](const auto& call) { detail::run_on_host(call, p); });
      });
    }
  }

 private:
  template <class... Sources>
  void drive(launch_sink& sink, const tuning& tune, [[maybe_unused]] call_operands& results,
             const Sources&... sources) const {
    if constexpr (reduces) drive_list_reduce(*this, results, list_sources{&sources...}, sink, tune);
    else drive_list_map(*this, list_sources{&sources...}, sink, tune);
  }

  dtype dtype_at(size_t position) const { return (*mixed_[0])[position].dtype(); }

  template <class Visit>
  void with_type([[maybe_unused]] size_t position, const Visit& visit) const {
    if constexpr (cstd::is_void_v<typename First::type>) visit(First{});
    else stridewise::dispatch(dtypes<Ts...>, dtype_at(position), visit);
  }

  template <class Visit>
  void with_call(size_t position, const Visit& visit) const {
    const auto member = [position](const auto& each) { return detail::member_of(each, position); };
    with_type(position, [&](auto type) { visit(call_.template bound<typename decltype(type)::type, Widens>(member)); });
  }

  void reduce_on_host(const problem* for_each_member, const problem* over_all) const {
    const Call first = call_.template bound_for_all<typename First::type, Widens>();
    std::vector<batch<state_in<Call>, 1>> states;
    int64_t terms = 0;
    for_each(facts_of<Call>.reducer, [&](size_t position, const problem& p) {
      with_call(position, [&](const auto& call) {
        states.push_back({host_reduction(call, p, over_all ? terms : 0).only_state()});
      });
      if (for_each_member) host_reduction(first, *for_each_member).emit(position, states.back()[0], p.terms);
      terms += p.terms;
    });
    if (!over_all) return;
    for (size_t step = 1; step < states.size(); step *= 2) {
      for (size_t i = 0; i + step < states.size(); i += 2 * step)
        states[i][0] = first.reducer.merge(states[i][0], states[i + step][0]);
    }
    host_reduction(first, *over_all).emit(0, states.empty() ? first.reducer.identity() : states[0][0], terms);
  }

  const ListCall& call_;
  std::vector<const list<any_view>*> mixed_;
};

template <bool Widens, class Where, class ListCall, class... Ts>
explanation run_variants(const Where& where, const tuning& tune, const ListCall& call, call_operands& results,
                         dtype_list<Ts...>) {
  return typed_members<Where, ListCall, Widens, Ts...>(call).run(where, tune, results);
}

/// The members of a reduction share one precision, which is double if any of them is.
template <class Where, class ListCall, class Describe, class... Ts>
explanation run_list_call(const Where& where, const tuning& tune, const ListCall& call,
                          const Describe& describe_results, dtype_list<Ts...> all) {
  using Call = decltype(call.template bound_for_all<typename element_t<0, tuple<type_tag<Ts>...>>::type, false>());
  if constexpr (is_refused<Call>) {
    return {};
  } else {
    call_operands results;
    describe_results(results, call.outputs);
    if constexpr (facts_of<Call>.reducer.state_bytes > 0 && is_one_of<double, Ts...> && sizeof...(Ts) > 1) {
      bool has_double = false;
      call.for_each_mixed([&](const list<any_view>& views) {
        has_double |= any_of(views, [](const any_view& each) { return each.dtype() == dtype::float64; });
      });
      if (has_double) return detail::run_variants<true>(where, tune, call, results, all);
      return detail::run_variants<false>(
          where, tune, call, results,
          (cstd::conditional_t<is_one_of<Ts, double>, dtype_list<>, dtype_list<Ts>>{} + ...));
    } else {
      return detail::run_variants<false>(where, tune, call, results, all);
    }
  }
}

/// `describe_results(operands, outputs)` describes the reducers' operands, once the call has proved sound.
template <class Where, class Bind, class Describe, class... Outputs, class... Inputs>
explanation run_lists(const Where& where, const tuning& tune, const Bind& bind, const Describe& describe_results,
                      const tuple<const Outputs&...>& outputs, const Inputs&... inputs) {
  static_assert(!(holds<indexes, Inputs> || ...), "Stridewise: a call with lists takes no sw::gathered");
  const tuple<const Inputs&...> given(inputs...);
  const list_call<Bind, tuple<const Outputs&...>, tuple<const Inputs&...>> call{bind, outputs, given};
  return detail::run_list_call(where, tune, call, describe_results,
                               typename mixed_dtypes<Inputs..., Outputs...>::type{});
}

}  // namespace stridewise::detail
