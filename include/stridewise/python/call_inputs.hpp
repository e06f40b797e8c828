// The arrays that a call of an operator is given, and the dtype that they choose.
#pragma once

#include "../operator/pass_table.hpp"
#include "array_argument.hpp"

namespace stridewise::detail::py {

class call_inputs {
 public:
  std::vector<pass_tensor> parameters;
  std::vector<array_argument> arrays;  // in the parameters' order

  /// `values` has one for each of the signature's parameters.
  call_inputs(const op_definition& op, const std::vector<nb::object>& values)
      : parameters(pass_table(op.signature, op_pass::forward).inputs), op_(op) {
    for (const pass_tensor& each : parameters) {
      const nb::handle value = values[each.position];
      const argument_name name{op.signature.name, op.signature.parameters[each.position].name};
      firsts_.push_back(arrays.size());
      if (each.traits.is_list) add_list(value, name);
      else if (!each.traits.otherwise || !value.is_none()) arrays.emplace_back(value, name);
    }
    firsts_.push_back(arrays.size());
  }

  /// Of the lists.
  size_t length() const { return length_.value_or(0); }

  /// Of one of `parameters`. Null for an optional one that was left out.
  const array_argument* at(const pass_tensor& each, size_t position = 0) const {
    const auto number = static_cast<size_t>(&each - parameters.data());
    if (firsts_[number] == firsts_[number + 1]) return nullptr;
    return &arrays[firsts_[number] + (each.traits.is_list ? position : 0)];
  }

  /// A precise input may be float in a half call, so each input's dtype is tried. No other instance is asked for, since
  /// that may compile it.
  op_choice choose(size_t position = 0) const {
    std::string refusal;
    std::string unlisted;
    for (const pass_tensor& lead : parameters) {
      const array_argument* const array = at(lead, position);
      if (!array || !lead.traits.is_promoted) continue;
      const auto listed = std::find(op_.dtypes.begin(), op_.dtypes.end(), array->view().dtype());
      if (listed == op_.dtypes.end()) {
        if (unlisted.empty()) unlisted = wrong_dtype(*array, op_.dtypes);
        continue;
      }
      const auto first_where = [&](const auto& differs) {
        return std::find_if(parameters.begin(), parameters.end(), [&](const pass_tensor& each) {
          return at(each, position) && !each.traits.is_side && !each.traits.format &&
                 differs(each, at(each, position)->view().dtype());
        });
      };
      const auto is_wider = [&](const pass_tensor& each, dtype own) {
        return each.traits.is_precise && own != *listed;
      };
      const bool is_all_narrow = is_narrow(*listed) && first_where(is_wider) == parameters.end();
      const op_choice choice{*listed, op_.instance(static_cast<size_t>(listed - op_.dtypes.begin())),
                             is_all_narrow ? op_variant::narrow : op_variant::usual};
      const auto wrong =
          first_where([&](const pass_tensor& each, dtype own) { return own != choice.tensor(each.of, each.traits); });
      if (wrong == parameters.end()) return choice;
      if (refusal.empty()) refusal = wrong_dtype(*at(*wrong, position), {choice.tensor(wrong->of, wrong->traits)});
    }
    if (refusal.empty() && unlisted.empty())
      return {op_.dtypes[0], op_.instance(0)};  // only quantised arrays were given
    refuse_type(refusal.empty() ? unlisted : refusal);
  }

  static std::string wrong_dtype(const array_argument& array, const std::vector<dtype>& expected) {
    std::string names;
    for (const dtype each : expected) names += text(names.empty() ? "" : " or ", stridewise::name_of(each));
    return text(array.name(), " has dtype ", stridewise::name_of(array.view().dtype()), "; expected ", names);
  }

 private:
  void add_list(nb::handle value, argument_name name) {
    if (!is_tuple_or_list(value))
      refuse_type(name, " is of type ", nb::inst_name(value).c_str(), "; expected a list of arrays");
    if (nb::len(value) != length_.value_or(nb::len(value)))
      refuse_value(name, " has ", nb::len(value), " arrays, but the lists before it have ", length());
    length_ = nb::len(value);
    for (const nb::handle each : value) {
      ++name.item;
      arrays.emplace_back(each, name);
    }
  }

  const op_definition& op_;
  std::vector<size_t> firsts_;  // of each parameter's arrays
  std::optional<size_t> length_;
};

}  // namespace stridewise::detail::py
