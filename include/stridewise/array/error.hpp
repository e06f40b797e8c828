// What Stridewise throws.
#pragma once

#include <driver_types.h>

#include <initializer_list>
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

/// Refers to anything that a stream can print, so that all messages share one copy of the code that joins them.
class printable {
 public:
  template <class T>
  printable(const T& value)
      : value_(static_cast<const void*>(&value)),
        print_([](std::ostream& out, const void* at) { out << *static_cast<const T*>(at); }) {}
  printable(const char* letters)
      : value_(letters), print_([](std::ostream& out, const void* at) { out << static_cast<const char*>(at); }) {}

  void print(std::ostream& out) const { print_(out, value_); }

 private:
  const void* value_;
  void (*print_)(std::ostream&, const void*);
};

[[gnu::noinline]] inline std::string printed(std::initializer_list<printable> parts) {
  std::ostringstream out;
  for (const printable& each : parts) each.print(out);
  return out.str();
}

[[noreturn, gnu::cold, gnu::noinline]] inline void fail_with(std::initializer_list<printable> parts) {
  throw error("Stridewise: " + printed(parts));
}

template <class... Parts>
std::string text(const Parts&... parts) {
  return printed({printable(parts)...});
}

template <class... Parts>
[[noreturn, gnu::cold]] void fail(const Parts&... parts) {
  fail_with({printable(parts)...});
}

}  // namespace detail
}  // namespace stridewise
