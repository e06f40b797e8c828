// An array whose dtype is known only at run time, and the switch that recovers it.
#pragma once

#include "view.hpp"

namespace stridewise {
namespace detail {

inline dtype known_dtype(dtype type) {
  if (type > last_dtype) fail("a view was given ", static_cast<int>(type), " as its dtype, which is none");
  return type;
}

}  // namespace detail

class any_view : public detail::strided<any_view> {
  using base = detail::strided<any_view>;

 public:
  /// An array in C order. A pointer to const makes the view read-only.
  template <class Pointer>
  any_view(Pointer data, stridewise::dtype type, const dims& shape)
      : any_view(detail::layout(shape, size_of(detail::known_dtype(type))), data, type, points_to_const<Pointer>) {}

  /// Strides count elements.
  template <class Pointer>
  any_view(Pointer data, stridewise::dtype type, const dims& shape, const dims& strides)
      : any_view(detail::layout(shape, strides, size_of(detail::known_dtype(type))), data, type,
                 points_to_const<Pointer>) {}

  template <class T>
  any_view(const view<T>& typed) : any_view(layout_of(typed), typed.data(), dtype_of<T>, points_to_const<T*>) {}

  const void* data() const { return data_; }
  stridewise::dtype dtype() const { return dtype_; }
  bool read_only() const { return read_only_; }

  /// The typed view. It throws unless `T` is the dtype, and is const where the view is read-only.
  template <class T>
  view<T> as() const {
    if (dtype_of<T> != dtype_) {
      detail::fail("the view of shape ", shape(), " holds ", name_of(dtype_), "; expected ", name_of(dtype_of<T>));
    }
    if (read_only_ && !points_to_const<T*>) {
      detail::fail("the view of shape ", shape(), " is read-only; it can only be an input, as<const T>()");
    }
    return {layout_of(*this), static_cast<T*>(const_cast<void*>(data_))};
  }

 private:
  friend base;

  template <class Pointer>
  static constexpr bool points_to_const = ::cuda::std::is_const_v<::cuda::std::remove_pointer_t<Pointer>>;

  any_view(const detail::layout& given, const void* data, stridewise::dtype type, bool read_only)
      : base(given), data_(data), dtype_(type), read_only_(read_only) {}

  any_view rebased(detail::int64_t elements, const detail::layout& given) const {
    const char* bytes = static_cast<const char*>(data_);
    return {given, bytes ? bytes + elements * given.element_size() : bytes, dtype_, read_only_};
  }

  const void* data_;
  stridewise::dtype dtype_;
  bool read_only_;
};

namespace detail {

template <class... Ts>
[[noreturn]] void refuse_dtype(dtype_list<Ts...>, dtype type) {
  std::string expected;
  for (const dtype each : {dtype_of<Ts>...}) expected += text(expected.empty() ? "" : ", ", name_of(each));
  fail("an operand has dtype ", type > last_dtype ? "unknown" : name_of(type), "; expected one of ", expected);
}

template <class T, class... Rest, class List, class F>
decltype(auto) dispatch_among(List whole, dtype type, F& f) {
  if (type == dtype_of<T>) return f(type_tag<T>{});
  if constexpr (sizeof...(Rest) == 0) refuse_dtype(whole, type);
  else return dispatch_among<Rest...>(whole, type, f);
}

}  // namespace detail

/// Returns `f(type_tag<T>{})` for the `T` in the list that is `type`, and throws if there is none.
template <class... Ts, class F>
decltype(auto) dispatch(dtype_list<Ts...> list, dtype type, F&& f) {
  return detail::dispatch_among<Ts...>(list, type, f);
}

namespace detail {

inline int64_t alignment_of(dtype type) {
#define STRIDEWISE_DETAIL_COLUMN(enumerator, name, Type, ...) alignof(Type),
  constexpr int64_t alignments[] = {STRIDEWISE_DETAIL_DTYPES(STRIDEWISE_DETAIL_COLUMN)};
#undef STRIDEWISE_DETAIL_COLUMN
  return alignments[static_cast<int>(type)];
}

}  // namespace detail
}  // namespace stridewise
