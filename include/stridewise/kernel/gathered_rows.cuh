// A reduction of gathered rows, where a thread's terms differ only in their ids. It finds its pack within a row once,
// which halves the instructions for each term.
#pragma once

#include "emit.hpp"
#include "staging.cuh"

namespace stridewise::detail {

/// One pack's place in every row of a gathered input. Its offset is the number of a term.
template <class Stored, class Seen>
struct gathered_pack {
  using stored = void;
  using seen = Seen;
  const gather_layout& layout;
  const char* in_first_row;
  const char* first_id;
  uint32_t id_stride;
  bool fits;  // else the thread's terms do not lie like that

  __device__ int64_t id_of(uint32_t term) const { return layout.read_id(first_id + uint64_t{term} * id_stride); }
  __device__ const char* in_row(int64_t id) const { return in_first_row + id * layout.row_stride; }
};

template <class Stored, class Seen, int N>
struct fetched<gathered_pack<Stored, Seen>, N> : fetch_steps {
  template <class Memory>
  __device__ fetched(const gathered_pack<Stored, Seen>& input, const Memory&, int, int64_t term)
      : range_(input.layout), id_(input.id_of(static_cast<uint32_t>(term))) {
    if (range_.has_row(id_)) values_.load(input.in_row(id_));
  }

  // NOLINTNEXTLINE(bugprone-derived-method-shadowing-base-method)
  __device__ void check(int input) const { check_gathered_id(range_, id_, input); }

  __device__ Seen operator[](int j) const { return stridewise::convert<Seen>(values_[j]); }

 private:
  const id_range& range_;
  int64_t id_;
  pack<Stored, N> values_{};
};

template <int N, class Input, class Record>
__device__ const Input& pack_in_rows(const Input& input, const Record&, int64_t) {
  return input;  // NOLINT(bugprone-return-const-ref-from-parameter): it is the kernel's argument
}

template <int N, class Stored, class Seen, class Record>
__device__ gathered_pack<Stored, Seen> pack_in_rows(const gathered_input<Stored, Seen>& input, const Record& record,
                                                    int64_t counter) {
  const gather_layout& from = input.layout;
  const auto position = static_cast<uint64_t>(counter + from.origin);
  const auto stride = static_cast<uint64_t>(int64_t{record.terms[0]});
  const char* first = from.address(position, 0);
  const char* first_id = from.ids + from.of_ids.offset(position);
#ifdef __CUDA_ARCH__
  asm("" : "+l"(first), "+l"(first_id));  // or the compiler works them out again for each term
  __builtin_assume(__isGlobal(first) && __isGlobal(first_id));
#endif
  const int64_t id_stride = from.of_ids.offset(stride);
  const bool moves_only_ids = (stride & ~(from.of_ids.mask << from.of_ids.shift)) == 0 && id_stride < int64_t{1} << 31;
  const bool is_packed =
      from.has_pack<Stored, N>(position, record.step, first) && from.row_stride % access_width(N * sizeof(Stored)) == 0;
  return {from, first, first_id, static_cast<uint32_t>(id_stride), moves_only_ids && is_packed};
}

template <int N, class Map, class Records, class = decltype(Map::inputs), class = make_indices<Map::input_count>>
class gathered_rows;

/// The terms of one pack of results, if they lie along one axis. The mapping stores nothing.
template <int N, class Map, class Records, class... Inputs, int... I>
class gathered_rows<N, Map, Records, tuple<Inputs...>, indices<I...>> {
  using Offsets = offsets<term_operands<Map>>;

 public:
  /// So many neighbouring threads share a cache line of each row.
  static constexpr uint32_t line_threads = 8;

  template <class Base>
  __device__ gathered_rows(const Map& map, const Records& operands, const Base& base)
      : map_{map.f, {detail::pack_in_rows<N>(get<I>(map.inputs), operands[I], base[I])...}},
        operands_(operands),
        base_(detail::tabulate<term_operands<Map>>([&](int k) { return base[k]; })) {}

  __device__ bool fit() const { return (fits(get<I>(map_.inputs)) && ...); }

  __device__ Offsets locate(uint32_t term) const {
    Offsets at;
    for (int k = 0; k < term_operands<Map>; ++k)
      at[k] = base_[k] + int64_t{static_cast<int32_t>(term)} * operands_[k].terms[0];
    ((at[I] = is_instance<Inputs, gathered_input> ? term : at[I]), ...);
    return at;
  }

  template <size_t U>
  __device__ auto terms(const cstd::array<Offsets, U>& at) const {
    auto inputs = detail::fetch<N>(map_, operands_, at);
    return detail::tabulate<U>([&](int u) { return inputs[u].evaluate(map_); });
  }

  __device__ void prefetch(uint32_t term) const { (prefetch_row(get<I>(map_.inputs), term), ...); }

 private:
  template <class Input>
  __device__ static bool fits([[maybe_unused]] const Input& input) {
    if constexpr (is_instance<Input, gathered_pack>) return input.fits;
    else return true;
  }

  template <class Input>
  __device__ static void prefetch_row([[maybe_unused]] const Input& input, [[maybe_unused]] uint32_t term) {
    if constexpr (is_instance<Input, gathered_pack>) {
      if (const int64_t id = input.id_of(term); input.layout.has_row(id)) prefetch_to_l2(input.in_row(id));
    }
  }

  template <class Input>
  using in_rows =
      cstd::decay_t<decltype(detail::pack_in_rows<N>(cstd::declval<Input>(), cstd::declval<Records>()[0], 0))>;

  mapping<const decltype(Map::f)&, tuple<>, tuple<in_rows<Inputs>...>> map_;
  const Records& operands_;
  Offsets base_;
};

}  // namespace stridewise::detail
