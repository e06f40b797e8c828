// Reads `make_op`'s arguments into a signature.
#pragma once

#include <set>

#include "args.hpp"

namespace stridewise::detail {

template <class Arg>
inline constexpr bool is_tensor_arg = false;
template <class Rule, unsigned Options>
inline constexpr bool is_tensor_arg<tensor_arg<Rule, Options>> = true;

/// Whether an argument is a tensor with any of these options.
template <class Arg, unsigned Some>
inline constexpr bool has_option = false;
template <class Rule, unsigned Options, unsigned Some>
inline constexpr bool has_option<tensor_arg<Rule, Options>, Some> = (Options & Some) != 0;

template <class Arg>
inline constexpr bool is_summed = has_option<Arg, option::per_row | option::broadcast | option::gathered>;

/// In a call of a real floating dtype.
template <class Arg>
inline constexpr bool is_differentiable_arg = false;
template <class Rule, unsigned Options>
inline constexpr bool is_differentiable_arg<tensor_arg<Rule, Options>> =
    is_real_float<held_t<Rule, float>> && (Options & option::constant) == 0;

/// Whether an argument is a tensor that is held by `Wanted`.
template <class Arg, class Wanted>
inline constexpr bool has_rule = false;
template <class Rule, unsigned Options, class Wanted>
inline constexpr bool has_rule<tensor_arg<Rule, Options>, Wanted> = is_one_of<Rule, Wanted>;

template <class Arg>
inline constexpr bool holds_codes = false;
template <class Codec, unsigned Options>
inline constexpr bool holds_codes<tensor_arg<as_codes<Codec>, Options>> = true;

/// The option that splits every tensor, or 0.
template <class... Args>
inline constexpr unsigned split_of_all = (is_one_of<split_arg<option::halves>, Args...> ? option::halves : 0) |
                                         (is_one_of<split_arg<option::pairs>, Args...> ? option::pairs : 0);

template <class Arg>
inline constexpr bool takes_scalar =
    is_instance<Arg, scalar_arg> || is_instance<Arg, member_arg> || is_one_of<Arg, keepdim_arg>;

template <class Arg>
inline constexpr int order_asked = 1;
template <int Order>
inline constexpr int order_asked<derivatives_arg<Order>> = Order;

/// The highest derivative that an operator has: the first, unless an option says otherwise.
template <class... Args>
inline constexpr int derivative_order = ((order_asked<Args> == 0 || has_option<Args, option::list>) || ...) ? 0
                                        : ((order_asked<Args> == 2) || ...)                                 ? 2
                                                                                                            : 1;

/// A bare name stands for a tensor.
template <class Arg>
auto spelled_out(const Arg& arg) {
  if constexpr (cstd::is_convertible_v<const Arg&, std::string>) return args::tensor(arg);
  else return arg;
}

/// The same with the option that splits every tensor.
template <unsigned Split, class Arg>
auto with_split(const Arg& arg) {
  constexpr bool is_key = has_rule<Arg, as_seed> || has_rule<Arg, as_offset>;
  if constexpr (is_tensor_arg<Arg> && !is_key && !holds_codes<Arg> &&
                !has_option<Arg, option::per_row | option::halves | option::pairs | option::gathered>)
    return arg.template with<Split>();
  else return arg;
}

/// A tuple of the arguments that one stands for.
template <class Arg>
auto unpacked(const Arg& arg) {
  if constexpr (cstd::is_same_v<Arg, random_args>) return arg;
  else return std::make_tuple(detail::spelled_out(arg));
}

/// One with no name is a random key.
inline op_ids add_side(op_signature& into, const std::string& name) {
  const op_ids place{into.parameters.size(), into.count_tensors(&tensor_parameter::is_side)};
  tensor_parameter side{false, false, false, false};
  side.is_side = true;
  side.is_drawn = name.empty();
  into.parameters.push_back({side.is_drawn ? text("_key", place.position) : name, side});
  return place;
}

/// Of the last parameter.
inline void add_ids(op_signature& into, const ids_arg& given) {
  const size_t position = into.parameters.size() - 1;
  std::optional<op_ids> ids;
  for (const op_parameter& each : into.parameters) {
    const auto own = each.tensor() ? each.tensor()->ids : std::nullopt;
    if (own && into.parameters[own->position].name == given.name) ids = own;
  }
  if (given.name.empty()) fail("the operator ", into.name, " has ids with no name");
  if (!ids) ids = add_side(into, given.name);
  ids->are_padded = given.are_padded;
  std::get<tensor_parameter>(into.parameters[position].kind).ids = ids;
}

/// Adds a format's side tensors, and returns it with their place.
inline op_format add_sides(op_signature& into, const format_arg& given, const std::string& scales) {
  op_format format = given.format;
  format.first_side = into.count_tensors(&tensor_parameter::is_side);
  if (!scales.empty()) add_side(into, scales);
  if (format.takes_tensor_scale) add_side(into, given.tensor_scale);
  for (int word = 0; word < 2 && format.is_stochastic; ++word) add_side(into, {});
  into.is_random |= format.is_stochastic;
  return format;
}

inline void add_format(op_signature& into, size_t position, const format_arg& given) {
  const op_format format = add_sides(into, given, into.parameters[position].name + "_scales");
  std::get<tensor_parameter>(into.parameters[position].kind).format = format;
}

/// Of the results, which the rest may be still to come for.
inline void add_formats(op_signature& into, const std::vector<std::optional<format_arg>>& formats) {
  into.results.resize(std::max(into.results.size(), formats.size()));
  for (size_t o = 0; o < formats.size(); ++o) {
    if (const auto& given = formats[o]) into.results[o].format = add_sides(into, *given, {});
  }
}

/// Adds what one argument says.
template <class F>
struct signature_reader {
  op_signature& into;
  const F& f;

  template <class Rule, unsigned Options>
  void operator()(const tensor_arg<Rule, Options>& arg) const {
    using Arg = tensor_arg<Rule, Options>;
    tensor_parameter tensor{is_one_of<Rule, in_call_dtype, in_precision>, Arg::has(option::per_row), is_summed<Arg>,
                            is_differentiable_arg<Arg>};
    tensor.is_precise = has_rule<Arg, in_precision>;
    tensor.is_exact = tensor.is_per_row && !Arg::has(option::broadcast) && !arg.otherwise;
    tensor.is_updated = Arg::has(option::updated);
    tensor.is_list = Arg::has(option::list);
    tensor.parts = Arg::parts;
    tensor.otherwise = arg.otherwise;
    tensor.is_drawn = is_one_of<Rule, as_seed, as_offset> && arg.name.empty();
    into.parameters.push_back(
        {tensor.is_drawn ? text(has_rule<Arg, as_seed> ? "_seed" : "_offset", into.parameters.size()) : arg.name,
         tensor});
    if (has_rule<Arg, as_seed>) into.is_random = true;
    if (arg.format) add_format(into, into.parameters.size() - 1, *arg.format);
    if (Arg::has(option::gathered)) add_ids(into, arg.ids);
  }

  template <class T>
  void operator()(const scalar_arg<T>& arg) const {
    const auto value = static_cast<scalar_t<T>>(arg.otherwise.value_or(T{}));
    into.parameters.push_back({arg.name, scalar_parameter{value, arg.otherwise.has_value()}});
  }

  template <class Class, class T>
  void operator()(const member_arg<Class, T>& arg) const {
    using number = typename member_arg<Class, T>::number;
    (*this)(scalar_arg<number>{arg.name, static_cast<number>(f.*arg.member)});
  }

  void operator()(const named_member_arg&) const = delete;  // only jit::make_op can find a member by its name

  void operator()(const axes_arg& arg) const {
    into.parameters.push_back({arg.name, axes_parameter{arg.otherwise, arg.name.empty()}});
  }
  void operator()(const axes& fixed) const { (*this)(args::axes("", fixed)); }
  void operator()(all_axes_t) const { (*this)(args::axes("", all_axes)); }

  void operator()(const segments_arg& arg) const {
    if (arg.name.empty()) fail("the operator ", into.name, " has offsets with no name");
    into.offsets = add_side(into, arg.name);
    (*this)(axes{arg.axis});
  }

  void operator()(index_input index) const {
    if (index.axis >= 0) {
      fail("the operator ", into.name, " has sw::index(", index.axis,
           "); count from the last axis, since batching adds axes in front");
    }
    into.indexed_axes.push_back(index.axis);
  }

  void operator()(in_place_arg) const { into.has_in_place_form = true; }
  void operator()(batch_invariant_arg) const { into.is_batch_invariant = true; }

  void operator()(const keepdim_arg& arg) const {
    into.keepdim = into.parameters.size();
    (*this)(scalar_arg<bool>{arg.name, false});
  }

  template <unsigned Option>
  void operator()(split_arg<Option>) const {}
  void operator()(unconverted_arg) const {}
  template <class... Results>
  void operator()([[maybe_unused]] const returns_arg<Results...>& arg) const {
    if constexpr ((is_quantized<typename Results::rule> || ...)) add_formats(into, arg.formats);
  }
  template <int Order>
  void operator()(derivatives_arg<Order>) const {}
};

inline bool is_identifier(const std::string& name) {
  constexpr const char* characters = "0123456789_abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ";
  return !name.empty() && name[0] > '9' && name.find_first_not_of(characters) == name.npos;
}

/// Names end up in a framework's schemas, where anything else would be syntax.
inline void check_identifier(const std::string& name, const char* what) {
  if (!is_identifier(name) || name[0] == '_')
    fail("\"", name, "\" cannot name ", what, "; expected a letter, then letters, digits and underscores");
}

/// Says what is wrong with a signature.
struct signature_check {
  const op_signature& signature;

  void require(bool holds, const char* what) const {
    if (!holds) fail("the operator ", signature.name, " ", what);
  }

  template <class Test>
  bool has_tensor(const Test& test) const {
    return any_of(signature.parameters,
                  [&](const op_parameter& each) { return each.tensor() && test(*each.tensor()); });
  }

  bool has_split() const {
    const auto is_split = [](const auto& each) { return each.parts != split::whole; };
    return has_tensor(is_split) || any_of(signature.results, is_split);
  }

  void names() const {
    check_identifier(signature.name, "an operator");
    std::set<std::string> names;
    for (const op_parameter& each : signature.parameters) {
      if (!each.is_visible()) continue;
      check_identifier(each.name, "a parameter");
      require(names.insert(each.name).second, "has two parameters of one name");
    }
  }

  void shapes() const {
    using tensor = const tensor_parameter&;
    const bool is_elementwise = signature.kind == verb::elementwise;
    require(has_tensor(
                [](tensor each) { return (each.is_promoted || each.format) && !each.is_per_row && !each.otherwise; }),
            "needs a tensor in the call's dtype that is not per row, nor optional");
    const auto is_per_row = [](const auto& each) { return each.is_per_row; };
    require(signature.kind == verb::rowwise || !has_tensor(is_per_row), "has a per-row tensor, but no row functor");
    require(!is_elementwise || !any_of(signature.results, is_per_row), "has a per-row result, but no row functor");
    require((!is_elementwise && !signature.scans) || !signature.keepdim, "has a keepdim, but reduces no axes");
    const auto is_split_row = [](const auto& each) { return each.is_per_row && each.parts != split::whole; };
    require(!has_tensor(is_split_row) && !any_of(signature.results, is_split_row),
            "splits something that is per row; make two of it");
    require(signature.kind != verb::reduce || signature.returned() == signature.results.size(),
            "updates a tensor, so it needs a functor or a row functor");
    const auto has_format = [](const auto& each) { return each.format.has_value(); };
    require(!has_tensor([](tensor each) { return each.format && each.otherwise; }),
            "has a quantised tensor that is optional");
    require(signature.kind != verb::reduce || !any_of(signature.results, has_format),
            "has a quantised result, but reduces");
    require(!has_tensor([](tensor each) { return each.ids && each.otherwise; }),
            "has a gathered tensor that is optional");
    require(!signature.has_sides() || (!signature.has_in_place_form && !signature.has_lists()),
            "has formats, ids or segments, so it has no lists and no in-place form");
    const tensor_parameter* const first = signature.parameters[0].tensor();
    require(!signature.has_in_place_form ||
                (first && !first->is_per_row && !first->is_drawn && !first->otherwise &&
                 signature.results.size() == 1 && signature.returned() == 1 && !signature.results[0].is_per_row),
            "has an in-place form only with a tensor first, and one result of that shape");
  }

  void plain_results() const {
    const auto has_format = [](const op_result& each) { return each.format.has_value(); };
    require(
        signature.returned() == signature.results.size() && !signature.keepdim &&
            !any_of(signature.results, has_format) && !has_split(),
        "has segments or a top-k, so it has no keepdim, and nothing that is split or updated, and no quantised result");
    require(!signature.top_k || (!signature.offsets && !signature.has_in_place_form),
            "has a top-k, so it has no segments and no in-place form");
  }

  void unsummed_gradients() const {
    require(signature.derivatives == 0 || !has_tensor([](const tensor_parameter& each) {
              return each.is_differentiable && (each.is_per_row || each.ids);
            }),
            "has a scan, a top-k or segments, so a tensor that is per row or gathered must be .constant()");
  }

  void lists() const {
    require(signature.kind == verb::elementwise && signature.returned() == 0,
            "takes lists, so its functor is elementwise, and each result replaces a list that is .updated()");
    require(!has_tensor(
                [](const tensor_parameter& each) { return each.otherwise || (each.is_updated && !each.is_list); }) &&
                !has_split() && !signature.is_random,
            "takes lists, so it has no random bits, and no tensor that is optional, split, or updated but no list");
  }
};

/// Checks a signature, and gives a reduction or a row functor its usual axes if it has none.
inline void complete(op_signature& signature) {
  auto& parameters = signature.parameters;
  const signature_check check{signature};
  check.names();
  const auto axes_count =
      std::count_if(parameters.begin(), parameters.end(), [](const op_parameter& each) { return each.axes(); });
  const bool is_elementwise = signature.kind == verb::elementwise;
  check.require(axes_count <= (is_elementwise ? 0 : 1), "has more sets of axes than it can use");
  if (!is_elementwise && axes_count == 0) {
    const auto usual = signature.kind == verb::reduce && !signature.scans ? std::nullopt : std::optional(dims{-1});
    parameters.push_back({"", axes_parameter{usual, true}});
  }
  check.shapes();
  if (signature.has_lists()) check.lists();
  if (signature.offsets || signature.top_k) check.plain_results();
  if (!signature.sums_gradients()) check.unsummed_gradients();
  if (check.has_split()) signature.indexed_axes.push_back(-1);  // which no shard may cut either
}

}  // namespace stridewise::detail
