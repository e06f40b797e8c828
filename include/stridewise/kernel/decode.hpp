// Fetches a quantised input.
#pragma once

#include "evaluate.hpp"

namespace stridewise::detail {

/// Neighbouring codes of one block take one load, and their scale another. Any others go one by one.
template <class Codec, class Seen, int N>
struct fetched<quantized_input<Codec, Seen>, N> : fetch_steps {
  template <class Memory, class Int>
  STRIDEWISE_FN fetched(const quantized_input<Codec, Seen>& input, const Memory& memory, int k, Int offset)
      : layout_(input.layout),
        position_(memory.count(k, offset)),
        step_(memory.step(k)),
        is_whole_(N == 1 || (position_ % N == 0 && layout_.has_packs(N, step_))),
        tensor_scale_(layout_.tensor_scale<Codec>()) {
    if (!is_whole_) return;
    const quantized_place at = layout_.locate(position_);
    codes_.load(layout_.codes + at.code);
    scale_ = layout_.scale<Codec>(at);
  }

  STRIDEWISE_FN void settle() {  // NOLINT(bugprone-derived-method-shadowing-base-method)
    if (!is_whole_) return take_each();
    const float scale = detail::value_of_scale<Codec>(scale_, tensor_scale_);
    STRIDEWISE_DETAIL_UNROLL
    for (int j = 0; j < N; ++j) {
      const uint32_t byte = codes_[j / per_byte];
      values_[j] =
          detail::decode<Codec>(N == 1 ? code_in(byte, position_) : byte >> j % per_byte * 4 & code_mask<Codec>, scale);
    }
  }

  STRIDEWISE_FN Seen operator[](int j) const { return stridewise::convert<Seen>(values_[j]); }

 private:
  static constexpr int per_byte = 8 / Codec::bits;

  STRIDEWISE_FN uint32_t code_in(uint32_t byte, int64_t position) const {
    return per_byte == 1 ? byte : byte >> layout_.shift_in_byte(position) & code_mask<Codec>;
  }

  /// The values shift along, since an index in a rolled loop would put them in local memory.
  STRIDEWISE_FN void take_each() {
    STRIDEWISE_DETAIL_ROLLED
    for (int left = N; left > 0; --left, position_ += step_) {
      for (int j = 1; j < N; ++j) values_[j - 1] = values_[j];
      const quantized_place at = layout_.locate(position_);
      values_[N - 1] = detail::decode<Codec>(code_in(static_cast<uint8_t>(layout_.codes[at.code]), position_),
                                             detail::value_of_scale<Codec>(layout_.scale<Codec>(at), tensor_scale_));
    }
  }

  const quantized_layout& layout_;
  int64_t position_;
  int64_t step_;
  bool is_whole_;
  float tensor_scale_;
  pack<uint8_t, (N + per_byte - 1) / per_byte> codes_{};
  scale_t_of<Codec> scale_{};
  batch<float, N> values_{};
};

}  // namespace stridewise::detail
