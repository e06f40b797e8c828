// Compiled programs on disk, shared by a user's processes. It never throws: an entry that fails is one that is missing.
#pragma once

#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cstdint>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <optional>
#include <sstream>
#include <string>
#include <tuple>
#include <vector>

namespace stridewise::detail {

namespace fs = std::filesystem;

/// Nothing, if it cannot be read.
inline std::string read_file(const fs::path& path) {
  std::ostringstream bytes;
  bytes << std::ifstream(path, std::ios::binary).rdbuf();
  return bytes.str();
}

/// An entry is a file with a checksum, the whole key, then the fields. Its name is only a hash of the key.
class disk_cache {
 public:
  using fields = std::vector<std::string>;

  disk_cache(fs::path folder, std::uintmax_t limit_bytes) : folder_(std::move(folder)), limit_bytes_(limit_bytes) {}

  std::optional<fields> load(const std::string& key) const {
    if (!is_private()) return std::nullopt;
    const fs::path path = path_of(key);
    const fields outer = unpack(read_file(path));
    if (outer.size() != 2 || outer[0] != hash_of(outer[1])) return std::nullopt;
    const fields entry = unpack(outer[1]);
    if (entry.empty() || entry[0] != key) return std::nullopt;
    std::error_code ignored;
    fs::last_write_time(path, fs::file_time_type::clock::now(), ignored);
    return fields(entry.begin() + 1, entry.end());
  }

  /// The entry is renamed into place, so that others see it whole or not at all.
  void store(const std::string& key, fields entry) const {
    std::error_code ignored;
    fs::create_directories((folder_ / "").parent_path().parent_path(), ignored);
    mkdir(folder_.c_str(), S_IRWXU);
    if (!is_private()) return;
    const fs::path path = path_of(key);
    std::string draft = path.string() + ".XXXXXX";
    const int descriptor = mkstemp(draft.data());  // for this user alone
    if (descriptor < 0) return;
    close(descriptor);

    entry.insert(entry.begin(), key);
    const std::string body = pack(entry);
    if (std::ofstream(draft, std::ios::binary) << pack({hash_of(body), body}) << std::flush)
      fs::rename(draft, path, ignored);
    fs::remove(draft, ignored);
    trim();
  }

 private:
  static constexpr const char* prefix = "stridewise-kernel-";

  static std::string hash_of(const std::string& bytes) { return std::to_string(std::hash<std::string>{}(bytes)); }
  fs::path path_of(const std::string& key) const { return folder_ / (prefix + hash_of(key)); }

  /// Whoever can write here chooses the code that we run.
  bool is_private() const {
    struct stat status{};
    return stat(folder_.c_str(), &status) == 0 && status.st_uid == geteuid() &&
           (status.st_mode & (S_IWGRP | S_IWOTH)) == 0;
  }

  static std::string pack(const fields& all) {
    std::string bytes;
    for (const std::string& each : all) {
      const std::uint64_t size = each.size();
      bytes.append(reinterpret_cast<const char*>(&size), sizeof size).append(each);
    }
    return bytes;
  }

  static fields unpack(std::string_view bytes) {
    fields all;
    for (std::uint64_t size = 0; bytes.size() >= sizeof size; bytes.remove_prefix(all.back().size())) {
      bytes.remove_prefix(bytes.copy(reinterpret_cast<char*>(&size), sizeof size));
      if (size > bytes.size()) return {};
      all.emplace_back(bytes.substr(0, size));
    }
    return all;
  }

  /// Removes the entries that were used longest ago, and nothing that is not ours.
  void trim() const {
    std::vector<std::tuple<fs::file_time_type, std::uintmax_t, fs::path>> entries;
    std::error_code failed;
    for (fs::directory_iterator each(folder_, failed); each != fs::directory_iterator(); each.increment(failed)) {
      if (each->path().filename().string().rfind(prefix, 0) != 0) continue;
      const std::uintmax_t bytes = each->file_size(failed);
      if (!failed) entries.emplace_back(each->last_write_time(failed), bytes, each->path());
    }
    std::sort(entries.rbegin(), entries.rend());
    std::uintmax_t total = 0;
    for (const auto& [time, bytes, path] : entries) {
      total += bytes;
      if (total > limit_bytes_) fs::remove(path, failed);
    }
  }

  fs::path folder_;
  std::uintmax_t limit_bytes_;
};

}  // namespace stridewise::detail
