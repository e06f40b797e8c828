// What Stridewise throws.
#pragma once

#include <driver_types.h>

#include <sstream>
#include <stdexcept>
#include <string>

namespace stridewise {

/// A bad argument. Nothing was written.
class error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// A call into CUDA that failed.
class cuda_error : public error {
 public:
  cuda_error(cudaError_t code, const std::string& message) : error(message), code_(code) {}
  cudaError_t code() const noexcept { return code_; }

 private:
  cudaError_t code_;
};

namespace detail {

template <class... Parts>
std::string text(const Parts&... parts) {
  std::ostringstream out;
  (out << ... << parts);
  return out.str();
}

template <class... Parts>
[[noreturn, gnu::cold, gnu::noinline]] void fail(const Parts&... parts) {
  throw error(text("Stridewise: ", parts...));
}

}  // namespace detail
}  // namespace stridewise
