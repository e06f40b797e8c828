// Bad calls name their cause, and write nothing.
#include "../examples/functors.cuh"
#include "support/array.cuh"

using namespace test;

namespace {

struct Twice {
  STRIDEWISE_FN auto operator()(float x) const { return cuda::std::tuple{x, x}; }
};

struct WhereGreatest {
  static constexpr auto reducer = sw::argmax;
  STRIDEWISE_FN auto operator()(int64_t position, float /*x*/) const {
    return cuda::std::tuple{static_cast<int8_t>(position % 2), position};
  }
};

/// Memory that no refused call may change.
struct untouched {
  array<float> memory{layout{4, 6}};
  sw::view<float> y = memory.view();
  array<float> source{layout{4, 6}};
  sw::view<float> x = source.view();

  untouched() = default;
  untouched(const untouched&) = delete;
  untouched& operator=(const untouched&) = delete;
  ~untouched() { CHECK(memory.is_untouched()); }
};

}  // namespace

TEST_CASE_FIXTURE(untouched, "shapes") {
  CHECK_REFUSED(elementwise(Add{}, y, x, x.slice(1, 0, 5)), "input 1 (shape [4, 5])", "broadcast", "[4, 6]");
  CHECK_REFUSED(elementwise(Add{}, y.slice(0, 0, 1), x, x), "output 0 (shape [1, 6])", "[4, 6]");
  CHECK_REFUSED(elementwise(Add{}, y, x, x.reshape({1, 4, 6})), "output 0", "[1, 4, 6]");
  CHECK_REFUSED(sw::elementwise(sw::explain, Add{}, y, x, sw::cast<float>(sw::index(2))), "input 1", "sw::index(2)",
                "[4, 6]");
  const sw::view<float> tall(x.data(), {int64_t{1} << 40, 1}, {0, 0});
  CHECK_REFUSED(elementwise(Add{}, y.slice(0, 0, 1).slice(1, 0, 1), tall, tall.permute({1, 0})), "overflows");
}

TEST_CASE_FIXTURE(untouched, "pointers") {
  CHECK_REFUSED(elementwise(Add{}, y, x, sw::view<float>(nullptr, {7}).slice(0, 1, 7)), "input 1", "null");
  auto* const odd = reinterpret_cast<float*>(reinterpret_cast<char*>(y.data()) + 2);
  CHECK_REFUSED(elementwise(Add{}, sw::view(odd, {3, 6}), x.slice(0, 0, 3), x.slice(0, 0, 1)), "output 0", "misaligned",
                "multiple of 4");
}

TEST_CASE_FIXTURE(untouched, "overlap") {
  CHECK_REFUSED(elementwise(Add{}, y.slice(1, 1, 6), x.slice(1, 1, 6), y.slice(1, 0, 5)), "output 0",
                "overlaps input 1");
  CHECK_REFUSED(elementwise(Add{}, y, y.flip(0), x), "overlaps input 0");
  CHECK_REFUSED(elementwise(Add{}, y, x, y.slice(0, 0, 1)), "overlaps input 1");
  CHECK_REFUSED(elementwise(Add{}, y.slice(1, 0, 4), y.slice(1, 0, 4).permute({1, 0}), x.slice(1, 0, 4)),
                "overlaps input 0");
  CHECK_REFUSED(elementwise(Add{}, y.slice(0, 0, 1).broadcast_to({4, 6}), x, x), "output 0", "overlap itself");
  CHECK_REFUSED(elementwise(Add{}, sw::view(y.data(), {4, 6}, {3, 1}), x, x), "output 0", "overlap itself");
  CHECK_REFUSED(sw::elementwise(sw::explain, Twice{}, sw::outputs(y, y), x), "output 0", "overlaps output 1");
  const sw::view halves(reinterpret_cast<__half*>(y.data()), {4, 6}, {12, 2});
  CHECK_REFUSED(sw::elementwise(sw::explain, Square{}, y, halves), "overlaps input 0");
}

TEST_CASE_FIXTURE(untouched, "reductions") {
  const sw::view<float> row = y.slice(0, 0, 1);
  CHECK_REFUSED(reduce(sw::sum, sw::axes{2}, row, x), "axis 2", "out of range", "input", "[4, 6]", "[1, 6]");
  CHECK_REFUSED(reduce(sw::sum, sw::axes{-3}, row, x), "axis -3", "[4, 6]", "[1, 6]");
  CHECK_REFUSED(reduce(sw::sum, sw::axes{0, -2}, row, x), "repeated", "[4, 6]", "[1, 6]");
  CHECK_REFUSED(reduce(sw::sum, sw::axes{1}, row, x), "output 0 (shape [1, 6])", "[4] or [4, 1]", "[4, 6]");
  CHECK_REFUSED(reduce(sw::sum, sw::axes{0}, row, y), "overlaps input 0");
  CHECK_REFUSED(sw::reduce(sw::explain, sw::sum.then(Add{}, x), sw::axes{0}, row, x), ".then input 0", "[4, 6]",
                "[1, 6]");
  CHECK_REFUSED(sw::reduce(sw::explain, sw::sum.then(Add{}, row.flip(1)), sw::axes{0}, row, x),
                "overlaps .then input 0");
}

TEST_CASE_FIXTURE(untouched, "reduced outputs") {
  const sw::view<float> row = y.slice(0, 0, 1);
  const sw::view<float> column = y.slice(0, 1, 2).slice(1, 0, 4).reshape({4, 1});
  CHECK_REFUSED(sw::elementwise(sw::explain, Square{}, sw::reduced(sw::sum, row.slice(1, 0, 4)), x),
                "output 0 (shape [1, 4])", "[4, 6]");
  CHECK_REFUSED(sw::elementwise(sw::explain, Square{}, sw::reduced(sw::max, row), x.slice(0, 0, 0)), "output 0",
                "no elements");
  CHECK_REFUSED(sw::elementwise(sw::explain, Square{}, sw::reduced(sw::moments, row, column), x), "[4, 1]", "[1, 6]");
  // The pass for the row would change what the pass for the column reads.
  const auto both = sw::outputs(sw::reduced(sw::sum, row), sw::reduced(sw::sum, column));
  CHECK_REFUSED(sw::elementwise(sw::explain, Twice{}, both, row.broadcast_to({4, 6})), "overlaps input 0");
}

TEST_CASE("an output that is too narrow for positions") {
  const array<float> terms(layout{257});
  const array<uint8_t> bytes(layout{2, 257});
  const sw::view<const float> x = terms.in();
  const sw::view<uint8_t> row = bytes.view().slice(0, 0, 1).reshape({257});
  const sw::view<uint8_t> other = bytes.view().slice(0, 1, 2).reshape({257});
  const sw::view<uint8_t> one = other.slice(0, 0, 1);
  const sw::axes along{0};
  const array<int32_t> offsets(std::vector<int32_t>{0, 257});
  const auto segments = sw::segments(0, offsets.in());
  constexpr const char* narrow = "takes positions among 257 terms, but its type is too narrow for more than 256";

  CHECK_REFUSED(sw::reduce(sw::explain, sw::argmin, along, one, x), "output 0", narrow);
  CHECK_REFUSED(sw::reduce(sw::explain, sw::argmin, along, one, x.slice(0, 0, 256)), "no error");
  CHECK_REFUSED(sw::reduce(sw::explain, sw::argmin, segments, one, x), narrow);
  CHECK_REFUSED(sw::reduce(sw::explain, sw::argmin, sw::all_axes, one, sw::list{x}), narrow);
  CHECK_REFUSED(sw::scan(sw::explain, sw::argmin, along, row, x), narrow);
  CHECK_REFUSED(sw::elementwise(sw::explain, Identity{}, sw::reduced(sw::argmin, one), x), narrow);
  CHECK_REFUSED(sw::reduce(sw::explain, sw::pooled(sw::argmin), along, one, x, x), "more than 128");
  CHECK_REFUSED(sw::reduce(sw::explain, sw::top_k(1), along, sw::outputs(row.slice(0, 0, 1), one), x), "output 1",
                narrow);

  // Other integers wrap, as they do in any store.
  const sw::view<bfloat16> rounded(sw::detail::unused_address<bfloat16>(), {});
  CHECK_REFUSED(
      sw::reduce(sw::explain, sw::fuse(sw::sum, sw::argmax.then(Identity{})), along, sw::outputs(one, rounded), row),
      "output 1", narrow);
  const auto both = sw::outputs(row, sw::per_row(one));
  CHECK_REFUSED(sw::rowwise(sw::explain, WhereGreatest{}, along, both, x), "output 1", narrow);
  CHECK_REFUSED(sw::rowwise(sw::explain, WhereGreatest{}, segments, both, x), "output 1", narrow);
}
