// sw::random_bits in each verb, and dropout, against Philox as its paper gives it.
#ifdef __CUDACC__
#include <curand_kernel.h>  // first, which makes its Philox one for the device alone
#endif

#include <array>
#include <stridewise/gradients.cuh>
#include <stridewise/ops/dropout.cuh>

#include "../examples/functors.cuh"
#include "support/reduction.cuh"

using namespace test;

namespace {

uint32_t philox(uint64_t seed, uint64_t offset, uint64_t position) {
  constexpr uint64_t low = 0xffffffff;
  std::array<uint64_t, 4> x{position / 4 & low, position / 4 >> 32, offset & low, offset >> 32};
  for (uint64_t round = 0; round < 10; ++round) {
    const uint64_t first = x[0] * 0xD2511F53;
    const uint64_t second = x[2] * 0xCD9E8D57;
    x = {(second >> 32 ^ x[1] ^ (seed + round * 0x9E3779B9)) & low, second & low,
         (first >> 32 ^ x[3] ^ ((seed >> 32) + round * 0xBB67AE85)) & low, first & low};
  }
  return static_cast<uint32_t>(x[position % 4]);
}

std::vector<double> sequence(uint64_t seed, uint64_t offset, int64_t count, uint64_t first = 0) {
  std::vector<double> numbers(count);
  for (int64_t i = 0; i < count; ++i) numbers[i] = philox(seed, offset, first + i);
  return numbers;
}

constexpr uint64_t wide_seed = 0x0123456789abcdef;
constexpr uint64_t wide_offset = 0xfedcba9876543210;

struct AboveTheLeast {
  static constexpr auto reducer = sw::min;
  STRIDEWISE_FN uint32_t term(float /*x*/, uint32_t bits) const { return bits; }
  STRIDEWISE_FN auto operator()(uint32_t least, float /*x*/, uint32_t bits) const {
    return cuda::std::tuple{bits - least, bits};
  }
};

#ifdef __CUDACC__
__global__ void draw_with_curand(uint32_t* numbers, int count) {
  curandStatePhilox4_32_10_t state;
  curand_init(wide_seed, wide_offset, 0, &state);
  for (int i = 0; i < count; ++i) numbers[i] = curand(&state);
}
#endif

}  // namespace

TEST_CASE("the sequence is Philox4x32-10") {
  const array<uint32_t> y(layout{10000});
  elementwise(Identity{}, y.view(), sw::random_bits(20111115, 0));
  CHECK(y.values().back() == 1955073260);  // what C++26 requires of std::philox4x32

  elementwise(Identity{}, y.view(), sw::random_bits(wide_seed, wide_offset));
  check_equal(y.doubles(), sequence(wide_seed, wide_offset, 10000));
}

#ifdef __CUDACC__
TEST_CASE("the sequence is cuRAND's" * doctest::test_suite("not_on_the_host")) {
  const array<uint32_t> ours(layout{10000});
  const array<uint32_t> theirs(ours.shape());
  elementwise(Identity{}, ours.view(), sw::random_bits(wide_seed, wide_offset));
  draw_with_curand<<<1, 1>>>(theirs.view().data(), 10000);
  CHECK(theirs.values() == ours.values());
}
#endif

TEST_CASE("dropout and its gradient drop the same elements, on any layout") {
  const auto kernels = for_seeds(120, [](dice& roll, runner& run) {
    const sw::dims shape = roll.shape();
    const int64_t offset = roll.below(100) - 50;
    auto values = roll.whole_numbers(shape, 1, 9);
    const array<bfloat16> x(roll.place(shape), converted<bfloat16>(values));
    const array<bfloat16> y(roll.place(shape));
    const array<bfloat16> dx(roll.place(shape));
    const array<uint64_t> seed_in_memory(scalar(), {wide_seed});
    const array<int64_t> offset_in_memory(scalar(), {offset});
    const sw::ops::dropout drop{0.75};
    run.elementwise(drop, y.view(), x.in(), sw::random_bits(wide_seed, offset));
    run.elementwise(sw::backward(drop), dx.view(), x.in(),
                    sw::random_bits(seed_in_memory.in(), offset_in_memory.view()), x.in());

    const auto bits = sequence(wide_seed, offset, size_of(shape));
    for (size_t i = 0; i < values.size(); ++i) values[i] *= bits[i] < 0.75 * 0x1p32 ? 0 : 4;
    check_equal(y.doubles(), values);
    check_equal(dx.doubles(), values);
  });
  CHECK(kernels == map_kernels());
}

TEST_CASE("dropout of nothing, and of everything") {
  const array<bfloat16> x(converted<bfloat16>(std::vector<double>(1000, 3)));
  const array<bfloat16> y(x.shape());
  for (const double p : {0, 1}) {
    elementwise(sw::ops::dropout{p}, y.view(), x.in(), sw::random_bits(1, 2));
    check_equal(y.doubles(), std::vector<double>(1000, 3 * (1 - p)));
  }
}

TEST_CASE("dropout refuses what is no probability") {
  sw::ops::dropout drop;
  for (const double p : {-0.5, 1.5, std::nan("")}) {
    CHECK_REFUSED(sw::ops::dropout{p}, "expected a probability");
    CHECK_REFUSED(drop.p = p, "expected a probability");
  }
}

TEST_CASE("a row's terms, its map and its per-row result see the same bits, in one pass or two") {
  const auto kernels = for_seeds(120, [](dice& roll, runner& run) {
    const reduction r(roll, true);
    const array<float> x(roll.place(r.shape));
    const array<uint32_t> y(roll.one_in(2) ? roll.place(r.shape) : strided(r.shape, c_strides(r.shape), roll.below(3)));
    const array<uint32_t> firsts(roll.place(r.out_shape));
    run.rowwise(AboveTheLeast{}, r.axes, sw::outputs(y.view(), sw::per_row(firsts.view())), x.in(),
                sw::random_bits(5, 6));

    auto bits = sequence(5, 6, size_of(r.shape));
    check_equal(firsts.doubles(), r.expected(bits, [](const terms& row) { return row[0]; }));
    const auto least = r.expected(bits, min_of);
    const auto row_at = sources_of(r.kept, r.shape);
    for (size_t i = 0; i < bits.size(); ++i) bits[i] -= least[row_at[i]];
    check_equal(y.doubles(), bits);
  });
  for (const char* const kernel : {"rows", "packed", "strips", "tiled", "general"}) CHECK(kernels.count(kernel) == 1);
}

TEST_CASE("with a key for each row, a row's bits are those that it would have alone") {
  for_seeds(150, [](dice& roll, runner& run) {
    const reduction r(roll, true);
    const layout place = roll.place(r.kept);
    const auto numbers = roll.whole_numbers(r.kept, 0, 1000);
    const array<int64_t> seeds(place, converted<int64_t>(numbers));
    const array<uint64_t> offsets(place, converted<uint64_t>(numbers));
    const bool has_offsets = roll.one_in(2);
    const auto key = has_offsets ? sw::random_bits(seeds.in(), offsets.in()) : sw::random_bits(seeds.in(), 6);
    const array<uint32_t> y(roll.one_in(2) ? layout(r.shape) : roll.place(r.shape));
    const auto check = [&](bool is_above_least) {
      const auto rows = gather_terms(y.doubles(), r.shape, r.kept);
      for (size_t row = 0; row < rows.size(); ++row) {
        const auto seed = static_cast<uint64_t>(numbers[row]);
        auto bits = sequence(seed, has_offsets ? seed : 6, static_cast<int64_t>(rows[row].size()));
        const double least = is_above_least ? min_of(bits) : 0;
        for (double& each : bits) each -= least;
        check_equal(rows[row], bits);
      }
    };
    run.elementwise(Identity{}, y.view(), key);
    check(false);
    const array<float> x(roll.place(r.shape), std::vector<float>(size_of(r.shape), 0));
    const array<uint32_t> firsts(r.out_shape);
    run.rowwise(AboveTheLeast{}, r.axes, sw::outputs(y.view(), sw::per_row(firsts.view())), x.in(), key);
    check(true);
  });
}

TEST_CASE("each member of a list has bits of its own") {
  const array<double> first(layout{1001});
  const array<double> second(strided({7, 9}, {1, 7}));
  elementwise(Identity{}, sw::list{first.view(), second.view()}, sw::cast<double>(sw::random_bits(5, 6)));
  check_equal(first.doubles(), sequence(5, 6, 1001));
  check_equal(second.doubles(), sequence(5, 6, 63, uint64_t{1} << 40));
}

TEST_CASE("a bad seed or offset is named") {
  const array<uint64_t> memory(layout{4});
  const sw::view y(reinterpret_cast<uint32_t*>(memory.view().data()), {8});
  const array<uint32_t> rows(layout{3, 8});
  CHECK_REFUSED(elementwise(Identity{}, rows.view(), sw::random_bits(memory.in(), 0)), "keys of shape [4]", "[3, 8]");
  CHECK_REFUSED(elementwise(Identity{}, y.slice(0, 4, 8), sw::random_bits(memory.in(), 0)), "output 0", "of input 0");
  CHECK_REFUSED(sw::random_bits(memory.in(), memory.in().flip(0)), "the same strides");
  CHECK_REFUSED(sw::random_bits(0, sw::view<int64_t>(nullptr, {})), "the offset", "null");
  CHECK_REFUSED(elementwise(Identity{}, y, sw::random_bits(0, memory.in().slice(0, 3, 4))), "output 0", "of input 0");
  if (on_gpu) {
    const int64_t on_host = 1;
    CHECK_REFUSED(elementwise(Identity{}, y, sw::random_bits(sw::view(&on_host, {}), 0)), "input 0", "host memory");
  }
  CHECK(memory.is_untouched());
}
