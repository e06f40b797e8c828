// Arrays on the test's target, with poison in every byte that is not an element.
#pragma once

#include <sanitizer/asan_interface.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <numeric>
#include <vector>

#include "run.cuh"

namespace test {

inline constexpr double infinity = std::numeric_limits<double>::infinity();
inline constexpr double not_a_number = std::numeric_limits<double>::quiet_NaN();

inline int64_t size_of(const sw::dims& shape) {
  return std::accumulate(shape.begin(), shape.end(), int64_t{1}, std::multiplies<>());
}

inline sw::dims c_strides(const sw::dims& shape) {
  sw::dims strides = shape;
  int64_t stride = 1;
  for (int axis = shape.size() - 1; axis >= 0; stride *= shape[axis--]) strides[axis] = stride;
  return strides;
}

/// Each position's offset, in C order.
inline std::vector<int64_t> offsets_of(const sw::dims& shape, const sw::dims& strides) {
  std::vector<int64_t> offsets{0};
  for (int axis = 0; axis < shape.size(); ++axis) {
    std::vector<int64_t> longer;
    longer.reserve(offsets.size() * shape[axis]);
    for (const int64_t offset : offsets) {
      for (int64_t i = 0; i < shape[axis]; ++i) longer.push_back(offset + i * strides[axis]);
    }
    offsets = std::move(longer);
  }
  return offsets;
}

/// For each position of `to`, the C-order number of the element of `from` that broadcasts there.
inline std::vector<int64_t> sources_of(const sw::dims& from, const sw::dims& to) {
  const sw::dims own = c_strides(from);
  sw::dims strides = to;
  for (int axis = 0; axis < to.size(); ++axis) {
    const int source = axis - (to.size() - from.size());
    strides[axis] = source < 0 || from[source] == 1 ? 0 : own[source];
  }
  return offsets_of(to, strides);
}

/// A shape, its strides, and how many elements past an aligned address the lowest element lies.
struct layout {
  sw::dims shape;
  sw::dims strides;
  int64_t shift = 0;

  layout(std::initializer_list<sw::detail::integer> extents) : layout(sw::dims(extents)) {}
  layout(const sw::dims& extents) : shape(extents), strides(c_strides(extents)) {}
};

inline layout strided(const sw::dims& shape, const sw::dims& strides, int64_t shift = 0) {
  layout place(shape);
  place.strides = strides;
  place.shift = shift;
  return place;
}

inline const layout& scalar() {
  static const layout rank_zero{sw::dims{}};
  return rank_zero;
}

/// Raw memory on the target.
class memory {
 public:
  explicit memory(size_t bytes) {
    if (on_gpu) REQUIRE(cudaMalloc(&data_, bytes) == cudaSuccess);
    else REQUIRE(posix_memalign(&data_, 256, bytes) == 0);
  }

  ~memory() {
    if (on_gpu) cudaFree(data_);
    else std::free(data_);
  }

  memory(const memory&) = delete;
  memory& operator=(const memory&) = delete;

  template <class T>
  T* as() const {
    return static_cast<T*>(data_);
  }

  static void copy(void* to, const void* from, size_t bytes) {
    if (!on_gpu) return static_cast<void>(std::memcpy(to, from, bytes));
    REQUIRE(cudaDeviceSynchronize() == cudaSuccess);
    REQUIRE(cudaMemcpy(to, from, bytes, cudaMemcpyDefault) == cudaSuccess);
    REQUIRE(cudaDeviceSynchronize() == cudaSuccess);
  }

 private:
  void* data_ = nullptr;
};

template <class T>
class array {
 public:
  /// An output: its elements are poison too.
  explicit array(const layout& place)
      : place_(place), offsets_(place_offsets(place)), bytes_(span(), poison), memory_(bytes_.size()) {
    upload();
  }

  /// The values are in C order.
  array(const layout& place, const std::vector<T>& values) : array(place) {
    REQUIRE(values.size() == offsets_.size());
    for (size_t i = 0; i < values.size(); ++i) {
      const T value = values[i];
      std::memcpy(&bytes_[offsets_[i] * sizeof(T)], &value, sizeof(T));
    }
    upload();
  }

  explicit array(const std::vector<T>& values) : array(layout{values.size()}, values) {}

  const sw::dims& shape() const { return place_.shape; }
  sw::view<T> view() const {
    return {memory_.as<T>() + (offsets_.empty() ? 0 : offsets_[0]), place_.shape, place_.strides};
  }
  sw::view<const T> in() const { return view(); }

  /// The elements in C order. It fails the test if a byte around them has changed.
  std::vector<T> values() const {
    std::vector<unsigned char> now = download();
    std::vector<T> result;
    result.reserve(offsets_.size());
    for (const int64_t offset : offsets_) result.push_back(sw::detail::from_bytes<T>(&now[offset * sizeof(T)]));
    for (const int64_t offset : offsets_) std::memset(&now[offset * sizeof(T)], poison, sizeof(T));
    const bool guards_are_intact =
        std::all_of(now.begin(), now.end(), [](unsigned char byte) { return byte == poison; });
    REQUIRE(guards_are_intact);
    return result;
  }

  std::vector<double> doubles() const {
    std::vector<double> result;
    for (const auto& value : values()) result.push_back(sw::convert<double, T>(value));
    return result;
  }

  bool is_untouched() const { return download() == bytes_; }

 private:
  static constexpr unsigned char poison = 0x7b;  // huge as a float of any width
  static constexpr int64_t guard = 256;

  static std::vector<int64_t> place_offsets(const layout& place) {
    std::vector<int64_t> offsets = offsets_of(place.shape, place.strides);
    const int64_t lowest = offsets.empty() ? 0 : *std::min_element(offsets.begin(), offsets.end());
    for (int64_t& offset : offsets) offset += guard + place.shift - lowest;
    return offsets;
  }

  size_t span() const {
    return (guard + 1 + (offsets_.empty() ? 0 : *std::max_element(offsets_.begin(), offsets_.end()))) * sizeof(T);
  }

  void upload() const {
    open_gaps();
    memory::copy(memory_.as<void>(), bytes_.data(), bytes_.size());
    close_gaps();
  }

  std::vector<unsigned char> download() const {
    std::vector<unsigned char> now(bytes_.size());
    open_gaps();
    memory::copy(now.data(), memory_.as<void>(), now.size());
    close_gaps();
    return now;
  }

  // Under ASan, even reading between the elements is a fault.
  void open_gaps() const { ASAN_UNPOISON_MEMORY_REGION(memory_.as<void>(), bytes_.size()); }

  void close_gaps() const {
#ifdef __SANITIZE_ADDRESS__
    ASAN_POISON_MEMORY_REGION(memory_.as<void>(), bytes_.size());
    for (const int64_t offset : offsets_) ASAN_UNPOISON_MEMORY_REGION(memory_.as<T>() + offset, sizeof(T));
#endif
  }

  layout place_;
  std::vector<int64_t> offsets_;
  std::vector<unsigned char> bytes_;
  memory memory_;
};

template <class T>
std::vector<T> converted(const std::vector<double>& values) {
  std::vector<T> result;
  result.reserve(values.size());
  for (const double value : values) result.push_back(sw::convert<T>(value));
  return result;
}

/// NaN matches NaN. `tolerance(i)` is absolute.
template <class Tolerance>
void check_within(const std::vector<double>& actual, const std::vector<double>& expected, const Tolerance& tolerance) {
  REQUIRE(actual.size() == expected.size());
  size_t i = 0;
  const auto matches = [&] {
    return actual[i] == expected[i] || (std::isnan(actual[i]) && std::isnan(expected[i])) ||
           (std::isfinite(expected[i]) && std::abs(actual[i] - expected[i]) <= tolerance(i));
  };
  while (i < actual.size() && matches()) ++i;
  const bool all_match = i == actual.size();
  REQUIRE_MESSAGE(all_match, "element ", i, " is ", actual[i], "; expected ", expected[i], ", off by ",
                  actual[i] - expected[i]);
}

inline void check_close(const std::vector<double>& actual, const std::vector<double>& expected, double relative,
                        double absolute = 0) {
  check_within(actual, expected, [&](size_t i) { return relative * std::abs(expected[i]) + absolute; });
}

inline void check_equal(const std::vector<double>& actual, const std::vector<double>& expected) {
  check_close(actual, expected, 0);
}

}  // namespace test
