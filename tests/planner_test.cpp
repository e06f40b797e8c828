// The planner on sizes that no test could allocate, and the overlap check against brute force.
#include <stridewise/gradients.cuh>
#include <stridewise/ops/norms.cuh>
#include <stridewise/ops/softmax.cuh>

#include "../examples/functors.cuh"
#include "support/reduction.cuh"

using namespace test;
using sw::detail::overlap;

namespace {

/// An address that is never followed.
template <class T>
T* somewhere(int which) {
  return reinterpret_cast<T*>((uintptr_t{1} + which) << 58);  // NOLINT(performance-no-int-to-ptr)
}

template <class T>
sw::view<T> unallocated(int which, const layout& place) {
  return {somewhere<T>(which) + place.shift, place.shape, place.strides};
}

template <class A, class B>
overlap overlap_of(const sw::view<A>& a, const sw::view<B>& b) {
  return sw::detail::find_overlap(reinterpret_cast<char*>(a.data()), layout_of(a), reinterpret_cast<char*>(b.data()),
                                  layout_of(b));
}

template <class T>
std::set<uintptr_t> bytes_of(const sw::view<T>& view) {
  std::set<uintptr_t> bytes;
  for (const int64_t offset : offsets_of(view.shape(), view.strides())) {
    for (size_t byte = 0; byte < sizeof(T); ++byte)
      bytes.insert(reinterpret_cast<uintptr_t>(view.data() + offset) + byte);
  }
  return bytes;
}

template <class T>
sw::view<T> any_strides(dice& roll) {
  sw::dims shape;
  sw::dims strides;
  for (int64_t rank = roll.below(4); rank > 0; --rank) {
    shape.push_back(1 + roll.below(6));
    strides.push_back(roll.below(61) - 30);
  }
  return {somewhere<T>(0) + roll.below(30), shape, strides};
}

sw::dims huge_shape(dice& roll) {
  sw::dims shape = roll.shape();
  if (shape.size() > 0)
    shape[static_cast<int>(roll.below(shape.size()))] = (int64_t{1} << roll.below(33)) + roll.pick({0, 0, 1, 24});
  return shape;
}

void check_launchable(const sw::explanation& plan) {
  REQUIRE(!plan.launches.empty());
  for (const sw::explained_launch& launch : plan.launches) {
    CHECK((launch.grid >= 1 && launch.grid <= 0x7fffffff));
    const bool holds_rows = launch.kernel == "rows";
    const int most_threads = holds_rows ? 512 : launch.kernel == "tiled" && launch.reduced_axes.size() > 0 ? 384 : 256;
    CHECK((launch.threads % 32 == 0 && launch.threads >= 32 && launch.threads <= most_threads));
    CHECK(launch.shared_bytes <= (holds_rows ? 113 : 48) << 10);
  }
}

/// The turns of shared memory's banks for the first warp's first y = a + b, by the kernel's own numbering.
size_t turns_to_add(const tuning& tune, const sw::view<__half>& b) {
  using namespace sw::detail;
  const auto y = unallocated<__half>(1, b.shape());
  const auto a = unallocated<__half>(2, b.shape());
  call_operands operands;
  describe_call(operands, each_output(y), a, b);
  const problem p = simplify(operands, broadcast(operands));
  call_facts facts;
  for (const bool is_output : {true, false, false}) facts.add_array(sizeof(__half), is_output);
  const map_plan plan = plan_map(p, {facts, tune, {}});
  REQUIRE(plan.kernel == kernel_kind::tiled);

  const auto made = make_tiled_map_params(p, plan);
  records_of<tiled_map_params, 3> records;
  std::memcpy(&records, made.records.begin(), sizeof records);
  std::set<int> words[3][32];
  size_t turns[3] = {};
  for (uint32_t thread = 0; thread < 32; ++thread) {
    offsets<3, int32_t> at{};
    made.params.items.locate(records, thread, 0, at);
    for (int k = 0; k < 3; ++k) {
      std::set<int>& bank = words[k][at[k] / 4 % 32];
      bank.insert(at[k] / 4);
      turns[k] = std::max(turns[k], bank.size());
    }
  }
  return turns[0] + turns[1] + turns[2];
}

}  // namespace

TEST_CASE_TEMPLATE("division by multiplying is exact", UInt, uint32_t, uint64_t) {
  constexpr UInt top = std::numeric_limits<UInt>::max() / 2;
  std::mt19937_64 engine(1);  // NOLINT(bugprone-random-generator-seed): property tests are seeded
  for (int i = 0; i < 20000; ++i) {
    const UInt value = std::max<UInt>((static_cast<UInt>(engine()) & top) >> engine() % (8 * sizeof(UInt)), 1);
    const auto by = sw::detail::divisor<UInt>::of(value);
    for (const UInt n : {UInt{0}, value - 1, value, top, top / value * value - 1}) REQUIRE(by.divide(n) == n / value);
  }
}

TEST_CASE("overlap of any strides and element sizes") {
  dice roll(1);
  int shared = 0;
  for (int i = 0; i < 10000; ++i) {
    const auto a = any_strides<float>(roll);
    const auto b = any_strides<int16_t>(roll);
    std::set<uintptr_t> bytes = bytes_of(a);
    const size_t own = bytes.size();
    if (sw::detail::elements_are_distinct(layout_of(a))) REQUIRE(own == a.size() * sizeof(float));
    std::set<uintptr_t> others = bytes_of(b);
    bytes.merge(others);  // leaves those that both have
    REQUIRE(overlap_of(a, b) == (others.empty() ? overlap::no : overlap::yes));
    shared += others.empty() ? 0 : 1;
  }
  CHECK((shared > 1000 && shared < 9000));
}

TEST_CASE("slices of one huge array are decided exactly") {
  dice roll(2);
  int shared = 0;
  for (int i = 0; i < 5000; ++i) {
    const sw::dims shape{1 + roll.below(3000), 1 + roll.below(3000), 1 + roll.below(9), 1 + roll.below(3000)};
    sw::view<float> parts[] = {unallocated<float>(0, shape), unallocated<float>(0, shape)};
    bool meet = true;
    for (int axis = 0; axis < shape.size(); ++axis) {
      std::vector<int> takers(shape[axis]);
      for (sw::view<float>& part : parts) {
        const int64_t start = roll.below(std::min(shape[axis], roll.pick<int64_t>({3, 3000})));
        const int64_t stop = shape[axis] - roll.below(shape[axis] - start) / 2;
        const int64_t step = roll.pick({1, 1, 2, 3, 4, 6, 97});
        for (int64_t at = start; at < stop; at += step) ++takers[at];
        part = part.slice(axis, start, stop, step);
        if (roll.one_in(3)) part = part.flip(axis);
      }
      meet = meet && std::count(takers.begin(), takers.end(), 2) > 0;
    }
    REQUIRE(sw::detail::elements_are_distinct(layout_of(parts[0])));
    REQUIRE(overlap_of(parts[0], parts[1].permute({2, 0, 3, 1})) == (meet ? overlap::yes : overlap::no));
    shared += meet ? 1 : 0;
  }
  CHECK((shared > 500 && shared < 4500));
}

TEST_CASE("a knapsack is given up on") {
  dice roll(3);
  const auto tangle = [&](int64_t shift) {
    sw::dims strides;
    while (strides.size() < 16) strides.push_back((int64_t{1} << 48) + roll.below(int64_t{1} << 46));
    return sw::view(somewhere<char>(0) + shift, std::vector<int>(16, 2), strides);
  };
  const auto a = tangle(0);
  CHECK(overlap_of(a, tangle(1)) == overlap::unknown);
}

TEST_CASE("every plan can be launched, and scratch stays small") {
  for (int seed = 0; seed < 4000; ++seed) {
    CAPTURE(seed);
    dice roll(seed);
    const sw::dims shape = huge_shape(roll);
    const auto x = unallocated<__half>(0, roll.place(shape));
    const auto partner = unallocated<float>(1, roll.place(roll.narrowed(shape)));
    check_launchable(sw::elementwise(sw::explain, Add{}, unallocated<__half>(2, roll.place(shape)), x, partner));

    if (const auto rank = static_cast<int64_t>(shape.size()); rank > 0) {
      check_launchable(sw::rowwise(sw::explain, sw::ops::rms_norm{}, sw::axes{roll.below(rank)},
                                   unallocated<__half>(2, roll.place(shape)), x, partner));
    }

    const layout results = roll.place(roll.narrowed(shape));
    const auto outputs = sw::reduced(sw::fuse(sw::moments, sw::argmax), unallocated<double>(2, results),
                                     unallocated<float>(3, results), unallocated<int64_t>(4, results));
    const sw::explanation plan = sw::elementwise(sw::explain, Square{}, outputs, x);
    check_launchable(plan);
    CHECK(static_cast<int64_t>(plan.scratch_bytes) < std::max<int64_t>(4 << 20, x.size() * 2 / 100));
  }
}

TEST_CASE("a reduction's plan depends on addresses only modulo 16") {
  for (int seed = 0; seed < 2000; ++seed) {
    CAPTURE(seed);
    dice roll(seed);
    const sw::dims shape{1 + roll.below(3), 3000 + roll.below(100000)};
    const layout wide = roll.place(shape);
    const layout narrow = roll.place(shape);
    const auto plan = [&](int64_t bytes) {
      const sw::view a(somewhere<float>(0) + wide.shift + bytes / 4, shape, wide.strides);
      return text(sw::reduce(sw::explain, sw::sum.of(Multiply{}), sw::axes{1}, unallocated<float>(2, {shape[0]}), a,
                             unallocated<__half>(1, narrow)));
    };
    REQUIRE(plan(0) == plan(16));
  }
}

TEST_CASE("a few long rows fill the GPU") {
  const auto plan =
      sw::reduce(sw::explain, sw::sum, sw::axes{1}, unallocated<float>(0, {3}), unallocated<float>(1, {3, 50000001}));
  CHECK(plan.launches[0].pack == 4);
  CHECK(plan.launches[0].grid > 1000);
}

TEST_CASE("a large transpose walks its tiles with few bank conflicts") {
  tuning unsearched;
  unsearched.tile.min_searched_elements = sw::detail::max_span;
  const auto b = unallocated<__half>(0, {64, 1 << 21}).permute({1, 0});
  CHECK(turns_to_add(unsearched, b) > 16);  // y and a have rows of 128 bytes, and a warp takes 8 of them
  CHECK(turns_to_add(tuning{}, b) <= 6);
}

TEST_CASE("a transpose with odd rows stays tiled, whatever its padding and the reducer's state") {
  dice roll(4);
  for (int i = 0; i < 300; ++i) {
    const sw::dims shape{101 + 2 * roll.below(2000), 1001 + 2 * roll.below(2000)};
    CAPTURE(shape);
    const auto a = unallocated<__half>(0, shape);
    const auto b = unallocated<__half>(1, {shape[1], shape[0]}).permute({1, 0});
    CHECK(sw::elementwise(sw::explain, Add{}, unallocated<float>(2, shape), a, b).launches[0].kernel == "tiled");
    const auto results = sw::outputs(unallocated<double>(2, {shape[1]}), unallocated<double>(3, {shape[1]}),
                                     unallocated<int64_t>(4, {shape[1]}));
    const auto large_state = sw::fuse(sw::moments, sw::argmax).of(Add{});
    CHECK(sw::reduce(sw::explain, large_state, sw::axes{0}, results, a, b).launches[0].kernel == "tiled");
  }
}

TEST_CASE("a transpose into odd rows stores long runs, though an input's must then be short") {
  const sw::dims shape{64, 2000001};
  const auto b = unallocated<__half>(0, {shape[1], shape[0]}).permute({1, 0});
  const auto plan =
      sw::elementwise(sw::explain, Add{}, unallocated<__half>(1, shape), unallocated<__half>(2, shape), b);
  CHECK(plan.launches[0].tile[1] >= 256);
}

TEST_CASE("a large sum over a middle axis pads its tiles, where the results' terms would share few banks") {
  const auto bytes_apart = [](int64_t results, int64_t terms) {
    const auto plan = sw::reduce(sw::explain, sw::sum, sw::axes{1}, unallocated<float>(0, {results, 2}),
                                 unallocated<__half>(1, {results, terms, 2}));
    constexpr int64_t states = 256 * sizeof(float);
    return (plan.launches[0].shared_bytes - states) / plan.launches[0].tile[0];
  };
  CHECK(bytes_apart(1 << 20, 64) == 256 + 16);
  CHECK(bytes_apart(1 << 22, 16) == 64 + 16);
  CHECK(bytes_apart(1 << 20, 63) == 252);
}

TEST_CASE("a long layer norm is not spread thinly, and does not gather its weight and bias for each row") {
  const auto plan = [](const auto& norm, int64_t length, auto... shared) {
    const sw::dims shape{4096, length};
    return sw::rowwise(sw::explain, norm, sw::axes{1}, unallocated<bfloat16>(0, shape), unallocated<bfloat16>(1, shape),
                       unallocated<bfloat16>(shared, {length})...)
        .launches[0];
  };
  const auto wide = plan(sw::ops::layer_norm{}, 20480, 2, 3);
  CHECK(wide.kernel == "rows");
  CHECK(wide.threads * wide.cluster == 256);
  CHECK(plan(sw::ops::layer_norm{}, 400000, 2, 3).kernel == "rows");
  CHECK(plan(sw::ops::layer_norm{}, 4097, 2, 3).kernel == "rows");
  CHECK(plan(sw::ops::layer_norm{}, 20481, 2, 3).kernel != "rows");
  CHECK(plan(sw::ops::rms_norm{}, 20481, 2).kernel == "rows");
}

TEST_CASE("few rows stay on the chip wherever many do") {
  const auto layer_norm = [](int64_t rows, int64_t length) {
    const auto weight = unallocated<float>(2, {length});
    return sw::rowwise(sw::explain, sw::ops::layer_norm{}, sw::axes{1}, unallocated<float>(0, {rows, length}),
                       unallocated<float>(1, {rows, length}), weight, weight);
  };
  for (const int64_t rows : {2, 8, 9, 256, 257}) {
    CAPTURE(rows);
    CHECK(layer_norm(rows, 8192).scratch_bytes == 0);  // on any GPU
    const sw::dims longest{rows, 229376};
    CHECK(sw::rowwise(sw::explain, sw::ops::softmax{}, sw::axes{1}, unallocated<float>(0, longest),
                      unallocated<float>(1, longest))
              .launches[0]
              .kernel == "rows");
  }
}

TEST_CASE("bands take each piece once, and the piece below it soon after") {
  dice roll(5);
  for (int i = 0; i < 300; ++i) {
    tuning tune;
    tune.map.band_pieces = 1 + roll.below(9);
    const int64_t row_length = 1 + roll.below(50);
    const int64_t rows = 2 + roll.below(5);
    const int64_t pieces = 1 + roll.below(3 * rows * row_length);
    const auto order = sw::detail::in_bands(pieces, row_length, rows, tune.map).order<uint32_t>();
    std::vector<int64_t> turn_of(pieces, -1);
    for (uint32_t turn = 0; turn < order.turns; ++turn) {
      if (order.piece(turn) < pieces) REQUIRE(std::exchange(turn_of[order.piece(turn)], turn) == -1);
    }
    REQUIRE(std::count(turn_of.begin(), turn_of.end(), -1) == 0);
    if (pieces > row_length) CHECK(turn_of[row_length] - turn_of[0] <= tune.map.band_pieces);
  }
}

TEST_CASE("short rows are tiled where that leaves threads and banks enough to do") {
  const auto kernel = [](const sw::dims& shape) {
    const auto x = unallocated<bfloat16>(0, shape);
    return sw::rowwise(sw::explain, sw::ops::softmax{}, sw::axes{1}, x, x).launches[0].kernel;
  };
  for (const int64_t length : {2, 3, 8, 10, 16, 21, 24, 56, 100, 255}) CHECK(kernel({1 << 22, length}) == "tiled rows");
  CHECK(kernel({64, 21, 512, 512}) == "tiled rows");
  CHECK(kernel({1 << 22, 64}) == "rows");
  CHECK(kernel({1 << 22, 257}) == "rows");
  CHECK(kernel({4096, 101}) == "rows");
}

TEST_CASE("a row in a tile is taken in packs only if each operand's are aligned") {
  const auto pack = [](int64_t length, int64_t weight_shift) {
    const auto x = unallocated<bfloat16>(0, {1 << 22, length});
    const auto weight = unallocated<bfloat16>(1, strided({length}, {1}, weight_shift));
    const auto launch = sw::rowwise(sw::explain, sw::ops::rms_norm{}, sw::axes{1}, x, x, weight).launches[0];
    REQUIRE(launch.kernel == "tiled rows");
    return launch.pack;
  };
  CHECK(pack(8, 0) == 4);
  CHECK(pack(12, 4) == 4);
  CHECK(pack(12, 2) == 1);
  CHECK(pack(10, 0) == 1);
}

TEST_CASE("the backward of a wide norm fills the GPU, with a row of states for each block") {
  for (const int64_t length : {1024, 4096, 5120, 8192, 12288, 16384}) {
    CAPTURE(length);
    using Norm = sw::ops::layer_norm;
    const auto whole = [&](int which) { return unallocated<bfloat16>(which, {8192, length}); };
    const auto row = [&](int which) { return unallocated<bfloat16>(which, {length}); };
    const auto state = unallocated<sw::state_of<Norm, bfloat16, bfloat16, bfloat16>>(0, {8192});
    const auto plan = sw::rowwise(sw::explain, sw::backward(Norm{}), sw::axes{1},
                                  sw::outputs(whole(1), sw::reduced(sw::sum, row(2)), sw::reduced(sw::sum, row(3))),
                                  whole(4), row(5), row(6), state, whole(7));
    const sw::explained_launch& rows = plan.launches[0];
    CHECK(rows.kernel == "rows and columns");
    CHECK((rows.grid >= 108 && rows.grid <= 128));
    CHECK(plan.launches[1].shape[0] == rows.grid);
    CHECK(plan.scratch_bytes <= 17 << 20);
  }
}

TEST_CASE("a tile spans a few more columns than a usual block has threads") {
  const auto plan = sw::reduce(sw::explain, sw::sum, sw::axes{0}, unallocated<float>(0, {300}),
                               unallocated<bfloat16>(1, {1 << 20, 300}));
  CHECK(plan.launches[0].tile[1] == 300);
  const auto of_pairs = sw::reduce(sw::explain, sw::sum, sw::axes{0, 2}, unallocated<float>(0, {300}),
                                   unallocated<bfloat16>(1, {1 << 20, 300, 2}));
  CHECK(of_pairs.launches[0].tile[1] == 300);
}

TEST_CASE("explain shows the merged shape, the kernel and the grid") {
  const auto x = unallocated<float>(0, {8, 16, 1, 64});
  const auto y = unallocated<float>(1, x.shape());
  CHECK(text(sw::elementwise(sw::explain, Add{}, y, x, unallocated<float>(2, {64}))) ==
        "packed: shape [128, 64], packs of 4, 8 x 256 threads\n");
  CHECK(
      text(sw::elementwise(sw::explain, Square{}, y.permute({3, 2, 0, 1}).flip(0), x.permute({3, 2, 0, 1}).flip(0))) ==
      "packed: shape [8192], packs of 4, 8 x 256 threads\n");
  CHECK(text(sw::reduce(sw::explain, sw::sum, sw::axes{3}, unallocated<float>(1, {8, 16, 1}), x)) ==
        "packed: shape [128, 64], reducing [1], packs of 4, 4 x 128 threads\n");
}

TEST_CASE("a norm's backward takes one pass over its rows, however its parameters are broadcast") {
  using Norm = sw::ops::layer_norm;
  const auto kernels = [](const layout& place, const sw::dims& along, const sw::dims& weight, const sw::dims& bias) {
    const auto at = [](int which, const layout& own) { return unallocated<bfloat16>(which, own); };
    const auto state =
        unallocated<sw::state_of<Norm, bfloat16, bfloat16, bfloat16>>(0, reduction(place.shape, along).kept);
    const auto outputs =
        sw::outputs(at(1, place), sw::reduced(sw::sum, at(2, weight)), sw::reduced(sw::sum, at(3, bias)));
    std::string all;
    for (const auto& launch : sw::rowwise(sw::explain, sw::backward(Norm{}), sw::axes(along), outputs, at(4, place),
                                          at(5, weight), at(6, bias), state, at(7, place))
                                  .launches)
      all += launch.kernel + ';';
    return all;
  };
  CHECK(kernels({6, 2000, 1536}, {2}, {6, 1, 1536}, {6, 1, 1536}) == "rows and columns;merge;");
  CHECK(kernels({6, 2000, 1536}, {2}, {6, 1, 1536}, {1536}) == "rows and columns;merge;merge;");
  CHECK(kernels({5000, 12, 64}, {2}, {12, 64}, {12, 1}) == "rows and columns;merge;merge;");
  CHECK(kernels({90000, 8, 24}, {2}, {90000, 1, 24}, {90000, 1, 24}) == "tiled groups;");
  CHECK(kernels({32, 192, 3136}, {1}, {192, 1}, {192, 1}) == "tiled groups;merge;merge;");
  CHECK(kernels({900001, 40}, {1}, {40}, {900001, 1}) == "tiled groups;merge;");
  CHECK(kernels({20, 16, 6, 3136}, {2, 3}, {16, 6, 1}, {16, 6, 1}) == "rows;merge;");
  CHECK(kernels({20, 96, 3137}, {2}, {96, 1}, {20, 96, 1}) == "rows;merge;merge;");
  const layout channels_last = strided({20, 16, 6, 3136}, {96 * 3136, 6, 1, 96}, 0);
  CHECK(kernels(channels_last, {2, 3}, {16, 6, 1}, {16, 6, 1}) == "strips;merge;strips;merge;");
}

TEST_CASE("explain says why a call misses the fastest kernels, and is silent otherwise") {
  const auto at = [](int which, const layout& place) { return unallocated<bfloat16>(which, place); };
  const auto advice = [](const sw::explanation& plan) {
    return std::accumulate(plan.advice.begin(), plan.advice.end(), std::string());
  };
  const auto says = [&](const sw::explanation& plan, const char* words) {
    CHECK_MESSAGE(advice(plan).find(words) != std::string::npos, advice(plan), " lacks: ", words);
    CHECK(text(plan).find("advice: " + plan.advice.at(0)) != std::string::npos);
  };
  const auto add = [&](const layout& place, const layout& other) {
    return sw::elementwise(sw::explain, Add{}, at(0, place), at(1, place), at(2, other));
  };
  CHECK(advice(add({512, 512}, {512})) == "");
  says(add({512, 512}, strided({512, 512}, {1, 512}, 0)), "input 1 (shape [512, 512]) has a stride of 512");
  says(add({512, 512}, strided({512}, {1}, 1)), "input 1 (shape [512]) is misaligned");
  says(add({512, 509}, {509}), "509 elements after merging; pad it to a multiple of 8");
  says(add({2, 2, 2, 2, 2, 2, 8}, {2, 1, 2, 1, 2, 1, 8}), "6 axes");

  const auto norm = [&](const layout& place, int axis, const layout& weight) {
    return sw::rowwise(sw::explain, sw::ops::layer_norm{}, sw::axes{axis}, at(0, place), at(1, place), at(2, weight),
                       at(3, weight));
  };
  CHECK(advice(norm({4096, 4096}, 1, {4096})) == "");
  says(norm({4096, 4096}, 0, {4096, 1}), "more than once, because they are not innermost");
  says(norm({96, 4096}, 0, {96, 1}), "through tiles by the element, because they are not innermost");
  const auto groups = at(0, {8, 999, 32, 10});
  says(sw::rowwise(sw::explain, sw::ops::layer_norm{}, sw::axes{1, 3}, groups, groups, at(1, {1}), at(2, {1})),
       "runs of only 10 elements");
  says(norm({64, 1 << 21}, 1, {1}), "2097152 elements do not fit");
  says(norm({4096, 1025}, 1, {1025}), "input 1 (shape [1025]) is read by the element");
  says(norm({4096, 8193}, 1, {8193}), "pad the rows to a multiple of 8");
  says(norm(strided({4096, 4096}, {8192, 2}, 0), 1, {4096}), "give the outputs' rows a unit stride");
}
