// A call of an operator over lists. The positions that have the same dtypes run together.
#pragma once

#include "../driver/list_members.hpp"
#include "pass_table.hpp"

namespace stridewise::detail {

class op_list_call final : list_members {
 public:
  /// `parameters` are the inputs of the forward pass.
  explicit op_list_call(const std::vector<pass_tensor>& parameters) : parameters_(parameters) {}

  /// The next position has these views, one for each parameter, in the dtypes that were chosen.
  void add(const op_choice& choice, std::vector<any_view> views) {
    const auto is_same = [&](const group& each) {
      return each.choice.type == choice.type && each.choice.variant == choice.variant;
    };
    const auto found = std::find_if(groups_.begin(), groups_.end(), is_same);
    (found == groups_.end() ? groups_.emplace_back(group{choice, {}}) : *found).positions.push_back(views_.size());
    views_.push_back(std::move(views));
  }

  /// `common` has the scalars, and where to run.
  void run(const op_call& common) {
    if (groups_.size() > 1) {  // before any of them writes
      add_list(views_.size(), "", 0);
      list_overlap_check<> overlaps;
      check(overlaps);
    }
    for (const group& each : groups_) {
      op_call call = common;
      call.variant = each.choice.variant;
      for (const pass_tensor& entry : parameters_) {
        if (entry.traits.is_list) call.lists.push_back(members(each, entry));
        else call[tensor_role::parameter].push_back(views_[each.positions[0]][entry.of]);
      }
      for (const pass_tensor& entry : parameters_) {
        if (entry.traits.is_updated) call.lists.push_back(members(each, entry));
      }
      each.choice.instance.run(call);
    }
  }

 private:
  struct group {
    op_choice choice;
    std::vector<size_t> positions;
  };

  list<any_view> members(const group& some, const pass_tensor& entry) const {
    std::vector<any_view> views;
    views.reserve(some.positions.size());
    for (const size_t position : some.positions) views.push_back(views_[position][entry.of]);
    return views;
  }

  void describe(size_t position, call_operands& operands) const override {
    int outputs = 0;
    for (const pass_tensor& entry : parameters_) {
      if (entry.traits.is_updated)
        describe_each(operands, role::output, outputs++, whole_shape, views_[position][entry.of]);
    }
    for (const pass_tensor& entry : parameters_)
      describe_each(operands, role::input, static_cast<int>(entry.of), whole_shape, views_[position][entry.of]);
  }

  void write_values(size_t, void*) const override {}

  const std::vector<pass_tensor>& parameters_;
  std::vector<std::vector<any_view>> views_;
  std::vector<group> groups_;
};

}  // namespace stridewise::detail
