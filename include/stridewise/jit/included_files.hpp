// The files that a source includes, which NVRTC does not report. They are found by reading its directives with no
// regard to comments, conditions or the order of folders, so there may be too many, but never too few.
#pragma once

#include <cctype>
#include <set>
#include <utility>

#include "../array/error.hpp"
#include "disk_cache.hpp"

namespace stridewise::detail {

/// What NVRTC's flags say about included files.
struct include_options {
  std::vector<fs::path> folders;
  std::string directives;  // that stand for the flags which define a macro or include a file

  explicit include_options(const std::vector<std::string>& flags) {
    std::string pending;  // an option whose value is the next flag
    for (const std::string& each : flags) {
      const std::string flag = std::exchange(pending, {}) + trimmed(each, " ");
      std::string value;
      const auto is = [&](const std::string& name) {
        if (flag == name) pending = name;
        if (flag == name || flag.rfind(name, 0) != 0) return false;
        value = trimmed(flag.substr(name.size()), "= ");
        return true;
      };
      if (is("--include-path") || is("-I")) {
        folders.emplace_back(value);
      } else if (is("--pre-include") || is("-include")) {
        directives += "#include \"" + value + "\"\n";
      } else if (is("--define-macro") || is("-D")) {
        if (const size_t sign = value.find('='); sign != std::string::npos) value[sign] = ' ';
        directives += "#define " + value + '\n';
      }
    }
  }

 private:
  static std::string trimmed(const std::string& given, const char* leading) {
    const size_t first = given.find_first_not_of(leading);
    return first == std::string::npos ? "" : given.substr(first, given.find_last_not_of(' ') + 1 - first);
  }
};

class included_files {
 public:
  /// The path and the text of each.
  std::string contents;

  /// `toolkit` has the folders of CUDA's and CCCL's headers, for which their versions stand.
  included_files(const include_options& options, const std::vector<fs::path>& toolkit, std::string_view source)
      : folders_(options.folders), toolkit_(toolkit) {
    scan(options.directives, ".");
    scan(source, ".");
  }

 private:
  static std::string_view past_blanks(std::string_view code) {
    for (;;) {
      code.remove_prefix(std::min(code.find_first_not_of(" \t\r"), code.size()));
      const bool is_comment = code.substr(0, 2) == "/*";
      const size_t end = is_comment ? code.find("*/") : code.substr(0, 1) == "\\" ? code.find('\n') : code.npos;
      if (end == code.npos) return code;
      code.remove_prefix(end + (is_comment ? 2 : 1));
    }
  }

  static std::string take_word(std::string_view& code) {
    code = past_blanks(code);
    const auto is_letter = [](unsigned char c) { return std::isalnum(c) != 0 || c == '_'; };
    std::string word(code.begin(), std::find_if_not(code.begin(), code.end(), is_letter));
    code = past_blanks(code.substr(word.size()));
    return word;
  }

  void scan(std::string_view code, const fs::path& folder) {
    for (size_t at = 0; (at = code.find("__has_include", at)) != code.npos; ++at) {
      std::string_view rest = code.substr(at);
      take_word(rest);
      if (rest.substr(0, 1) == "(") follow(past_blanks(rest.substr(1)), folder);
    }
    for (size_t sign = 0; (sign = code.find('#')) != code.npos;) {
      code.remove_prefix(sign + 1);
      const std::string directive = take_word(code);
      if (directive == "include" || directive == "include_next") follow(code, folder);
      if (directive != "define") continue;
      const std::string macro = take_word(code);
      const std::string body(code.substr(0, code.find('\n')));
      definitions_.emplace(macro, body);
      for (const auto& [used, from] : uses_) {
        if (used == macro) follow_macro(macro, body, from);
      }
    }
  }

  /// `operand` starts with what follows an #include: a file's name, or a macro that stands for one.
  bool follow(std::string_view operand, const fs::path& from) {
    if (operand.substr(0, 1) == "\"" || operand.substr(0, 1) == "<") {
      const std::string_view name = operand.substr(1, operand.find_first_of("\">\n", 1) - 1);
      if (name.substr(0, 11) == "stridewise/") return true;  // those are in every key
      read(from, name);
      for (const fs::path& folder : folders_) read(folder, name);
      return true;
    }
    const std::string macro = take_word(operand);
    if (macro.empty() || !uses_.emplace(macro, from).second) return !macro.empty();
    for (const auto& [defined, body] : definitions_) {
      if (defined == macro) follow_macro(macro, body, from);
    }
    return true;
  }

  void follow_macro(const std::string& macro, const std::string& body, const fs::path& from) {
    if (!follow(body, from) && !body.empty())
      fail("the cache cannot tell which file `#include ", macro, "` reads; give its name whole, in quotes");
  }

  void read(const fs::path& folder, std::string_view name) {
    const auto starts_with = [&](const char* start) { return name.rfind(start, 0) == 0; };
    const bool is_nvidias = starts_with("cuda") || starts_with("cub/") || starts_with("thrust/") || starts_with("nv/");
    if (is_nvidias && std::count(toolkit_.begin(), toolkit_.end(), folder) > 0) return;
    const fs::path path = folder / name;
    std::error_code missing;
    if (!fs::is_regular_file(path, missing)) return;
    const fs::path own_folder = fs::canonical(path.parent_path(), missing);
    if (!seen_.insert(own_folder / path.filename()).second) return;
    const std::string code = read_file(path);
    contents += path.string() + '\0' + code + '\0';
    scan(code, own_folder);
  }

  const std::vector<fs::path>& folders_;
  const std::vector<fs::path>& toolkit_;
  std::set<fs::path> seen_;
  std::set<std::pair<std::string, std::string>> definitions_;
  std::set<std::pair<std::string, fs::path>> uses_;  // of a macro in an #include, from a folder
};

}  // namespace stridewise::detail
