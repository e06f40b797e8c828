#include "nvrtc.hpp"

#include <dlfcn.h>
#include <nvrtc.h>

#include <stridewise/array/error.hpp>

namespace stridewise::detail::py {
namespace {

void* library = nullptr;

template <class Function>
Function* find_function(const char* name) {
  void* const found = library ? dlsym(library, name) : nullptr;
  if (!found) fail("NVRTC is not loaded, or has no ", name);
  return reinterpret_cast<Function*>(found);
}

}  // namespace

void load_nvrtc(const std::string& path) {
  library = dlopen(path.c_str(), RTLD_NOW);
  if (!library) fail("NVRTC cannot be loaded: ", dlerror());
}

}  // namespace stridewise::detail::py

#define FORWARD(result, name, parameters, arguments)                               \
  result name parameters {                                                         \
    return stridewise::detail::py::find_function<decltype(name)>(#name) arguments; \
  }

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
// clang-format off
FORWARD(const char*, nvrtcGetErrorString, (nvrtcResult code), (code))
FORWARD(nvrtcResult, nvrtcVersion, (int* major, int* minor), (major, minor))
FORWARD(nvrtcResult, nvrtcGetNumSupportedArchs, (int* count), (count))
FORWARD(nvrtcResult, nvrtcGetSupportedArchs, (int* all), (all))
FORWARD(nvrtcResult, nvrtcCreateProgram,
        (nvrtcProgram* made, const char* source, const char* name, int count, const char* const* headers,
         const char* const* names),
        (made, source, name, count, headers, names))
FORWARD(nvrtcResult, nvrtcDestroyProgram, (nvrtcProgram* program), (program))
FORWARD(nvrtcResult, nvrtcAddNameExpression, (nvrtcProgram program, const char* name), (program, name))
FORWARD(nvrtcResult, nvrtcCompileProgram, (nvrtcProgram program, int count, const char* const* options), (program, count, options))
FORWARD(nvrtcResult, nvrtcGetLoweredName, (nvrtcProgram program, const char* name, const char** lowered), (program, name, lowered))
FORWARD(nvrtcResult, nvrtcGetProgramLogSize, (nvrtcProgram program, size_t* size), (program, size))
FORWARD(nvrtcResult, nvrtcGetProgramLog, (nvrtcProgram program, char* log), (program, log))
FORWARD(nvrtcResult, nvrtcGetPTXSize, (nvrtcProgram program, size_t* size), (program, size))
FORWARD(nvrtcResult, nvrtcGetPTX, (nvrtcProgram program, char* ptx), (program, ptx))
FORWARD(nvrtcResult, nvrtcGetCUBINSize, (nvrtcProgram program, size_t* size), (program, size))
FORWARD(nvrtcResult, nvrtcGetCUBIN, (nvrtcProgram program, char* cubin), (program, cubin))
// clang-format on
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
