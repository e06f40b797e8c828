// Chooses the device and the dtype of a call on tensors, and runs it on their views.
#pragma once

#include <c10/core/GradMode.h>
#include <torch/csrc/autograd/variable.h>

#include "shapes.hpp"
#include "tensor_operands.cuh"

namespace stridewise::detail {

/// Whether autograd expects a result made from this tensor to have a history. Within an operator's kernel it does not.
inline bool is_tracked(const at::Tensor& tensor) {
  const bool is_recording = at::GradMode::is_enabled() && tensor.requires_grad();
  return (is_recording || tensor._fw_grad(0).defined()) &&
         !c10::impl::tls_is_dispatch_key_excluded(c10::DispatchKey::AutogradFunctionality);
}

template <class Run, class Outputs, class Inputs>
void run_on_device(at::Device device, const Run& run, const Outputs& outputs, const Inputs& inputs) {
  const auto run_at = [&](const auto& where) {
    const auto all = std::apply([](const auto&... each) { return stridewise::outputs(each...); }, outputs);
    std::apply([&](const auto&... each) { run(where, all, each...); }, inputs);
  };
  if (device.is_cpu()) return run_at(host);
#ifdef STRIDEWISE_DETAIL_HAS_KERNELS
  run_at(torch_stream(device).where());
#else
  fail("this call was not compiled by nvcc, so it takes only CPU tensors");
#endif
}

/// Whether the lists' dtypes differ from one position to another, but not within one, and are all `listed`.
template <class... Operands>
bool are_mixed(c10::ArrayRef<dtype> listed, const tuple<const Operands&...>& operands) {
  std::vector<std::vector<at::ScalarType>> lists(sizeof...(Operands));
  const auto note = [&](const at::Tensor& tensor, const tensor_name& name, auto type) {
    if (cstd::is_void_v<typename decltype(type)::type>) lists[name.number].push_back(tensor.scalar_type());
    return 0;
  };
  detail::replace_tensors(note, "", make_indices<sizeof...(Operands)>{}, operands);
  const auto& first = *std::max_element(lists.begin(), lists.end());
  const auto is_listed = [&](at::ScalarType each) {
    return std::count(listed.begin(), listed.end(), from_torch(each)) > 0;
  };
  return all_of(lists, [&](const auto& each) { return each.empty() || each == first; }) && all_of(first, is_listed) &&
         any_of(first, [&](at::ScalarType each) { return each != first[0]; });
}

/// The lists of the call's dtype keep their members' own.
template <class Dtypes, class Run, class... Outputs, class... Inputs>
void run_on_mixed_lists(at::Device device, const Run& run, const tuple<const Outputs&...>& outputs,
                        const tuple<const Inputs&...>& inputs) {
  std::vector<at::Tensor> converted;
  const auto input_view = [&](const at::Tensor& tensor, const tensor_name& name, auto type) {
    using T = typename decltype(type)::type;
    at::ScalarType held = tensor.scalar_type();
    if constexpr (!cstd::is_void_v<T>) check_castable(tensor, held = to_torch(dtype_of<T>), name);
    const any_view view =
        view_of(converted.emplace_back(held_as(tensor.resolve_conj().resolve_neg(), held, device)), false, name);
    if constexpr (cstd::is_void_v<T>) return view;
    else return view.as<const T>();
  };
  const auto output_view = [](const at::Tensor& tensor, const tensor_name& name, auto type) {
    using T = typename decltype(type)::type;
    ::torch::autograd::impl::bump_version(tensor);
    if constexpr (cstd::is_void_v<T>) return view_of(tensor, true, name);
    else return view_of(tensor, true, name).as<T>();
  };
  detail::run_on_device(
      device, run, detail::replace_tensors<Dtypes>(output_view, "output", make_indices<sizeof...(Outputs)>{}, outputs),
      detail::replace_tensors<Dtypes>(input_view, "input", make_indices<sizeof...(Inputs)>{}, inputs));
}

/// `Call` is `call_dtype`, or float where that would round an input of rank 0.
template <class Call, class Run, class... Outputs, class... Inputs>
void run_in_dtype(type_tag<Call>, dtype call_dtype, at::Device device, const Run& run,
                  const tuple<const Outputs&...>& outputs, const tuple<const Inputs&...>& inputs) {
  std::vector<std::pair<at::Tensor, at::Tensor>> staged;  // an output, and the floats that are written in its place
  std::vector<at::Tensor> converted;
  const auto input_view = [&](const at::Tensor& tensor, const tensor_name& name, auto type) {
    using T = or_else_t<typename decltype(type)::type, Call>;
    if constexpr (keeps_dtype<T>) {
      return view_of(converted.emplace_back(held_as(tensor, tensor.scalar_type(), device)), false, name);
    } else {
      check_castable(tensor, to_torch(dtype_of<T>), name);
      converted.push_back(held_as(tensor.resolve_conj().resolve_neg(), to_torch(dtype_of<T>), device));
      return view_of(converted.back(), false, name).as<const T>();
    }
  };
  const auto output_view = [&](const at::Tensor& tensor, const tensor_name& name, auto type) {
    using T = or_else_t<typename decltype(type)::type, Call>;
    if constexpr (keeps_dtype<T>) {
      constexpr bool is_written = cstd::is_same_v<T, as_it_is<true>>;
      if (is_written) ::torch::autograd::impl::bump_version(tensor);
      return view_of(tensor, is_written, name);
    } else {
      const dtype expected = cstd::is_void_v<typename decltype(type)::type> ? call_dtype : dtype_of<T>;
      TORCH_CHECK_TYPE(tensor.scalar_type() == to_torch(expected), "Stridewise: ", name, " has dtype ",
                       name_of(tensor.scalar_type()), "; expected ", stridewise::name_of(expected),
                       ", or its own named by sw::torch::as");
      ::torch::autograd::impl::bump_version(tensor);
      if (expected == dtype_of<T>) return view_of(tensor, true, name).as<T>();
      staged.emplace_back(tensor, empty_after(tensor, tensor.sym_sizes(), tensor.options().dtype(at::kFloat)));
      if ((is_instance<Outputs, scattered_operand> || ...)) staged.back().second.copy_(tensor);  // for the other rows
      return view_of(staged.back().second, true, name).as<T>();
    }
  };
  const auto input_views = detail::replace_tensors(input_view, "input", make_indices<sizeof...(Inputs)>{}, inputs);
  detail::run_on_device(device, run,
                        detail::replace_tensors(output_view, "output", make_indices<sizeof...(Outputs)>{}, outputs),
                        input_views);
  for (const auto& [output, floats] : staged) output.copy_(floats);
}

/// Calls `run(where, outputs, inputs...)` with views in place of the tensors.
template <class... Ts, class Run, class... Outputs, class... Inputs>
void run_on_tensors(dtype_list<Ts...> dtypes, const Run& run, const tuple<const Outputs&...>& outputs,
                    const tuple<const Inputs&...>& inputs) {
  const auto each_input = [&](const auto& f) {
    return detail::replace_tensors(f, "input", make_indices<sizeof...(Inputs)>{}, inputs);
  };
  const auto each_output = [&](const auto& f) {
    return detail::replace_tensors(f, "output", make_indices<sizeof...(Outputs)>{}, outputs);
  };

  const dtype listed[] = {dtype_of<Ts>...};
  constexpr bool may_mix = ((0 | ... | untyped_in<Outputs>) | ... | untyped_in<Inputs>) == 2 && sizeof...(Ts) > 1 &&
                           (is_real_float<Ts> && ...);
  const bool is_mixed = may_mix && detail::are_mixed(listed, cstd::tuple_cat(outputs, inputs));
  device_vote vote;
  promotion promoted;
  const auto survey = [&](bool is_input) {
    return [&, is_input](const at::Tensor& tensor, const tensor_name& name, auto type) {
      vote.add(tensor, name, is_input);
      TORCH_CHECK(!is_tracked(tensor), "Stridewise: ", name, " requires a gradient, and a verb records none; ",
                  "register an operator, detach the tensor, or call under NoGradGuard");
      if (!is_mixed && cstd::is_void_v<typename decltype(type)::type> && (is_input || promoted.is_empty()))
        promoted.add(tensor, name);
      return 0;
    };
  };
  each_input(survey(true));
  each_output(survey(false));
  const at::Device device = vote.device();
  if (device.is_meta()) return;
  if constexpr (may_mix) {
    if (is_mixed) return detail::run_on_mixed_lists<dtype_list<Ts...>>(device, run, outputs, inputs);
  }

  const dtype call_dtype = listed[promoted.position_in(listed)];
  bool is_widened = false;
  each_input([&](const at::Tensor& tensor, const tensor_name& name, auto type) {
    if (!cstd::is_void_v<typename decltype(type)::type> || !promoted.would_round(tensor)) return 0;
    TORCH_CHECK_TYPE((is_one_of<float, Ts...>), "Stridewise: ", name, " has rank 0 and dtype ",
                     name_of(tensor.scalar_type()), ", and would be rounded to ", name_of(promoted.type()),
                     "; pass sw::torch::as<float> of it");
    is_widened = true;
    return 0;
  });

  stridewise::dispatch(dtypes, is_widened ? dtype::float32 : call_dtype,
                       [&](auto type) { detail::run_in_dtype(type, call_dtype, device, run, outputs, inputs); });
}

}  // namespace stridewise::detail
