#define DOCTEST_CONFIG_IMPLEMENT
#include <cuda_runtime_api.h>
#include <doctest/doctest.h>

#include <algorithm>
#include <cstdlib>
#include <iostream>
#include <string_view>

#include "target.hpp"

namespace {

constexpr int skipped_status = 77;
bool has_skipped = false;

}  // namespace

void test::skip(const char* reason) {
  std::cout << "skipped: " << reason << '\n';
  has_skipped = true;
}

int main(int argc, char** argv) {
  const auto has = [&](std::string_view flag) { return std::find(argv, argv + argc, flag) != argv + argc; };
  test::on_gpu = has("--gpu");
  test::is_light = has("--light");
  int devices = 0;
  if (test::on_gpu && (cudaGetDeviceCount(&devices) != cudaSuccess || devices == 0)) {
    const char* const required = std::getenv("STRIDEWISE_REQUIRE_GPU");
    const bool is_required = required && std::string_view(required) == "1";
    std::cout << (is_required ? "failed" : "skipped") << ": there is no GPU\n";
    return is_required ? 1 : skipped_status;
  }
  doctest::Context context(argc, argv);
  if (!test::on_gpu) context.addFilter("test-suite-exclude", "not_on_the_host");
  const int status = context.run();
  return status == 0 && has_skipped ? skipped_status : status;
}
