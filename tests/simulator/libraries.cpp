// Kernels that are compiled at run time. NVRTC compiles each program as usual, but what is loaded is the host
// compiler's build of the same text.
#include <dlfcn.h>
#include <nvrtc.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <filesystem>
#include <fstream>
#include <string>

#include "kernel_language.hpp"

namespace {

std::string last_source;  // the library compiles one program at a time

bool succeeds(std::vector<std::string> command) {
  std::vector<char*> words;
  words.reserve(command.size() + 1);
  for (std::string& word : command) words.push_back(word.data());
  words.push_back(nullptr);
  pid_t child = 0;
  int status = -1;
  return posix_spawn(&child, words[0], nullptr, nullptr, words.data(), environ) == 0 &&
         waitpid(child, &status, 0) == child && status == 0;
}

}  // namespace

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
nvrtcResult nvrtcCreateProgram(nvrtcProgram* program, const char* source, const char* name, int count,
                               const char* const* headers, const char* const* names) {
  last_source = source;
  const auto real = reinterpret_cast<decltype(&nvrtcCreateProgram)>(dlsym(RTLD_NEXT, "nvrtcCreateProgram"));
  return real(program, source, name, count, headers, names);
}

nvrtcResult nvrtcGetCUBINSize(nvrtcProgram, size_t* size) {
  *size = last_source.size();
  return NVRTC_SUCCESS;
}

nvrtcResult nvrtcGetCUBIN(nvrtcProgram, char* code) {
  last_source.copy(code, last_source.size());
  return NVRTC_SUCCESS;
}

cudaError_t cudaLibraryLoadData(cudaLibrary_t* library, const void* code, cudaJitOption*, void**, unsigned,
                                cudaLibraryOption*, void**, unsigned) {
  static int count = 0;
  const std::string stem = std::filesystem::temp_directory_path() /
                           ("stridewise-" + std::to_string(getpid()) + '-' + std::to_string(++count));
  std::ofstream(stem + ".cpp") << static_cast<const char*>(code) << R"(
      extern "C" [[gnu::visibility("default")]] const void* find_kernel() {
        return stridewise::detail::kernel_address(stridewise::detail::stridewise_kernel());
      })";
  const bool is_built = succeeds({HOST_COMPILER, std::string("@") + HOST_FLAGS_FILE, "-include", HOST_PRELUDE,
                                  "-shared", stem + ".cpp", "-o", stem + ".so"});
  *library = static_cast<cudaLibrary_t>(is_built ? dlopen((stem + ".so").c_str(), RTLD_NOW) : nullptr);
  for (const char* const ending : {".cpp", ".so"}) std::filesystem::remove(stem + ending);
  return *library ? cudaSuccess : cudaErrorInvalidKernelImage;
}

cudaError_t cudaLibraryGetKernel(cudaKernel_t* kernel, cudaLibrary_t library, const char*) {
  *kernel = reinterpret_cast<cudaKernel_t (*)()>(dlsym(library, "find_kernel"))();
  return cudaSuccess;
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
