// The standard's algorithms over a whole range. libstdc++ unrolls its own, which shows in every user's build time.
#pragma once

namespace stridewise::detail {

template <class Range, class Test>
bool any_of(const Range& items, const Test& test) {
  for (const auto& each : items) {
    if (test(each)) return true;
  }
  return false;
}

template <class Range, class Test>
bool all_of(const Range& items, const Test& test) {
  return !detail::any_of(items, [&](const auto& each) { return !test(each); });
}

}  // namespace stridewise::detail
