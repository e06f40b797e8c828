// Reductions over shards, against float64 over the whole. The simulator has several ranks; a GPU has NCCL with one.
#include <map>
#include <stridewise/nccl.cuh>

#include "support/reduction.cuh"

using namespace test;

#ifndef __CUDACC__
// The ranks take turns, so each gathers what the others gave to the same call in their last turn.
struct ncclComm {
  int rank;
  int ranks;
  std::map<std::pair<int, int>, std::vector<char>>* given;
  int calls = 0;
};

static int nccl_version = NCCL_VERSION(2, 23, 4);

ncclResult_t ncclGetVersion(int* version) {
  *version = nccl_version;
  return ncclSuccess;
}

ncclResult_t ncclCommCount(ncclComm* const comm, int* count) {
  *count = comm->ranks;
  return ncclSuccess;
}

ncclResult_t ncclCommUserRank(ncclComm* const comm, int* rank) {
  *rank = comm->rank;
  return ncclSuccess;
}

const char* ncclGetErrorString(ncclResult_t) {
  return "simulated";
}

ncclResult_t ncclAllGather(const void* own, void* all, size_t bytes, ncclDataType_t, ncclComm_t comm, cudaStream_t) {
  REQUIRE(own == static_cast<char*>(all) + comm->rank * bytes);  // as NCCL requires of a gather in place
  for (int rank = 0; rank < comm->ranks; ++rank) {
    std::vector<char>& part = (*comm->given)[{comm->calls, rank}];
    part.resize(bytes);
    if (rank == comm->rank) memory::copy(part.data(), own, bytes);
    memory::copy(static_cast<char*>(all) + rank * bytes, part.data(), bytes);
  }
  ++comm->calls;
  return ncclSuccess;
}
#endif

namespace {

struct Shifted {
  STRIDEWISE_FN auto operator()(float mean, float variance, float shift) const {
    return cuda::std::tuple{mean + shift, variance};
  }
};

/// Rows whose columns are cut into shards. The first is empty, and the greatest value comes many times.
struct sharded {
  static constexpr int64_t rows = 5;
  static constexpr int shards = 4;
  static constexpr int64_t cuts[] = {0, 0, 7, 8, 3000};

  std::vector<double> values = dice(1).whole_numbers({rows, cuts[shards]}, 1000, 1050);
  array<float> x{{rows, cuts[shards]}, converted<float>(values)};
  array<float> shift{std::vector<float>{0, 1, 2, 3, 4}};

  auto reducer() const { return sw::fuse(sw::moments.then(Shifted{}, shift.in()), sw::argmax); }
  sw::view<const float> shard(int i) const { return x.in().slice(1, cuts[i], cuts[i + 1]); }

  /// `run(outputs)` reduces the rows. Returns the results.
  template <class Run>
  std::vector<double> check(const Run& run) const {
    const array<float> moments(layout{2, rows});
    const array<int64_t> where(layout{rows});
    const auto nth = [&](int i) { return moments.view().slice(0, i, i + 1).reshape({rows}); };
    run(sw::outputs(nth(0), nth(1), where.view()));
    const reduction r(x.shape(), 1);
    std::vector<double> expected = r.expected(values, mean_of);
    for (int64_t row = 0; row < rows; ++row) expected[row] += static_cast<double>(row);
    for (const double variance : r.expected(values, variance_of)) expected.push_back(variance);
    check_close(moments.doubles(), expected, 1e-5);
    check_equal(where.doubles(), r.expected(values, [](const terms& row) { return extreme_at(row, 1); }));
    return moments.doubles();
  }
};

}  // namespace

TEST_CASE("states of shards merge into the results of the whole") {
  const sharded data;
  const array<sw::partial_of<decltype(data.reducer()), float>> states(layout{sharded::shards, sharded::rows});
  for (int i = 0; i < sharded::shards; ++i) {
    reduce(sw::partial(data.reducer(), sharded::cuts[i]), sw::axes{1},
           states.view().slice(0, i, i + 1).reshape({sharded::rows}), data.shard(i));
  }
  data.check([&](const auto& outputs) {
    const auto merge = [&](const auto& from) {
      if (on_gpu) sw::merge(cudaStream_t{}, data.reducer(), outputs, from);
      else sw::merge(sw::host, data.reducer(), outputs, from);
    };
    CHECK_REFUSED(merge(states.in().slice(0, 0, 0)), "[0, 5]", "one shard or more");
    CHECK_REFUSED(merge(states.in().slice(1, 0, 1)), "output 0 (shape [5])", "[4, 1]");
    const sw::view<int16_t> narrow(sw::detail::unused_address<int16_t>(), {sharded::rows});
    const auto views = sw::detail::each_output(outputs);
    CHECK_REFUSED(sw::detail::merge_partials_into(
                      sw::explain, data.reducer(),
                      sw::outputs(cuda::std::get<0>(views), cuda::std::get<1>(views), narrow), states.in()),
                  "output 2 takes positions");
    merge(states.in().slice(0, 0, 1));  // only the empty shard
    int64_t place = 0;
    memory::copy(&place, cuda::std::get<2>(sw::detail::each_output(outputs)).data(), sizeof place);
    CHECK(place == INT64_MAX);
    merge(states.in());
  });
}

TEST_CASE("shards that are all empty give the identity, no position, and a count of 0") {
  constexpr auto reducer = sw::fuse(sw::max, sw::argmax).with_count();
  const array<float> x(std::vector<float>{1});
  const array<sw::partial_of<decltype(reducer), float>> states(layout{2});
  for (const int i : {0, 1})
    reduce(sw::partial(reducer), sw::axes{0}, states.view().slice(0, i, i + 1), x.in().slice(0, 0, 0));
  const array<float> greatest(scalar());
  const array<int32_t> place(scalar());
  const array<int64_t> count(scalar());
  const auto outputs = sw::outputs(greatest.view(), place.view(), count.view());
  if (on_gpu) sw::merge(cudaStream_t{}, reducer, outputs, states.in());
  else sw::merge(sw::host, reducer, outputs, states.in());
  check_equal(greatest.doubles(), {-infinity});
  check_equal(place.doubles(), {-1});
  check_equal(count.doubles(), {0});
}

TEST_CASE("every rank gets the same bits, and the global index" * doctest::test_suite("not_on_the_host")) {
  const sharded data;
  const auto run = [&](ncclComm_t comm, const auto& outputs, const sw::view<const float>& shard) {
    sw::nccl::reduce(cudaStream_t{}, comm, data.reducer(), sw::axes{1}, outputs, shard);
  };
#ifdef __CUDACC__
  ncclComm_t comm = nullptr;
  REQUIRE(ncclCommInitAll(&comm, 1, nullptr) == ncclSuccess);
  data.check([&](const auto& outputs) { run(comm, outputs, data.x.in()); });
  CHECK(ncclCommDestroy(comm) == ncclSuccess);
#else
  std::set<std::vector<double>> results;
  for (int checked = 0; checked < sharded::shards; ++checked) {
    results.insert(data.check([&](const auto& outputs) {
      std::map<std::pair<int, int>, std::vector<char>> given;
      for (int turn = 0; turn <= 2 * sharded::shards + checked; ++turn) {
        ncclComm comm{turn % sharded::shards, sharded::shards, &given};
        run(&comm, outputs, data.shard(comm.rank));
      }
    }));
  }
  CHECK(results.size() == 1);

  const array<float> moment(layout{sharded::rows});
  const array<float> other(layout{sharded::rows});
  const array<int64_t> where(layout{sharded::rows});
  ncclComm comm{0, sharded::shards, nullptr};
  const int newer = std::exchange(nccl_version, NCCL_VERSION(2, 22, 3));
  CHECK_REFUSED(run(&comm, sw::outputs(moment.view(), other.view(), where.view()), data.x.in()), "22203",
                "2.23 or newer");
  nccl_version = newer;
#endif
}
