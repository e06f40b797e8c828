// Where this run of a test program computes: `--gpu` on its command line, else the host.
#pragma once

namespace test {

inline bool on_gpu = false;

}  // namespace test
