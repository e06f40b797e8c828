// A shape with its strides, and the ways to rearrange one without moving an element.
#pragma once

#include <cstdlib>

#include "dims.hpp"

namespace stridewise::detail {

/// The most elements, and the most bytes between two of them. Sums of a few such still fit int64.
inline constexpr int64_t max_span = int64_t{1} << 60;

/// Whether a product's magnitude is over `most`. It takes no division, which would show in a small call's time.
inline bool product_exceeds(int64_t a, int64_t b, int64_t most) {
  int64_t product = 0;
  return __builtin_mul_overflow(a, b, &product) || product > most || product < -most;
}

/// The number of elements in a shape, or -1 if its extents other than 0 multiply past `max_span`.
[[gnu::noinline]] inline int64_t count_elements(const dims& shape) {
  int64_t count = 1;
  bool empty = false;
  for (const int64_t extent : shape) {
    if (extent == 0) empty = true;
    else if (product_exceeds(count, extent, max_span)) return -1;
    else count *= extent;
  }
  return empty ? 0 : count;
}

/// Strides count elements. Every layout that exists has been checked, so its offsets cannot overflow.
class layout {
 public:
  /// C order.
  layout(const dims& shape, size_t element_size) : shape_(shape), strides_(shape) {
    check_shape();
    int64_t stride = 1;
    for (int axis = rank() - 1; axis >= 0; --axis) {
      strides_[axis] = stride;
      stride *= std::max<int64_t>(shape[axis], 1);
    }
    measure(element_size);
  }

  layout(const dims& shape, const dims& strides, size_t element_size) : shape_(shape), strides_(strides) {
    check_shape();
    if (strides.size() != rank()) refuse("has strides ", strides, "; expected one for each axis");
    measure(element_size);
  }

  int rank() const { return shape_.size(); }
  const dims& shape() const { return shape_; }
  const dims& strides() const { return strides_; }
  int64_t size() const { return size_; }
  int64_t element_size() const { return element_size_; }

  /// The bytes that the elements lie within, counted from the first element.
  int64_t begin_byte() const { return begin_byte_; }
  int64_t end_byte() const { return end_byte_; }

  /// An axis counted from either end, as one counted from the front.
  int axis(int64_t given) const {
    if (given < -rank() || given >= rank()) refuse("has no axis ", given);
    return static_cast<int>(given < 0 ? given + rank() : given);
  }

  /// Python's slice. Sets `first` to the offset of the first element that remains.
  layout slice(int along, int64_t start, int64_t stop, int64_t step, int64_t& first) const {
    if (step == 0) refuse("cannot be sliced with a step of 0");
    const int64_t extent = shape_[along];
    const int64_t lowest = step < 0 ? -1 : 0;
    const auto resolve = [&](int64_t i) { return std::clamp(i < 0 ? i + extent : i, lowest, lowest + extent); };
    const int64_t distance = resolve(stop) - resolve(start);
    const int64_t direction = step < 0 ? -1 : 1;
    dims shape = shape_;
    dims strides = strides_;
    shape[along] = distance * direction <= 0 ? 0 : (distance - direction) / step + 1;
    const bool has_elements = size_ > 0 && shape[along] > 0;
    if (has_elements && shape[along] > 1) strides[along] *= step;
    first = has_elements ? resolve(start) * strides_[along] : 0;
    return with(shape, strides);
  }

  layout permute(const dims& order) const {
    dims shape;
    dims strides;
    uint32_t seen = 0;
    for (const int64_t given : order) {
      const int from = axis(given);
      seen |= 1U << from;
      shape.push_back(shape_[from]);
      strides.push_back(strides_[from]);
    }
    if (order.size() != rank() || seen != (1U << rank()) - 1)
      refuse("cannot be permuted by ", order, "; expected each axis once");
    return with(shape, strides);
  }

  layout broadcast_to(const dims& shape) const {
    const int added = shape.size() - rank();
    if (added < 0) refuse("does not broadcast to ", shape);
    dims strides = shape;
    for (int to = 0; to < shape.size(); ++to) {
      const int64_t extent = to < added ? 1 : shape_[to - added];
      if (extent != 1 && extent != shape[to]) refuse("does not broadcast to ", shape);
      strides[to] = extent == 1 ? 0 : strides_[to - added];
    }
    return with(shape, strides);
  }

  /// One extent may be -1, for whatever remains.
  layout reshape(const dims& wanted) const {
    const layout dense(infer_extent(wanted), static_cast<size_t>(element_size_));
    if (dense.size() != size_) refuse("cannot be reshaped to ", wanted, ": the sizes differ");
    if (size_ == 0) return dense;

    // From the last axis on, cut each new one from a stretch of old axes that is evenly spaced.
    dims strides = dense.strides();
    int from = rank();
    int64_t available = 1;
    int64_t stride = 1;
    for (int to = wanted.size() - 1; to >= 0; --to) {
      const int64_t extent = dense.shape()[to];
      while (available % extent != 0) {
        if (shape_[--from] == 1) continue;
        if (available == 1) stride = strides_[from];
        else if (strides_[from] != stride * available)
          refuse("and strides ", strides_, " cannot be reshaped to ", wanted, " without a copy");
        available *= shape_[from];
      }
      strides[to] = stride;
      stride *= extent;
      available /= extent;
    }
    return with(dense.shape(), strides);
  }

 private:
  template <class... Parts>
  [[noreturn]] void refuse(const Parts&... parts) const {
    fail("the view of shape ", shape_, " ", parts...);
  }

  layout with(const dims& shape, const dims& strides) const {
    return {shape, strides, static_cast<size_t>(element_size_)};
  }

  dims infer_extent(dims shape) const {
    const auto unknown = static_cast<int>(std::find(shape.begin(), shape.end(), -1) - shape.begin());
    if (unknown == shape.size()) return shape;
    shape[unknown] = 1;
    const int64_t known = layout(shape, 1).size();
    shape[unknown] = known == 0 ? -1 : size_ / known;
    return shape;
  }

  [[gnu::noinline]] void check_shape() {
    for (const int64_t extent : shape_) {
      if (extent < 0) refuse("has a negative extent");
    }
    size_ = count_elements(shape_);
    if (size_ < 0) refuse("overflows: the limit is 2^60 elements");
  }

  [[gnu::noinline]] void measure(size_t element_size) {
    element_size_ = static_cast<int64_t>(element_size);
    if (size_ == 0) return;
    end_byte_ = element_size_;
    for (int axis = 0; axis < rank(); ++axis) {
      if (shape_[axis] == 1) continue;
      const int64_t stride = strides_[axis];
      const int64_t room = max_span - (end_byte_ - begin_byte_);
      if (product_exceeds(stride, shape_[axis] - 1, room) ||
          product_exceeds(stride * (shape_[axis] - 1), element_size_, room))
        refuse("and strides ", strides_, " overflows: the limit is 2^60 bytes");
      (stride < 0 ? begin_byte_ : end_byte_) += stride * (shape_[axis] - 1) * element_size_;
    }
  }

  dims shape_;
  dims strides_;
  int64_t size_ = 0;
  int64_t element_size_ = 0;
  int64_t begin_byte_ = 0;
  int64_t end_byte_ = 0;
};

/// What `view` and `any_view` share. `Self::rebased(elements, layout)` makes a view further on.
template <class Self>
class strided {
 public:
  int rank() const { return layout_.rank(); }
  const dims& shape() const { return layout_.shape(); }
  const dims& strides() const { return layout_.strides(); }
  int64_t extent(integer axis) const { return shape()[layout_.axis(axis.value)]; }
  int64_t stride(integer axis) const { return strides()[layout_.axis(axis.value)]; }
  int64_t size() const { return layout_.size(); }

  /// Python's `start:stop:step` along one axis.
  Self slice(integer axis, integer start, integer stop, integer step = 1) const {
    int64_t first = 0;
    const layout sliced = layout_.slice(layout_.axis(axis.value), start.value, stop.value, step.value, first);
    return self().rebased(first, sliced);
  }

  Self flip(integer axis) const { return slice(axis, -1, -extent(axis) - 1, -1); }
  Self permute(const dims& order) const { return self().rebased(0, layout_.permute(order)); }
  Self reshape(const dims& shape) const { return self().rebased(0, layout_.reshape(shape)); }
  Self broadcast_to(const dims& shape) const { return self().rebased(0, layout_.broadcast_to(shape)); }

  friend const layout& layout_of(const strided& view) { return view.layout_; }

 private:
  friend Self;

  template <class... Parts>
  explicit strided(const Parts&... parts) : layout_(parts...) {}

  const Self& self() const { return static_cast<const Self&>(*this); }

  layout layout_;
};

}  // namespace stridewise::detail
