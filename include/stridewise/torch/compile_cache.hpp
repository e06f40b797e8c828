// Keeps torch.compile's caches from serving a graph that was traced with another definition of an operator.
// They know an operator by its name alone, but every key also holds `torch.compiler.config.cache_key_tag`.
#pragma once

#include <c10/util/Exception.h>
#include <c10/util/hash.h>
#include <dlfcn.h>

#include "../operator/join.hpp"

namespace stridewise::detail {

/// Change it whenever the adapter would trace the same operator into another graph.
inline constexpr int tracing_revision = 2;

/// A hash of all that a traced graph takes for granted. The kernels are not part of that, since it calls them by name.
inline std::string fingerprint(const op_definition& op, const op_choice& choice) {
  const op_instance& instance = choice.instance;
  std::string all = text(tracing_revision, ' ', spelling_of(op.signature), ' ', stridewise::name_of(choice.type), ' ',
                         instance.state_bytes, ' ', instance.has_derivatives);
  for (const std::vector<dtype>* types : {&op.dtypes, &instance.tensors, &instance.results}) {
    for (const dtype each : *types) all += text(' ', stridewise::name_of(each));
    all += ';';
  }
  return c10::sha1(all).str().substr(0, 16);
}

/// Returns whether it ran. Python is looked up and not linked, so that a library of operators also loads without it.
inline bool run_python(const std::string& statements) {
  const auto lock = reinterpret_cast<int (*)()>(dlsym(RTLD_DEFAULT, "PyGILState_Ensure"));
  const auto run = reinterpret_cast<int (*)(const char*, void*)>(dlsym(RTLD_DEFAULT, "PyRun_SimpleStringFlags"));
  const auto unlock = reinterpret_cast<void (*)(int)>(dlsym(RTLD_DEFAULT, "PyGILState_Release"));
  if (!lock || !run || !unlock) return false;
  const int before = lock();
  const int status = run(statements.c_str(), nullptr);
  unlock(before);
  return status == 0;
}

/// Called for fake tensors. Dynamo runs each operator on those before any cache is asked for the graph.
inline void add_to_compile_cache_key(const op_definition& op, const op_choice& choice) {
  // One expression, which leaves no name behind in __main__.
  const std::string add_once = text(
      "(lambda config, word: word in config.cache_key_tag or setattr(config, 'cache_key_tag', config.cache_key_tag + "
      "word))(__import__('importlib').import_module('torch.compiler.config'), ' stridewise:",
      fingerprint(op, choice), "')");
  TORCH_CHECK(run_python(add_once), "Stridewise: ", op.signature.name,
              "() could not add itself to the key of torch.compile's cache");
}

}  // namespace stridewise::detail
