// Elementwise calls on random layouts, against loops over C-order vectors.
#include "../examples/functors.cuh"
#include "support/random.cuh"

using namespace test;

namespace {

struct Seven {
  STRIDEWISE_FN int operator()() const { return 7; }
};

struct MultiplyAdd {
  template <class T>
  STRIDEWISE_FN T operator()(T a, T b, T c) const {
    return a * b + c;
  }
};

struct SumAndPlace {
  STRIDEWISE_FN auto operator()(float x, float scale, int64_t first, int64_t last) const {
    return cuda::std::tuple{x * scale, 10000 * first + last};
  }
};

struct Rgb {
  Rgb() = delete;
  unsigned char red, green, blue;
};

struct alignas(32) Wide {
  double parts[4];
};

struct Widen {
  STRIDEWISE_FN Wide operator()(Rgb c) const { return {{1.0 * c.red, 1.0 * c.green, 1.0 * c.blue, -1.0}}; }
};

struct Matrix {
  float cells[9];
};

struct AddCorner {
  STRIDEWISE_FN float operator()(const Matrix& m, float x) const { return m.cells[0] + m.cells[8] + x; }
};

struct SwapChannels {
  STRIDEWISE_FN Rgb operator()(Rgb c) const { return {c.blue, c.green, c.red}; }
};

template <class Out, class A, class B, class F>
void check_sums(int seeds, F f) {
  const auto kernels = for_seeds(seeds, [&](dice& roll, runner& run) {
    const sw::dims shape = roll.shape();
    const sw::dims b_shape = roll.one_in(2) ? shape : roll.narrowed(shape);
    const auto a_values = roll.whole_numbers(shape, 0, 100);
    const auto b_values = roll.whole_numbers(b_shape, 0, 100);
    const array<A> a(roll.place(shape), converted<A>(a_values));
    const array<B> b(roll.place(b_shape), converted<B>(b_values));
    const array<Out> y(roll.place(shape));
    run.elementwise(f, y.view(), a.in(), b.in());

    std::vector<double> expected = a_values;
    const auto sources = sources_of(b_shape, shape);
    for (size_t i = 0; i < expected.size(); ++i) expected[i] += b_values[sources[i]];
    check_equal(y.doubles(), expected);
  });
  CHECK(kernels == map_kernels());
}

}  // namespace

TEST_CASE("two inputs of any layout, at each element size and at mixed ones") {
  check_sums<uint8_t, uint8_t, uint8_t>(200, Add{});
  check_sums<bfloat16, bfloat16, bfloat16>(300, Add{});
  check_sums<float, float, bfloat16>(200, Add{});
  check_sums<__half, double, float>(150, Add{});
}

TEST_CASE("three broadcast inputs, in place over the first") {
  const auto kernels = for_seeds(200, [](dice& roll, runner& run) {
    const sw::dims shape = roll.shape();
    const sw::dims scale_shape = roll.narrowed(shape);
    const sw::dims shift_shape = roll.narrowed(shape);
    std::vector<double> expected = roll.whole_numbers(shape, -40, 40);
    const auto scales = roll.whole_numbers(scale_shape, -9, 9);
    const auto shifts = roll.whole_numbers(shift_shape, -99, 99);
    const array<__half> x(roll.place(shape), converted<__half>(expected));
    const array<float> scale(roll.place(scale_shape), converted<float>(scales));
    const array<__half> shift(roll.place(shift_shape), converted<__half>(shifts));
    run.elementwise(MultiplyAdd{}, x.view(), x.in(), scale.in(), shift.in().broadcast_to(shape));

    const auto scale_at = sources_of(scale_shape, shape);
    const auto shift_at = sources_of(shift_shape, shape);
    for (size_t i = 0; i < expected.size(); ++i) expected[i] = expected[i] * scales[scale_at[i]] + shifts[shift_at[i]];
    check_equal(x.doubles(), expected);
  });
  CHECK(kernels == map_kernels());
}

TEST_CASE("two outputs with layouts of their own, from a scalar and indices") {
  const auto kernels = for_seeds(200, [](dice& roll, runner& run) {
    const sw::dims shape = roll.shape();
    if (shape.size() == 0) return;
    std::vector<double> scaled = roll.whole_numbers(shape, -50, 50);
    const array<float> x(roll.place(shape), converted<float>(scaled));
    const array<bfloat16> y(roll.place(shape));
    const array<int32_t> places(roll.place(shape));
    run.elementwise(SumAndPlace{}, sw::outputs(y.view(), places.view()), x.in(), 2.0, sw::index(0), sw::index(-1));

    std::vector<double> expected_places;
    for (int64_t i = 0; i < size_of(shape); ++i) {
      scaled[i] *= 2;
      const int64_t first = i / c_strides(shape)[0];
      expected_places.push_back(static_cast<double>(10000 * first + i % shape[shape.size() - 1]));
    }
    check_equal(y.doubles(), scaled);
    check_equal(places.doubles(), expected_places);
  });
  CHECK(kernels == map_kernels());
}

TEST_CASE("structs of 3 and of 32 bytes") {
  for_seeds(100, [](dice& roll, runner& run) {
    const sw::dims shape = roll.shape(2000);
    std::vector<Rgb> colours;
    std::vector<double> expected;
    for (int64_t i = 0; i < size_of(shape); ++i) {
      const auto byte = [&] { return static_cast<unsigned char>(roll.below(256)); };
      colours.push_back({byte(), byte(), byte()});
      expected.insert(expected.end(), {1.0 * colours[i].blue, 1.0 * colours[i].green, 1.0 * colours[i].red, -1.0});
    }
    const array<Rgb> x(roll.place(shape), colours);
    const array<Rgb> swapped(roll.place(shape));
    const array<Wide> y(roll.place(shape));
    run.elementwise(SwapChannels{}, swapped.view(), x.in());
    run.elementwise(Widen{}, y.view(), swapped.in());

    std::vector<double> actual;
    for (const Wide& wide : y.values()) actual.insert(actual.end(), wide.parts, wide.parts + 4);
    CHECK(swapped.values().size() == colours.size());
    check_equal(actual, expected);
  });
}

TEST_CASE("a struct larger than a chunk, reversed") {
  const auto kernels = for_seeds(40, [](dice& roll, runner& run) {
    const int64_t size = 1 + roll.below(2000);
    std::vector<double> expected = roll.whole_numbers({size}, 0, 99);
    const array<float> x(converted<float>(expected));
    std::vector<Matrix> matrices(size);
    for (int64_t i = 0; i < size; ++i) {
      std::fill_n(matrices[i].cells, 9, static_cast<float>(i));
      expected[i] += static_cast<double>(2 * i);
    }
    const array<Matrix> reversed(strided({size}, {-1}, roll.below(4)), matrices);
    run.elementwise(AddCorner{}, x.view(), reversed.in(), x.in());
    check_equal(x.doubles(), expected);
  });
  CHECK(kernels.count("tiled") == 1);
}

TEST_CASE("layouts that users bring, with the default tuning") {
  const auto check = [](const layout& out, const layout& a_place, const layout& b_place, const char* kernel) {
    CAPTURE(out.shape);
    dice roll(1);
    std::vector<double> expected = roll.whole_numbers(out.shape, 0, 100);
    const array<bfloat16> a(a_place, converted<bfloat16>(expected));
    const array<bfloat16> b(b_place, converted<bfloat16>(roll.whole_numbers(b_place.shape, 0, 100)));
    const array<bfloat16> y(out);
    runner run;
    run.elementwise(Add{}, y.view(), a.in(), b.in());
    const auto sources = sources_of(b.shape(), out.shape);
    const auto b_values = b.doubles();
    for (size_t i = 0; i < expected.size(); ++i) expected[i] += b_values[sources[i]];
    check_equal(y.doubles(), expected);
    CHECK(run.kernels == std::set<std::string>{kernel});
  };
  check({100003}, {100003}, {100003}, "packed");
  check({100000}, strided({100000}, {1}, 1), strided({100000}, {1}, 3), "tiled");
  check({100, 769}, {100, 769}, {769}, "tiled");
  check({300, 256}, strided({300, 256}, {512, 1}), {300, 1}, "packed");
  check({300, 256}, {300, 256}, strided({300, 256}, {1, 300}), "tiled");
  check({3, 30000}, strided({3, 30000}, {1, 3}), {3, 1}, "tiled");
  check({30000, 3}, strided({30000, 3}, {1, 30000}), {3}, "tiled");
  check({70000}, strided({70000}, {-1}), {70000}, "tiled");
  check({70000}, strided({70000}, {2}), {70000}, "general");
  check({2, 3, 4, 5}, {2, 3, 4, 5}, strided({2, 3, 4, 5}, {60, 1, 15, 3}), "general");
  check(scalar(), scalar(), scalar(), "general");
  const sw::dims twos{2, 2, 2, 2, 2, 2, 2, 2, 2, 2, 2, 2, 2, 2, 2, 2};
  check(twos, twos, strided(twos, {1, 2, 4, 8, 16, 32, 64, 128, 256, 512, 1024, 2048, 4096, 8192, 16384, 32768}),
        "general");
}

TEST_CASE("the two halves of one matrix, as input and output") {
  const array<float> matrix({2, 4}, {1, 2, 0, 0, 3, 4, 0, 0});
  elementwise(Square{}, matrix.view().slice(1, 2, 4), matrix.in().slice(1, 0, 2));
  check_equal(matrix.doubles(), {1, 2, 1, 4, 3, 4, 9, 16});
}

TEST_CASE("an empty call launches nothing, and the next call works") {
  for (const sw::dims& shape : {sw::dims{0, 128}, sw::dims{4, 0}}) {
    const sw::view<float> nothing(nullptr, shape);
    CHECK(sw::elementwise(sw::explain, Square{}, nothing, sw::view<const float>(nothing)).launches.empty());
    elementwise(Square{}, nothing, sw::view<const float>(nothing));
  }
  const array<float> x(scalar(), {3});
  elementwise(Square{}, x.view(), x.in());
  check_equal(x.doubles(), {9});
}

TEST_CASE("a functor with no inputs fills") {
  const array<int16_t> y(strided({5, 3}, {1, 7}, 1));
  elementwise(Seven{}, y.view());
  check_equal(y.doubles(), std::vector<double>(15, 7));
}
