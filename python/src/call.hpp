// A verb's call with all settled but its arrays' layouts and its scalars' values.
#pragma once

#include <stridewise/jit.hpp>

namespace stridewise::detail::py {

enum class operand_kind : uint8_t {
  array,
  state,
  scalar,
  member,  // a scalar that sets one of the functor's
  index,
  drawn_bits,   // random bits, whose seeds are an array
  seeded_bits,  // or a scalar
  codes,        // of a result; this and the rest are nothing to the functor
  scales,
  ids,
  table,  // that an output is scattered into
  offsets,
};

/// The numbers are those of other forms: among the inputs, but for the scales of a result.
struct format_form {
  any_format format;
  std::string codec;
  size_t scales;  // a result's codes are the one before
  std::optional<size_t> tensor_scale;
  std::optional<size_t> key;
};

/// Of the rows of a table. An output that is summed goes through them too.
struct ids_form {
  size_t input;
  bool are_padded;
  bool are_unique;
};

/// What one of a call's arrays or scalars is to the functor.
struct operand_form {
  operand_kind kind;
  dtype type = dtype::float64;
  split parts = split::whole;
  bool is_per_row = false;
  bool is_summed = false;  // an output
  bool is_list = false;
  int64_t axis = 0;    // of an index
  std::string name{};  // of a member
  std::optional<format_form> format{};
  std::optional<ids_form> ids{};

  bool is_side() const { return kind >= operand_kind::codes; }
  bool takes_array() const {
    return is_side() || kind == operand_kind::array || kind == operand_kind::state || kind == operand_kind::drawn_bits;
  }
  bool takes_scalar() const { return !takes_array() && kind != operand_kind::index; }
};

using operand_forms = std::vector<operand_form>;

/// The arrays and the scalars of a call, in the order of the forms that take them: the inputs', then the outputs'.
struct call_values {
  std::vector<any_view> arrays;
  std::vector<op_scalar> scalars;
  size_t positions = 1;  // a list takes this many arrays
};

class call {
 public:
  // The functor says these too, but only once it has been compiled.
  bool scans = false;
  bool keeps_top_k = false;

  call(verb kind, const jit::functor& f, operand_forms inputs, operand_forms outputs, bool is_batch_invariant)
      : kind_(kind),
        f_(text_of(f)),
        inputs_(std::move(inputs)),
        outputs_(std::move(outputs)),
        is_batch_invariant_(is_batch_invariant) {
    // A traced function has all its integers in 64 bits, even after a cast, so Python checks its positions.
    f_.casts_results = true;
    for (const operand_form& each : inputs_) {
      if (each.kind == operand_kind::member) members_.push_back(f_.facts_of_member(each.name));
    }
  }

  void check_positions() { f_.casts_results = false; }

  verb kind() const { return kind_; }
  const operand_forms& inputs() const { return inputs_; }
  const operand_forms& outputs() const { return outputs_; }

  /// `architecture` is the current GPU's.
  void run(context where, int architecture, const axes& along, const call_values& values) const {
    const bound made = bind(values, along);
    where.batch_invariant = is_batch_invariant_;
    deferring_sink sink(where);
    untyped_call(kind_, functor_of(made), axes_of(made, along), made.outputs, made.inputs)
        .run(sink, architecture, usual_tuning);
    sink.start_all();
  }

  /// Compiles what it would launch.
  explanation prepare(int architecture, const axes& along, const call_values& values) const {
    const bound made = bind(values, along);
    return compile_untyped(architecture, is_batch_invariant_,
                           {kind_, functor_of(made), axes_of(made, along), made.outputs, made.inputs});
  }

  /// The functor's inputs, of which only the types mean anything.
  jit::operands typical_inputs() const {
    call_values values;
    for (const operand_form& each : inputs_) {
      if (each.takes_array()) values.arrays.emplace_back(static_cast<void*>(nullptr), each.type, dims{0});
      if (each.takes_scalar()) values.scalars.emplace_back(int64_t{0});
    }
    reader from{values};
    jit::operands typical;
    for (const operand_form& each : inputs_) {
      if (each.kind != operand_kind::member) add(typical, each, from, role::input);
    }
    return typical;
  }

  const functor_text& functor() const { return f_; }

 private:
  struct bound {
    std::optional<functor_text> with_members;
    jit::operands inputs{};
    jit::operands outputs{};
    std::optional<segment_axis> segments{};
  };

  struct reader {
    const call_values& values;
    size_t arrays = 0;
    size_t scalars = 0;

    const any_view& array() { return values.arrays.at(arrays++); }
    list<any_view> members() {
      arrays += values.positions;
      return cstd::span(values.arrays.data() + (arrays - values.positions), values.positions);
    }
    const op_scalar& scalar() { return values.scalars.at(scalars++); }
  };

  const functor_text& functor_of(const bound& made) const { return made.with_members ? *made.with_members : f_; }

  any_axes axes_of(const bound& made, const axes& along) const {
    if (kind_ == verb::reduce && any_of(inputs_, std::mem_fn(&operand_form::is_list))) return all_axes;
    return made.segments ? any_axes(*made.segments) : any_axes(along);
  }

  bound bind(const call_values& values, const axes& along) const {
    bound made;
    made.inputs.reserve(inputs_.size());
    made.outputs.reserve(outputs_.size());
    reader from{values};
    auto member = members_.begin();
    for (const operand_form& each : inputs_) {
      if (each.kind == operand_kind::offsets)
        made.segments.emplace(segment_axis{along, values.arrays.at(from.arrays), 0.0});
      if (each.kind != operand_kind::member) {
        add(made.inputs, each, from, role::input);
        continue;
      }
      functor_text& own = made.with_members ? *made.with_members : made.with_members.emplace(f_);
      own.set_member(each.name, *member++, from.scalar());
    }
    for (const operand_form& each : outputs_) add(made.outputs, each, from, role::output);
    return made;
  }

  /// The number of an input's array or scalar among the call's.
  size_t value_number(size_t input, bool (operand_form::*takes)() const) const {
    return static_cast<size_t>(std::count_if(inputs_.data(), inputs_.data() + input, std::mem_fn(takes)));
  }

  untyped_operand quantized_operand(const format_form& form, reader& from, role kind) const {
    const call_values& all = from.values;
    const auto array_at = [&](size_t input) -> const any_view& {
      return all.arrays.at(value_number(input, &operand_form::takes_array));
    };
    const auto scalar_at = [&](size_t input) {
      return all.scalars.at(value_number(input, &operand_form::takes_scalar));
    };
    const any_view& own = from.array();
    const size_t scales = value_number(inputs_.size(), &operand_form::takes_array) + form.scales;
    quantized_arrays::given given =
        kind == role::input
            ? quantized_arrays::given{form.format.blocks, own, array_at(form.scales)}
            : quantized_arrays::given{form.format.blocks, all.arrays.at(scales - 1), all.arrays.at(scales)};
    if (const auto k = form.tensor_scale) {
      if (inputs_[*k].takes_array()) given.tensor_scale_view = array_at(*k);
      else given.tensor_scale = scalar_from<float>(scalar_at(*k), "the tensor's scale");
    }
    if (const auto k = form.key) {
      given.bits = inputs_[*k].takes_array() ? random_bits(array_at(*k).as<const int64_t>(), 0)
                                             : random_bits(std::get<int64_t>(scalar_at(*k)), 0);
    }
    return untyped_quantized({form.format, given}, form.codec);
  }

  void add(jit::operands& to, const operand_form& form, reader& from, role kind) const {
    if (form.is_side()) from.array();
    else if (form.format) to.emplace_back(quantized_operand(*form.format, from, kind));
    else if (form.kind == operand_kind::index) to.emplace_back(stridewise::index(form.axis));
    else if (form.kind == operand_kind::scalar) to.emplace_back(scalar_operand(form.type, from.scalar(), form.name));
    else if (form.kind == operand_kind::seeded_bits) to.emplace_back(random_bits(std::get<int64_t>(from.scalar()), 0));
    else if (form.kind == operand_kind::drawn_bits) to.emplace_back(random_bits(from.array().as<const int64_t>(), 0));
    else if (form.kind == operand_kind::state) to.push_back(state_operand(from.array()));
    else if (form.is_list) to.emplace_back(from.members());
    else add_parts(to, form, from.array(), from.values, kind);
  }

  /// The view's strides count states.
  static jit::operand state_operand(const any_view& states) {
    return jit::operand({state_array{states.data(), states.shape(), states.strides()}, "array_of<given_state>"});
  }

  void add_parts(jit::operands& to, const operand_form& form, const any_view& array, const call_values& all,
                 role kind) const {
    const auto ids = [&] { return all.arrays.at(value_number(form.ids->input, &operand_form::takes_array)); };
    if (form.ids && kind == role::input) {
      to.emplace_back(gather(array, 0, ids(), form.ids->are_padded));
      return;
    }
    const auto add_part = [&](const auto& part) {
      jit::operand own = part;
      if (form.ids) own = scattered_operand<jit::operand, any_view, last_rows>{own, 0, ids(), form.ids->are_padded};
      if (form.ids && form.ids->are_unique) own.repeats = id_repeats::unique;
      to.push_back(form.is_summed ? jit::reduced("stridewise::sum", own) : own);
      to.back().is_per_row = form.is_per_row;
    };
    if (form.parts == split::whole) return add_part(array);
    const any_view whole = to_split(array, kind == role::input);
    if (form.parts == split::pairs) return add_part(stridewise::pairs(whole));
    for (const int half : {0, 1}) add_part(half_of(whole, half));
  }

  verb kind_;
  functor_text f_;
  operand_forms inputs_;
  operand_forms outputs_;
  std::vector<member_facts> members_;
  bool is_batch_invariant_;
};

}  // namespace stridewise::detail::py
