// The losses, each alone, as a user calls them.
#include <stridewise/ops/cross_entropy.cuh>
#include <stridewise/ops/divergences.cuh>

#include "../support/rows.cuh"

using namespace test;
namespace ops = sw::ops;

namespace {

terms log_softmax_of(terms row) {
  const double total = logsumexp_of(row);
  for (double& each : row) each -= total;
  return row;
}

/// Of the distributions whose logs these are.
double divergence_of(const terms& p, const terms& q) {
  return std::inner_product(p.begin(), p.end(), q.begin(), 0.0, std::plus<>(),
                            [](double a, double b) { return std::exp(a) * (a - b); });
}

template <class Reference>
void check_rows(const rows& in, const array<float>& loss, const Reference& reference) {
  in.check(loss, [&](const terms& row, int64_t r) { return [value = reference(row, r)](int64_t) { return value; }; });
}

}  // namespace

TEST_CASE("the losses of a target") {
  for_short_and_long_rows([](const rows& in) {
    std::vector<int64_t> labels(in.shape[0]);
    std::iota(labels.begin(), labels.end(), 30);
    const array<int64_t> targets(layout{in.shape[0], 1}, labels);
    const array<float> loss(layout{in.shape[0]});
    rowwise(ops::cross_entropy{}, sw::axes{-1}, sw::per_row(loss.view()), in.x.in(), targets.in(), sw::index(-1));
    check_rows(in, loss, [&](const terms& row, int64_t r) { return -log_softmax_of(row)[labels[r]]; });

    rowwise(ops::regularized_cross_entropy{0.25, 2, 0.5}, sw::axes{-1}, sw::per_row(loss.view()), in.x.in(),
            targets.in(), sw::index(-1));
    check_rows(in, loss, [&](terms row, int64_t r) {
      for (double& each : row) each = 2 * std::tanh(each / 2);
      const terms logs = log_softmax_of(row);
      return -0.75 * logs[labels[r]] - 0.25 * mean_of(logs) + 0.5 * std::pow(logsumexp_of(row), 2);
    });

    const array<float> entropy(layout{in.shape[0]});
    rowwise(ops::log_prob_entropy{}, sw::axes{-1}, sw::outputs(sw::per_row(loss.view()), sw::per_row(entropy.view())),
            in.x.in(), targets.in(), sw::index(-1));
    check_rows(in, loss, [&](const terms& row, int64_t r) { return log_softmax_of(row)[labels[r]]; });
    check_rows(in, entropy,
               [](const terms& row, int64_t) { return -divergence_of(log_softmax_of(row), terms(row.size(), 0)); });
  });
}

TEST_CASE("the divergences") {
  for_short_and_long_rows([](const rows& in) {
    const terms teacher = log_softmax_of(dice(2).normal({in.shape[1]}));
    const array<float> logits(converted<float>(teacher));
    const array<float> loss(layout{in.shape[0]});
    rowwise(ops::kl_divergence{}, sw::axes{-1}, sw::per_row(loss.view()), in.x.in(), logits.in());
    check_rows(in, loss, [&](const terms& row, int64_t) { return divergence_of(teacher, log_softmax_of(row)); });

    rowwise(ops::js_divergence{0.25}, sw::axes{-1}, sw::per_row(loss.view()), in.x.in(), logits.in());
    check_rows(in, loss, [&](const terms& row, int64_t) {
      const terms student = log_softmax_of(row);
      terms mixture = student;
      for (size_t c = 0; c < row.size(); ++c)
        mixture[c] = std::log(0.25 * std::exp(teacher[c]) + 0.75 * std::exp(student[c]));
      return 0.25 * divergence_of(teacher, mixture) + 0.75 * divergence_of(student, mixture);
    });
  });
}

TEST_CASE("the parts that losses are written with") {
  const std::vector<double> logits{1e6, -infinity, 1e6 - 2, 1e6 + 1};
  const double total = 1 + std::exp(-1) + std::exp(-3);
  const array<float> x(converted<float>(logits));
  const array<float> found(layout{5});
  const auto at = [&](int number) { return found.view().slice(0, number, number + 1); };
  reduce(sw::fuse(ops::log_normalizer, ops::softmax_entropy{}), sw::all_axes,
         sw::outputs(at(0), at(1), at(2), at(3), at(4)), x.in());
  const double entropy = std::log(total) + (std::exp(-1) + 3 * std::exp(-3)) / total;
  check_within(found.doubles(), {1e6 + 1, std::log(total), 1e6 + 1, std::log(total), entropy},
               [](size_t) { return 1e-6; });
  CHECK(ops::log_probability(1e6F, 1e6F + 1, 0.01F) == -1.01F);
  CHECK(ops::finite_log(-infinity) * std::exp(ops::finite_log(-infinity)) == 0);
  CHECK(ops::finite_log(-700.0) == -700);
}
