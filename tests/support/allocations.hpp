#pragma once

#include <cstdint>

namespace test {

/// How often the program has called `new`.
int64_t host_allocations();

}  // namespace test
