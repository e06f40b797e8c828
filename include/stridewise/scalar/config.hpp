// The annotation that functors carry, and the vocabulary that every header shares.
#pragma once

#include <cuda/std/cstddef>
#include <cuda/std/cstdint>
#include <cuda/std/type_traits>
#include <cuda/std/utility>

#ifdef __CUDACC__
/// Marks a function that Stridewise may call on the host and on the device.
#define STRIDEWISE_FN __host__ __device__
#define STRIDEWISE_DETAIL_HAS_KERNELS
#else
#define STRIDEWISE_FN
#endif

// Each shared library keeps its own copy of what has this. Otherwise the loader picks one for the whole process, though
// a kernel is known only to the CUDA runtime that it was linked with, and two libraries' functors may share a name.
#ifdef __CUDACC_RTC__
#define STRIDEWISE_DETAIL_LOCAL
#else
#define STRIDEWISE_DETAIL_LOCAL __attribute__((visibility("hidden")))
#endif

#ifdef __CUDA_ARCH__
#define STRIDEWISE_DETAIL_UNROLL _Pragma("unroll")
#define STRIDEWISE_DETAIL_ROLLED _Pragma("unroll 1")
#else
#define STRIDEWISE_DETAIL_UNROLL
#define STRIDEWISE_DETAIL_ROLLED
#endif

// When a host-device function calls a host one, nvcc only warns, and emits an empty kernel.
// Code that calls a user's function stands between these two, where that is an error.
#if defined(__NVCC_DIAG_PRAGMA_SUPPORT__) && defined(__CUDACC__)
#define STRIDEWISE_DETAIL_BEGIN_USER_CALLS \
  _Pragma("nv_diagnostic push") _Pragma("nv_diag_error 20011, 20013, 20014, 20015")
#define STRIDEWISE_DETAIL_END_USER_CALLS _Pragma("nv_diagnostic pop")
#else
#define STRIDEWISE_DETAIL_BEGIN_USER_CALLS
#define STRIDEWISE_DETAIL_END_USER_CALLS
#endif

namespace stridewise {

/// The most axes that a view or a call may have.
inline constexpr int max_rank = 16;

/// Carries a type as a value.
template <class T>
struct type_tag {
  using type = T;
};

namespace detail {

namespace cstd = ::cuda::std;
using cstd::int32_t;
using cstd::int64_t;
using cstd::size_t;
using cstd::uint16_t;
using cstd::uint32_t;
using cstd::uint64_t;
using cstd::uint8_t;
using cstd::uintptr_t;

template <int... I>
using indices = cstd::integer_sequence<int, I...>;

template <int N>
using make_indices = cstd::make_integer_sequence<int, N>;

template <int By, int... I>
STRIDEWISE_FN constexpr indices<(By + I)...> shifted(indices<I...>) {
  return {};
}

template <int... A, int... B>
STRIDEWISE_FN constexpr indices<A..., B...> joined(indices<A...>, indices<B...>) {
  return {};
}

/// The numbers at which `Flags` is true.
template <bool... Flags>
struct numbers_where : type_tag<indices<>> {};
template <bool Flag, bool... Flags>
struct numbers_where<Flag, Flags...>
    : type_tag<decltype(joined(cstd::conditional_t<Flag, indices<0>, indices<>>{},
                               shifted<1>(typename numbers_where<Flags...>::type{})))> {};

template <bool... Flags>
STRIDEWISE_FN constexpr uint64_t bits_where() {
  [[maybe_unused]] int next = 0;
  uint64_t bits = 0;
  ((bits |= uint64_t{Flags} << next++), ...);
  return bits;
}

template <class... Sizes>
STRIDEWISE_FN constexpr size_t greatest_of(Sizes... sizes) {
  size_t greatest = 0;
  ((greatest = sizes > greatest ? sizes : greatest), ...);
  return greatest;
}

template <class...>
inline constexpr bool never = false;

template <class Void, template <class...> class Expression, class... Args>
inline constexpr bool compiles_if_void = false;
template <template <class...> class Expression, class... Args>
inline constexpr bool compiles_if_void<cstd::void_t<Expression<Args...>>, Expression, Args...> = true;

/// Whether `Expression<Args...>` names a type.
template <template <class...> class Expression, class... Args>
inline constexpr bool compiles = compiles_if_void<void, Expression, Args...>;

template <class T, template <class...> class Template>
inline constexpr bool is_instance = false;
template <template <class...> class Template, class... Args>
inline constexpr bool is_instance<Template<Args...>, Template> = true;

// libstdc++ unrolls its own, which shows in every user's build time.
template <class Range, class Test>
bool any_of(const Range& items, const Test& test) {
  for (const auto& each : items) {
    if (test(each)) return true;
  }
  return false;
}

template <class Range, class Test>
bool all_of(const Range& items, const Test& test) {
  return !detail::any_of(items, [&](const auto& each) { return !test(each); });
}

// nvcc also defines __NVCC__ for a .cpp file, which it hands straight to the host compiler.
#if defined(__NVCC__) && defined(__CUDACC__)
/// The host compiler sees only a stand-in for such a lambda.
template <class F>
inline constexpr bool is_device_lambda = __nv_is_extended_device_lambda_closure_type(F);
#else
template <class F>
inline constexpr bool is_device_lambda = false;
#endif

template <class F>
STRIDEWISE_FN constexpr void refuse_device_lambda() {
  static_assert(never<F>,
                "Stridewise: a __device__ lambda is only for sw::elementwise on a stream, with no reduced output; "
                "make it __host__ __device__");
}

}  // namespace detail
}  // namespace stridewise
