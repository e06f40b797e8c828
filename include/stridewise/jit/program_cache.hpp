// NVRTC behind a cache on disk.
#pragma once

#include <atomic>
#include <set>

#include "included_files.hpp"
#include "nvrtc.hpp"

namespace stridewise {
namespace detail {

inline fs::path usual_cache_folder() {
  if (const char* const chosen = std::getenv("STRIDEWISE_CACHE_DIR")) return chosen;
  const fs::path folder = path_in_environment("XDG_CACHE_HOME", "stridewise");
  return folder.empty() ? path_in_environment("HOME", ".cache/stridewise") : folder;
}

}  // namespace detail

namespace jit {

struct options {
  /// If it is empty, nothing is kept on disk.
  std::filesystem::path cache_folder = detail::usual_cache_folder();
  std::uintmax_t cache_limit_bytes = 512 << 20;

  /// Searched first for the headers of Stridewise, CUDA and CCCL.
  std::vector<std::filesystem::path> include_folders;

  /// More options for NVRTC.
  std::vector<std::string> flags;
};

/// Counts programs: kernels, and the small ones that only describe a functor.
struct statistics {
  std::size_t compiled = 0;
  std::size_t read_from_disk = 0;
};

}  // namespace jit

namespace detail {

/// Those of ours that a program may read, which are in every key.
inline std::set<fs::path> headers_for_nvrtc(const fs::path& library) {
  std::set<fs::path> headers{library / "jit/prelude.hpp", library / "jit/facts.hpp", library / "stridewise.cuh"};
  for (const char* folder : {"scalar", "formats", "functor", "reducers", "autodiff", "kernel", "bind", "ops"}) {
    std::error_code missing;  // NVRTC will say which
    for (const auto& each : fs::directory_iterator(library / folder, missing)) headers.insert(each.path());
  }
  return headers;
}

class program_cache {
 public:
  explicit program_cache(const jit::options& given)
      : disk_(given.cache_folder, given.cache_limit_bytes), cuda_(given.include_folders), includes_(given.flags) {
    const fs::path ours = find_include_folders("stridewise/jit/prelude.hpp", given.include_folders).front();
    std::vector<fs::path> near_cuda = given.include_folders;
    near_cuda.push_back(cuda_.folder);
    const fs::path cccl = find_include_folders(cccl_version, near_cuda).front();
    toolkit_ = {cuda_.folder, cccl};
    flags_ = {"--device-as-default-execution-space", "--device-int128"};
    for (const fs::path& folder : {ours, cuda_.folder, cccl}) {
      flags_.push_back("--include-path=" + folder.string());
      includes_.folders.push_back(folder);
    }
    flags_.insert(flags_.end(), given.flags.begin(), given.flags.end());

    headers_ = headers_for_nvrtc(ours / "stridewise");
    headers_.insert(cccl / cccl_version);
    toolchain_ = read_toolchain();
  }

  binary read_or_compile(const std::string& source, int architecture, bool has_kernel) {
    const std::string key = toolchain_ + name_of(source, architecture);
    if (const auto entry = disk_.load(key); entry && entry->size() == 3) {
      ++read_from_disk_;
      return {(*entry)[0], (*entry)[1], (*entry)[2]};
    }
    std::vector<std::string> flags = flags_;
    flags.push_back(architecture_flag(architecture));
    // NVRTC reuses precompiled headers while the options are the same, even if the files have changed.
    const std::string precompiled = toolchain_ + included_by("");
    flags.push_back(text("-DSTRIDEWISE_DETAIL_TOOLCHAIN=", std::hash<std::string>{}(precompiled)));
    binary made = run_nvrtc(source, flags, has_kernel, cuda_.mismatch);
    ++compiled_;
    const bool is_key_true = read_toolchain() + name_of(source, architecture) == key;  // unless a file has changed
    if (is_key_true) disk_.store(key, {made.code, made.kernel_name, made.facts});
    return made;
  }

  /// What the files that a source includes hold now.
  std::string included_by(const std::string& source) const {
    return included_files(includes_, toolkit_, source).contents;
  }

  /// Our own headers do not count, being in every key.
  bool may_include_files(const std::string& source) const {
    const std::string all = source + includes_.directives;
    size_t at = all.find("include");
    while (at != all.npos && all.compare(at, 20, "include <stridewise/") == 0) at = all.find("include", at + 1);
    return at != all.npos;
  }

  jit::statistics statistics() const { return {compiled_, read_from_disk_}; }

 private:
  static constexpr const char* cccl_version = "cuda/std/__cccl/version.h";

  std::string name_of(const std::string& source, int architecture) const {
    return std::to_string(architecture) + '\0' + source + '\0' + included_by(source);
  }

  /// All that decides a binary, but its name. The headers are hashed, since each entry holds its key, and they would be
  /// most of it.
  std::string read_toolchain() const {
    std::string all = text(nvrtc_version(), ' ', cuda_.version, '\0');
    for (const std::string& flag : flags_) all += flag + '\0';
    for (const fs::path& header : headers_) all += text(std::hash<std::string>{}(read_file(header)), ' ');
    return all;
  }

  disk_cache disk_;
  cuda_headers cuda_;
  include_options includes_;
  std::vector<fs::path> toolkit_;
  std::vector<std::string> flags_;
  std::set<fs::path> headers_;
  std::string toolchain_;
  std::atomic<size_t> compiled_{0};
  std::atomic<size_t> read_from_disk_{0};
};

}  // namespace detail
}  // namespace stridewise
