// Each call must fail to compile with one error, which holds the text after "expect".
// Without a MISUSE, nvcc compiles the file with no warning.
#include <stridewise/stridewise.cuh>
#include <vector>
#if MISUSE == 33
#include <stridewise/graph.hpp>
#elif MISUSE >= 70 && MISUSE <= 78
#include <stridewise/op.cuh>
#elif (MISUSE >= 56 && MISUSE <= 58) || MISUSE == 65
#include <stridewise/ops/dropout.cuh>
#include <stridewise/ops/softmax.cuh>
#elif MISUSE >= 28
#include <stridewise/gradients.cuh>
#endif

namespace sw = stridewise;

struct Add {
  template <class T>
  STRIDEWISE_FN T operator()(T a, T b) const {
    return a + b;
  }
};

struct FloatsOnly {
  STRIDEWISE_FN float operator()(float x) const { return x; }
};

struct ShortDerivative : Add {
  STRIDEWISE_FN float derivative(float /*a*/) const { return 1; }
};

struct Unmarked {
  template <class T>
  T operator()(T x) const {
    return x;
  }
};

struct UnmarkedConstexpr {
  constexpr float operator()(float x) const { return x; }
};

struct UnmarkedMerge : sw::reducer<UnmarkedMerge> {
  STRIDEWISE_FN float identity() const { return 0; }
  STRIDEWISE_FN float add(float total, float term) const { return total + term; }
  float merge(float a, float b) const { return a + b; }
  STRIDEWISE_FN float finish(float total) const { return total; }
};

struct NoMerge : sw::reducer<NoMerge> {
  STRIDEWISE_FN float identity() const { return 0; }
  STRIDEWISE_FN float add(float total, float term) const { return total + term; }
  STRIDEWISE_FN float finish(float total) const { return total; }
};

template <size_t Count>
struct Bins : sw::reducer<Bins<Count>> {
  using state = cuda::std::array<float, Count>;
  STRIDEWISE_FN state identity() const { return {}; }
  STRIDEWISE_FN state add(state bins, float /*term*/) const { return bins; }
  STRIDEWISE_FN state merge(state a, state /*b*/) const { return a; }
  STRIDEWISE_FN float finish(state bins) const { return bins[0]; }
};

struct Centre : Add {
  static constexpr auto reducer = sw::moments;
};

struct Fixed {
  explicit Fixed(float x) : raw(static_cast<int>(x * 256)) {}
  int raw;
};

struct Second {
  STRIDEWISE_FN float operator()(Fixed /*first*/, float x) const { return x; }
};

struct Mutable {
  template <class T>
  STRIDEWISE_FN T operator()(T a, T b) {
    return a + b;
  }
};

struct MutableRow : Mutable {
  static constexpr auto reducer = sw::sum;
};

struct MutableTerm : Add {
  static constexpr auto reducer = sw::sum;
  float term(float x) { return x * x; }
};

struct NoSecondTerm {
  static constexpr auto reducer = sw::stages(sw::sum, sw::max);
  template <class T>
  STRIDEWISE_FN T operator()(T total, T top, T x) const {
    return total + top + x;
  }
};

struct TimesProduct : Add {
  static constexpr auto reducer = sw::prod;
};

struct PlainPosition : sw::reducer<PlainPosition> {
  STRIDEWISE_FN float identity() const { return 0; }
  STRIDEWISE_FN float add(float total, float term) const { return total + term; }
  STRIDEWISE_FN float merge(float a, float b) const { return a + b; }
  STRIDEWISE_FN float finish(float total) const { return total; }
  STRIDEWISE_FN float derivative(float /*total*/, float /*term*/, int64_t /*position*/, int64_t /*count*/) const {
    return 1;
  }
};

float plain(float x);

// A user's own functions, which the library's calls must not find.
template <class To, class From>
To convert(From);
void widen(__half);

void misuse(sw::view<float> y, sw::view<const float> x, [[maybe_unused]] sw::view<cuda::std::complex<float>> z) {
#if MISUSE == 1  // g++ expect one parameter for each input
  sw::elementwise(sw::host, Add{}, y, x);
#elif MISUSE == 2   // nvcc expect one parameter for each input
  sw::elementwise(nullptr, Add{}, y, x, x, x);
#elif MISUSE == 3   // nvcc expect an output cannot be a view of const elements
  sw::elementwise(nullptr, Add{}, x, x, x);
#elif MISUSE == 4   // nvcc expect must_be_STRIDEWISE_FN
  sw::elementwise(nullptr, Unmarked{}, y, x);
#elif MISUSE == 5   // nvcc expect must_be_STRIDEWISE_FN
  sw::elementwise(nullptr, UnmarkedConstexpr{}, y, x);
#elif MISUSE == 6   // nvcc expect must_be_STRIDEWISE_FN
  sw::reduce(nullptr, sw::sum.of(Unmarked{}), sw::all_axes, y, x);
#elif MISUSE == 7   // nvcc expect UnmarkedMerge::merge
  sw::reduce(nullptr, UnmarkedMerge{}, sw::all_axes, y, x);
#elif MISUSE == 8   // g++ expect one value for each output
  sw::elementwise(sw::host, Add{}, sw::outputs(y, y), x, x);
#elif MISUSE == 9   // g++ expect a complex value cannot become a real one
  sw::elementwise(sw::host, Add{}, y, z, z);
#elif MISUSE == 10  // g++ expect give an any_view its type first
  sw::elementwise(sw::host, Add{}, y, x, sw::any_view(x));
#elif MISUSE == 11  // g++ expect an input must be an sw::view
  sw::elementwise(sw::host, Add{}, y, x, std::vector<float>(3));
#elif MISUSE == 12  // g++ expect an output must be an sw::view
  sw::elementwise(sw::host, Add{}, y.data(), x, x);
#elif MISUSE == 13  // g++ expect must be compiled by nvcc
  sw::elementwise(nullptr, Add{}, y, x, x);
#elif MISUSE == 14  // g++ expect an output cannot be a view of const elements
  sw::reduce(sw::host, sw::sum, sw::all_axes, x, x);
#elif MISUSE == 15  // g++ expect one output for each of its results
  sw::reduce(sw::host, sw::moments, sw::all_axes, y, x);
#elif MISUSE == 16  // g++ expect combine several with .of
  sw::reduce(sw::host, sw::sum, sw::all_axes, y, x, x);
#elif MISUSE == 17  // g++ expect the function of .of must take
  sw::reduce(sw::host, sw::sum.of(Add{}), sw::all_axes, y, x);
#elif MISUSE == 18  // g++ expect the function of .then must take
  sw::reduce(sw::host, sw::sum.then(Add{}), sw::all_axes, y, x);
#elif MISUSE == 19  // g++ expect sw::axes, sw::all_axes or sw::segments
  sw::reduce(sw::host, sw::sum, 0, y, x);
#elif MISUSE == 20  // nvcc expect a pointer to a function cannot go to the GPU
  sw::elementwise(nullptr, plain, y, x);
#elif MISUSE == 21  // nvcc expect a pointer to a function cannot go to the GPU
  sw::reduce(nullptr, sw::sum.then(plain), sw::all_axes, y, x);
#elif MISUSE == 22  // nvcc expect calling a __host__ function
  sw::elementwise(nullptr, Add{}, sw::view<Fixed>(nullptr, {}), x, x);
#elif MISUSE == 23  // g++ expect a functor with a member
  sw::rowwise(sw::host, Add{}, sw::axes{-1}, y, x);
#elif MISUSE == 24  // g++ expect takes each result of its reducer, then each input
  sw::rowwise(sw::host, Centre{}, sw::axes{-1}, y, x);
#elif MISUSE == 25  // g++ expect every output must be one
  sw::elementwise(sw::host, Add{}, y, sw::list{x, x}, x);
#elif MISUSE == 26  // g++ expect lists are reduced over sw::all_axes
  sw::reduce(sw::host, sw::sum, sw::axes{0}, y, sw::list{x, x});
#elif MISUSE == 27  // g++ expect term must be const
  sw::rowwise(sw::host, MutableTerm{}, sw::axes{-1}, y, x);
#elif MISUSE == 28  // g++ expect a functor must be a template
  sw::elementwise(sw::host, sw::backward(FloatsOnly{}), y, x, x);
#elif MISUSE == 29  // g++ expect complex numbers are not differentiated
  sw::elementwise(sw::host, sw::tangent<0>(Add{}), z, z, z, z);
#elif MISUSE == 30  // g++ expect a functor's derivative must be const
  sw::elementwise(sw::host, sw::backward<0>(ShortDerivative{}), y, x, x, x);
#elif MISUSE == 31  // g++ expect a reducer needs a const member
  const sw::view<sw::state_of<UnmarkedMerge, float>> state(nullptr, {});
  sw::reduce(sw::host, sw::backward(UnmarkedMerge{}), sw::all_axes, y, x, state, x);
#elif MISUSE == 32  // g++ expect the state from sw::saving
  sw::reduce(sw::host, sw::backward(sw::sum), sw::all_axes, y, x, x);
#elif MISUSE == 70  // g++ expect operator() must be const
  sw::make_op("op", sw::floats, Mutable{}, "a", "b");
#elif MISUSE == 71  // g++ expect operator() must be const
  sw::make_op("op", sw::floats, MutableRow{}, "x");
#elif MISUSE == 72  // g++ expect term must be const
  sw::make_op("op", sw::floats, MutableTerm{}, "x");
#elif MISUSE == 73  // g++ expect names a tensor, a scalar or an index for each input
  sw::make_op("op", sw::floats, Add{}, "a");
#elif MISUSE == 74  // g++ expect .then takes no views
  sw::make_op("op", sw::floats, sw::sum.then(Add{}, x), "x");
#elif MISUSE == 75  // g++ expect each stage after the first needs a const term
  sw::make_op("op", sw::floats, NoSecondTerm{}, "x");
#elif MISUSE == 76  // g++ expect stands for two
  sw::make_op("op", sw::floats, Add{}, "x", sw::args::pairs);
#elif MISUSE == 77  // g++ expect needs a member `derivative_from_results`
  sw::make_op("op", sw::dtypes<float>, TimesProduct{}, "x", sw::args::second_derivatives);
#elif MISUSE == 78  // g++ expect replaces a list that is .updated
  sw::make_op("op", sw::floats, Add{}, sw::args::tensors("a"), "b");
#elif MISUSE == 80  // g++ expect each stage after the first needs a const term
  sw::rowwise(sw::host, NoSecondTerm{}, sw::all_axes, y, x);
#elif MISUSE == 81  // g++ expect one value for each of its reducers
  sw::reduce(sw::host, sw::each(sw::sum, sw::max), sw::all_axes, sw::outputs(y, y), x, x, x);
#elif MISUSE == 82  // g++ expect sw::stages is the `reducer` of a row functor
  sw::reduce(sw::host, sw::stages(sw::sum, sw::max), sw::all_axes, y, x);
#elif MISUSE == 83  // g++ expect takes the position as an sw::term_position
  const sw::view<sw::state_of<PlainPosition, float>> state(nullptr, {});
  sw::reduce(sw::host, sw::backward(PlainPosition{}), sw::all_axes, y, x, state, x);
#elif MISUSE == 84  // g++ expect sw::pairs takes a view
  sw::elementwise(sw::host, Add{}, y, sw::pairs(2.0F));
#elif MISUSE == 85  // g++ expect must all be real floating ones
  sw::reduce(sw::host, sw::sum, sw::all_axes, y, sw::mixed(sw::dtypes<float, int>, {x}));
#elif MISUSE == 86  // g++ expect one value for each output
  sw::elementwise(sw::host, Add{}, sw::pairs(y), x, x);
#elif MISUSE == 33  // g++ expect cannot change an allocation
  sw::graph().set(sw::free_node{}, nullptr);
#elif MISUSE == 34  // g++ expect are integers, or views of 64-bit ones
  sw::elementwise(sw::host, Add{}, y, x, sw::cast<float>(sw::random_bits(x, 0)));
#elif MISUSE == 40  // g++ expect take sw::maximum or sw::minimum
  sw::elementwise(sw::host, [](auto a, auto b) { return sw::max(a, b); }, y, x, x);
#elif MISUSE == 35  // nvcc expect a __device__ lambda is only for
  sw::elementwise(sw::host, [] __device__(float value) { return value; }, y, x);
#elif MISUSE == 36  // nvcc expect a __device__ lambda is only for
  sw::reduce(nullptr, sw::sum.of([] __device__(float value) { return value; }), sw::all_axes, y, x);
#elif MISUSE == 37  // nvcc expect a __device__ lambda is only for
  sw::reduce(nullptr, sw::sum.then([] __device__(float value) { return value; }), sw::all_axes, y, x);
#elif MISUSE == 38  // nvcc expect a __device__ lambda is only for
  sw::elementwise(nullptr, [] __device__(float value) { return value; }, sw::reduced(sw::sum, y), x);
#elif MISUSE == 41  // g++ expect std::exp cannot be differentiated
  sw::elementwise(sw::host, sw::backward([](auto a) { return 2 * std::exp(a); }), y, x, x);
#elif MISUSE == 42  // g++ expect use sw::pow
  sw::elementwise(sw::host, sw::backward([](auto a) { return cuda::std::pow(2, a); }), y, x, x);
#elif MISUSE == 43  // g++ expect compare sw::plain_t<T> with float
  sw::elementwise(sw::host, sw::backward([](auto a) { return std::is_same_v<decltype(a), float> ? a * a : a; }), y, x,
                  x);
#elif MISUSE == 44  // g++ expect compare sw::plain_t<T> with float
  sw::elementwise(sw::host,
                  sw::backward([](auto a) { return cuda::std::is_same<float, decltype(a)>::value ? a * a : a; }), y, x,
                  x);
#elif MISUSE == 45  // g++ expect make both signed or both unsigned
  sw::floor_divide(uint64_t{1}, -1);
#elif MISUSE == 50  // g++ expect states may take 128 bytes
  sw::reduce(sw::host, Bins<33>{}, sw::all_axes, y, x);
#elif MISUSE == 51  // g++ expect states may take 128 bytes
  sw::reduce(sw::host, Bins<33>{}, sw::all_axes, y, sw::list{x, x});
#elif MISUSE == 52  // g++ expect which for several inputs is a tuple
  sw::reduce(sw::host, Bins<2>{}, sw::all_axes, y, x, x);
#elif MISUSE == 53  // g++ expect combine several with .of
  sw::reduce(sw::host, sw::moments, sw::all_axes, sw::outputs(y, y), x, x);
#elif MISUSE == 55  // g++ expect needs a const merge
  sw::reduce(sw::host, NoMerge{}, sw::all_axes, y, x);
#elif MISUSE == 54  // g++ expect combine several with .of
  sw::reduce(sw::host, sw::norm, sw::all_axes, y, x, x);
#elif MISUSE == 56  // g++ expect is not added to x
  sw::rowwise(sw::host, sw::ops::masked_softmax{}, sw::all_axes, y, x, x);
#elif MISUSE == 57  // g++ expect dropout takes sw::random_bits
  sw::elementwise(sw::host, sw::ops::dropout{}, y, x, x);
#elif MISUSE == 58  // g++ expect is for sw::rowwise
  sw::elementwise(sw::host, sw::ops::softmax{}, y, x);
#elif MISUSE == 59  // g++ expect q does not have its format's element type
  sw::elementwise(sw::host, Add{}, sw::quantized(sw::blocks{1, 128}, y, y), x, x);
#elif MISUSE == 60  // g++ expect a format is a struct with no data
  sw::format<Add>{};
#elif MISUSE == 61  // g++ expect ids and offsets are int32 or int64
  sw::elementwise(sw::host, Add{}, y, sw::gathered(x, 0, x), x);
#elif MISUSE == 62  // g++ expect an sw::cast goes around it
  sw::elementwise(sw::host, Add{}, y, sw::gathered(sw::cast<double>(x), 0, sw::view<int>(nullptr, {0})), x);
#elif MISUSE == 63  // g++ expect sw::scattered is an output
  sw::elementwise(sw::host, Add{}, y, sw::scattered(x, 0, sw::view<int>(nullptr, {0})), x);
#elif MISUSE == 64  // g++ expect to reduce by ids
  sw::reduce(sw::host, sw::sum, sw::axes{0}, sw::scattered(y, 0, sw::view<int>(nullptr, {0})), x);
#elif MISUSE == 65  // g++ expect along sw::segments no output is quantised or scattered
  const sw::view<int> ids(nullptr, {1});
  sw::rowwise(sw::host, sw::ops::softmax{}, sw::segments(0, ids), sw::scattered(y, 0, ids), x);
#elif MISUSE == 87  // g++ expect is not commutative
  sw::reduce(sw::host, sw::linear_recurrence, sw::all_axes, y, x, x);
#elif MISUSE == 88  // g++ expect only scans of sum, prod, logsumexp, min, max and linear_recurrence have derivatives
  sw::scan(sw::host, sw::backward(sw::norm), sw::axes{0}, y, x,
           sw::view<const sw::state_of<decltype(sw::running(sw::norm)), float>>(nullptr, {}), x);
#elif MISUSE == 89  // g++ expect go around the whole reducer of a scan
  sw::scan(sw::host, sw::fuse(sw::exclusive(sw::sum), sw::max), sw::axes{0}, sw::outputs(y, y), x);
#elif MISUSE == 90  // g++ expect sw::cutoff is a stage of its own
  sw::reduce(sw::host, sw::cutoff, sw::axes{0}, y, x, x, x);
#elif MISUSE == 91  // g++ expect the term of sw::top_k is one real number
  sw::reduce(sw::host, sw::top_k(1), sw::axes{0}, sw::outputs(y, y), x, x);
#elif MISUSE == 92  // g++ expect each output is a view or an sw::per_row
  sw::reduce(sw::host, sw::top_k(1), sw::axes{0}, sw::outputs(y, sw::reduced(sw::sum, y)), x);
#else
  sw::elementwise(nullptr, Second{}, sw::list{y}, Fixed(2), x);
  sw::elementwise(sw::host, plain, y, x);
  sw::elementwise(nullptr, Add{}, y, x, sw::view<const __half>(nullptr, {}));
  sw::elementwise(sw::host, Add{}, y, x, x);
  sw::elementwise(sw::host, [](float value) { return value; }, y, x);  // on the host, any function will do
#endif
}
