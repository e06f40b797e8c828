// An item for each of a call's operands, on the stack.
#pragma once

#include <cstring>
#include <new>

#include "../array/dims.hpp"
#include "../kernel/sizes.hpp"

namespace stridewise::detail {

/// Making or copying one touches only the items that it has, which a small call would notice.
template <class T>
class per_operand {
 public:
  per_operand() {}  // NOLINT(modernize-use-equals-default): that would be deleted, for the union's sake
  per_operand(const per_operand& other) { *this = other; }

  per_operand& operator=(const per_operand& other) {
    static_assert(std::is_trivially_copyable_v<T>);
    size_ = other.size_;
    if (this != &other)
      std::memcpy(static_cast<void*>(items_), static_cast<const void*>(other.items_), size_ * sizeof(T));
    return *this;
  }

  template <class... Arguments>
  T& add(const Arguments&... arguments) {
    if (size_ == max_operands) fail("a call has too many operands; the limit is 60");
    return *new (static_cast<void*>(&items_[size_++])) T{arguments...};
  }

  size_t size() const { return size_; }
  T* begin() { return items_; }
  T* end() { return items_ + size_; }
  const T* begin() const { return items_; }
  const T* end() const { return items_ + size_; }
  T& operator[](size_t k) { return items_[k]; }
  const T& operator[](size_t k) const { return items_[k]; }

 private:
  size_t size_ = 0;
  union {
    T items_[max_operands];
  };
};

}  // namespace stridewise::detail
