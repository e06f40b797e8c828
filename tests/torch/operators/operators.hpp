// The operators that test_operators.py calls. Each is made ahead of time, and on request at run time too.
#pragma once

#include <stridewise/jit.hpp>
#include <stridewise/op.cuh>

namespace sw = stridewise;

struct operator_list {
  std::vector<sw::any_op> ahead;
  std::vector<std::function<sw::any_op()>> late;

  /// `spelled` names the functor in `source`.
  template <class Dtypes, class F, class... Args>
  void add(const char* name, Dtypes dtypes, const F& f, const char* spelled, const Args&... args) {
    ahead.push_back(sw::make_op(name, dtypes, f, args...));
    late.emplace_back([=, text = source, words = std::vector<sw::jit::op_argument>{by_name(args)...}] {
      return sw::jit::make_op(name, dtypes, sw::jit::functor(text, spelled), words);
    });
  }

  const char* source = "";

 private:
  template <class Arg>
  static sw::jit::op_argument by_name(const Arg& arg) {
    if constexpr (sw::detail::is_instance<Arg, sw::detail::member_arg>) return sw::args::member(arg.name);
    else return sw::detail::spelled_out(arg);
  }
};

/// Defines some functors, and `text` as their text.
#define SHARED_FUNCTORS(text, ...) \
  __VA_ARGS__                      \
  constexpr const char* text = #__VA_ARGS__;

#define FUNCTOR(name) name{}, #name

inline constexpr auto bf16_f64 = sw::dtypes<__nv_bfloat16, double>;

// They are in several files, to compile side by side.
void add_group_norms(operator_list& all);
void add_batch_norms(operator_list& all);
void add_rotary_in_halves(operator_list& all);
void add_rotary_in_pairs(operator_list& all);
void add_losses(operator_list& all);
void add_divergences(operator_list& all);
void add_formats(operator_list& all);
void add_indices(operator_list& all);
void add_scans(operator_list& all);
void add_selection(operator_list& all);
void add_others(operator_list& all);
