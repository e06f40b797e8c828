// jit::functor: source text, and a name in it. Functors made from it are expressions around that name.
#pragma once

#include "../operator/given_values.hpp"
#include "operand.hpp"

namespace stridewise {
namespace detail {

/// Adds an item to a list with commas.
inline void append(std::string& list, const std::string& item) {
  if (!list.empty()) list += ", ";
  list += item;
}

inline std::string listed(const std::vector<int>& numbers) {
  std::string list;
  for (const int each : numbers) append(list, std::to_string(each));
  return list;
}

inline std::string value_named(const std::string& name) {
  return "named<::" + checked_name(name, "functor") + ">()";
}

inline untyped_operand scalar_operand(dtype type, const op_scalar& given, const std::string& name) {
  return dispatch(dtypes<bool, float, double> + integers, type,
                  [&](auto tag) { return jit::operand(scalar_from<typename decltype(tag)::type>(given, name)); });
}

enum class derivation : uint8_t { none, saving, backward, tangent };

struct functor_text {
  std::shared_ptr<user_source> source;  // or that of the call
  std::string named;
  std::string expression = named;  // each $ in it stands for one of the `values`
  untyped_operands values{};       // the members', then the inputs of `.then`
  std::vector<std::pair<std::string, op_scalar>> members{};
  std::string with_members = named;  // the innermost part of the expression

  // The state of a reducer or a row functor has a type that depends on the functor before the last step.
  derivation step = derivation::none;
  std::string before_step{};
  std::vector<int> by{};

  bool casts_results = false;  // to its outputs' types, on purpose, so that a position may wrap

  member_facts facts_of_member(const std::string& name) const {
    return source->evaluate<member_facts>("", "facts_of_member(" + named + '.' + checked_name(name, "member") + ')');
  }

  /// `part` is the expression, or the one before its last step. `spell(value)` takes the place of each $.
  template <class Spell>
  std::string filled(std::string part, const Spell& spell) const {
    for (const untyped_operand& each : values) {
      const std::string spelled = spell(each);
      part.replace(part.find('$'), 1, spelled);
    }
    return part;
  }

  /// Of a functor that `keeps_top_k`. Floating members count as 0, or each new value would cost a compile.
  int64_t top_k_count() const {
    const auto as_constant = [](const untyped_operand& value) {
      const auto* const scalar = value.as<scalar_bytes>();
      if (!scalar || value.type == "float" || value.type == "double") return value.spelled() + "{}";
      std::string bytes;
      for (const char each : scalar->bytes) append(bytes, std::to_string(static_cast<unsigned char>(each)));
      return text("cstd::bit_cast<", value.type, ">(batch<unsigned char, ", scalar->bytes.size(), ">{", bytes, "})");
    };
    const std::string spelled = filled(step == derivation::none ? expression : before_step, as_constant);
    return source->evaluate<batch<int64_t, 1>>("", "batch<int64_t, 1>{top_k_count(" + spelled + ")}")[0];
  }

  void set_member(const std::string& name, const member_facts& facts, const op_scalar& value) {
    const double real = std::visit([](auto number) { return static_cast<double>(number); }, value);
    const bool is_within = real >= facts.least && real <= facts.greatest;
    if (std::isfinite(facts.least) && !is_within)
      fail(name, " is ", real, "; expected a number from ", facts.least, " to ", facts.greatest);
    wrap("assigned(" + with_members + ", &decltype(" + named + ")::" + name + ", $)",
         scalar_operand(facts.type, value, name));
    members.emplace_back(name, value);
  }

  /// Replaces the innermost part with one that has one more value.
  void wrap(const std::string& wrapped, const untyped_operand& value) {
    values.insert(values.begin() + static_cast<int64_t>(members.size()), value);
    for (std::string* each : {&expression, &before_step}) {
      if (!each->empty()) each->replace(each->find(with_members), with_members.size(), wrapped);
    }
    with_members = wrapped;
  }

  /// For a derivative of only some results. With `are_one`, they are the parts of one tensor.
  functor_text with_results(const std::vector<int>& chosen, bool are_one) const {
    functor_text made = *this;
    made.expression = (are_one ? "with_split_result<" : "with_results<") + listed(chosen) + ">(" + expression + ')';
    return made;
  }

  /// With `sw::running` or `sw::exclusive` around it. They go within a derivative, whose state depends on them.
  functor_text scanned(const char* how) const {
    functor_text made = *this;
    const std::string& within = step == derivation::none ? expression : before_step;
    made.expression = text("stridewise::", how, '(', within, ')');
    return step == derivation::none ? made : made.derived(step, by);
  }

  functor_text derived(derivation how, const std::vector<int>& chosen = {}) const {
    const std::string numbers = listed(chosen);
    const std::string function = how == derivation::saving     ? "saving"
                                 : how == derivation::backward ? "backward<" + numbers + '>'
                                                               : "tangent<" + numbers + '>';
    return {source,     named, "stridewise::" + function + '(' + expression + ')', values, members, with_members, how,
            expression, chosen};
  }
};

inline untyped_operand reduced_into(functor_text reducer, untyped_operands views) {
  if (views.empty()) fail("jit::reduced takes a view for each of its reducer's results");
  if (any_of(views, [&](const untyped_operand& each) { return each.is_paired != views[0].is_paired; }))
    fail("all the views of a jit::reduced are sw::pairs, or none is");
  for (untyped_operand& each : views) {
    if (each.quantized() || each.gathered()) fail("jit::reduced takes views, and no sw::quantized or sw::gathered");
    if (!each.scatter != !views[0].scatter) fail("all the views of a jit::reduced are sw::scattered, or none is");
    each.repeats = id_repeats::reduced;
  }
  untyped_operand output = views[0];
  output.reducer = std::make_shared<const functor_text>(std::move(reducer));
  output.items = std::make_shared<const untyped_operands>(std::move(views));
  return output;
}

}  // namespace detail

namespace jit {

/// A functor, a row functor or a reducer. Nothing is compiled until a call needs it.
class functor {
 public:
  /// `name` is a type's or a constexpr variable's. The compiler's messages call the source `file_name`.
  functor(const std::string& source, const std::string& name, const compiler& with = default_compiler(),
          const std::string& file_name = "source")
      : text_{source_in(with, source, file_name), detail::value_named(name)} {}

  explicit functor(detail::functor_text text) : text_(std::move(text)) {}

  /// A copy whose member `name` is `value`. Another value costs no new compile.
  template <class T>
  [[nodiscard]] functor with(const std::string& name, T value) const {
    static_assert(std::is_arithmetic_v<T>, "Stridewise: a member is set to a bool, an integer, a float or a double");
    functor copy = *this;
    copy.text_.set_member(name, text_.facts_of_member(name), static_cast<detail::scalar_t<T>>(value));
    return copy;
  }

  /// A copy that is `whole`, which the host has made, and which is of the named type. Nor does this compile anew.
  template <class F>
  [[nodiscard]] functor with(const F& whole) const {
    static_assert(std::is_trivially_copyable_v<F>, "Stridewise: a functor must be trivially copyable");
    functor copy = *this;
    const std::string type = detail::text("of_size<decltype(", text_.named, "), ", sizeof(F), '>');
    copy.text_.wrap("(void(" + (text_.members.empty() ? "0" : text_.with_members) + "), $)",
                    {detail::scalar_bytes{detail::object_bytes(whole)}, type});
    copy.text_.members.emplace_back();
    return copy;
  }

  friend const detail::functor_text& text_of(const functor& f) { return f.text_; }

 private:
  detail::functor_text text_;
};

/// As `reducer.then(g, inputs...)`, where `g` is a name in the reducer's source.
inline functor then(const functor& reducer, const std::string& g, const operands& inputs = {}) {
  detail::functor_text made = text_of(reducer);
  made.expression += ".then(" + detail::value_named(g);
  for (const operand& each : inputs) {
    if (each.items || each.is_per_row || each.as<detail::state_array>() || each.is_paired ||
        each.as<detail::random_argument>() || each.is_indirect() || each.as<detail::index_input>())
      detail::fail("the inputs of jit::then are views and scalars");
    made.expression += ", $";
    made.values.push_back(each);
  }
  made.expression += ')';
  return functor(std::move(made));
}

/// As `sw::reduced`. The reducer is from the same source as the call's functor.
inline operand reduced(const functor& reducer, const operands& views) {
  return operand(detail::reduced_into(text_of(reducer), {views.begin(), views.end()}));
}

/// The same by its name there, such as "sw::max".
template <class... Views>
operand reduced(const std::string& reducer, const operand& view, const Views&... others) {
  return operand(detail::reduced_into({nullptr, detail::value_named(reducer)}, {view, operand(others)...}));
}

/// As `sw::running` and `sw::exclusive`.
inline functor running(const functor& f) {
  return functor(text_of(f).scanned("running"));
}

inline functor exclusive(const functor& f) {
  return functor(text_of(f).scanned("exclusive"));
}

/// As `sw::backward<By...>`, `sw::tangent<By...>` and `sw::saving`.
inline functor backward(const functor& f, const std::vector<int>& by = {}) {
  return functor(text_of(f).derived(detail::derivation::backward, by));
}

inline functor tangent(const functor& f, const std::vector<int>& by = {}) {
  return functor(text_of(f).derived(detail::derivation::tangent, by));
}

inline functor saving(const functor& f) {
  return functor(text_of(f).derived(detail::derivation::saving));
}

}  // namespace jit
}  // namespace stridewise
