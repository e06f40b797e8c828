// Stands in for the driver on a machine that has none, and ends the process that starts it.
#include <cuda.h>

#include <cstdlib>

CUresult cuInit(unsigned /*flags*/) {
  std::abort();
}
