// The element types: their run-time names, their lists and their kinds.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_fp4.h>
#include <cuda_fp8.h>

#include <cuda/std/array>
#include <cuda/std/complex>
#include <cuda/std/tuple>

#include "config.hpp"

// In these releases of CCCL, a tuple of two whose second is complex does not compile: they take a complex
// number for a tuple, but cannot list its members.
#if CCCL_VERSION >= 2008000 && CCCL_VERSION <= 3001000
// NOLINTBEGIN(bugprone-reserved-identifier)
template <class T>
struct cuda::std::__make_tuple_types_flat<cuda::std::complex<T>, cuda::std::__tuple_indices<0, 1>>
    : __make_tuple_types_flat<array<T, 2>, __tuple_indices<0, 1>> {};
// NOLINTEND(bugprone-reserved-identifier)
#endif

// Every dtype: its enumerator, its name, its type, DLPack's code, NumPy's where it has one, and PyTorch's.
// clang-format off
#define STRIDEWISE_DETAIL_NUMBER_DTYPES(X) \
  X(boolean,     "bool",        bool,                         6,  "b1",  Bool) \
  X(int8,        "int8",        ::cuda::std::int8_t,          0,  "i1",  Char) \
  X(int16,       "int16",       ::cuda::std::int16_t,         0,  "i2",  Short) \
  X(int32,       "int32",       ::cuda::std::int32_t,         0,  "i4",  Int) \
  X(int64,       "int64",       ::cuda::std::int64_t,         0,  "i8",  Long) \
  X(uint8,       "uint8",       ::cuda::std::uint8_t,         1,  "u1",  Byte) \
  X(uint16,      "uint16",      ::cuda::std::uint16_t,        1,  "u2",  UInt16) \
  X(uint32,      "uint32",      ::cuda::std::uint32_t,        1,  "u4",  UInt32) \
  X(uint64,      "uint64",      ::cuda::std::uint64_t,        1,  "u8",  UInt64) \
  X(float8_e4m3, "float8_e4m3", __nv_fp8_e4m3,                10, "",    Float8_e4m3fn) \
  X(float8_e5m2, "float8_e5m2", __nv_fp8_e5m2,                12, "",    Float8_e5m2) \
  X(float16,     "float16",     __half,                       2,  "f2",  Half) \
  X(bfloat16,    "bfloat16",    __nv_bfloat16,                4,  "",    BFloat16) \
  X(float32,     "float32",     float,                        2,  "f4",  Float) \
  X(float64,     "float64",     double,                       2,  "f8",  Double) \
  X(complex64,   "complex64",   ::cuda::std::complex<float>,  5,  "c8",  ComplexFloat) \
  X(complex128,  "complex128",  ::cuda::std::complex<double>, 5,  "c16", ComplexDouble)
#define STRIDEWISE_DETAIL_DTYPES(X) STRIDEWISE_DETAIL_NUMBER_DTYPES(X) \
  X(float8_e8m0,   "float8_e8m0",   __nv_fp8_e8m0,            14, "",    Float8_e8m0fnu) \
  X(float4_e2m1x2, "float4_e2m1x2", __nv_fp4x2_e2m1,          17, "",    Float4_e2m1fn_x2)
// clang-format on

namespace stridewise {

/// An element type known at run time, in the order of `all_dtypes + block_dtypes`.
#define STRIDEWISE_DETAIL_COLUMN(enumerator, ...) enumerator,
enum class dtype : detail::uint8_t { STRIDEWISE_DETAIL_DTYPES(STRIDEWISE_DETAIL_COLUMN) };
#undef STRIDEWISE_DETAIL_COLUMN

/// The types that `dispatch` chooses among. Lists join with `+`.
template <class... Ts>
struct dtype_list {};

template <class... As, class... Bs>
STRIDEWISE_FN constexpr dtype_list<As..., Bs...> operator+(dtype_list<As...>, dtype_list<Bs...>) {
  return {};
}

template <class... Ts>
inline constexpr dtype_list<Ts...> dtypes{};

inline constexpr auto integers =
    dtypes<::cuda::std::int8_t, ::cuda::std::int16_t, ::cuda::std::int32_t, ::cuda::std::int64_t, ::cuda::std::uint8_t,
           ::cuda::std::uint16_t, ::cuda::std::uint32_t, ::cuda::std::uint64_t>;
inline constexpr auto float8s = dtypes<__nv_fp8_e4m3, __nv_fp8_e5m2>;
inline constexpr auto floats = dtypes<__half, __nv_bfloat16, float, double>;
inline constexpr auto complexes = dtypes<::cuda::std::complex<float>, ::cuda::std::complex<double>>;

#define STRIDEWISE_DETAIL_COLUMN(enumerator, name, Type, ...) +dtypes<Type>  // NOLINT(bugprone-macro-parentheses)
inline constexpr auto all_dtypes = dtypes<> STRIDEWISE_DETAIL_NUMBER_DTYPES(STRIDEWISE_DETAIL_COLUMN);
#undef STRIDEWISE_DETAIL_COLUMN

/// The scales and the paired elements of block formats, which have no arithmetic.
inline constexpr auto block_dtypes = dtypes<__nv_fp8_e8m0, __nv_fp4x2_e2m1>;

namespace detail {

inline constexpr dtype last_dtype = dtype::float4_e2m1x2;

/// Unlike `is_same_v`, it may compare a dual with float.
template <class T, class... Ts>
inline constexpr bool is_one_of = (cstd::is_same_v<type_tag<T>, type_tag<Ts>> || ...);

template <class T>
inline constexpr bool is_float8 = is_one_of<T, __nv_fp8_e4m3, __nv_fp8_e5m2>;

/// A floating type that is only stored: its arithmetic is done in float.
template <class T>
inline constexpr bool is_narrow_float = is_float8<T> || is_one_of<T, __half, __nv_bfloat16>;

template <class T>
inline constexpr bool is_real_float = is_narrow_float<T> || is_one_of<T, float, double>;

template <class T>
inline constexpr bool is_complex = is_instance<T, cstd::complex>;

template <class T>
inline constexpr bool is_floating = is_real_float<T> || is_complex<T>;

template <class T>
inline constexpr bool is_number = is_floating<T> || cstd::is_integral_v<T>;

template <class T>
inline constexpr bool has_double_precision = is_one_of<T, double, cstd::complex<double>>;

template <class... Ts>
inline constexpr bool any_has_double_precision = (has_double_precision<Ts> || ...);

/// double if any of the types has that precision, and float otherwise.
template <class... Ts>
using precision_of = cstd::conditional_t<any_has_double_precision<Ts...>, double, float>;

/// `T` in that precision, if it is floating.
template <class T, class Precision>
using with_precision =
    cstd::conditional_t<is_complex<T>, cstd::complex<Precision>, cstd::conditional_t<is_real_float<T>, Precision, T>>;

/// What a result of type `R` is stored as in a call of dtype `T`: as `T`, if it may have been widened from that.
template <class R, class T>
auto usual_result() {
  if constexpr (is_floating<T>) {
    constexpr bool is_wide = is_floating<R> && !is_narrow_float<R> && is_complex<R> == is_complex<T>;
    return type_tag<cstd::conditional_t<is_wide, T, R>>{};
  } else {
    return type_tag<cstd::conditional_t<cstd::is_same_v<R, decltype(+T{})> && !cstd::is_same_v<T, bool>, T, R>>{};
  }
}

/// `long` and `long long` are one dtype, and so are `char` and one of its siblings.
template <class A, class B>
STRIDEWISE_FN constexpr bool same_dtype() {
  if constexpr (cstd::is_integral_v<A> && cstd::is_integral_v<B> && !is_one_of<bool, A, B>) {
    return sizeof(A) == sizeof(B) && cstd::is_signed_v<A> == cstd::is_signed_v<B>;
  } else {
    return cstd::is_same_v<A, B>;
  }
}

template <class T, class... Ts>
STRIDEWISE_FN constexpr dtype find_dtype(dtype_list<Ts...>) {
  static_assert((same_dtype<T, Ts>() || ...),
                "Stridewise: this type has no run-time dtype; a struct needs a typed sw::view");
  int position = 0;
  static_cast<void>(((same_dtype<T, Ts>() || (++position, false)) || ...));
  return static_cast<dtype>(position);
}

}  // namespace detail

template <class T>
inline constexpr dtype dtype_of = detail::find_dtype<::cuda::std::remove_cv_t<T>>(all_dtypes + block_dtypes);

/// The bytes of one element.
STRIDEWISE_FN constexpr detail::size_t size_of(dtype type) {
#define STRIDEWISE_DETAIL_COLUMN(enumerator, name, Type, ...) sizeof(Type),
  const detail::size_t sizes[] = {STRIDEWISE_DETAIL_DTYPES(STRIDEWISE_DETAIL_COLUMN)};
#undef STRIDEWISE_DETAIL_COLUMN
  return sizes[static_cast<int>(type)];
}

STRIDEWISE_FN constexpr const char* name_of(dtype type) {
#define STRIDEWISE_DETAIL_COLUMN(enumerator, name, ...) name,
  const char* const names[] = {STRIDEWISE_DETAIL_DTYPES(STRIDEWISE_DETAIL_COLUMN)};
#undef STRIDEWISE_DETAIL_COLUMN
  return names[static_cast<int>(type)];
}

}  // namespace stridewise
