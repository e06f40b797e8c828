// Elementwise calls on the CPU. Each piece of a row is made contiguous, so that the one loop
// around the functor has unit strides and no aliasing, and the compiler can vectorise it.
#pragma once

#include "../kernel/decode.hpp"
#include "../kernel/find_facts.hpp"
#include "../kernel/gather.hpp"
#include "../kernel/random.hpp"
#include "../plan/numbering.hpp"

#ifdef _OPENMP
#define STRIDEWISE_DETAIL_PARALLEL_FOR _Pragma("omp parallel for schedule(static) if (is_large)")
#else
#define STRIDEWISE_DETAIL_PARALLEL_FOR
#endif

namespace stridewise::detail {

/// With fewer elements than this, waking other threads costs more than it gains.
inline constexpr int64_t min_parallel_elements = 1 << 16;

/// Up to `Length` elements of one operand, `stride` bytes apart in memory.
struct piece {
  char* data;
  int64_t offset;
  int64_t stride;
  int length;
};

template <class T, int Length>
class piece_buffer {
 public:
  piece_buffer() {}  // NOLINT(modernize-use-equals-default): a tuple would then clear it
  T* data() { return reinterpret_cast<T*>(bytes_); }

  /// The elements side by side: where they are if they already lie so.
  const T* gather(const piece& from) {
    const char* const first = from.data + from.offset;
    if (from.stride == sizeof(T)) return reinterpret_cast<const T*>(first);
    for (int j = 0; j < from.length; ++j) memcpy(bytes_ + j * sizeof(T), first + j * from.stride, sizeof(T));
    return data();
  }

  void scatter(const piece& to) const {
    char* const first = to.data + to.offset;
    if (to.stride == sizeof(T)) memcpy(first, bytes_, to.length * sizeof(T));
    else
      for (int j = 0; j < to.length; ++j) memcpy(first + j * to.stride, bytes_ + j * sizeof(T), sizeof(T));
  }

  void set(int j, const T& value) { new (data() + j) T(value); }

 private:
  alignas(T) char bytes_[Length * sizeof(T)];
};

/// Each of these gives a function from a place in the piece to what the functor sees there.
template <class Stored, class Seen, class Buffer>
auto read_piece(array_input<Stored, Seen>, const piece& from, Buffer& buffer) {
  return [values = buffer.gather(from)](int j) { return stridewise::convert<Seen>(values[j]); };
}

template <class Seen, class Buffer>
auto read_piece(const scalar_input<Seen>& input, const piece&, Buffer&) {
  return [value = input.value](int) { return value; };
}

template <class Seen, class Buffer>
auto read_piece(counter_input<Seen>, const piece& from, Buffer&) {
  return [from](int j) { return stridewise::convert<Seen>(from.offset + j * from.stride); };
}

template <class Seen, class Buffer>
auto read_piece(const philox_input<Seen>& input, const piece& from, Buffer& buffer) {
  const records<global_operand, 1> counter{{{nullptr, from.stride}}};
  int next = 0;
  const auto draw = [&](auto count) {
    for (; next + count <= from.length; next += count) {
      fetched<philox_input<Seen>, decltype(count)::value> bits(input, counter, 0, from.offset + next * from.stride);
      bits.draw();
      for (int j = 0; j < count; ++j) buffer.set(next + j, bits[j]);
    }
  };
  draw(cstd::integral_constant<int, 4>{});
  draw(cstd::integral_constant<int, 1>{});
  return [values = buffer.data()](int j) { return values[j]; };
}

/// An input with a layout of its own, such as a quantised or a gathered one.
template <class Input, class Buffer, class = decltype(Input::layout)>
auto read_piece(const Input& input, const piece& from, Buffer&) {
  return [&input, from](int j) {
    fetched<Input, 1> one(input, records<global_operand, 1>{}, 0, from.offset + j * from.stride);
    one.settle();
    return one[0];
  };
}

template <class Operand>
struct buffered
    : type_tag<cstd::conditional_t<cstd::is_void_v<typename Operand::stored>, char, typename Operand::stored>> {};
template <int Result, class Stored, class Repeats>
struct buffered<scattered_output<Result, Stored, Repeats>> : type_tag<Stored> {};
template <class Seen>
struct buffered<philox_input<Seen>> : type_tag<Seen> {};

template <class Operand, int Length>
using operand_buffer = piece_buffer<typename buffered<Operand>::type, Length>;

/// The same for input `I` of a mapping, which may be one of a pair.
template <int I, class Map, class Pieces, class Buffers>
auto read_input(const Map& map, const Pieces& pieces, Buffers& buffers) {
  using Operand = element_t<I, decltype(Map::inputs)>;
  constexpr bool is_second = is_instance<Operand, partner_input>;
  constexpr int input = is_second ? I - 1 : I;
  auto read = detail::read_piece(get<input>(map.inputs), pieces[Map::first_input + input],
                                 get<Map::first_input + input>(buffers));
  if constexpr (is_second) return [read](int j) { return read(j).second; };
  else if constexpr (is_pair<typename Operand::seen>) return [read](int j) { return read(j).first; };
  else return read;
}

template <class Map, class F, class Buffers, int... O, class... Readers>
void map_buffers(F f, int length, Buffers& buffers, indices<O...>, Readers... inputs) {
  for (int j = 0; j < length; ++j) {
    const auto results = detail::as_tuple(f(inputs(j)...));
    (get<O>(buffers).set(j, detail::stored_value<typename buffered<typename Map::template operand_type<O>>::type,
                                                 Map::template operand_type<O>::result>(results)),
     ...);
  }
}

template <int O, class Map, class Buffer>
void write_piece([[maybe_unused]] const Map& map, const piece& to, Buffer& buffer) {
  using Output = typename Map::template operand_type<O>;
  if constexpr (is_scattered<Output>) {
    for (int j = 0; j < to.length; ++j)
      scatter_element(Output{}, map.targets[O], to.data, to.offset + j * to.stride, buffer.data()[j]);
  } else {
    buffer.scatter(to);
  }
}

template <int Length, class Map, int... O, int... I>
void map_piece(const Map& map, const batch<piece, Map::end>& pieces, indices<O...> outputs, indices<I...>) {
  tuple<operand_buffer<typename Map::template operand_type<O>, Length>...,
        operand_buffer<element_t<I, decltype(Map::inputs)>, Length>...>
      buffers;
  detail::map_buffers<Map>(map.f, pieces[0].length, buffers, outputs, detail::read_input<I>(map, pieces, buffers)...);
  (detail::write_piece<O>(map, pieces[O], get<O>(buffers)), ...);
}

/// The records in an array, as a kernel has them. Those that the problem lacks are blank.
template <int K, class Params>
records_of<Params, K> all_records(const kernel_params<Params>& made) {
  records_of<Params, K> all{};
  std::copy_n(made.records.begin(), std::min<size_t>(made.records.size(), K), all.each);
  return all;
}

template <class Map, bool IsCompact>
void run_on_host(const bound_call<Map, no_reducer, IsCompact>& call, const problem& p) {
  constexpr call_facts facts = facts_of<bound_call<Map, no_reducer, IsCompact>>;
  constexpr int length =
      static_cast<int>(std::clamp<int64_t>(4096 / larger(facts.widest_input, facts.widest_output), 1, 512));

  // Pieces run along the fastest axis, unless it is too short to be worth a loop.
  const int along =
      p.extents[0] >= 16 ? 0 : static_cast<int>(std::max_element(p.extents, p.extents + p.rank) - p.extents);
  kernel_params<direct_map_params<uint64_t>> rows(p);
  detail::number(rows.params.places, rows.records, p, p.kept() & ~(1U << along));
  const auto operands = detail::all_records<Map::end>(rows);
  const int64_t row_count = p.results / p.extents[along];
  const int64_t row_pieces = ceil_div(p.extents[along], length);
  [[maybe_unused]] const bool is_large = p.results >= min_parallel_elements;

  STRIDEWISE_DETAIL_PARALLEL_FOR
  for (int64_t index = 0; index < row_count * row_pieces; ++index) {
    const int64_t row = along == 0 ? index / row_pieces : index % row_count;
    const int64_t first = (along == 0 ? index % row_pieces : index / row_count) * length;
    const offsets<Map::end> at = rows.params.places.locate(operands, static_cast<uint64_t>(row));
    const auto count = static_cast<int>(std::min<int64_t>(length, p.extents[along] - first));
    batch<piece, Map::end> pieces;
    for (int k = 0; k < Map::end; ++k) {
      const operand& each = p.operands[k];
      pieces[k] = {each.data, at[k] + first * each.strides[along], each.strides[along], count};
    }
    detail::map_piece<length>(call.map, pieces, make_indices<Map::output_count>{}, make_indices<Map::input_count>{});
  }
}

}  // namespace stridewise::detail
