// Makes a kernel's parameters without their type.
//
// The structs are templates over the functor and the operand counts. plan/fill.hpp fills in a wide one, which has
// blanks for the first and room for any call, and that is copied member by member into the layout of the real one.
// The members are unpacked by position, so they cannot drift from the structs unseen, and NVRTC reports the size that
// the copy must come to.
#pragma once

#include "../plan/fill.hpp"
#include "facts.hpp"

namespace stridewise::detail {

// Two more than a caller may give, since a row's passes add their own. No other array in the structs has these extents.
inline constexpr int wide_mapped = max_jit_operands + 2;
inline constexpr int wide_terms = wide_mapped + counter_count;
inline constexpr int wide_operands = wide_terms + 1;

/// Holds the place of a member of `call_parts`.
template <int Part>
struct blank {
  using state = char;
  static constexpr int first_input = 0;
  static constexpr int end = wide_mapped;
  tuple<> inputs;
};

template <class T>
inline constexpr int part_held_by = -1;
template <int Part>
inline constexpr int part_held_by<blank<Part>> = Part;

using blank_map = blank<0>;
using blank_fold = blank<1>;
using blank_columns = blank<2>;
using blank_terms = row_params<blank_map, blank_map, blank_fold, wide_operands>::term_mapping;
template <>
inline constexpr int part_held_by<blank_terms> = 0;

inline problem widened(problem p) {
  p.operands = {p.operands.data(), wide_operands};
  return p;
}

/// `members<T>::visit(object, take)` calls `take` with the members of a struct whose layout depends on the call.
template <class T>
struct members {
  using none = void;
};

#define STRIDEWISE_DETAIL_UNPACK(...)                                                                                \
  {template <class T, class Take> static auto visit(const T& all, const Take& take){const auto& [__VA_ARGS__] = all; \
  return take(__VA_ARGS__);                                                                                          \
  }                                                                                                                  \
  }

// clang-format off
template <int K> struct members<global_memory<K>> STRIDEWISE_DETAIL_UNPACK(a, b);
template <class Index, int K> struct members<indexer<Index, K>> STRIDEWISE_DETAIL_UNPACK(a, b, c);
template <int K> struct members<tile_grid<K>> STRIDEWISE_DETAIL_UNPACK(a, b, c);
template <int K> struct members<tile_items<K>> STRIDEWISE_DETAIL_UNPACK(a, b, c, d, e, f, g);
template <> struct members<tile_grid<wide_mapped>::axis> STRIDEWISE_DETAIL_UNPACK(a, b, c);
template <> struct members<tile_grid<wide_terms>::axis> STRIDEWISE_DETAIL_UNPACK(a, b, c);
template <> struct members<tile_items<wide_mapped>::digit> STRIDEWISE_DETAIL_UNPACK(a, b, c);
template <> struct members<tile_items<wide_terms>::digit> STRIDEWISE_DETAIL_UNPACK(a, b, c);
template <class Fold, int K> struct members<destination<Fold, K>> STRIDEWISE_DETAIL_UNPACK(a, b, c, d, e, f, g);
template <class Map, class Index> struct members<direct_map_params<Map, Index>> STRIDEWISE_DETAIL_UNPACK(a, b, c, d, e, f);
template <class Map> struct members<tiled_map_params<Map>> STRIDEWISE_DETAIL_UNPACK(a, b, c, d, e);
template <class Map, class Fold, int K, class Index>
struct members<direct_reduce_params<Map, Fold, K, Index>> STRIDEWISE_DETAIL_UNPACK(a, b, c, d, e, f, g, h, i);
template <class Map, class Fold, int K>
struct members<tiled_reduce_params<Map, Fold, K>> STRIDEWISE_DETAIL_UNPACK(a, b, c, d, e, f, g, h, i);
template <class Fold, int K> struct members<merge_params<Fold, K>> STRIDEWISE_DETAIL_UNPACK(a, b);
template <class F, class Ports, class Fold, int K>
struct members<row_params<F, Ports, Fold, K>> STRIDEWISE_DETAIL_UNPACK(a, b, c, d, e, f, g, h, i, j, k, l, m);
// clang-format on

#undef STRIDEWISE_DETAIL_UNPACK

/// A struct with a base cannot be unpacked. Its own members follow the base's, with no padding for the base's end.
template <class F, class Ports, class Fold, class Columns, int K>
struct members<row_column_params<F, Ports, Fold, Columns, K>> {
  using rows = row_params<F, Ports, Fold, K>;

  template <class T, class Take>
  static auto visit(const T& all, const Take& take) {
    const auto with_own = [&](const auto&... base) {
      return take(base..., all.columns, all.seats, all.stage_bytes, all.partials);
    };
    return members<rows>::visit(static_cast<const rows&>(all), with_own);
  }
};

template <class T>
using no_members_t = typename members<T>::none;
template <class T>
inline constexpr bool has_members = !compiles<no_members_t, T>;

template <class T>
inline constexpr bool is_batch = false;
template <class T, size_t N>
inline constexpr bool is_batch<cstd::array<T, N>> = true;

/// What the real struct has where the wide one differs.
struct narrow_shape {
  struct part {
    std::string bytes;
    int64_t alignment;
  };
  part parts[3];
  size_t mapped;  // operands
  size_t operands;
};

class narrower {
 public:
  std::string bytes;

  explicit narrower(const narrow_shape& real) : real_(real) {}

  template <class T>
  void write(const T& value) {
    const int64_t alignment = alignment_of(value);
    pad_to(alignment);
    if constexpr (part_held_by<T> >= 0) {
      bytes += real_.parts[part_held_by<T>].bytes;
    } else if constexpr (has_members<T>) {
      members<T>::visit(value, [this](const auto&... each) { (this->write(each), ...); });
      pad_to(alignment);
    } else if constexpr (cstd::is_array_v<T> || is_batch<T>) {
      const size_t count = real_extent(std::size(value));
      if constexpr (cstd::is_scalar_v<cstd::remove_reference_t<decltype(value[0])>>) copy(&value[0], count);
      else std::for_each_n(&value[0], count, [this](const auto& each) { this->write(each); });
    } else {
      copy(&value, 1);
    }
  }

 private:
  template <class T>
  int64_t alignment_of(const T& value) const {
    if constexpr (part_held_by<T> >= 0) return real_.parts[part_held_by<T>].alignment;
    else if constexpr (has_members<T>)
      return members<T>::visit(value, [this](const auto&... each) { return std::max({this->alignment_of(each)...}); });
    else return alignof(T);
  }

  size_t real_extent(size_t wide) const {
    if (wide == wide_mapped || wide == wide_terms) return real_.mapped + (wide - wide_mapped);
    return wide == wide_operands ? real_.operands : wide;
  }

  template <class T>
  void copy(const T* first, size_t count) {
    bytes.append(reinterpret_cast<const char*>(first), reinterpret_cast<const char*>(first + count));
  }

  void pad_to(int64_t alignment) { bytes.append(-bytes.size() & static_cast<size_t>(alignment - 1), '\0'); }

  const narrow_shape& real_;
};

}  // namespace stridewise::detail
