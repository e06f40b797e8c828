// Seeded shapes, layouts, values and tuning tables.
#pragma once

#include <random>

#include "array.cuh"

namespace test {

#ifdef __SANITIZE_ADDRESS__
inline constexpr bool is_simulated = true;  // and so slow
#else
inline constexpr bool is_simulated = false;
#endif

inline bool is_slow() {
  return is_simulated || is_light;
}

class dice {
 public:
  explicit dice(int seed) : engine_(static_cast<unsigned>(seed)), is_tidy_(one_in(3)) {}

  int64_t below(int64_t limit) { return static_cast<int64_t>(engine_() % static_cast<uint64_t>(limit)); }
  bool one_in(int64_t n) { return below(n) == 0; }

  template <class T>
  T pick(std::initializer_list<T> choices) {
    return choices.begin()[below(static_cast<int64_t>(choices.size()))];
  }

  sw::dims shape(int64_t most_elements = 6000) {
    for (;;) {
      sw::dims extents;
      for (int rank = pick({0, 1, 1, 2, 2, 2, 2, 3, 3, 3, 4, 4, 5, 8}); extents.size() < rank;) {
        extents.push_back(rank > 4    ? pick({1, 2, 3, 4})
                          : one_in(5) ? 1 + below(most_elements)
                                      : pick({1, 2, 3, 5, 7, 8, 12, 16, 31, 48, 64, 100, 257}));
      }
      if (is_tidy_ && extents.size() > 1) extents[extents.size() - 1] = 16 * pick({1, 2, 3, 17});
      if (size_of(extents) <= most_elements) return extents;
    }
  }

  /// A shape that broadcasts to this one.
  sw::dims narrowed(const sw::dims& shape) {
    sw::dims extents;
    for (const int64_t extent : shape) {
      const bool is_kept = !one_in(3);
      if (is_kept || extents.size() > 0 || one_in(2)) extents.push_back(is_kept ? extent : 1);
    }
    return extents;
  }

  /// A slice of a dense array in some order. A tidy case keeps everything aligned, as most users' arrays are.
  layout place(const sw::dims& shape) {
    std::vector<int> order(shape.size());
    std::iota(order.rbegin(), order.rend(), 0);
    if (one_in(2) && !order.empty()) std::shuffle(order.begin() + (is_tidy_ ? 1 : 0), order.end(), engine_);
    sw::dims strides = shape;
    int64_t stride = 1;
    for (const int axis : order) {
      const bool may_be_odd = !is_tidy_ || stride > 1;
      if (may_be_odd && one_in(12)) stride *= 2;
      strides[axis] = may_be_odd && one_in(8) ? -stride : stride;
      stride *= std::max<int64_t>(shape[axis], 1) + (one_in(5) ? (is_tidy_ ? 16 : 1 + below(9)) : 0);
    }
    return strided(shape, strides, is_tidy_ || one_in(2) ? 0 : below(16));
  }

  /// Small whole numbers, whose sums and products every dtype holds exactly or rounds predictably.
  std::vector<double> whole_numbers(const sw::dims& shape, int low, int high) {
    std::vector<double> values(size_of(shape));
    for (double& value : values) value = static_cast<double>(low + below(high - low + 1));
    return values;
  }

  std::vector<double> normal(const sw::dims& shape, double mean = 0, double deviation = 1) {
    std::normal_distribution<double> distribution(mean, deviation);
    std::vector<double> values(size_of(shape));
    for (double& value : values) value = distribution(engine_);
    return values;
  }

  /// Thresholds low enough that small arrays take every turn that large ones do.
  tuning small_tuning() {
    tuning tune;
    tune.map.threads = pick({32, 64, 256});
    tune.tile.threads = pick({32, 32, 64, 256});
    tune.reduce.row_threads = pick({32, 64, 128});
    tune.reduce.column_threads = pick({32, 32, 64, 256});
    tune.reduce.row_blocks = pick({1, 5, 24});
    tune.max_sms = static_cast<int>(sw::detail::ceil_div(tune.reduce.row_blocks, 3));
    tune.rows.min_threads = pick({32, 64});
    tune.rows.max_threads = pick({64, 64, 256});
    tune.rows.lone_block_bytes = tune.rows.block_bytes = pick<int64_t>({1500, 4096, tune.rows.block_bytes});
    tune.rows.cached_row_bytes = pick<int64_t>({0, tune.rows.cached_row_bytes});
    tune.columns.threads = pick({64, 128, 512});
    tune.columns.blocks = pick({1, 3, 132});
    tune.columns.min_blocks = 1;
    tune.columns.buffer_bytes = tune.columns.light_buffer_bytes = pick<int64_t>({2048, tune.columns.buffer_bytes});
    tune.list.threads = pick({32, 64});
    tune.reduce.resident_threads = pick({1, 512});
    tune.tile.min_map_shared_bytes = 0;  // so that a sanitizer knows where the tile ends
    tune.tile.small_operand_bytes = pick<int64_t>({0, 0, 200, tune.tile.small_operand_bytes});
    tune.max_grid = pick<int64_t>({1, 3, tune.max_grid, tune.max_grid});
    tune.tile.min_work = one_in(8) ? tune.tile.min_work : 1;
    tune.tile.bytes = pick<int64_t>({512, 2048, 2048, 8192, tune.tile.bytes});
    tune.tile.min_run_bytes = pick<int64_t>({0, tune.tile.min_run_bytes});
    tune.reduce.min_split_packs = pick<int64_t>({1, 4});
    tune.reduce.min_ragged_packs = pick<int64_t>({1, 8, tune.reduce.min_ragged_packs});
    tune.max_thread_terms = pick<int64_t>({64, tune.max_thread_terms});
    tune.reduce.cluster_thread_packs = pick<int64_t>({0, tune.reduce.cluster_thread_packs});
    tune.tile.min_searched_elements = pick<int64_t>({0, tune.tile.min_searched_elements});
    tune.reduce.many_clusters = pick<int64_t>({0, tune.reduce.many_clusters});
    tune.map.band_pieces = pick({1, 2, 3, 64});
    tune.map.cached_input_bytes = tune.map.cached_tiles = pick<int64_t>({0, 0, 1000});
    tune.rows.busy_threads = pick<int64_t>({0, 0, tune.rows.busy_threads, 1 << 15});
    tune.rows.uncached_rows = pick<int64_t>({1, 1, tune.rows.uncached_rows});
    tune.rows.min_streamed_terms = tune.rows.min_streamed_elements = pick<int64_t>({0, 1 << 24, 1 << 24});
    tune.tiled_rows.max_length = pick<int64_t>({0, tune.tiled_rows.max_length});
    tune.tiled_rows.min_unshared_rows = 1;
    tune.tiled_rows.min_run_bytes = 0;
    tune.tile.min_walked_elements = tune.tile.min_searched_elements;
    tune.tiled_rows.min_ragged_rows_per_term = 0;
    tune.reduce.split_row_threads = 2 * tune.reduce.row_threads;
    tune.light_state_bytes = pick({4, 128});
    tune.tiled_rows.free_bank_turns = pick<int64_t>({32, tune.tiled_rows.free_bank_turns});
    tune.tile.wide_threads = tune.tile.threads * 3 / 64 * 32;
    tune.tile.max_elements = one_in(6) ? 256 : tune.tile.max_elements;
    tune.reduce.min_ragged_columns = tune.reduce.min_ragged_column_terms =
        one_in(3) ? 1 : tune.reduce.min_ragged_columns;
    tune.reduce.min_ragged_column_width = tune.reduce.column_threads / 4;
    tune.tile.unpadded_turns_per_byte = pick<int64_t>({0, tune.tile.unpadded_turns_per_byte});
    tune.rows.light_state_bytes = pick<int64_t>({128, 128, tune.rows.light_state_bytes});
    tune.rows.min_segment_packs = pick<int64_t>({1, tune.rows.min_segment_packs});
    tune.rows.min_sharing_rows = pick<int64_t>({2, tune.rows.min_sharing_rows});
    tune.rows.usual_cluster = pick<int64_t>({2, tune.rows.usual_cluster});
    tune.strips.threads = pick({32, 256});
    tune.strips.width = pick({3, 32});
    tune.strips.min_steps = pick<int64_t>({2, tune.strips.min_steps});
    tune.strips.wave_blocks = pick({1, 8});
    tune.tiled_groups.max_clocks_per_100 = 1 << 30;
    tune.rows.segment_thread_packs = pick<int64_t>({1, tune.rows.segment_thread_packs});
    return tune;
  }

  sw::detail::segment_tuning small_segment_tuning() {
    sw::detail::segment_tuning tune;
    tune.threads = pick({32, 64});
    tune.lane_terms = pick<int64_t>({1, tune.lane_terms});
    tune.least_chunk = pick<int64_t>({1, 4, tune.least_chunk});
    tune.fan_in = pick<int64_t>({2, 8, tune.fan_in});
    tune.digit_bits = pick<int64_t>({2, tune.digit_bits});
    tune.most_tiles = pick<int64_t>({2, tune.most_tiles});
    return tune;
  }

  sw::detail::scan_tuning small_scan_tuning() {
    sw::detail::scan_tuning tune;
    tune.threads = pick({32, 32, 64, 256});
    tune.packed_width = pick({2, 16, 32});
    tune.row_bytes = pick({128, 1024});
    tune.least_radix = pick({2, 4});
    return tune;
  }

 private:
  std::mt19937_64 engine_;
  bool is_tidy_;
};

/// Runs `body(dice, runner)` for each seed, and returns the kernels that they took.
template <class Body>
std::set<std::string> for_seeds(int count, const Body& body) {
  runner run;
  for (int seed = 0; seed < count; ++seed) {
    CAPTURE(seed);
    dice roll(seed);
    run.tune = roll.small_tuning();
    body(roll, run);
  }
  return run.kernels;
}

inline std::set<std::string> map_kernels() {
  return {"packed", "tiled", "general"};
}

inline std::set<std::string> reduce_kernels() {
  return {"packed", "packed in clusters", "packed columns", "ragged columns",
          "tiled",  "tiled short",        "general",        "merge"};
}

}  // namespace test
