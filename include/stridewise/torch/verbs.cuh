// The three verbs on tensors and lists of them.
#pragma once

#include <ATen/TensorSubclassLikeUtils.h>
#include <c10/core/GradMode.h>
#include <torch/csrc/autograd/variable.h>

#include "../stridewise.cuh"
#include "promotion.hpp"
#include "shapes.hpp"

namespace stridewise {
namespace detail {

/// A tensor or a list of them, which is viewed as `T` rather than as the call's dtype.
template <class T, class Tensors>
struct typed_tensors {
  Tensors tensors;
};

/// Stands for the dtype of a quantised operand's tensor, or of ids, which are never converted.
template <bool MayBeWritten>
struct as_it_is {};

template <class T>
inline constexpr bool keeps_dtype = is_one_of<T, as_it_is<false>, as_it_is<true>>;

template <class T, class Otherwise>
using or_else_t = cstd::conditional_t<cstd::is_void_v<T>, Otherwise, T>;

/// Gives an operand of a verb with each tensor in it replaced by `f(tensor, type_tag<T>{})`. `T` is void
/// for the call's dtype. A list of that dtype becomes an `sw::mixed` one, if there are dtypes to `Mix`.
template <class F, class Mix>
struct tensor_replacer {
  F f;

  template <class Argument, class T = void>
  auto operator()(const Argument& argument, [[maybe_unused]] type_tag<T> type = {}) const {
    if constexpr (cstd::is_same_v<Argument, at::Tensor>) {
      return f(argument, type);
    } else if constexpr (cstd::is_convertible_v<const Argument&, at::TensorList>) {
      std::vector<decltype(f(at::Tensor(), type))> members;
      for (const at::Tensor& each : at::TensorList(argument)) members.push_back(f(each, type));
      if constexpr (cstd::is_void_v<T> && !cstd::is_void_v<Mix>) return stridewise::mixed(Mix{}, members);
      else return list(members);
    } else {
      return argument;
    }
  }

  template <class T, class Tensors>
  auto operator()(const typed_tensors<T, Tensors>& typed) const {
    return (*this)(typed.tensors, type_tag<T>{});
  }

  template <class Seen, class Input>
  auto operator()(const cast_input<Seen, Input>& cast) const {
    return stridewise::cast<Seen>((*this)(cast.input));
  }

  template <class View>
  auto operator()(const paired<View>& pairs) const {
    auto replaced = (*this)(pairs.view);
    return paired<decltype(replaced)>{replaced};
  }

  template <class View>
  auto operator()(const per_row_operand<View>& operand) const {
    return stridewise::per_row((*this)(operand.view));
  }

  /// `sw::torch::as` of `q` chooses the elements, where the format leaves them open.
  template <class Given, class T, class... Parts>
  auto operator()(const quantized_operand<Given, typed_tensors<T, at::Tensor>, Parts...>& given) const {
    return (*this)(quantized_operand<typename with_element<Given, T>::type, at::Tensor, Parts...>{
        given.shape, given.codes.tensors, given.scales, given.tensor_scale, given.bits});
  }

  template <class Codec, class TensorScale>
  auto operator()(const quantized_operand<Codec, at::Tensor, at::Tensor, TensorScale>& given) const {
    const auto codes = f(given.codes, type_tag<as_it_is<true>>{});
    [[maybe_unused]] const auto scales = f(given.scales, type_tag<as_it_is<true>>{});
    [[maybe_unused]] const auto tensor_scale = (*this)(given.tensor_scale, type_tag<as_it_is<false>>{});
    if constexpr (cstd::is_same_v<decltype(codes), const any_view>) {
      const quantized_operand<Codec, any_view, any_view, cstd::remove_const_t<decltype(tensor_scale)>> viewed{
          given.shape, codes, scales, tensor_scale, given.bits};
      return quantized_view<Codec, false>{quantized_arrays::of(facts_of_codec<Codec>, viewed)};
    } else {
      return codes;
    }
  }

  template <class Table>
  auto operator()(const gathered_operand<Table, at::Tensor>& given) const {
    const auto table = (*this)(given.table);
    [[maybe_unused]] const auto ids = f(given.ids, type_tag<as_it_is<false>>{});
    if constexpr (cstd::is_same_v<decltype(ids), const any_view>)
      return detail::gather(table, given.axis, ids, given.are_padded);
    else return table;
  }

  template <class Array, class Repeats>
  auto operator()(const scattered_operand<Array, at::Tensor, Repeats>& given) const {
    const auto array = (*this)(given.array);
    return given.into(array, f(given.ids, type_tag<as_it_is<false>>{}));
  }

  auto operator()(const segment_operand<at::Tensor>& given) const {
    auto offsets = f(given.offsets, type_tag<as_it_is<false>>{});
    return segment_operand<decltype(offsets)>{offsets, given.axis};
  }

  template <class Reducer, class... Views>
  auto operator()(const reduced_output<Reducer, Views...>& output) const {
    return cstd::apply([&](const auto&... each) { return stridewise::reduced(output.reducer, (*this)(each)...); },
                       output.views);
  }
};

/// Calls `f(tensor, name, type_tag<T>{})` for each tensor in the operands, and gives a tuple of them with its results.
template <class Mix = void, class F, int... I, class... Operands>
auto replace_tensors(const F& f, const char* noun, indices<I...>, const tuple<const Operands&...>& operands) {
  [[maybe_unused]] const auto replace = [&](int number, const auto& operand) {
    const auto named = [&](const at::Tensor& tensor, auto type) {
      return f(tensor, tensor_name{{}, noun, number}, type);
    };
    return tensor_replacer<decltype(named), Mix>{named}(operand);
  };
  return std::tuple<decltype(replace(I, get<I>(operands)))...>{replace(I, get<I>(operands))...};
}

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

/// A bit for each way in which an operand has tensors of the call's dtype: 1 alone, and 2 in a list.
template <class Operand>
inline constexpr int untyped_in = cstd::is_same_v<Operand, at::Tensor>                     ? 1
                                  : cstd::is_convertible_v<const Operand&, at::TensorList> ? 2
                                                                                           : 0;
template <class Seen, class Input>
inline constexpr int untyped_in<cast_input<Seen, Input>> = untyped_in<Input>;
template <class View>
inline constexpr int untyped_in<paired<View>> = untyped_in<View>;
template <class View>
inline constexpr int untyped_in<per_row_operand<View>> = untyped_in<View>;
template <class Table, class Ids>
inline constexpr int untyped_in<gathered_operand<Table, Ids>> = 1;
template <class Array, class... Parts>
inline constexpr int untyped_in<scattered_operand<Array, Parts...>> = untyped_in<Array>;
template <class Reducer, class... Views>
inline constexpr int untyped_in<reduced_output<Reducer, Views...>> = (0 | ... | untyped_in<Views>);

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

template <class Where, class Axes>
Axes axes_at(const Where&, const Axes& along) {
  return along;
}

/// A stream checks that it can reach the offsets.
template <class Where>
segment_axis axes_at(const Where&, const segments_by<at::Tensor>& along) {
  TORCH_CHECK((along.offsets.is_cpu() == cstd::is_same_v<Where, host_t>), "Stridewise: the offsets are on ",
              along.offsets.device(), "; expected the device of the other tensors");
  return {along.axis, view_of(along.offsets, false, tensor_name{{}, "the offsets"}), along.when_empty};
}

}  // namespace detail

namespace torch {

/// A tensor, or a list of them, that has the element type `T` and no say in the call's dtype.
template <class T>
detail::typed_tensors<T, at::Tensor> as(const at::Tensor& tensor) {
  return {tensor};
}

template <class T>
detail::typed_tensors<T, std::vector<at::Tensor>> as(at::TensorList tensors) {
  return {tensors.vec()};
}

/// A tensor for an elementwise result: the inputs' broadcast shape, memory format, device and promoted dtype.
inline at::Tensor empty_result(at::TensorList inputs) {
  detail::device_vote vote;
  detail::promotion promoted;
  detail::sym_dims shape;
  for (size_t i = 0; i < inputs.size(); ++i) {
    const detail::tensor_name name{{}, "input", static_cast<int>(i)};
    vote.add(inputs[i], name);
    promoted.add(inputs[i], name);
    detail::broadcast_with(shape, inputs[i].sym_sizes(), name);
  }
  TORCH_CHECK_VALUE(!inputs.empty(), "Stridewise: empty_result needs an input");
  const at::TensorOptions options = at::dtype(promoted.type()).device(vote.device());
  if (!at::areAnyTensorSubclassLike(inputs)) return detail::empty_after(inputs, shape, options);
  return at::empty_strided_symint(shape, detail::strides_after(inputs, shape), options);
}

// These take the dtypes to compile for in place of where to run, and tensors wherever their namesakes take views.

template <class... Ts, class F, class Outputs, class... Inputs>
void elementwise(dtype_list<Ts...> dtypes, const F& f, const Outputs& outputs, const Inputs&... inputs) {
  const auto run = [&](const auto& where, const auto&... operands) { stridewise::elementwise(where, f, operands...); };
  detail::run_on_tensors(dtypes, run, detail::each_output(outputs), ::cuda::std::tie(inputs...));
}

template <class... Ts, class Reducer, class Axes, class Outputs, class... Inputs>
void reduce(dtype_list<Ts...> dtypes, const Reducer& reducer, const Axes& along, const Outputs& outputs,
            const Inputs&... inputs) {
  const auto run = [&](const auto& where, const auto&... operands) {
    stridewise::reduce(where, reducer, detail::axes_at(where, along), operands...);
  };
  detail::run_on_tensors(dtypes, run, detail::each_output(outputs), ::cuda::std::tie(inputs...));
}

template <class... Ts, class F, class Axes, class Outputs, class... Inputs>
void scan(dtype_list<Ts...> dtypes, const F& f, const Axes& along, const Outputs& outputs, const Inputs&... inputs) {
  torch::reduce(dtypes, stridewise::running(f), along, outputs, inputs...);
}

template <class... Ts, class F, class Axes, class Outputs, class... Inputs>
void rowwise(dtype_list<Ts...> dtypes, const F& f, const Axes& along, const Outputs& outputs, const Inputs&... inputs) {
  const auto run = [&](const auto& where, const auto&... operands) {
    stridewise::rowwise(where, f, detail::axes_at(where, along), operands...);
  };
  detail::run_on_tensors(dtypes, run, detail::each_output(outputs), ::cuda::std::tie(inputs...));
}

}  // namespace torch
}  // namespace stridewise
