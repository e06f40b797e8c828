// A functor's member that is checked where it is set.
#pragma once

#include "../stridewise.cuh"

namespace stridewise::ops {

/// A double from 0 to 1. Any other throws where it is set, or becomes NaN on the GPU, where nothing can.
template <bool MayBeOne>
class unit_interval {
 public:
  using value_type = double;
  static constexpr double least = 0;
  static constexpr double greatest = MayBeOne ? 1 : 1 - 0x1p-53;

  STRIDEWISE_FN constexpr unit_interval(double value)
      : value_(value >= least && value <= greatest ? value : refuse(value)) {}
  STRIDEWISE_FN constexpr operator double() const { return value_; }

 private:
  STRIDEWISE_FN static double refuse([[maybe_unused]] double value) {
#ifdef __CUDA_ARCH__
    return ::cuda::std::numeric_limits<double>::quiet_NaN();
#else
    throw error(std::string("Stridewise: expected a ") +
                (MayBeOne ? "probability from 0 to 1" : "number from 0 to below 1") + ", not " + std::to_string(value));
#endif
  }

  double value_;
};

using probability = unit_interval<true>;

}  // namespace stridewise::ops
