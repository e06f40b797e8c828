// Loads a kernel that NVRTC compiled by finding the host compiler's kernel of the same name, which must have been
// launched before. Include this ahead of the verbs, in one file of a program that exports its symbols.
#pragma once

#include <cxxabi.h>
#include <dlfcn.h>

#include <cstring>
#include <map>
#include <memory>
#include <stridewise/jit/params.hpp>
#include <string>

#include "kernel_language.hpp"

namespace simulator {

inline std::map<std::string, const void*> kernels_by_name;

/// All ones, but for the padding in a kernel's parameters.
inline std::map<const void*, std::string> parameter_masks;

/// With its template arguments. NVRTC's int64_t is `long long`.
inline std::string plain_name(const char* mangled) {
  const std::unique_ptr<char, decltype(&std::free)> demangled(abi::__cxa_demangle(mangled, nullptr, nullptr, nullptr),
                                                              std::free);
  std::string name = demangled.get();
  for (size_t at = 0; (at = name.find("long long")) != std::string::npos;) name.erase(at, 5);
  return name.substr(0, name.find(">("));
}

/// It goes member by member, since GCC 12 misplaces the padding that follows a long array.
template <class T>
void fill_members(const T& object) {
  using namespace stridewise::detail;
  const auto fill = [](const auto&... each) { (simulator::fill_members(each), ...); };
  if constexpr (has_members<T>) {
    members<T>::visit(object, fill);
  } else if constexpr (std::is_same_v<T, tile_runs>) {
    const auto& [a, b, c, d, e, f, g, h, i, j, k, l, m, n, o] = object;
    fill(a, b, c, d, e, f, g, h, i, j, k, l, m, n, o);
  } else if constexpr (std::is_array_v<T>) {
    for (const auto& each : object) fill(each);
  } else {
    T ones{};
    std::memset(static_cast<void*>(&ones), 0xff, sizeof ones);
    __builtin_clear_padding(&ones);
    std::memcpy(const_cast<void*>(static_cast<const void*>(&object)), &ones, sizeof ones);
  }
}

template <class Params>
const void* name_kernel(void (*kernel)(Params)) {
  const void* const address = stridewise::detail::kernel_address(kernel);
  if (parameter_masks.count(address) > 0) return address;
  Dl_info symbol{};
  dladdr(address, &symbol);
  kernels_by_name[plain_name(symbol.dli_sname)] = address;
  Params mask{};
  std::memset(static_cast<void*>(&mask), 0, sizeof mask);
  fill_members(mask);
  parameter_masks[address].assign(reinterpret_cast<const char*>(&mask), sizeof mask);
  return address;
}

}  // namespace simulator

namespace stridewise::detail {

/// A better match again than the simulator's own.
template <class Params>
const void* kernel_address(void (*kernel)(Params)) {
  return simulator::name_kernel(kernel);
}

}  // namespace stridewise::detail

cudaError_t cudaLibraryLoadData(cudaLibrary_t*, const void* code, cudaJitOption*, void**, unsigned, cudaLibraryOption*,
                                void**, unsigned) {
  return std::memcmp(code, "\177ELF", 4) == 0 ? cudaSuccess : cudaErrorInvalidKernelImage;
}

cudaError_t cudaLibraryGetKernel(cudaKernel_t* kernel, cudaLibrary_t, const char* name) {
  const auto found = simulator::kernels_by_name.find(simulator::plain_name(name));
  if (found == simulator::kernels_by_name.end()) return cudaErrorSymbolNotFound;
  *kernel = static_cast<cudaKernel_t>(const_cast<void*>(found->second));
  return cudaSuccess;
}
