// States of odd sizes, which travel between the blocks of a cluster in whole words; and clusters that do not fit.
#include "support/array.cuh"

using namespace test;

namespace {

/// Byte j is the greatest of (term + j) mod 251.
template <size_t Bytes>
struct Greatest : sw::reducer<Greatest<Bytes>> {
  using state = cuda::std::array<uint8_t, Bytes>;

  STRIDEWISE_FN state identity() const { return {}; }

  STRIDEWISE_FN state add(state greatest, float term) const {
    state own{};
    for (size_t j = 0; j < Bytes; ++j) own[j] = static_cast<uint8_t>((static_cast<size_t>(term) + j) % 251);
    return merge(greatest, own);
  }

  STRIDEWISE_FN state merge(state a, state b) const {
    for (size_t j = 0; j < Bytes; ++j) a[j] = a[j] < b[j] ? b[j] : a[j];
    return a;
  }

  STRIDEWISE_FN float finish(state greatest) const {
    float total = 0;
    for (const uint8_t byte : greatest) total += byte;
    return total;
  }
};

template <size_t Bytes>
struct BelowGreatest {
  static constexpr Greatest<Bytes> reducer{};
  STRIDEWISE_FN float operator()(float total, float x) const { return total - x; }
};

template <size_t Bytes>
void check_state_of() {
  CAPTURE(Bytes);
  constexpr int length = 1 << 14;
  constexpr double total = 100 * Bytes + Bytes * (Bytes - 1) / 2;  // NOLINT(bugprone-integer-division): it is even
  for (const int place : {0, 5001, length - 1}) {
    std::vector<float> values(length, 1);
    values[place] = 100;
    const array<float> x(values);
    const array<float> result(scalar());
    const array<float> y(x.shape());
    runner run;
    run.reduce(Greatest<Bytes>{}, sw::all_axes, result.view(), x.in());
    run.rowwise(BelowGreatest<Bytes>{}, sw::all_axes, y.view(), x.in());
    CHECK(run.kernels == std::set<std::string>{"packed in clusters", "rows in clusters"});
    check_equal(result.doubles(), {total});
    std::vector<double> expected(length, total - 1);
    expected[place] = total - 100;
    check_equal(y.doubles(), expected);
  }
}

}  // namespace

TEST_CASE("states of 1 to 7 bytes") {
  check_state_of<1>();
  check_state_of<2>();
  check_state_of<3>();
  check_state_of<5>();
  check_state_of<6>();
  check_state_of<7>();
}

#ifndef __CUDACC__  // launch_test has a real green context
TEST_CASE("a part of a GPU gets the clusters that fit it") {
  for (const unsigned largest : {1, 2, 4}) {
    const unsigned usual = std::exchange(simulator::largest_cluster, largest);
    check_state_of<3>();
    simulator::largest_cluster = usual;
  }
}
#endif
