// Operators compiled at run time, against the same ones compiled ahead of time: every pass of every verb.
#include <stridewise/op.cuh>
#include <stridewise/operator/side_tensors.hpp>

#include "support/parity.cuh"

using namespace test;
using sw::detail::op_pass;
using sw::detail::op_variant;
using sw::detail::tensor_role;

// clang-format off
SHARED_SOURCE(
  struct Gate {
    template <class T>
    STRIDEWISE_FN T operator()(T x, T scale, T w) const { return x * sw::sigmoid(x * scale) * w; }
  };

  struct Turn {
    double angle = 0.25;
    template <class T>
    STRIDEWISE_FN auto operator()(T a, T b, unsigned bits, T c, T d) const {
      return cuda::std::tuple<T, T>(a * c - b * d * T(angle), bits % 2 == 0 ? a * d : b * c);
    }
  };

  constexpr auto sample_moments = sw::moments.with_correction(1);

  struct Norm {
    static constexpr auto reducer = sw::mean;
    float eps = 0.5F;
    template <class T>
    STRIDEWISE_FN T term(T x, T, T) const { return x * x; }
    template <class T>
    STRIDEWISE_FN auto operator()(T square, T x, T w, T gain) const {
      return cuda::std::tuple<T, T>(x * sw::rsqrt(square + eps) * w * gain, square);
    }
  };

  struct Swap {
    static constexpr auto reducer = sw::stages(sw::pooled(sw::max), sw::sum);
    template <class T>
    STRIDEWISE_FN cuda::std::tuple<T, T> term(T a, T b, T, T, T) const { return {a, b}; }
    template <class T>
    STRIDEWISE_FN T term(T top, T a, T, T, T, T) const { return top - a; }
    template <class T>
    STRIDEWISE_FN auto operator()(T top, T total, T a, T b, T u, T v, T kept) const {
      return cuda::std::tuple<T, T, T, T>(b * u * total, a * v, top, kept + total);
    }
  };
)
// clang-format on

namespace {
  /// Calls a pass as an adapter would, on matrices whose rows are along axis `along`.
  class op_pair {
   public:
    op_pair(const sw::any_op& ahead, const sw::any_op& late)
        : signature_(definition_of(ahead).signature),
          ahead_(definition_of(ahead).instance(0)),
          late_(definition_of(late).instance(0)) {
      REQUIRE(spelling_of(definition_of(late).signature) == spelling_of(signature_));
      CHECK(late_.tensors == ahead_.tensors);
      CHECK(late_.results == ahead_.results);
      CHECK(late_.precision == ahead_.precision);
      CHECK(late_.has_derivatives == ahead_.has_derivatives);
      REQUIRE(late_.state_bytes == ahead_.state_bytes);
    }

    void check(op_pass pass, const sw::dims& shape, int along, op_variant variant,
               uint64_t gradients = ~uint64_t{0}) const {
      const sw::detail::op_choice choice{sw::dtype::bfloat16, ahead_, variant};
      CAPTURE(static_cast<int>(pass));
      CAPTURE(shape);
      dice roll(1);
      sw::detail::pass_table table(signature_, pass);
      for (size_t o = table.outputs.size(); o-- > 0;) {
        if ((gradients >> o & 1) == 0) table.outputs.erase(table.outputs.begin() + static_cast<int64_t>(o));
      }
      const bool is_compact = sw::detail::is_compact(pass);
      const sw::dims per_row{shape[1 - along]};
      sw::dims kept = shape;
      kept[along] = 1;
      const auto make = [&](const std::vector<sw::detail::pass_tensor>& tensors) {
        output_list made;
        for (const auto& [is, name, of, position, traits] : tensors) {
          if (is == tensor_role::state) continue;
          const bool is_of_result =
              is == tensor_role::result || is == tensor_role::gradient || is == tensor_role::result_tangent;
          const sw::dtype usual = is_of_result ? choice.result(of, signature_.results[of]) : choice.tensor(of, traits);
          const bool is_key = usual == sw::dtype::int64;
          sw::dims own = is_key                ? sw::dims{}
                         : traits.is_per_row   ? per_row
                         : traits.is_broadcast ? sw::dims{shape[1]}
                                               : shape;
          if (is == tensor_role::parameter_gradient) own = is_compact ? shape : traits.is_per_row ? kept : own;
          made.emplace_back(roll, is_compact && !is_key ? ahead_.precision : usual, own);
        }
        return made;
      };
      const output_list inputs = make(table.inputs);

      // Any state will do for a derivative, so long as both read the same.
      const array<float> state(std::vector<float>(per_row[0] * ahead_.state_bytes / sizeof(float) + 1, 2.0F));
      const auto run = [&](const sw::detail::op_instance& instance) {
        return [&](const sw::context& where, const output_list& results) {
          sw::detail::op_call call{pass, &where, {0.75}, sw::axes{along}, variant, gradients};
          for (const auto& [tensors, arrays] : {std::pair{&table.inputs, &inputs}, {&table.outputs, &results}}) {
            auto next = arrays->begin();
            for (const auto& each : *tensors) {
              if (each.is == tensor_role::state)
                call[each.is].emplace_back(state.view().data(), sw::dtype::uint8, per_row);
              else call[each.is == tensor_role::update ? tensor_role::result : each.is].push_back(next++->view());
            }
          }
          instance.run(call);
        };
      };
      check_parity([&] { return make(table.outputs); }, run(ahead_), run(late_));
    }

   private:
    const sw::detail::op_signature& signature_;
    const sw::detail::op_instance& ahead_;
    const sw::detail::op_instance& late_;
  };

  template <class Arg>
  jit::op_argument by_name(const Arg& arg) {
    if constexpr (sw::detail::is_instance<Arg, sw::detail::member_arg>) return sw::args::member(arg.name);
    else return arg;
  }

  template <class F, class... Args>
  void check_op(const F& f, const char* name, std::initializer_list<op_pass> passes, const Args&... args) {
    const sw::any_op ahead = sw::make_op("op", sw::dtypes<bfloat16>, f, args...);
    const sw::any_op late = jit::make_op("op", sw::dtypes<bfloat16>, compiled(source, name), {by_name(args)...});
    const op_pair pair(ahead, late);
    for (const op_pass pass : passes) {
      pair.check(pass, {24, 64}, 1, op_variant::usual);
      pair.check(pass, {24, 64}, 0, op_variant::usual);
      pair.check(pass, {0, 64}, 1, op_variant::usual);
      pair.check(pass, {24, 64}, 1, op_variant::narrow);
      pair.check(pass, {24, 64}, 1, op_variant::wide_rows);
      if (pass == op_pass::backward) pair.check(pass, {24, 64}, 1, op_variant::usual, 1);
    }
  }

}  // namespace

TEST_CASE("an elementwise operator") {
  check_op(Gate{}, "Gate", {op_pass::forward, op_pass::backward, op_pass::tangent, op_pass::double_backward}, "x",
           sw::args::scalar<float>("scale"), sw::args::tensor("w").precise().broadcast(), sw::args::second_derivatives);
}

TEST_CASE("an operator with halves, random bits, a constant and a member") {
  check_op(Turn{}, "Turn", {op_pass::forward, op_pass::backward}, "x", sw::args::random_bits(),
           sw::args::tensor("by").constant(), sw::args::member("angle", &Turn::angle), sw::args::halves);
}

TEST_CASE("a reducer's operator") {
  check_op(sample_moments, "sample_moments", {op_pass::forward, op_pass::backward, op_pass::tangent}, "x");
}

TEST_CASE("a row functor's operator") {
  check_op(Norm{}, "Norm", {op_pass::forward, op_pass::backward, op_pass::tangent}, "x",
           sw::args::tensor("w").broadcast(), sw::args::scalar<double>("gain"),
           sw::args::returns(sw::args::result(), sw::args::result().precise().per_row()));
}

TEST_CASE("a row functor's operator with a per-row tensor, whose two gradients are reduced along different axes") {
  check_op(Norm{}, "Norm", {op_pass::forward, op_pass::backward, op_pass::tangent}, "x",
           sw::args::tensor("w").broadcast(), sw::args::tensor("gain").per_row());
}

TEST_CASE("a row functor's operator with stages, pairs, a constant result, an update and second derivatives") {
  using namespace sw::args;
  const auto check = [](const auto&... args) {
    const sw::any_op ahead = sw::make_op("op", sw::dtypes<float>, Swap{}, args...);
    const sw::any_op late = jit::make_op("op", sw::dtypes<float>, compiled(source, "Swap"), {args...});
    for (const op_pass pass : sw::detail::op_passes_in_order)
      op_pair(ahead, late).check(pass, {24, 64}, 1, op_variant::usual);
  };
  check("x", tensor("w").broadcast(), tensor("kept").per_row().updated(), pairs, keepdim(), second_derivatives,
        returns(result(), result().per_row().constant()));
}

TEST_CASE("a gather's gradient, and segments") {
  const array<float> table(layout{2, 2}, {1, 2, 3, 4});
  const array<int32_t> ids(std::vector<int32_t>{0, 0, 2});
  const sw::context where(cudaStream_t{});
  const auto run = [&](const sw::any_op& op, op_pass pass,
                       const std::vector<std::pair<tensor_role, sw::any_view>>& tensors) {
    sw::detail::op_call call{pass, &where, {}, sw::axes{0}};
    for (const auto& [is, view] : tensors) call[is].push_back(view);
    take_side_tensors(definition_of(op).signature, call);
    definition_of(op).instance(0).run(call);
  };

  const array<float> y(layout{2, 2});
  run(jit::make_op("pool", sw::dtypes<float>, compiled(source, "sw::sum"),
                   {"x", sw::args::segments("offsets", 0), sw::args::no_derivatives}),
      op_pass::forward,
      {{tensor_role::parameter, table.in()}, {tensor_role::side, ids.in()}, {tensor_role::result, y.view()}});
  check_equal(y.doubles(), {0, 0, 4, 6});
  run(jit::make_op("embed", sw::dtypes<float>, compiled(source, "sw::ops::relu"),
                   {sw::args::tensor("table").gathered("ids")}),
      op_pass::backward,
      {{tensor_role::parameter, table.in()},
       {tensor_role::side, ids.in().slice(0, 0, 2)},
       {tensor_role::gradient, table.in()},
       {tensor_role::parameter_gradient, y.view()}});
  check_equal(y.doubles(), {4, 6, 0, 0});
}
