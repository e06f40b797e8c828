// A functor's member that is checked where it is set.
#pragma once

#include "../stridewise.cuh"

namespace stridewise::ops {

/// A double from 0 to 1. Any other throws where it is set, or becomes NaN on the GPU, where nothing can.
class probability {
 public:
  using value_type = double;
  static constexpr double least = 0;
  static constexpr double greatest = 1;

  STRIDEWISE_FN constexpr probability(double value)
      : value_(value >= least && value <= greatest ? value : refuse(value)) {}
  STRIDEWISE_FN constexpr operator double() const { return value_; }

 private:
  STRIDEWISE_FN static double refuse([[maybe_unused]] double value) {
#ifdef __CUDA_ARCH__
    return ::cuda::std::numeric_limits<double>::quiet_NaN();
#else
    throw error("Stridewise: a member was set to " + std::to_string(value) + "; expected a probability from 0 to 1");
#endif
  }

  double value_;
};

}  // namespace stridewise::ops
