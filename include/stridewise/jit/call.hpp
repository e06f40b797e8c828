// Splits a call's untyped operands as exec/bind.hpp does typed ones: into ports, which here are source text, and
// operands for the planner.
#pragma once

#include "../op/any_op.hpp"
#include "operand.hpp"
#include "params.hpp"

namespace stridewise::detail {

inline void describe_operand(operand& into, const untyped_operand& given, role kind, size_t number, int group) {
  into.number = static_cast<int>(number);
  into.group = group;
  if (given.is_scalar()) return;
  into.kind = given.is_array ? kind : role::index;
  into.axis = given.axis;
  into.counted = given.counted;
  if (!given.is_array) return;
  into.array = &given.array;
  into.data = static_cast<char*>(const_cast<void*>(given.data));
  into.size = given.array.element_size();
  into.alignment = given.alignment;
  into.is_uniform = given.is_uniform;
}

/// Its operands point into the given ones, which must outlive it.
class untyped_call {
 public:
  element_sizes sizes;
  int mapped = 0;  // the operands before the counters
  int groups = 0;  // of reduced outputs

  untyped_call(verb kind, const functor_text& f, const untyped_operands& outputs, const untyped_operands& inputs)
      : source_(*f.source), values_{object_bytes(f.row_length)} {
    std::string whole_ports;
    for (size_t o = 0; o < outputs.size() && kind != verb::reduce; ++o) {
      if (!outputs[o].is_per_row && outputs[o].reducer.empty())
        append(whole_ports, add_output(outputs[o], o, whole_shape));
    }
    const std::string input_ports = add_inputs(inputs);
    mapped = count_;
    count_ += counter_count;

    std::string row_ports;
    for (size_t o = 0; o < outputs.size(); ++o) {
      if (outputs[o].is_per_row) append(row_ports, add_output(outputs[o], o, 0));
    }
    const int row_outputs = count_ - mapped - counter_count;
    const std::string reductions =
        kind == verb::reduce ? add_results(f, outputs) : add_reduced(outputs, kind == verb::rowwise ? 1 : 0);
    if (kind == verb::elementwise && groups == 0) count_ = mapped;

    const std::string types = precision_for(inputs) + ", " +
                              std::to_string((kind == verb::reduce ? inputs : outputs).size()) + ", tuple<" +
                              whole_ports + '>';
    const std::string arguments = (kind == verb::reduce ? "pass_through{}" : f.expression) + ", cstd::make_tuple(" +
                                  input_ports + ')' + reductions;
    if (kind != verb::rowwise) {
      expression_ = "bind_map<" + types + ">(" + arguments + ')';
      return;
    }
    expression_ = "bind_rows<" + types + ", " + std::to_string(row_outputs) + ">(" + arguments + ')';
    aliases_ = "using F = decltype(Map::f.f);\nusing Ports = mapping<F, tuple<" + whole_ports +
               ">, decltype(Map::inputs)>;\n" + "using RowPorts = mapping<pass_through, tuple<" + row_ports +
               ">, tuple<>, term_operands<Ports>>;\n";
  }

  /// Beyond them lie enough blank ones for `widened`.
  operand_list operands() { return {operands_.data(), static_cast<size_t>(count_)}; }
  const std::vector<operand>& wide_operand_list() const { return operands_; }

  /// What a plan must know before there is a kernel.
  call_facts facts(int architecture) const {
    return source_.evaluate<call_facts>("facts_of_call(" + expression_ + ')', architecture);
  }

  /// `kernel` is spelled in terms of Map, Fold, Columns and K, and for rows of F, Ports and RowPorts.
  program& compile(const std::string& kernel, int architecture) const {
    std::string images;
    for (size_t marked = 0; marked <= values_.size(); ++marked) append(images, "made(" + std::to_string(marked) + ')');
    // A variable would put the kernel's address in device memory, as for a launch from the device.
    const std::string definitions =
        "using Parts = decltype(made(0));\nusing Map = Parts::map_type;\nusing Fold = Parts::fold_type;\n"
        "using Columns = Parts::columns_type;\nconstexpr int K = " +
        std::to_string(count_) + ";\n" + aliases_ + "constexpr auto stridewise_kernel() { return " + kernel + "; }\n" +
        user_source::constant("stridewise_facts", "facts_of_call(made(0), stridewise_kernel())") +
        user_source::constant("stridewise_images",
                              "batch<Parts, " + std::to_string(values_.size() + 1) + ">{" + images + '}');
    return source_.compile(expression_, definitions, architecture, true);
  }

  /// The parameters of a kernel from `compile`.
  template <class Params>
  std::string narrowed(const Params& wide, const binary& compiled) const {
    const auto facts = user_source::facts_in<call_facts>(compiled);
    const narrow_shape real = shape_of(facts, compiled.images);
    narrower out(real);
    out.bytes.reserve(static_cast<size_t>(facts.params_bytes));
    out.write(wide);
    if (static_cast<int64_t>(out.bytes.size()) != facts.params_bytes) user_source::refuse_other_headers();
    return std::move(out.bytes);
  }

 private:
  static operand blank_operand() {
    operand blank;
    std::fill_n(blank.strides, max_rank, 0);
    std::fill_n(blank.shared_strides, max_fast_rank, 0);
    blank.runs = {};
    blank.held = {};
    return blank;
  }

  static std::string value_port_for(const std::string& seen, size_t number) {
    return "value_port<" + seen + ">{placeholder<" + seen + ">(marked == " + std::to_string(number) + ")}";
  }

  /// Each `add_` returns the spelling of what it added.
  std::string add_output(const untyped_operand& output, size_t number, int group) {
    operand& added = operands_[count_++];
    describe_operand(added, output, role::output, number, group);
    if (group == whole_shape) sizes.add(added.size, true);
    return "output_port<" + std::to_string(number) + ", " + output.spelling + '>';
  }

  std::string add_inputs(const untyped_operands& inputs) {
    const std::string precision = precision_for(inputs);
    std::string ports;
    for (size_t i = 0; i < inputs.size(); ++i) {
      const untyped_operand& input = inputs[i];
      const std::string seen = seen_as(input, precision);
      describe_operand(operands_[count_++], input, role::input, i, whole_shape);
      if (input.is_array) {
        if (!input.is_uniform) sizes.add(input.array.element_size(), false);
        append(ports, (input.is_uniform ? "uniform_port<" : "array_port<") + input.spelling + ", " + seen + ">{}");
      } else if (input.is_scalar()) {
        values_.push_back(input.values[loads_doubles(inputs) ? 1 : 0]);
        append(ports, value_port_for(seen, values_.size()));
      } else {
        append(ports, "index_port<int64_t>{}");
      }
    }
    return ports;
  }

  std::string add_results(const functor_text& reducer, const untyped_operands& outputs) {
    std::string types;
    for (size_t o = 0; o < outputs.size(); ++o) {
      add_output(outputs[o], o, 0);
      append(types, outputs[o].spelling);
    }
    groups = 1;
    return ", reducing_into<" + types + ">(" + reducer.expression + ')';
  }

  std::string add_reduced(const untyped_operands& outputs, int first_group) {
    std::string reductions;
    for (size_t o = 0; o < outputs.size(); ++o) {
      if (outputs[o].reducer.empty()) continue;
      add_output(outputs[o], o, first_group + groups++);
      reductions += ", reducing_into<" + outputs[o].spelling + ">(" + outputs[o].reducer + ".of(pick<" +
                    std::to_string(o) + ">{}))";
    }
    return reductions;
  }

  /// The first image has the parts as the source initialises them. Each other one differs where a value goes.
  narrow_shape shape_of(const call_facts& facts, const std::string& images) const {
    const size_t size = images.size() / (values_.size() + 1);
    std::string image = images.substr(0, size);
    for (size_t v = 0; v < values_.size(); ++v) {
      for (size_t at = 0; at < size; ++at) {
        if (images[at] != images[(v + 1) * size + at]) at += values_[v].copy(&image[at], size - at) - 1;
      }
    }
    narrow_shape real{{}, static_cast<size_t>(mapped), static_cast<size_t>(count_)};
    int64_t end = 0;
    for (size_t i = 0; i < std::size(facts.parts); ++i) {
      const auto [bytes, alignment] = facts.parts[i];
      const int64_t start = round_up(end, alignment);
      real.parts[i] = {image.substr(static_cast<size_t>(start), static_cast<size_t>(bytes)), alignment};
      end = start + bytes;
    }
    return real;
  }

  const user_source& source_;
  std::vector<std::string> values_;  // of the placeholders, which are numbered from 1
  std::vector<operand> operands_ = std::vector<operand>(wide_operands, blank_operand());
  int count_ = 0;
  std::string expression_;
  std::string aliases_;
};

}  // namespace stridewise::detail
