// Functors for tests that run what is compiled at run time.
#pragma once

#include <stridewise/jit.hpp>

namespace jit = stridewise::jit;

namespace test {

inline const jit::compiler& compiler() {
  static const jit::compiler shared([] {
    jit::options options;
    options.cache_folder.clear();
#if defined(STRIDEWISE_DETAIL_HAS_CLUSTERS) && !defined(__CUDACC__) && CUDART_VERSION >= 13000
    options.flags = {"--Ofast-compile=max"};  // the simulator runs none of its code
#endif
    return options;
  }());
  return shared;
}

inline jit::functor compiled(const char* source, const char* name) {
  return {source, name, compiler()};
}

}  // namespace test
