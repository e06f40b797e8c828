// sw::quantized: an operand that is stored as codes, with a scale for each block.
#pragma once

#include "format.hpp"
#include "operands.hpp"

namespace stridewise {
namespace detail {

/// What `sw::quantized` was given. The arrays are views, or what an adapter has in their place.
template <class Codec, class Codes, class Scales, class TensorScale>
struct quantized_operand {
  block_shape shape;
  Codes codes;
  Scales scales;
  TensorScale tensor_scale;
  std::optional<random_argument> bits{};

  // As on a format.
  [[nodiscard]] auto along(int64_t axis) const { return with<Codec>(shape.along(axis), bits); }
  [[nodiscard]] auto swizzled() const { return with<Codec>(shape.swizzled(), bits); }
  [[nodiscard]] auto floor() const { return with<typename floored<Codec>::type>(shape, bits); }

  /// As an output, each element is one of the two around its value, chosen by `sw::random_bits` so that the mean is
  /// that.
  [[nodiscard]] auto stochastic(const random_argument& random) const {
    return with<cstd::conditional_t<is_stochastic<Codec>, Codec, stochastic_codec<Codec>>>(shape, random);
  }

 private:
  template <class Other>
  quantized_operand<Other, Codes, Scales, TensorScale> with(const block_shape& other,
                                                            const std::optional<random_argument>& random) const {
    return {other, codes, scales, tensor_scale, random};
  }
};

/// The same with its types erased, and the layout in which kernels find its elements. Making one refuses nothing, since
/// a message is better once the call's shape is known.
class quantized_arrays {
 public:
  struct given {
    block_shape blocks;
    any_view codes;
    any_view scales;
    std::optional<random_argument> bits{};
    std::optional<any_view> tensor_scale_view{};
    float tensor_scale = 1;  // without that view
  };

  any_format format;
  any_view codes;
  any_view scales;
  std::optional<any_view> tensor_scale;
  std::optional<random_argument> bits;
  std::optional<layout> positions;  // with the elements' shape; nothing if the arrays do not suit the format
  quantized_layout located{};

  quantized_arrays(const codec_facts& codec, const given& parts)
      : format{codec, parts.blocks},
        codes(parts.codes),
        scales(parts.scales),
        tensor_scale(parts.tensor_scale_view),
        bits(parts.bits) {
    located.tensor_scale_value = parts.tensor_scale;
    if (!format.blocks.fault(codes.rank()) && has_right_scales()) lay_out();
  }

  template <class Codec, class Codes, class Scales, class TensorScale>
  static quantized_arrays of(const codec_facts& codec,
                             const quantized_operand<Codec, Codes, Scales, TensorScale>& typed) {
    given parts{typed.shape, typed.codes, typed.scales, typed.bits};
    if constexpr (cstd::is_arithmetic_v<TensorScale>) parts.tensor_scale = static_cast<float>(typed.tensor_scale);
    else parts.tensor_scale_view.emplace(typed.tensor_scale);
    return {codec, parts};
  }

  dims shape() const { return format.elements_shape(codes.shape()); }

  /// Swizzled ones are dense, and may be flat.
  bool has_right_scales() const {
    const dims expected = format.scales_shape(shape());
    if (!format.blocks.is_swizzled) return scales.shape() == expected;
    const bool is_dense = scales.size() == 0 || (scales.rank() > 0 && scales.stride(-1) == 1 &&
                                                 (scales.rank() == 1 || scales.stride(0) == scales.extent(-1)));
    return is_dense && (scales.shape() == expected || scales.shape() == dims{count_elements(expected)});
  }

  /// A block's extent along the axis that has this stride among the positions, as a power of two.
  uint32_t block_log2_along(int64_t stride) const {
    for (int axis = 0, shift = 0; axis < located.rank; shift += static_cast<int>(located.axes[axis++].bits)) {
      if (stride == int64_t{1} << shift) return located.axes[axis].block_log2;
    }
    return 0;
  }

  /// Whether one access can store `count` codes along that axis.
  bool has_packs_along(int64_t stride, int count) const {
    return stride == 1 && located.pack >= static_cast<uint32_t>(count);
  }

  /// How many such packs make up a block that lies along that axis alone; or 0.
  int64_t lanes_of_line(int64_t stride, int pack) const {
    const int64_t length = int64_t{1} << located.axes[0].block_log2;
    return has_packs_along(stride, pack) && length == format.blocks.rows * format.blocks.columns ? length / pack : 0;
  }

  batch<const void*, 3> addresses() const { return {located.codes, located.scales, located.tensor_scale_address}; }

  template <class Visit>
  void for_each_array(const Visit& visit) const {
    visit(codes, "q");
    visit(scales, "scales");
    if (tensor_scale) visit(*tensor_scale, "tensor scale");
  }

 private:
  /// What a step along each axis adds to a place, a byte or a block at a time.
  batch<quantized_place, max_rank> find_strides(const dims& whole) {
    const int rank = whole.size();
    const int own = format.blocks.own_axis(rank);
    if (format.blocks.is_swizzled) {
      const dims matrix = format.scales_shape(whole, false);
      located.scale_rows = static_cast<uint64_t>(matrix[0]);
      located.scale_columns = static_cast<uint64_t>(matrix[1]);
      located.column_bits = floor_log2(matrix[1]) + 1;
    }
    batch<quantized_place, max_rank> strides{};
    int64_t row = int64_t{1} << located.column_bits;
    int64_t counter = bits ? 1 : 0;
    for (int axis = rank - 1; axis >= 0; counter *= whole[axis--]) {
      const int64_t scale = !format.blocks.is_swizzled ? scales.strides()[axis] : axis == own ? 1 : row;
      strides[axis] = {codes.strides()[axis], scale, counter};
      if (axis != own && format.blocks.is_swizzled) row *= whole[axis];
    }
    return strides;
  }

  /// Gives each run of axes that merge a field of the position. Each field has room to spare, so that no planner
  /// merges two.
  void lay_out() {
    const dims whole = shape();
    const int rank = whole.size();
    located.codes = static_cast<char*>(const_cast<void*>(codes.data()));
    located.scales = static_cast<char*>(const_cast<void*>(scales.data()));
    if (tensor_scale) located.tensor_scale_address = static_cast<const float*>(tensor_scale->data());
    if (bits) located.key = bits->key;
    if (codes.size() == 0) return static_cast<void>(positions.emplace(whole, 1));

    const batch<quantized_place, max_rank> strides = find_strides(whole);
    dims counted = whole;
    uint32_t shift = 0;
    int64_t extent = 1;  // of the last field
    for (const int64_t each : fastest_first(whole)) {
      const auto axis = static_cast<int>(each);
      const uint32_t block_log2 = floor_log2(format.blocks.extent(axis, rank));
      if (located.rank == 0 || block_log2 > 0 || !runs_on(located.axes[located.rank - 1], extent, strides[axis])) {
        if (located.rank == max_quantized_rank) return;
        if (located.rank > 0) shift += located.axes[located.rank - 1].bits;
        const bool has_pairs = format.per_byte() == 2 && axis == format.blocks.own_axis(rank);
        if (has_pairs) located.nibble_bit = shift;
        located.axes[located.rank++] = {0, 0, block_log2, has_pairs ? 1U : 0U, strides[axis]};
        extent = 1;
      }
      counted[axis] = extent << shift;
      extent *= whole[axis];
      quantized_axis& field = located.axes[located.rank - 1];
      field.bits = floor_log2(extent) + 1;
      field.mask = (uint64_t{1} << field.bits) - 1;
      if (shift + field.bits >= floor_log2(max_span)) return;
    }
    located.pack = find_pack();
    positions.emplace(whole, counted, 1);
  }

  /// The axes of more than one element.
  dims fastest_first(const dims& whole) const {
    const auto slowness = [&](int64_t axis) {
      const int64_t stride = codes.stride(axis);
      return stride == 0 || codes.extent(axis) == 1 ? max_span : std::abs(stride);
    };
    dims order;
    for (int axis = whole.size() - 1; axis >= 0; --axis) {
      if (whole[axis] == 1) continue;
      order.push_back(axis);
      for (int i = order.size() - 1; i > 0 && slowness(order[i - 1]) > slowness(axis); --i)
        std::swap(order[i - 1], order[i]);
    }
    return order;
  }

  static bool runs_on(const quantized_axis& field, int64_t extent, const quantized_place& next) {
    return extent % (int64_t{1} << field.block_log2) == 0 &&
           next.code == (extent >> field.pair_log2) * field.strides.code &&
           next.scale == (extent >> field.block_log2) * field.strides.scale &&
           next.counter == extent * field.strides.counter;
  }

  uint32_t find_pack() const {
    if (located.axes[0].strides.code != 1 || located.nibble_bit != 0) return 1;
    auto addresses = static_cast<int64_t>(reinterpret_cast<uintptr_t>(located.codes)) | chunk_bytes;
    for (int axis = 1; axis < located.rank; ++axis) addresses |= located.axes[axis].strides.code;
    return static_cast<uint32_t>((addresses & -addresses) * format.per_byte());
  }
};

/// A quantised operand as the binders take it.
template <class Codec, bool IsReadOnly>
struct quantized_view : quantized_arrays {
  using codec = Codec;
  static constexpr bool is_read_only = IsReadOnly;
};

/// Plain bytes may stand for the two dtypes that few libraries have.
template <class Given, class Expected>
inline constexpr bool can_hold = same_dtype<Given, Expected>() || (cstd::is_same_v<Given, uint8_t> &&
                                                                   is_one_of<Expected, __nv_fp8_e8m0, __nv_fp4x2_e2m1>);

template <class Argument>
using is_unresolved = cstd::bool_constant<is_quantized_operand<Argument> || is_instance<Argument, scattered_operand> ||
                                          is_instance<Argument, segment_operand>>;

template <class... Arguments>
inline constexpr bool need_resolving = (holds<is_unresolved, Arguments> || ...);

/// An argument of a typed verb, with what the binders take in place of each `sw::quantized`, `sw::scattered` and
/// `sw::segment_of` in it.
struct resolver {
  template <class Argument>
  Argument operator()(const Argument& argument) const {
    return argument;
  }

  template <class Given, class Codes, class Scales, class TensorScale>
  auto operator()(const quantized_operand<Given, Codes, Scales, TensorScale>& given) const {
    using Codec = typename with_element<Given, stored_t<Codes>>::type;
    static_assert(
        is_view<Codes> && is_view<Scales>,
        "Stridewise: sw::quantized takes a format, then views of q and of its scales; give an any_view its type first");
    static_assert(can_hold<stored_t<Codes>, code_t<Codec>>, "Stridewise: q does not have its format's element type");
    static_assert(can_hold<stored_t<Scales>, scale_t_of<Codec>>,
                  "Stridewise: the scales do not have their format's type");
    static_assert(cstd::is_arithmetic_v<TensorScale> || cstd::is_same_v<stored_t<TensorScale>, float>,
                  "Stridewise: a tensor's scale is a number, or a view of one float");
    constexpr bool is_read_only =
        cstd::is_const_v<typename element_in<Codes>::type> || cstd::is_const_v<typename element_in<Scales>::type>;
    return quantized_view<Codec, is_read_only>{quantized_arrays::of(facts_of_codec<Codec>, given)};
  }

  template <class... Parts>
  auto operator()(const scattered_operand<Parts...>& given) const {
    return given.resolved();
  }

  template <class Offsets>
  auto operator()(const segment_operand<Offsets>& given) const {
    return given.resolved();
  }

  template <class Reducer, class... Views>
  auto operator()(const reduced_output<Reducer, Views...>& output) const {
    const auto of_view = [this](const auto& each) {
      if constexpr (is_instance<cstd::decay_t<decltype(each)>, scattered_operand>)
        return each.template resolved<reduced_rows>();
      else return (*this)(each);
    };
    return cstd::apply([&](const auto&... each) { return stridewise::reduced(output.reducer, of_view(each)...); },
                       output.views);
  }

  template <class Seen, class Input>
  auto operator()(const cast_input<Seen, Input>& cast) const {
    return stridewise::cast<Seen>((*this)(cast.input));
  }

  template <class... Outputs>
  auto operator()(const output_list<Outputs...>& list) const {
    return cstd::apply([this](const auto&... each) { return stridewise::outputs((*this)(each)...); }, list.items);
  }
};

}  // namespace detail

/// An input that is decoded, or an output of `elementwise` or `rowwise` that is encoded. An element's value is that of
/// its code in `q`, times its block's in `scales`.
template <class Format, class Codes, class Scales>
auto quantized(const Format& given, const Codes& q, const Scales& scales) {
  const auto own = detail::as_format(given);
  return detail::quantized_operand<detail::codec_in_t<decltype(own)>, Codes, Scales, float>{own.shape, q, scales, 1};
}

/// The same, times one scale for the tensor. That is a number, or a view of one float, which is only read.
template <class Format, class Codes, class Scales, class TensorScale>
auto quantized(const Format& given, const Codes& q, const Scales& scales, const TensorScale& tensor_scale) {
  const auto own = detail::as_format(given);
  using Codec = detail::codec_in_t<decltype(own)>;
  static_assert(detail::has_tensor_scale<Codec>, "Stridewise: this format takes no scale for the tensor");
  return detail::quantized_operand<Codec, Codes, Scales, TensorScale>{own.shape, q, scales, tensor_scale};
}

}  // namespace stridewise
