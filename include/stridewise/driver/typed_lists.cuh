// The members of a call over lists whose types the compiler knows.
#pragma once

#include "../array/list.hpp"
#include "list.hpp"
#include "typed_source.cuh"

namespace stridewise::detail {

/// What an argument is when the call is bound for all its members at once: for a list, one with no meaning.
template <class Argument>
decltype(auto) any_member([[maybe_unused]] const Argument& argument) {
  if constexpr (is_list<Argument>)
    return detail::from_bytes<member_t<Argument>>(batch<char, sizeof(member_t<Argument>)>{}.data());
  else return argument;
}

/// `Bind` gives the bound call at a position, and `Describe` describes the operands there.
template <class Where, class Call, class Bind, class Describe>
class typed_members final : public list_members {
 public:
  typed_members(const Call& call, const Bind& bind, const Describe& describe)
      : call_(call), bind_(bind), describe_(describe) {}

  template <class... Arguments>
  void add_lists(const char* noun, const Arguments&... arguments) {
    int number = 0;
    const auto add = [&](const auto& each) {
      if constexpr (is_list<cstd::decay_t<decltype(each)>>) add_list(each.size(), noun, number);
      ++number;
    };
    (add(detail::without_cast(arguments)), ...);
  }

  void describe(size_t position, call_operands& operands) const override { describe_(position, operands); }

  void write_values(size_t position, void* to) const override {
    const typename Call::member_values values = bind_(position).map.inputs;
    std::memcpy(to, static_cast<const void*>(&values), sizeof values);
  }

  void run_on_host([[maybe_unused]] const problem* results, [[maybe_unused]] bool is_whole) const override {
    if constexpr (!cstd::is_same_v<Where, host_t> || is_device_lambda<decltype(map_of<Call>::f)>) {
      return;
    } else if constexpr (facts_of<Call>.reducer.state_bytes > 0) {
      reduce_on_host(*results, is_whole);
    } else {
      for_each({}, [&](size_t position, const problem& p) {
        if (p.results > 0) detail::run_on_host(bind_(position), p);
      });
    }
  }

 private:
  void reduce_on_host(const problem& results, bool is_whole) const {
    const host_reduction<Call> output(call_, results);
    std::vector<batch<state_in<Call>, 1>> states;
    int64_t terms = 0;
    for_each(facts_of<Call>.reducer, [&](size_t position, const problem& p) {
      const auto state = host_reduction<Call>(bind_(position), p, terms).only_state();
      if (!is_whole) return output.emit(position, state, p.terms);
      states.push_back({state});
      terms += p.terms;
    });
    for (size_t step = 1; step < states.size(); step *= 2) {
      for (size_t i = 0; i + step < states.size(); i += 2 * step)
        states[i][0] = call_.reducer.merge(states[i][0], states[i + step][0]);
    }
    if (is_whole) output.emit(0, states.empty() ? call_.reducer.identity() : states[0][0], terms);
  }

  const Call& call_;
  const Bind& bind_;
  const Describe& describe_;
};

}  // namespace stridewise::detail
