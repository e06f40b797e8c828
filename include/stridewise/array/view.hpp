// A typed array in someone else's memory.
#pragma once

#include "../scalar/element_pair.hpp"
#include "layout.hpp"

namespace stridewise {
namespace detail {

template <class T>
T* raw_pointer(T* pointer) {
  return pointer;
}

/// Thrust's pointers wrap a raw one.
template <class Pointer>
auto raw_pointer(const Pointer& pointer) -> decltype(pointer.get()) {
  return pointer.get();
}

// Spans, vectors and mdspans are known by their members, so that their headers stay out.
template <class Range>
using range_pointer_t =
    decltype(void(cstd::declval<Range&>().size()), detail::raw_pointer(cstd::declval<Range&>().data()));
template <class Mdspan>
using mdspan_pointer_t = decltype(detail::raw_pointer(cstd::declval<const Mdspan&>().data_handle()));

template <class T>
using layout_t = decltype(layout_of(cstd::declval<const T&>()));

template <class Range, class T>
using if_range_of =
    cstd::enable_if_t<cstd::is_convertible_v<cstd::remove_pointer_t<range_pointer_t<Range>> (*)[], T (*)[]> &&
                      !compiles<layout_t, Range>>;

template <class Mdspan>
layout mdspan_layout(const Mdspan& span) {
  dims shape;
  dims strides;
  if constexpr (Mdspan::rank() > 0) {
    for (size_t axis = 0; axis < Mdspan::rank(); ++axis) {
      shape.push_back(span.extent(axis));
      strides.push_back(span.stride(axis));
    }
  }
  return {shape, strides, sizeof(typename Mdspan::element_type)};
}

}  // namespace detail

/// A pointer, a shape and strides. It owns nothing. `view<const T>` can only be an input.
template <class T>
class view : public detail::strided<view<T>> {
  using base = detail::strided<view>;
  static_assert(detail::is_number<detail::unpaired_t<::cuda::std::remove_cv_t<T>>> ||
                    ::cuda::std::is_trivially_copyable_v<T>,
                "Stridewise: a view's elements must be trivially copyable");

 public:
  using element_type = T;

  /// An array in C order. The shape `{}` is a single element.
  view(T* data, const dims& shape) : base(shape, sizeof(T)), data_(data) {}

  /// Strides count elements, and may be zero or negative.
  view(T* data, const dims& shape, const dims& strides) : base(shape, strides, sizeof(T)), data_(data) {}

  /// All of a span, a vector or a Thrust vector, as one axis.
  template <class Range, class = detail::if_range_of<Range, T>>
  // NOLINTNEXTLINE(bugprone-forwarding-reference-overload): a view is no such range
  view(Range&& range) : view(detail::raw_pointer(range.data()), {range.size()}) {}

  /// All of it, in C order.
  template <class Range, class = detail::if_range_of<Range, T>>
  view(Range&& range, const dims& shape) : view(view(range).reshape(shape)) {}

  template <class Mdspan, class = detail::mdspan_pointer_t<Mdspan>>
  view(const Mdspan& span) : view(detail::mdspan_layout(span), detail::raw_pointer(span.data_handle())) {}

  template <class Mutable, class = ::cuda::std::enable_if_t<::cuda::std::is_same_v<const Mutable, T>>>
  view(const view<Mutable>& other) : view(layout_of(other), other.data()) {}

  T* data() const { return data_; }

 private:
  friend base;
  friend class any_view;

  view(const detail::layout& given, T* data) : base(given), data_(data) {}

  // A null pointer stays null, for the call to name.
  view rebased(detail::int64_t elements, const detail::layout& given) const {
    return {given, data_ ? data_ + elements : data_};
  }

  T* data_;
};

template <class Range, class = ::cuda::std::enable_if_t<!detail::compiles<detail::layout_t, Range>>>
view(Range&&) -> view<::cuda::std::remove_pointer_t<detail::range_pointer_t<Range>>>;
template <class Range>
view(Range&&, const dims&) -> view<::cuda::std::remove_pointer_t<detail::range_pointer_t<Range>>>;
template <class Mdspan>
view(const Mdspan&) -> view<::cuda::std::remove_pointer_t<detail::mdspan_pointer_t<Mdspan>>>;

}  // namespace stridewise
