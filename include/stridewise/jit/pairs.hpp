// Takes the sw::pairs out of a call that has no types. array/pairs.hpp describes their two forms.
#pragma once

#include "operand.hpp"

namespace stridewise::detail {

inline bool is_paired(const untyped_operand& each) {
  return each.is_paired;
}

/// The operand with `change` made to itself and to each of its items.
template <class Change>
jit::operand changed(untyped_operand whole, const Change& change) {
  change(whole);
  if (whole.items) {
    untyped_operands items = *whole.items;
    for (untyped_operand& each : items) change(each);
    whole.items = std::make_shared<const untyped_operands>(std::move(items));
  }
  return jit::operand(std::move(whole));
}

inline const any_view& paired_view(const untyped_operand& each) {
  if (!each.as<any_view>()) fail("sw::pairs takes a view, or a list of views");
  return *each.as<any_view>();
}

inline std::optional<pair_array> as_pair_array(const untyped_operand& each) {
  const any_view& view = paired_view(each);
  const int64_t alignment = std::min<int64_t>(2 * alignment_of(view.dtype()), 16);
  const std::optional<layout> pairs = layout_of_pairs(layout_of(view), view.data(), alignment);
  return pairs ? std::optional(pair_array{view.data(), *pairs, alignment}) : std::nullopt;
}

/// What is smaller than the call gains nothing from wide accesses, and one partner cannot serve several dtypes.
inline bool is_always_split(const untyped_operand& each) {
  return each.is_per_row || each.reducer || each.has_mixed_items();
}

inline bool have_whole_pairs(const jit::operands& operands) {
  return all_of(operands, [](const untyped_operand& each) {
    if (!each.is_paired || is_always_split(each) || each.as<segment_argument>()) return true;
    const auto is_whole = [](const untyped_operand& member) { return as_pair_array(member).has_value(); };
    return each.items ? all_of(*each.items, is_whole) : is_whole(each);
  });
}

inline jit::operands without_pairs(const jit::operands& given, bool are_whole) {
  jit::operands spread;
  for (const jit::operand& each : given) {
    if (!each.is_paired) {
      spread.push_back(each);
    } else if (each.as<segment_argument>()) {
      spread.push_back(each);
      spread.emplace_back(untyped_operand{std::monostate{}, "pair_partner<int64_t>", each.seen});
    } else if (are_whole && !is_always_split(each)) {
      const std::string element = spelling_of(paired_view(each).dtype());
      spread.push_back(changed(each, [&](untyped_operand& own) {
        if (const auto pairs = as_pair_array(own)) own.value = *pairs;
        own.type = "array_of<element_pair<" + element + ">>";
        if (!own.seen.empty()) own.seen = "element_pair<" + own.seen + '>';
      }));
      spread.emplace_back(untyped_operand{std::monostate{}, "pair_partner<" + element + '>', each.seen});
    } else {
      for (const int side : {0, 1})
        spread.push_back(
            changed(each, [side](untyped_operand& own) { own.value = side_of_pairs(paired_view(own), side); }));
    }
  }
  return spread;
}

}  // namespace stridewise::detail
