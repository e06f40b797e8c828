// Fetches a gathered input, and stops at a bad id or offset.
#pragma once

#ifndef __CUDACC_RTC__
#include <cstdio>
#include <cstdlib>
#endif

#include "evaluate.hpp"

namespace stridewise::detail {

/// The host has made its own checks by now. Unlike a trap, a failed assertion flushes what was printed; and `assert`
/// would go with NDEBUG.
template <class... Values>
[[noreturn, gnu::noinline]] STRIDEWISE_FN void stop_kernel(const char* format, Values... values) {
  printf(format, static_cast<long long>(values)...);
#if defined(__CUDACC_RTC__)
  __assertfail("an id or an offset is out of range", __FILE__, __LINE__, "Stridewise", sizeof(char));
#elif defined(__CUDA_ARCH__)
  __assert_fail("an id or an offset is out of range", __FILE__, __LINE__, "Stridewise");
#else
  fflush(stdout);
  abort();
#endif
  __builtin_unreachable();
}

STRIDEWISE_FN inline void check_gathered_id(const id_range& range, int64_t id, int input) {
  if (!range.allows(id))
    stop_kernel("Stridewise: input %lld has the id %lld, but its table has %lld rows\n", input, id, range.rows);
}

/// Neighbours in one aligned row take one load, after one of their id. Any others go one by one.
/// A bad id loads nothing and is reported later, which keeps branches from between a thread's loads.
template <class Stored, class Seen, int N>
struct fetched<gathered_input<Stored, Seen>, N> : fetch_steps {
  template <class Memory, class Int>
  STRIDEWISE_FN fetched(const gathered_input<Stored, Seen>& input, const Memory& memory, int k, Int offset)
      : layout_(input.layout),
        position_(static_cast<uint64_t>(memory.count(k, offset) + layout_.origin)),
        step_(memory.step(k)),
        id_(layout_.id_at(position_)) {
    if constexpr (N == 1) {
      values_ = element();
    } else {
      const char* const first = layout_.address(position_, layout_.has_row(id_) ? id_ : 0);
      is_whole_ = layout_.has_pack<Stored, N>(position_, step_, first);
      if (is_whole_ && layout_.has_row(id_)) values_.load(first);
    }
  }

  // NOLINTBEGIN(bugprone-derived-method-shadowing-base-method)
  STRIDEWISE_FN void settle() {
    if (N == 1 || is_whole_) return;
    if (step_ == 0) values_.fill(element());
    else take_each();
  }

  STRIDEWISE_FN void check(int input) const { check_gathered_id(layout_, id_, input); }
  // NOLINTEND(bugprone-derived-method-shadowing-base-method)

  STRIDEWISE_FN Seen operator[](int j) const { return stridewise::convert<Seen>(values_[j]); }

 private:
  STRIDEWISE_FN pack<Stored, 1> element() const {
    pack<Stored, 1> one{};
    if (layout_.has_row(id_)) one.set(0, *reinterpret_cast<const whole<Stored>*>(layout_.address(position_, id_)));
    return one;
  }

  STRIDEWISE_FN void take_each() {
    STRIDEWISE_DETAIL_ROLLED
    for (int left = N; left > 0; --left, position_ += step_) {
      id_ = layout_.id_at(position_);
      if (!layout_.allows(id_)) return;
      values_.shift_in(element()[0]);
    }
  }

  const gather_layout& layout_;
  uint64_t position_;
  int64_t step_;
  int64_t id_;
  bool is_whole_ = false;
  pack<Stored, N> values_{};
};

}  // namespace stridewise::detail
