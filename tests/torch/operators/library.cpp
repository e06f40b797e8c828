#include <stridewise/torch/define.hpp>

#include "operators.hpp"

namespace {

const operator_list& operators() {
  static const operator_list list = [] {
    operator_list all;
    for (const auto add : {add_group_norms, add_batch_norms, add_rotary_in_halves, add_rotary_in_pairs, add_losses,
                           add_divergences, add_formats, add_indices, add_scans, add_selection, add_others})
      add(all);
    return all;
  }();
  return list;
}

/// Defines `late::NAME`.
void define_late(const std::string& name) {
  static torch::Library library(torch::Library::FRAGMENT, "late", std::nullopt, __FILE__, __LINE__);
  for (size_t i = 0; i < operators().ahead.size(); ++i) {
    if (operators().ahead[i].name() == name) sw::torch::define(library, operators().late[i]());
  }
}

}  // namespace

TORCH_LIBRARY(ahead, library) {
  for (const sw::any_op& op : operators().ahead) sw::torch::define(library, op);
  library.def("define_late", define_late);
}
