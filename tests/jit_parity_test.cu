// The verbs compiled at run time, against the same ones compiled ahead of time.
#include "support/parity.cuh"

using namespace test;
using sw::dtype;
using sw::detail::verb;

// Of a sum of two products, each compiler may fuse another one, so the functor says which.
// clang-format off
SHARED_SOURCE(
  struct Affine {
    float shift = 0.25F;
    template <class T>
    STRIDEWISE_FN T operator()(T x, bool flips, T w, T scale, sw::detail::int64_t i) const {
      return sw::fma(flips ? -x : x, sw::exp(w / scale), shift * static_cast<T>(i));
    }
  };

  struct Times {
    STRIDEWISE_FN float operator()(float x, float by) const { return x * by; }
  };

  struct Scale {
    static constexpr auto reducer = sw::mean;
    float eps = 0.5F;
    template <class T>
    STRIDEWISE_FN auto operator()(T mean, T x) const { return cuda::std::tuple<T, T>(x / (mean + eps), mean); }
  };
)
// clang-format on

namespace {
  template <class Tuning>
  void run_late(const sw::context& where, const Tuning& tune, verb kind, const jit::functor& f, const sw::axes& along,
                const jit::operands& outputs, const jit::operands& inputs) {
    sw::detail::run_untyped(where, {kind, text_of(f), along, outputs, inputs, Tuning::is_compact}, tune);
  }

}  // namespace

TEST_CASE("an elementwise call is the same, with members, scalars and an index") {
  const jit::functor affine = compiled(source, "Affine");
  std::set<std::string> kernels;
  for (int seed = 0; seed < 60; ++seed) {
    CAPTURE(seed);
    dice roll(seed);
    const tuning tune = roll.small_tuning();
    const sw::dims shape = roll.shape();
    if (shape.size() == 0) continue;
    const layout place = roll.place(shape);
    const any_array x(roll, dtype::bfloat16, roll.place(shape));
    sw::dims of_w = roll.narrowed(shape);
    if (of_w.size() == 0) of_w.push_back(1);  // only the run-time compiler can know of rank 0, and gives it other packs
    const any_array w(roll, dtype::float32, roll.place(of_w));
    const bool flips = roll.one_in(2);
    const double scale = 5.0 + seed;
    const auto ahead = [&](const auto& where, const output_list& y) {
      return sw::detail::run_elementwise(where, tune, Affine{}, y[0].view().as<float>(), x.view().as<bfloat16>(), flips,
                                         w.view().as<float>(), scale, sw::index(-1));
    };
    const auto late = [&](const sw::context& where, const output_list& y) {
      run_late(where, tune, verb::elementwise, affine, {}, {y[0].view()},
               {x.view(), flips, w.view(), scale, sw::index(-1)});
    };
    note_kernels(kernels, ahead(sw::explain,
                                check_parity([&] { return output_list{{roll, dtype::float32, place}}; }, ahead, late)));
  }
  CHECK(kernels == map_kernels());
}

TEST_CASE("an input of rank 0 acts as its number does, in each kernel of a map") {
  const jit::functor times = compiled(source, "Times");
  const array<float> by(scalar(), {3});
  const array<int32_t> ids(std::vector<int32_t>{2, 0, 1});
  for (int seed = 0; seed < 24; ++seed) {
    CAPTURE(seed);
    dice roll(seed);
    const tuning tune = roll.small_tuning();
    const sw::dims shape{3, 32, 64};
    const auto place = [&](const sw::dims& own) { return seed < 4 ? layout(own) : roll.place(own); };
    const any_array x(roll, dtype::bfloat16, place(shape));
    const layout of_y = place(shape);
    const layout of_scales = place(seed % 4 == 2 ? sw::dims{3, 32, 2} : sw::dims{3, 1, 64});
    const auto bits_with = [&](const jit::operand& factor) {
      const array<uint8_t> y(of_y);
      const array<uint8_t> scales(of_scales);
      const jit::operand outputs[] = {y.view(), sw::scattered(y.view(), 0, sw::unique(ids.in()))};
      const auto run = [&](const jit::operand& output) {
        run_late(cudaStream_t{}, tune, verb::elementwise, times, {}, {output}, {x.view(), factor});
      };
      if (seed % 4 < 2) run(outputs[seed % 4]);
      else run(sw::quantized(sw::mxfp8.along(seed % 4 == 2 ? 2 : 1), y.view(), scales.view()));
      return std::pair(y.values(), scales.values());
    };
    CHECK(bits_with(by.in()) == bits_with(3.0F));
  }
}

TEST_CASE("a reduction is the same, with positions") {
  const jit::functor argmax = compiled(source, "sw::argmax");
  std::set<std::string> kernels;
  for (int seed = 0; seed < 150; ++seed) {
    CAPTURE(seed);
    dice roll(seed);
    const tuning tune = roll.small_tuning();
    const sw::dims shape = roll.shape();
    sw::dims reduced;
    sw::dims kept;
    for (int axis = 0; axis < shape.size(); ++axis) {
      if (roll.one_in(2)) reduced.push_back(axis);
      else kept.push_back(shape[axis]);
    }
    const layout place = roll.place(kept);
    const any_array x(roll, dtype::float32, roll.place(shape));
    const auto ahead = [&](const auto& where, const output_list& y) {
      return sw::detail::run_reduce(where, tune, sw::argmax, sw::axes(reduced), y[0].view().as<int64_t>(),
                                    x.view().as<float>());
    };
    const auto late = [&](const sw::context& where, const output_list& y) {
      run_late(where, tune, verb::reduce, argmax, sw::axes(reduced), {y[0].view()}, {x.view()});
    };
    note_kernels(kernels, ahead(sw::explain,
                                check_parity([&] { return output_list{{roll, dtype::int64, place}}; }, ahead, late)));
  }
  CHECK(kernels == reduce_kernels());
}

TEST_CASE("a row call is the same, on the chip and in two passes") {
  const jit::functor scale = compiled(source, "Scale");
  std::set<std::string> kernels;
  for (int seed = 0; seed < 40; ++seed) {
    CAPTURE(seed);
    dice roll(seed);
    const tuning tune = roll.small_tuning();
    const sw::dims shape{1 + roll.below(9), 1 + roll.below(300)};
    const layout places[] = {roll.place(shape), roll.place({shape[0]})};
    const any_array x(roll, dtype::float64, roll.place(shape));
    const auto ahead = [&](const auto& where, const output_list& y) {
      return sw::detail::run_rowwise(where, tune, Scale{}, sw::axes{1},
                                     sw::outputs(y[0].view().as<double>(), sw::per_row(y[1].view().as<float>())),
                                     x.view().as<double>());
    };
    const auto late = [&](const sw::context& where, const output_list& y) {
      run_late(where, tune, verb::rowwise, scale, sw::axes{1}, {y[0].view(), sw::per_row(y[1].view())}, {x.view()});
    };
    const auto outputs = [&] {
      return output_list{{roll, dtype::float64, places[0]}, {roll, dtype::float32, places[1]}};
    };
    note_kernels(kernels, ahead(sw::explain, check_parity(outputs, ahead, late)));
  }
  for (const char* const kernel : {"rows", "rows in clusters", "tiled rows", "general", "merge"})
    CHECK(kernels.count(kernel) == 1);
}
