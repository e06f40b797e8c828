// Block formats of a user's own. Each says what a block's scale is, and how a value over that scale becomes a code.
#pragma once

#include <stridewise/stridewise.cuh>

/// Signed integers from -7 to 7, two in each byte.
struct Int4 {
  static constexpr int block = 32;
  static constexpr int bits = 4;

  STRIDEWISE_FN float scale_for(float amax) const { return amax / 7; }
  STRIDEWISE_FN int encode(float x) const { return stridewise::convert<int>(stridewise::rint(x)); }
  STRIDEWISE_FN float decode(unsigned code) const { return static_cast<float>(static_cast<int>(code ^ 8U) - 8); }
};

/// QLoRA's NormalFloat (Dettmers and others, 2023): sixteen quantiles of a normal distribution.
struct Nf4 {
  static constexpr int block = 64;
  static constexpr int bits = 4;

  STRIDEWISE_FN float scale_for(float amax) const { return amax; }

  STRIDEWISE_FN unsigned encode(float x) const {
    unsigned code = 0;
    for (unsigned next = 1; next < 16; ++next) code += x > (decode(next - 1) + decode(next)) / 2 ? 1 : 0;
    return code;
  }

  STRIDEWISE_FN float decode(unsigned code) const {
    static constexpr float values[] = {
        -1.0F,      -0.6961928F, -0.52507305F, -0.39491749F, -0.28444138F, -0.18477343F, -0.09105004F, 0.0F,
        0.0795803F, 0.1609302F,  0.2461123F,   0.33791524F,  0.44070983F,  0.562617F,    0.72295684F,  1.0F};
    return values[code];
  }
};

/// A byte for a second moment, which is never negative and spans many powers of ten. Only 0 is stored as 0, since
/// that would make a step huge.
struct FourthRoot {
  static constexpr int block = 256;
  static constexpr int bits = 8;

  STRIDEWISE_FN float scale_for(float amax) const { return amax; }

  STRIDEWISE_FN unsigned encode(float x) const {
    const float root = 255 * stridewise::sqrt(stridewise::sqrt(x));
    return stridewise::convert<unsigned char>(x > 0 ? stridewise::maximum(stridewise::rint(root), 1.0F) : 0);
  }

  STRIDEWISE_FN float decode(unsigned code) const {
    const float root = static_cast<float>(code) / 255;
    return (root * root) * (root * root);
  }
};
