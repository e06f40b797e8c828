// Runs NVRTC, and finds the headers that it needs.
#pragma once

#include <dlfcn.h>
#include <nvrtc.h>

#include <memory>
#include <mutex>
#include <shared_mutex>

#include "../array/error.hpp"
#include "disk_cache.hpp"

namespace stridewise::detail {

/// What is kept of a compiled program. It may name a kernel by `stridewise_kernel()`, or define the constant
/// `stridewise_facts`.
struct binary {
  std::string code;  // a cubin, or PTX for the driver to compile
  std::string kernel_name;
  std::string facts;
};

inline void check_nvrtc(nvrtcResult code) {
  if (code != NVRTC_SUCCESS) fail("NVRTC failed: ", nvrtcGetErrorString(code));
}

/// As CUDART_VERSION counts: 12080 is 12.8.
inline int nvrtc_version() {
  int major = 0;
  int minor = 0;
  check_nvrtc(nvrtcVersion(&major, &minor));
  return 1000 * major + 10 * minor;
}

/// A GPU that NVRTC does not know gets the newest PTX that it can run.
inline std::string architecture_flag(int architecture) {
  int count = 0;
  check_nvrtc(nvrtcGetNumSupportedArchs(&count));
  std::vector<int> ascending(static_cast<size_t>(count));
  check_nvrtc(nvrtcGetSupportedArchs(ascending.data()));
  const auto newer = std::upper_bound(ascending.begin(), ascending.end(), architecture);
  if (newer == ascending.begin()) fail("this NVRTC compiles for sm_", *newer, " and newer, not for sm_", architecture);
  return text(newer[-1] == architecture ? "-arch=sm_" : "-arch=compute_", newer[-1]);
}

inline fs::path path_in_environment(const char* variable, const fs::path& below = {}) {
  const char* const value = std::getenv(variable);
  return value && *value ? value / below : fs::path();
}

/// Those of `given`, then of the usual places, that hold `header`. There is at least one.
inline std::vector<fs::path> find_include_folders(const fs::path& header, std::vector<fs::path> given) {
  Dl_info nvrtc{};
  dladdr(nvrtcGetErrorString(NVRTC_SUCCESS), &nvrtc);  // unlike a function's address, this one lies in the library
  const fs::path beside_nvrtc = fs::path(nvrtc.dli_fname).parent_path() / "../include";
  given.insert(given.end(), {path_in_environment("STRIDEWISE_INCLUDE_DIR"), fs::path(__FILE__).parent_path() / "../..",
#ifdef STRIDEWISE_DETAIL_CUDA_INCLUDE_DIR
                             STRIDEWISE_DETAIL_CUDA_INCLUDE_DIR,
#endif
                             beside_nvrtc, path_in_environment("CUDA_HOME", "include"), "/usr/local/cuda/include"});
  std::vector<fs::path> found;
  std::string tried;
  for (const fs::path& folder : given) {
    if (folder.empty()) continue;
    std::error_code missing;
    for (const fs::path& each : {folder, folder / "cccl"}) {
      if (fs::exists(each / header, missing)) found.push_back(fs::canonical(each, missing));
    }
    tried += text(folder, ", ");
  }
  if (!found.empty()) return found;
  fail("NVRTC needs the header ", header, ", which is in none of ", tried,
       "so add its folder to jit::options::include_folders");
}

/// The first of CUDA's headers that are of NVRTC's own release. Failing those, others may still do.
struct cuda_headers {
  fs::path folder;
  int version = 0;
  std::string mismatch;  // a line for the message of a compile that fails

  explicit cuda_headers(const std::vector<fs::path>& given, int nvrtc = nvrtc_version()) {
    const std::vector<fs::path> found = find_include_folders("cuda_fp8.h", given);
    const auto own = std::find_if(found.begin(), found.end(), [&](const auto& in) { return version_in(in) == nvrtc; });
    folder = own == found.end() ? found.front() : *own;
    version = version_in(folder);
    if (version == nvrtc) return;
    mismatch = text("NVRTC is of CUDA ", release(nvrtc), ", but the headers in ", folder, " are of CUDA ",
                    release(version), "; add a folder with its own to jit::options::include_folders\n");
  }

 private:
  static std::string release(int number) { return text(number / 1000, '.', number % 1000 / 10); }

  static int version_in(const fs::path& folder) {
    std::ifstream header(folder / "cuda_runtime_api.h");
    int number = 0;
    for (std::string before, word; number == 0 && header >> word; before = word) {
      if (before == "#define" && word == "CUDART_VERSION") header >> number;
    }
    return number;
  }
};

/// Where NVRTC keeps the headers precompiled, which saves most of each compile after the first. Such files serve
/// one process only, so a forked child needs a folder of its own.
class precompiled_folder {
 public:
  precompiled_folder() = default;
  precompiled_folder(const precompiled_folder&) = delete;
  precompiled_folder& operator=(const precompiled_folder&) = delete;

  ~precompiled_folder() {
    std::error_code ignored;
    if (owner_ == getpid()) fs::remove_all(path_, ignored);
  }

  std::vector<std::string> flags() {
    const std::lock_guard<std::mutex> lock(mutex_);
    std::error_code ignored;
    if (owner_ != getpid() || !fs::exists(path_, ignored)) {
      std::string path = fs::temp_directory_path(ignored) / "stridewise-XXXXXX";
      if (!mkdtemp(path.data())) return {};
      path_ = fs::absolute(path, ignored);
      owner_ = getpid();
    }
    // The warning says that each #line ends what can be precompiled.
    return {"--pch", "--pch-dir=" + path_.string(), "--pch-messages=false", "--diag-suppress=20283"};
  }

 private:
  std::mutex mutex_;
  fs::path path_;
  pid_t owner_ = 0;
};

/// The bytes of a constant, which PTX spells `.b8 name[size] = {1, 2, 3};` and without the zeros at its end.
inline std::string constant_in(const std::string& ptx, const std::string& name) {
  const std::string opening = ".b8 " + name + '[';
  const size_t start = ptx.find(opening);
  if (start == std::string::npos) fail("NVRTC gave no PTX for the functor; check jit::options::flags");
  std::string line = ptx.substr(start + opening.size(), ptx.find(';', start) - start - opening.size());
  std::replace_if(line.begin(), line.end(), [](char c) { return c < '0' || c > '9'; }, ' ');
  std::istringstream numbers(line);
  size_t size = 0;
  numbers >> size;
  std::string bytes;
  for (int byte = 0; numbers >> byte;) bytes.push_back(static_cast<char>(byte));
  bytes.resize(size);
  return bytes;
}

/// `hint` comes before the log of a compile that fails.
inline binary run_nvrtc(const std::string& source, std::vector<std::string> flags, bool has_kernel,
                        const std::string& hint) {
  static precompiled_folder precompiled;
  for (const std::string& flag : precompiled.flags()) flags.push_back(flag);

  // Compiles run side by side only while they can use the same precompiled headers, which one has made alone.
  static std::shared_mutex mutex;
  static std::vector<std::string> last_flags;
  std::shared_lock beside_others(mutex);
  std::unique_lock alone(mutex, std::defer_lock);
  if (flags != last_flags) {
    beside_others.unlock();
    alone.lock();
    last_flags = flags;
  }

  // NVRTC's own cache starts the driver, after which no forked child can use CUDA.
  if (nvrtc_version() >= 12090) flags.emplace_back("--no-cache");
  std::vector<const char*> options(flags.size());
  std::transform(flags.begin(), flags.end(), options.begin(), [](const std::string& flag) { return flag.c_str(); });

  nvrtcProgram program = nullptr;
  check_nvrtc(nvrtcCreateProgram(&program, source.c_str(), "stridewise.cu", 0, nullptr, nullptr));
  const std::unique_ptr<nvrtcProgram, nvrtcResult (*)(nvrtcProgram*)> owner(&program, nvrtcDestroyProgram);
  const auto fetch = [program](auto get_size, auto get) {
    size_t size = 0;
    check_nvrtc(get_size(program, &size));
    std::string bytes(size, '\0');
    check_nvrtc(get(program, bytes.data()));
    return bytes;
  };

  constexpr const char* kernel = "stridewise::detail::stridewise_kernel()";
  if (has_kernel) check_nvrtc(nvrtcAddNameExpression(program, kernel));
  const nvrtcResult code = nvrtcCompileProgram(program, static_cast<int>(options.size()), options.data());
  if (code != NVRTC_SUCCESS) {
    fail("the functor does not compile (", nvrtcGetErrorString(code), "):\n", hint,
         fetch(nvrtcGetProgramLogSize, nvrtcGetProgramLog).c_str());
  }
  const std::string ptx = fetch(nvrtcGetPTXSize, nvrtcGetPTX);
  if (!has_kernel) return {{}, {}, constant_in(ptx, "stridewise_facts")};
  const char* name = nullptr;
  check_nvrtc(nvrtcGetLoweredName(program, kernel, &name));
  const std::string cubin = fetch(nvrtcGetCUBINSize, nvrtcGetCUBIN);
  if (cubin.empty() && ptx.find(name) == std::string::npos) fail("NVRTC gave no code; check jit::options::flags");
  return {cubin.empty() ? ptx : cubin, name, {}};
}

}  // namespace stridewise::detail
