// With `batch_invariant`, a sample's results have the same bits in any batch, any layout and at any address.
#include <cuda/std/functional>
#include <stridewise/gradients.cuh>
#include <stridewise/ops/norms.cuh>

#include "support/random.cuh"

using namespace test;
using cuda::std::tuple;

namespace {

/// A batch repeats three samples, of which each is a row or a result's terms.
struct batch_of {
  static constexpr int64_t samples = 3;
  sw::dims row;  // with 1 for the batch's axis
  int axis;
  int64_t size;
  int64_t first = 0;  // the sample that it starts with

  sw::dims shape() const {
    sw::dims extents = row;
    extents[axis] = size;
    return extents;
  }

  sw::dims kept() const {
    sw::dims extents = row;
    for (int i = 0; i < row.size(); ++i) extents[i] = i == axis ? size : 1;
    return extents;
  }

  sw::axes along() const {
    sw::dims axes;
    for (int i = 0; i < row.size(); ++i) {
      if (i != axis) axes.push_back(i);
    }
    return sw::axes(axes);
  }

  /// `each` holds a row's values for every sample, or one value.
  std::vector<double> spread(const std::vector<double>& each) const {
    const auto length = static_cast<int64_t>(each.size()) / samples;
    const sw::dims to = length == size_of(row) ? shape() : kept();
    const auto member = sources_of(kept(), to);
    const auto element = sources_of(row, to);
    std::vector<double> all(member.size());
    for (size_t i = 0; i < all.size(); ++i)
      all[i] = each[(first + member[i]) % samples * length + (length == 1 ? 0 : element[i])];
    return all;
  }
};

using results = std::vector<std::vector<double>>;

/// Gives `call` the place to run, and returns the kernels that a GPU would take.
template <class Call>
std::set<std::string> run(bool is_invariant, const Call& call) {
  const auto with_flag = [&](auto where) {
    where.batch_invariant = is_invariant;
    return where;
  };
  on_target([&](const auto& where) { call(with_flag(where)); });
  std::set<std::string> kernels;
  note_kernels(kernels, call(with_flag(sw::explain)));
  return kernels;
}

struct trial {
  dice roll;
  bool is_invariant = true;
  bool is_dense = true;
  std::set<std::string> kernels = {};

  template <class Call>
  void operator()(const Call& call) {
    kernels.merge(run(is_invariant, call));
  }

  layout place(const sw::dims& shape) { return is_dense ? layout(shape) : roll.place(shape); }
};

/// Runs `work(batch, trial)` on each sample alone, and then in batches. Returns how many of those had other bits.
template <class Work>
int count_differing(trial& each, const sw::dims& row, int axis, const Work& work) {
  results alone;
  each.is_dense = true;
  for (int64_t sample = 0; sample < batch_of::samples; ++sample) {
    const results own = work(batch_of{row, axis, 1, sample});
    alone.resize(own.size());
    for (size_t i = 0; i < own.size(); ++i) alone[i].insert(alone[i].end(), own[i].begin(), own[i].end());
  }
  int differing = 0;
  for (const int64_t size : {1, 2, 7, 64, 393, 4096, 100000}) {
    if (size > 2 && size * size_of(row) > (is_simulated ? 1 << 13 : on_gpu ? 1 << 21 : 1 << 16)) break;
    for (const bool is_dense : {true, false}) {
      each.is_dense = is_dense;
      const batch_of batch{row, axis, size};
      const results together = work(batch);
      bool is_same = true;
      for (size_t i = 0; i < alone.size(); ++i) is_same &= together[i] == batch.spread(alone[i]);
      CHECK_MESSAGE((is_same || !each.is_invariant), "shape ", batch.shape(), ", batch on axis ", axis);
      differing += is_same ? 0 : 1;
    }
  }
  return differing;
}

std::vector<double> draw_samples(dice& roll, const sw::dims& row) {
  const auto floats = converted<float>(roll.normal({batch_of::samples * size_of(row)}, 1));
  return {floats.begin(), floats.end()};
}

/// A compiler may fuse either multiplication with the addition.
struct TwoProducts {
  template <class T>
  STRIDEWISE_FN tuple<T, T> operator()(T x, T y) const {
    return {x * y + (x - 1) * x, x * y};
  }
};

/// Also the gradient by x of the sum of the results.
int check_reduction(trial& each, const sw::dims& row, int axis) {
  const auto xs = draw_samples(each.roll, row);
  const auto ys = draw_samples(each.roll, row);
  const auto reducer = sw::each(sw::sum, sw::moments).of(TwoProducts{});
  const auto length = static_cast<size_t>(size_of(row));
  std::vector<double> sums(batch_of::samples);
  for (size_t i = 0; i < xs.size(); ++i) sums[i / length] += xs[i] * ys[i] + (xs[i] - 1) * xs[i];

  return count_differing(each, row, axis, [&](const batch_of& batch) {
    const array<float> x(each.place(batch.shape()), converted<float>(batch.spread(xs)));
    const array<float> y(each.place(batch.shape()), converted<float>(batch.spread(ys)));
    const array<float> sum(each.place(batch.kept()));
    const array<float> mean(each.place(batch.kept()));
    const array<float> variance(each.place(batch.kept()));
    const array<float> dx(each.place(batch.shape()));
    const array<sw::state_of<decltype(reducer), float, float>> state(batch.kept());
    each([&](const auto& where) {
      return sw::reduce(where, sw::saving(reducer), batch.along(),
                        sw::outputs(sum.view(), mean.view(), variance.view(), state.view()), x.in(), y.in());
    });
    each([&](const auto& where) {
      return sw::reduce(where, sw::backward<0>(reducer), batch.along(), dx.view(), x.in(), y.in(), state.in(), 1.0F,
                        1.0F, 1.0F);
    });
    if (length > 1) check_close(sum.doubles(), batch.spread(sums), 1e-5, 1e-5);
    return results{sum.doubles(), mean.doubles(), variance.doubles(), dx.doubles()};
  });
}

/// A plain sum may take any kernel that goes down columns.
int check_sum(trial& each, const sw::dims& row, int axis) {
  const auto xs = draw_samples(each.roll, row);
  std::vector<double> sums(batch_of::samples);
  for (size_t i = 0; i < xs.size(); ++i)
    sums[i / static_cast<size_t>(size_of(row))] += sw::convert<double>(sw::convert<bfloat16>(xs[i]));
  return count_differing(each, row, axis, [&](const batch_of& batch) {
    const array<bfloat16> x(each.place(batch.shape()), converted<bfloat16>(batch.spread(xs)));
    const array<float> sum(each.place(batch.kept()));
    each([&](const auto& where) { return sw::reduce(where, sw::sum, batch.along(), sum.view(), x.in()); });
    check_close(sum.doubles(), batch.spread(sums), 1e-5, 1e-5);
    return results{sum.doubles()};
  });
}

/// The weight's gradient is a sum over the batch, so it is only checked to be right.
int check_layer_norm(trial& each, const sw::dims& row, int axis) {
  const auto xs = draw_samples(each.roll, row);
  const auto dys = draw_samples(each.roll, row);
  const auto weights = converted<float>(each.roll.whole_numbers(row, 1, 3));
  const auto length = static_cast<size_t>(size_of(row));
  std::vector<double> expected;
  for (auto first = xs.begin(); first != xs.end(); first += static_cast<int64_t>(length)) {
    const std::vector<double> own(first, first + static_cast<int64_t>(length));
    const double mean = std::accumulate(own.begin(), own.end(), 0.0) / static_cast<double>(length);
    const double square = std::inner_product(own.begin(), own.end(), own.begin(), 0.0) / static_cast<double>(length);
    for (size_t i = 0; i < length; ++i)
      expected.push_back((own[i] - mean) / std::sqrt(square - mean * mean + 1e-5) * weights[i]);
  }

  const sw::ops::layer_norm f;
  return count_differing(each, row, axis, [&](const batch_of& batch) {
    const array<float> x(each.place(batch.shape()), converted<float>(batch.spread(xs)));
    const array<float> dy(each.place(batch.shape()), converted<float>(batch.spread(dys)));
    const array<float> weight(each.place(row), weights);
    const array<float> y(each.place(batch.shape()));
    const array<float> dx(each.place(batch.shape()));
    const array<float> dweight(each.place(row));
    const array<sw::state_of<sw::ops::layer_norm, float, float, float>> state(batch.kept());
    each([&](const auto& where) {
      return sw::rowwise(where, sw::saving(f), batch.along(), sw::outputs(y.view(), sw::per_row(state.view())), x.in(),
                         weight.in(), 0.0F);
    });
    each([&](const auto& where) {
      return sw::rowwise(where, sw::backward<0, 1>(f), batch.along(),
                         sw::outputs(dx.view(), sw::reduced(sw::sum, dweight.view())), x.in(), weight.in(), 0.0F,
                         state.in(), dy.in());
    });
    const auto normalized = batch.spread(expected);
    check_close(y.doubles(), normalized, 1e-5, 1e-4);
    std::vector<double> sums(length);
    const auto column = sources_of(row, batch.shape());
    const auto gradients = batch.spread(dys);
    for (size_t i = 0; i < column.size(); ++i) sums[column[i]] += gradients[i] * normalized[i] / weights[column[i]];
    check_close(dweight.doubles(), sums, 1e-3, 1e-4 * static_cast<double>(batch.size));
    return results{y.doubles(), dx.doubles()};
  });
}

template <class Check>
void check_rows_of_every_kind(trial& each, const Check& check) {
  for (const int length : {2, 3, 8, 37, 40, 128, 1000, 1025, 4096}) check(each, sw::dims{1, length}, 0);
  for (const int length : {5, 16, 100, 1500}) check(each, sw::dims{length, 1}, 1);
  for (const int axis : {0, 1, 2}) {
    for (const int last : {7, 16}) {
      sw::dims row{6, 6, last};
      row[axis] = 1;
      check(each, row, axis);
    }
  }
  for (const int last : {12, 24}) check(each, sw::dims{1, 11, last}, 0);  // a warp's packs are not evenly spaced
  check(each, sw::dims{1, 20000}, 0);
  if (is_simulated) return;
  for (const int length : {50257, 131072, 600000}) check(each, sw::dims{1, length}, 0);
  check(each, sw::dims{70001, 1}, 1);
}

void check_took(const trial& each, std::initializer_list<const char*> kernels) {
  for (const std::string kernel : kernels) CHECK_MESSAGE(each.kernels.count(kernel) == 1, kernel);
}

}  // namespace

TEST_CASE("a reduction and its gradient have the same bits in any batch") {
  trial each{dice(1)};
  check_rows_of_every_kind(each, check_reduction);
  check_took(each, {"invariant", "general", "merge"});
}

TEST_CASE("a plain sum has the same bits in any batch") {
  trial each{dice(4)};
  check_rows_of_every_kind(each, check_sum);
  check_sum(each, sw::dims{1, 40001}, 0);
  check_took(each, {"invariant", "general", "packed columns", "merge"});
  if (on_gpu && !is_simulated) check_took(each, {"ragged columns"});
}

TEST_CASE("a layer norm and its gradient have the same bits in any batch") {
  trial each{dice(2)};
  check_rows_of_every_kind(each, check_layer_norm);
  check_took(each, {"rows", "rows in clusters", "rows and columns", "invariant", "general"});
}

TEST_CASE("without the option, the bits differ") {
  trial each{dice(3), false};
  CHECK(check_reduction(each, sw::dims{1, 1025}, 0) + check_reduction(each, sw::dims{6, 1, 7}, 1) > 0);
  CHECK(check_layer_norm(each, sw::dims{1, 1025}, 0) + check_layer_norm(each, sw::dims{6, 1, 7}, 1) > 0);
}

TEST_CASE("what cannot be batch-invariant is refused") {
  sw::explain_t where = sw::explain;
  where.batch_invariant = true;
  const array<float> x(layout{4, 18});
  const array<float> out(layout{4});
  const auto odd_pairs = sw::pairs(x.in().slice(1, 1, 17));
  CHECK_REFUSED(sw::reduce(where, sw::pooled(sw::sum), sw::axes{1}, out.view(), odd_pairs), "batch-invariant",
                "sw::pairs");
  CHECK_REFUSED(
      sw::elementwise(where, cuda::std::multiplies<>{}, sw::reduced(sw::sum, out.view().reshape({4, 1})), odd_pairs),
      "batch-invariant", "sw::pairs");
  const sw::list<sw::view<const float>> members{x.in(), x.in(), x.in(), x.in()};
  CHECK_REFUSED(sw::reduce(where, sw::sum, sw::all_axes, out.view(), members), "lists", "batch-invariant");
  const sw::view<const float> far(x.in().data(), {4, 16}, {1, int64_t{1} << 40});
  CHECK_REFUSED(sw::reduce(where, sw::sum, sw::axes{1}, out.view(), far), "batch-invariant", "2 GiB");
}

TEST_CASE("an explanation says what makes a batch-invariant call slow") {
  sw::explain_t where = sw::explain;
  where.batch_invariant = true;
  const auto at = [](uintptr_t number, const sw::dims& shape) {
    return sw::view<float>(sw::detail::unused_address<float>() + (number << 32), shape);
  };
  const auto of_sum = [&](const sw::view<float>& x) {
    return text(sw::reduce(where, sw::sum, sw::axes{1}, at(1, {64}), x));
  };
  CHECK(of_sum(at(0, {64, 64})).find("advice") == std::string::npos);
  CHECK(of_sum(at(0, {64, 65})).find("is misaligned") != std::string::npos);
  CHECK(of_sum(at(0, {64, 64}).permute({1, 0})).find("has a stride of 64") != std::string::npos);
  CHECK(of_sum(at(0, {64, 3})).find("single elements") != std::string::npos);

  const auto of_norm = [&](int64_t length) {
    const sw::dims shape{4096, length};
    using State = sw::state_of<sw::ops::rms_norm, float, float>;
    const sw::view<State> state(reinterpret_cast<State*>(at(6, shape).data()), {4096, 1});
    return text(sw::rowwise(where, sw::backward(sw::ops::rms_norm{}), sw::axes{1},
                            sw::outputs(at(1, shape), sw::reduced(sw::sum, at(2, {length}))), at(3, shape),
                            at(4, {length}), state, at(5, shape)));
  };
  CHECK(of_norm(8192).find("rows and columns") == 0);
  CHECK(of_norm(16384).find("too many for the chip") != std::string::npos);
}
