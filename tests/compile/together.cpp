// No header hides a name that another needs, whichever comes first.
// clang-format off
#ifdef REVERSED
#include <stridewise/jit.hpp>
#include <stridewise/graph.hpp>
#include <stridewise/shards.cuh>
#include <stridewise/op.cuh>
#else
#include <stridewise/op.cuh>
#include <stridewise/shards.cuh>
#include <stridewise/graph.hpp>
#include <stridewise/jit.hpp>
#endif
// clang-format on
