// Where this run of a test program computes: `--gpu` on its command line, else the host.
// Cases in the suite "not_on_the_host" are left out of a run there.
#pragma once

namespace test {

inline bool on_gpu = false;

/// With `--light`, scans and selection take only the simulator's cases, which are few and small but reach each kernel.
inline bool is_light = false;

/// For a case that this GPU cannot run, which then returns. Unless another case fails, the program shows as skipped.
void skip(const char* reason);

}  // namespace test
