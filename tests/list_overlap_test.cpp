// Overlap between the positions of lists: against brute force, and at sizes that pair-by-pair work could not finish.
#include <set>
#include <stridewise/stridewise.cuh>

#include "../examples/functors.cuh"
#include "support/random.cuh"

using namespace test;

namespace {

using part = sw::view<float>;
using parts = std::vector<part>;

/// A dense array that is only planned for.
part imagined(const sw::dims& shape) {
  return {reinterpret_cast<float*>((uintptr_t{1} << 40) + 12), shape};  // NOLINT(performance-no-int-to-ptr)
}

part at(const part& x, int axis, int64_t i) {
  return x.slice(axis, i, i + 1);
}

template <class Make>
parts list_of(int64_t count, const Make& make) {
  parts all;
  all.reserve(static_cast<size_t>(count));
  for (int64_t i = 0; i < count; ++i) all.push_back(make(i));
  return all;
}

/// Each array has a position of its own.
void check_apart(const parts& outputs, const parts& inputs = {}) {
  using namespace sw::detail;
  list_overlap_check<> check;
  size_t position = 0;
  for (const parts* some : {&outputs, &inputs}) {
    for (const part& each : *some) {
      operand_list operands;
      operand& described = operands.add();
      described.kind = some == &outputs ? role::output : role::input;
      described.array = &layout_of(each);
      described.data = reinterpret_cast<char*>(each.data());
      check.add(operands, position++);
    }
  }
  check.run();
}

bool shares_elements(const parts& outputs, const parts& inputs) {
  std::set<const float*> written;
  for (const parts* some : {&outputs, &inputs}) {
    for (const part& each : *some) {
      for (const int64_t offset : offsets_of(each.shape(), each.strides())) {
        if (written.count(each.data() + offset) > 0) return true;
        if (some == &outputs) written.insert(each.data() + offset);
      }
    }
  }
  return false;
}

/// A slice of `x`, seen in one of several shapes.
part any_slice(dice& roll, const part& x) {
  part slice = roll.one_in(8) ? x.reshape({-1, roll.pick({4, 5, 14})}) : x;
  for (int axis = 0; axis < slice.rank(); ++axis) {
    const int64_t start = roll.below(slice.extent(axis));
    slice = slice.slice(axis, start, start + roll.pick({1, 1, 2, 3, 100}), roll.pick({1, 1, 2, 3}));
    if (roll.one_in(4)) slice = slice.flip(axis);
  }
  return slice;
}

}  // namespace

TEST_CASE("lists are refused exactly where an output's element is shared") {
  const part x = imagined({5, 7, 12});
  for (int seed = 0; seed < 250; ++seed) {
    CAPTURE(seed);
    dice roll(seed);
    parts outputs;
    parts inputs;
    // Slices that fit are kept, so that they come to interlock.
    for (int tried = 0; tried < 30; ++tried) {
      parts& to = roll.one_in(3) ? inputs : outputs;
      to.push_back(any_slice(roll, x));
      if (!shares_elements(outputs, inputs)) {
        REQUIRE_NOTHROW(check_apart(outputs, inputs));
        continue;
      }
      CHECK_REFUSED(check_apart(outputs, inputs), " overlaps ");
      to.pop_back();
    }
  }
}

TEST_CASE("a call takes 10,000 outputs that interleave along two axes") {
  const part x = imagined({4, 17, 10000});
  parts outputs = list_of(10000, [&](int64_t i) { return at(x.slice(1, 0, 16), 2, i); });
  const parts inputs = list_of(10000, [&](int64_t i) { return at(at(x, 1, 16), 2, i); });
  CHECK(!sw::elementwise(sw::explain, Square{}, sw::list(outputs), sw::list(inputs)).launches.empty());
  outputs[7] = outputs[9000].flip(1);
  CHECK_REFUSED(sw::elementwise(sw::explain, Square{}, sw::list(outputs), sw::list(inputs)), " overlaps ", "position 7",
                "position 9000");
}

TEST_CASE("interleaved arrays are not compared pair by pair") {
  constexpr int64_t n = 1 << 16;  // two billion pairs
  const part matrix = imagined({6, n + 1});
  SUBCASE("columns, with different steps") {
    CHECK_NOTHROW(check_apart(list_of(n, [&](int64_t i) { return at(matrix, 1, i).slice(0, i % 2, 6, 2 + i % 3); })));
  }
  SUBCASE("columns, between a first one and a row that is read") {
    const parts columns = list_of(n, [&](int64_t i) { return at(matrix, 1, i).slice(0, i == 0 ? 0 : 1, 6); });
    CHECK_NOTHROW(check_apart(columns, {at(matrix, 0, 0).slice(1, 1, n)}));
  }
  SUBCASE("every nth column, of a width that n does not divide") {
    const part wide = imagined({3, 3 * n + 1});
    CHECK_NOTHROW(check_apart(list_of(n, [&](int64_t i) { return wide.slice(1, i, 3 * n + 1, n); })));
  }
  SUBCASE("one column that is written, and another that is read many times") {
    CHECK_NOTHROW(check_apart({at(matrix, 1, 0)}, parts(n, at(matrix, 1, 1))));
  }
}
