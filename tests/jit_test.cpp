// Run-time compilation from a file that only the host compiler sees: the caches, the errors, and the results.
#include <doctest/doctest.h>
#include <sys/wait.h>

#include <stridewise/graph.hpp>
#include <stridewise/jit.hpp>
#include <thread>

#include "support/array.cuh"
#include "support/streams.cuh"

namespace fs = std::filesystem;
namespace jit = sw::jit;
using sw::detail::disk_cache;
using sw::detail::read_file;
using test::text;

namespace {

constexpr const char* times = "struct Times { template <class T> T operator()(T x, T y) const { return x * y; } };";
constexpr const char* centering = R"(
  struct Center {
    static constexpr auto reducer = sw::mean;
    template <class T> T term(T x, T) const { return x; }
    template <class T> T operator()(T mean, T x, T bias) const { return x - mean + bias; }
  };)";
constexpr jit::target h100{90};

/// A new folder, whose name no shell or format would like.
struct sandbox {
  fs::path root;
  fs::path cache;

  sandbox() {
    std::string name = fs::temp_directory_path() / "jit_test-XXXXXX";
    REQUIRE(mkdtemp(name.data()));
    root = name;
    cache = root / "a b" / "$(x) %s\"";
  }
  ~sandbox() {
    std::error_code ignored;
    fs::permissions(cache, fs::perms::owner_all, ignored);
    fs::remove_all(root, ignored);
  }

  jit::options options() const {
    jit::options chosen;
    chosen.cache_folder = cache;
    return chosen;
  }

  void write(const fs::path& name, const std::string& text) const {
    fs::create_directories((root / name).parent_path());
    std::ofstream(root / name) << text;
  }

  std::vector<fs::path> entries() const { return {fs::directory_iterator(cache), {}}; }
};

/// An array that is only planned for.
sw::view<float> imagined(int number, const sw::dims& shape = {4096}) {
  return {reinterpret_cast<float*>(static_cast<uintptr_t>(number) << 32U), shape};  // NOLINT(performance-no-int-to-ptr)
}

/// Prepares one kernel, and says where all of this compiler's came from.
std::string prepare(const jit::compiler& compiler, const std::string& source = times, jit::target target = h100) {
  const auto plan =
      jit::elementwise(target, jit::functor(source, "Times", compiler), {imagined(1)}, {imagined(2), 5.0});
  const jit::statistics counts = compiler.statistics();
  return text(plan.launches.at(0).kernel, ": ", counts.compiled, " compiled, ", counts.read_from_disk, " read");
}

/// The value that the compiler gives the source's constant `factor`.
int factor_in(const jit::compiler& compiler, const std::string& source) {
  return source_in(compiler, source, "source")->evaluate<std::array<char, 1>>("", "batch<char, 1>{::factor}")[0];
}

template <class Succeeds>
bool succeeds_in_processes(int count, const Succeeds& succeeds) {
  for (int child = 0; child < count; ++child) {
    if (fork() == 0) _exit(succeeds() ? 0 : 1);
  }
  int failed = 0;
  for (int child = 0; child < count; ++child) {
    int status = -1;
    wait(&status);
    failed += status == 0 ? 0 : 1;
  }
  return failed == 0;
}

constexpr const char* compiled_one = "packed: 1 compiled, 0 read";
constexpr const char* read_one = "packed: 0 compiled, 1 read";

}  // namespace

TEST_SUITE_BEGIN("compiling");

TEST_CASE("a kernel is compiled once, by any number of threads, and then comes from the disk") {
  const sandbox box;
  const jit::compiler compiler(box.options());
  std::vector<std::string> seen(8);
  std::vector<std::thread> threads;
  threads.reserve(seen.size());
  for (std::string& each : seen) threads.emplace_back([&compiler, &each] { each = prepare(compiler); });
  for (std::thread& each : threads) each.join();
  CHECK(seen == std::vector<std::string>(8, compiled_one));
  CHECK(prepare(jit::compiler(box.options())) == read_one);

  const fs::path entry = box.entries().at(0);
  CHECK(sw::detail::read_file(entry).find("#pragma once") == std::string::npos);  // headers would fill the folder
  CHECK(fs::status(box.cache).permissions() == fs::perms::owner_all);
  CHECK(fs::status(entry).permissions() == (fs::perms::owner_read | fs::perms::owner_write));

  const std::string whole = read_file(entry);
  fs::resize_file(entry, whole.size() / 2);
  CHECK(prepare(jit::compiler(box.options())) == compiled_one);
  CHECK(prepare(jit::compiler(box.options())) == read_one);
  CHECK(prepare(jit::compiler(box.options()), std::string(times) + " ") == compiled_one);
  CHECK(prepare(jit::compiler(box.options()), times, {75}) == compiled_one);
}

TEST_CASE("the options and our headers, wherever they are, belong to the key") {
  const sandbox box;
  jit::options options = box.options();
  options.include_folders = {box.root / "in stalled"};
  // Only those in the key are copied, so the compile fails if it reads another.
  const fs::path ours = sw::detail::find_include_folders("stridewise/jit.hpp", {}).front();
  for (const fs::path& header : sw::detail::headers_for_nvrtc(ours / "stridewise")) {
    const fs::path copy = options.include_folders[0] / header.lexically_relative(ours);
    fs::create_directories(copy.parent_path());
    fs::copy(header, copy);
  }
  const std::string source = std::string(times) + "\n#ifdef CHANGED\n#error it changed\n#endif";
  CHECK(prepare(jit::compiler(options), source) == compiled_one);

  jit::options flagged = options;
  flagged.flags = {"--no-such-flag"};
  CHECK_REFUSED(prepare(jit::compiler(flagged), source), "no-such-flag");
  std::ofstream(options.include_folders[0] / "stridewise/kernel/map.cuh", std::ios::app) << "#define CHANGED\n";
  CHECK_REFUSED(prepare(jit::compiler(options), source), "it changed");
}

TEST_CASE("a source follows the files that it includes, in memory and on disk") {
  const sandbox box;
  jit::options options = box.options();
  const std::string folder = box.root / "in clude";
  options.flags = {"-I", folder, "-DCHOSEN=<lib/outer.h>"};
  box.write("in clude/lib/outer.h", "#pragma once\n  #  include /* beside it */ \"../lib/inner.h\"\n");
  std::string source = "#include <cuda/std/array>\n#include <lib/outer.h>";
  SUBCASE("through a folder") {}
  SUBCASE("by its whole path") {
    source = "#include \"" + folder + "/lib/outer.h\"";
  }
  SUBCASE("through macros") {
    source = "#define HEADER CHOSEN\n#include HEADER";
  }
  SUBCASE("from a flag") {
    source = "";
    options.flags.emplace_back("--pre-include=lib/outer.h");
  }

  const jit::compiler compiler(options);
  for (const int factor : {2, 3, 2}) {
    box.write("in clude/lib/inner.h", text("#include \"outer.h\"\nconstexpr int factor = ", factor, ";\n"));
    CHECK(factor_in(compiler, source) == factor);
    const jit::compiler later(options);
    CHECK(factor_in(later, source) == factor);
    CHECK(later.statistics().read_from_disk == 1);
  }
  CHECK(compiler.statistics().compiled == 2);
}

TEST_CASE("a file that appears is seen, and a name that macros build is refused") {
  const sandbox box;
  jit::options options = box.options();
  options.flags = {"-I" + (box.root / "first").string(), "--include-path=" + (box.root / "second").string()};
  const jit::compiler compiler(options);
  box.write("first/other.h", "");
  box.write("second/cuda_factor.h", "constexpr int factor = 2;");
  CHECK(factor_in(compiler, "#include <cuda_factor.h>") == 2);
  box.write("first/cuda_factor.h", "constexpr int factor = 3;");
  CHECK(factor_in(compiler, "#include <cuda_factor.h>") == 3);
  const std::string asking =
      "#if __has_include(<late.h>)\n#define N 1\n#else\n#define N 0\n#endif\nconstexpr int factor = N;";
  CHECK(factor_in(compiler, asking) == 0);
  box.write("first/late.h", "");
  CHECK(factor_in(compiler, asking) == 1);
  CHECK_REFUSED(factor_in(compiler, "#define QUOTE(x) #x\n#include QUOTE(cuda_factor.h)"), "#include QUOTE");
}

TEST_CASE("an operator refuses an included file that changes its results") {
  const sandbox box;
  const auto returning = [&](const char* type, const char* value) {
    box.write("f.h", text("struct F { ", type, " operator()(float x) const { return ", value, "; } };"));
  };
  returning("float", "x");
  const jit::functor f("#include \"" + (box.root / "f.h").string() + '"', "F", jit::compiler(box.options()));
  const sw::any_op op = jit::make_op("f", sw::dtypes<float>, f, {"x"});
  const auto& run = definition_of(op).instance(0).run;
  returning("float", "-x");
  CHECK_REFUSED(run(sw::detail::op_call{}), "only on a GPU");  // which is as far as it can get
  returning("bool", "x > 0");
  CHECK_REFUSED(run(sw::detail::op_call{}), "has changed the results", "make it again");
}

TEST_CASE("CUDA's headers are those of NVRTC's release, or an error says that they are not") {
  const sandbox box;
  box.write("old/cuda_fp8.h", "#error another release");
  box.write("old/cuda_runtime_api.h", "#ifndef CUDART_VERSION\n#define CUDART_VERSION  11080\n#endif");
  jit::options options = box.options();
  options.include_folders = {box.root / "old"};
  CHECK(prepare(jit::compiler(options)) == compiled_one);

  const sw::detail::cuda_headers unmatched(options.include_folders, 10020);
  CHECK_REFUSED(
      sw::detail::run_nvrtc("#include <cuda_fp8.h>", {"-I" + unmatched.folder.string()}, false, unmatched.mismatch),
      "NVRTC is of CUDA 10.2", "are of CUDA 11.8", "another release");
}

TEST_CASE("an architecture that NVRTC does not know gets the newest PTX that it can run") {
  const sandbox box;
  CHECK(prepare(jit::compiler(box.options()), times, {99}) == compiled_one);
  CHECK(read_file(box.entries().at(0)).find("\n.target sm_90\n") != std::string::npos);
  CHECK(prepare(jit::compiler(box.options()), times, {990}) == compiled_one);
  CHECK(sw::detail::architecture_flag(90) == "-arch=sm_90");
}

TEST_CASE("eight processes share one folder") {
  const sandbox box;
  const disk_cache cache(box.cache, 1 << 30);
  const disk_cache::fields entry{std::string(1 << 18, 'x'), "", std::string("\0\n", 2)};
  CHECK(succeeds_in_processes(8, [&] {
    bool is_whole = true;
    for (int round = 0; round < 20; ++round) {
      cache.store("key", entry);
      is_whole &= cache.load("key") == entry;
    }
    return is_whole;
  }));
  CHECK(box.entries().size() == 1);
}

TEST_CASE("eight processes compile one kernel") {
  const sandbox box;
  CHECK(succeeds_in_processes(8, [&] {
    setenv("TMPDIR", box.root.c_str(), 1);  // for the precompiled headers, which `_exit` leaves behind
    const std::string seen = prepare(jit::compiler(box.options()));
    return seen == compiled_one || seen == read_one;
  }));
  CHECK(box.entries().size() == 1);
  CHECK(prepare(jit::compiler(box.options())) == read_one);
}

TEST_CASE("a damaged entry, or another key's, is a miss") {
  const sandbox box;
  const disk_cache cache(box.cache, 1 << 20);
  cache.store("key", {"value"});
  const fs::path entry = box.entries().at(0);
  const std::string whole = read_file(entry);
  for (size_t i = 0; i < whole.size(); ++i) {
    std::ofstream(entry) << whole.substr(0, i);
    CHECK(!cache.load("key"));
    std::ofstream(entry) << whole.substr(0, i) << static_cast<char>(~whole[i]) << whole.substr(i + 1);
    CHECK(!cache.load("key"));
  }
  fs::remove(entry);
  cache.store("other", {"value"});
  fs::rename(box.entries().at(0), entry);  // as if their hashes were equal
  CHECK(!cache.load("key"));
}

TEST_CASE("the entries used longest ago make room, and other files stay") {
  const sandbox box;
  const disk_cache cache(box.cache, 2500);
  const disk_cache::fields entry{std::string(1000, 'x')};
  cache.store("first", entry);
  cache.store("second", entry);
  std::ofstream(box.cache / "notes") << std::string(5000, 'x');
  for (const fs::path& each : box.entries())
    fs::last_write_time(each, fs::last_write_time(each) - std::chrono::hours(1));
  CHECK(cache.load("first"));
  cache.store("third", entry);
  CHECK(cache.load("first"));
  CHECK(!cache.load("second"));
  CHECK(cache.load("third"));
  CHECK(fs::exists(box.cache / "notes"));
}

TEST_CASE("a folder that cannot be written does no harm, and one that others can write is not used") {
  const sandbox box;
  const disk_cache cache(box.cache, 1 << 20);
  cache.store("key", {"value"});
  fs::permissions(box.cache, fs::perms::owner_read | fs::perms::owner_exec);
  cache.store("other", {"value"});
  CHECK(cache.load("key"));
  fs::permissions(box.cache, fs::perms::all);
  CHECK(!cache.load("key"));

  jit::options options;
  options.cache_folder = box.entries().at(0) / "below a file";  // which stops even the superuser
  CHECK(prepare(jit::compiler(options)) == compiled_one);
}

TEST_CASE("an error names the user's own line") {
  const sandbox box;
  const jit::compiler compiler(box.options());
  const jit::functor typo("struct F {\n  float operator()(float x) const { return y; }\n};", "F", compiler,
                          "my \"ops\".cu");
  CHECK_REFUSED(jit::elementwise(h100, typo, {imagined(1)}, {imagined(2)}), "my \"ops\".cu(2): error",
                "\"y\" is undefined");
  const jit::functor f(times, "Times", compiler, "\\\n#error not text");
  CHECK_REFUSED(jit::elementwise(h100, f, {imagined(1)}, {imagined(2)}), "one parameter for each input");
  CHECK(!fs::exists(box.cache));
}

TEST_CASE("bad arguments are refused before anything is compiled") {
  const sandbox box;
  const jit::compiler compiler(box.options());
  for (const char* name : {"", "Times{}", "1st", "a::", "a:b", "F>(); int x = named<F"})
    CHECK_REFUSED(jit::functor(times, name, compiler), "cannot name a functor");
  CHECK_REFUSED(jit::functor(std::string("a\0b", 3), "F", compiler), "NUL");

  const jit::functor f(times, "Times", compiler);
  const sw::view<float> x = imagined(1);
  const sw::view<float> y = imagined(2);
  const jit::operand state = jit::state(imagined(3).data(), {});
  CHECK_REFUSED(jit::reduced("sw::max; int x", y), "cannot name");
  CHECK_REFUSED(jit::elementwise(jit::target{9}, f, {y}, {x, x}), "expected 75 or newer");
  CHECK_REFUSED(jit::elementwise(h100, f, {}, {x, x}), "needs an output");
  CHECK_REFUSED(jit::elementwise(h100, f, {1.0}, {x, x}), "output 0 is a scalar");
  CHECK_REFUSED(jit::elementwise(h100, f, {sw::view<const float>(y)}, {x, x}), "output 0 is read-only");
  CHECK_REFUSED(jit::elementwise(h100, f, {y}, {x, sw::per_row(x)}), "input 1 is an sw::per_row");
  CHECK_REFUSED(jit::elementwise(h100, f, {y}, {x, jit::reduced("sw::max", x)}), "input 1 is a jit::reduced");
  CHECK_REFUSED(jit::elementwise(h100, f, {y}, {x, state}), "jit::state");
  CHECK_REFUSED(jit::elementwise(h100, f, {y}, jit::operands(30, x)), "31 operands");
  CHECK_REFUSED(jit::elementwise(h100, f, {y}, {x, imagined(3, {7})}), "input 1 (shape [7]) does not broadcast");
  CHECK_REFUSED(jit::elementwise(h100, f, {y}, {x, y.flip(0)}), "overlaps");
  CHECK_REFUSED(jit::reduce(h100, jit::saving(f), sw::all_axes, {y}, {x}), "jit::state as the last output");
  CHECK_REFUSED(jit::rowwise(h100, jit::backward(f), sw::axes{0}, {y}, {x, x}), "the jit::state");
  CHECK_REFUSED(jit::make_op("times", std::vector<sw::dtype>{}, f, {"x", "y"}), "needs a dtype");
  CHECK(compiler.statistics().compiled == 0);
  CHECK_REFUSED(jit::reduce(h100, jit::functor("", "sw::sum", compiler), sw::axes{3}, {y}, {x}), "axis 3");
}

TEST_CASE("a row functor's derivative is planned from its text") {
  const sandbox box;
  const jit::functor center(centering, "Center", jit::compiler(box.options()));
  const sw::dims shape{256, 512};
  const jit::operands inputs{imagined(1, shape), imagined(2, {512})};
  CHECK(jit::state_bytes(center, inputs) == sizeof(float));
  const sw::explanation plan = jit::rowwise(
      h100, jit::backward(center), sw::axes{-1}, {imagined(3, shape), jit::reduced("sw::sum", imagined(4, {512}))},
      {inputs[0], inputs[1], jit::state(imagined(5).data(), {256}), imagined(6, shape)});
  REQUIRE(plan.launches.size() == 2);
  CHECK(plan.launches[0].kernel == "rows and columns");
  CHECK(plan.launches[1].kernel == "merge");
}

TEST_SUITE_END();

// It has a process to itself, since NVRTC looks for the driver only once.
TEST_CASE("a compile for a target does not start the driver, so a forked child can" * doctest::test_suite("forking")) {
  const sandbox box;
  const bool has_driver = dlopen("libcuda.so.1", RTLD_NOW) != nullptr;
  if (!has_driver) REQUIRE(dlopen(TRIPWIRE_LIBRARY, RTLD_NOW));
  CHECK(prepare(jit::compiler(box.options())) == compiled_one);
  if (has_driver) CHECK(succeeds_in_processes(1, [] { return cudaFree(nullptr) != cudaErrorInitializationError; }));
}

TEST_SUITE_BEGIN("running");

TEST_CASE("a kernel is compiled and loaded in a capture, comes from the disk, and outlasts damage there") {
  const sandbox box;
  const test::stream side;
  const test::array<float> x({2.0F, -4.0F});
  for (const size_t compiled : {1, 0, 1}) {
    const jit::compiler compiler(box.options());
    const jit::functor f(times, "Times", compiler);
    const test::array<float> y(test::layout{2});
    const test::graph captured(side.handle, [&] { jit::elementwise(side.handle, f, {y.view()}, {x.in(), 5.0}); });
    captured.replay();
    CHECK(y.values() == std::vector<float>{10, -20});
    CHECK(compiler.statistics().compiled == compiled);
    if (compiled == 0) fs::resize_file(box.entries().at(0), 1000);
  }
}

TEST_CASE("a functor's next call runs what its included file has become") {
  const sandbox box;
  const std::string source = "#include \"" + (box.root / "scale.h").string() + '"';
  const jit::functor f(source, "Scale", jit::compiler(box.options()));
  const test::array<float> x({2.0F, -4.0F});
  for (const float by : {2.0F, 3.0F}) {
    box.write("scale.h", text("struct Scale { float operator()(float x) const { return x * ", by, "; } };"));
    const test::array<float> y(test::layout{2});
    jit::elementwise(cudaStream_t{}, f, {y.view()}, {x.in()});
    CHECK(y.values() == std::vector<float>{2 * by, -4 * by});
  }
}

TEST_CASE("scalars take the precision of the views") {
  const sandbox box;
  const jit::functor f(times, "Times", jit::compiler(box.options()));
  const test::array<float> x({2.0F, -4.0F});
  const test::array<float> y(test::layout{2});
  jit::elementwise(cudaStream_t{}, f, {y.view()}, {x.in(), 5.0});
  CHECK(y.values() == std::vector<float>{10, -20});
  jit::elementwise(cudaStream_t{}, f, {y.view()}, {x.in(), __float2half(1.5F)});
  CHECK(y.values() == std::vector<float>{3, -6});

  float on_host[2] = {};
  CHECK_REFUSED(jit::elementwise(cudaStream_t{}, f, {sw::view(on_host, {2})}, {x.in(), 1.0}), "host memory");
}

TEST_CASE("a graph takes a call, and new arguments for it") {
  const sandbox box;
  const jit::functor f(times, "Times", jit::compiler(box.options()));
  const test::array<float> x({2.0F, -4.0F});
  const test::array<float> y(test::layout{2});
  const auto scale = [&](const sw::context& where, double by) { jit::elementwise(where, f, {y.view()}, {x.in(), by}); };
  sw::graph graph;
  const auto node = graph.add_call({}, scale, 2.0);
  sw::executable_graph ready(std::move(graph));
  ready.launch(cudaStream_t{});
  CHECK(y.values() == std::vector<float>{4, -8});
  ready.set_argument<1>(node, 3.0);
  ready.launch(cudaStream_t{});
  CHECK(y.values() == std::vector<float>{6, -12});
}

TEST_CASE("a graph's rows go from a warp to large blocks and clusters, and back") {
  constexpr int64_t longest = 1 << 17;
  const sandbox box;
  const jit::compiler compiler(box.options());
  const jit::functor center(centering, "Center", compiler);
  const jit::functor sum(centering, "sw::sum", compiler);
  std::vector<float> values(longest, 1);
  std::fill_n(values.begin(), 2, 1025.0F);
  const test::array<float> x(values);
  const test::array<float> y(x.shape());
  const test::array<float> total(test::scalar());
  const auto center_and_sum = [&](const sw::context& where, int64_t length, double bias) {
    jit::rowwise(where, center, sw::axes{0}, {y.view().slice(0, 0, length)}, {x.in().slice(0, 0, length), bias});
    jit::reduce(where, sum, sw::all_axes, {total.view()}, {y.in().slice(0, 0, length)});
  };
  sw::graph graph;
  const auto node = graph.add_call({}, center_and_sum, longest, 3.0);
  sw::executable_graph ready(std::move(graph));
  for (const int64_t length : {longest, int64_t{16}, longest / 4, longest}) {
    ready.set_argument<1>(node, length);
    ready.launch(cudaStream_t{});
    CHECK(y.values()[0] == doctest::Approx(1027 - 2048.0 / static_cast<double>(length)));
    CHECK(total.values()[0] == doctest::Approx(3 * length).epsilon(1e-4));
  }
}

TEST_SUITE_END();
