// Views: where they come from, and what rearranging them does to each element's address.
#include <cuda/std/mdspan>
#include <cuda/std/span>

#include "support/random.cuh"

using namespace test;

namespace {

int storage[1 << 20];  // only its addresses matter

template <class View>
std::vector<int64_t> addresses(const View& view) {
  std::vector<int64_t> offsets = offsets_of(view.shape(), view.strides());
  for (int64_t& offset : offsets) offset += static_cast<const int*>(view.data()) - storage;
  return offsets;
}

using list = std::vector<int64_t>;

}  // namespace

TEST_CASE("extents of any integer type, and rank 0") {
  const sw::view x(storage, {size_t{2}, 3, uint8_t{4}});
  CHECK(x.strides() == sw::dims{12, 4, 1});
  CHECK(x.extent(-1) == 4);
  CHECK(x.stride(0) == 12);
  CHECK(x.size() == 24);
  CHECK(sw::view(storage, {}).rank() == 0);
  CHECK(sw::view(storage, {}).size() == 1);
  CHECK(sw::view(storage, {0}).size() == 0);
  CHECK(sw::view(storage, std::vector<unsigned>{5, 6}).shape() == sw::dims{5, 6});
}

TEST_CASE("from a vector, a span and an mdspan") {
  std::vector<float> values(6);
  const sw::view all = values;
  const sw::view constant(std::as_const(values), {2, -1});
  static_assert(std::is_same_v<decltype(constant), const sw::view<const float>>);
  CHECK(all.data() == values.data());
  CHECK(all.shape() == sw::dims{6});
  CHECK(constant.shape() == sw::dims{2, 3});
  CHECK(sw::view(constant).shape() == sw::dims{2, 3});
  CHECK(sw::view<const float>(all.reshape({3, 2}).flip(0)).strides() == sw::dims{-2, 1});
  CHECK(addresses(sw::view(cuda::std::span<int>(storage + 2, 3))) == list{2, 3, 4});
  const cuda::std::mdspan<int, cuda::std::dextents<int, 2>, cuda::std::layout_left> columns(storage, 2, 3);
  CHECK(addresses(sw::view(columns)) == list{0, 2, 4, 1, 3, 5});
  CHECK_REFUSED(sw::view(values, {7}), "[6]", "[7]");
}

TEST_CASE("slices are Python's") {
  const sw::view x(storage, {6});
  constexpr int64_t most = std::numeric_limits<int64_t>::max();
  CHECK(addresses(x.slice(0, 1, 6, 2)) == list{1, 3, 5});
  CHECK(addresses(x.slice(-1, -2, 99)) == list{4, 5});
  CHECK(addresses(x.slice(0, 4, 0, -3)) == list{4, 1});
  CHECK(addresses(x.slice(0, most, -most - 1, -2)) == list{5, 3, 1});
  CHECK(addresses(x.slice(0, 2, 6, most)) == list{2});
  CHECK(addresses(x.slice(0, 2, 0, -most - 1)) == list{2});
  CHECK(addresses(x.slice(0, 4, 2)).empty());
  CHECK(addresses(x.flip(0)) == list{5, 4, 3, 2, 1, 0});
  CHECK(addresses(x.reshape({2, 3}).permute({-1, 0})) == list{0, 3, 1, 4, 2, 5});
  CHECK(addresses(x.slice(0, 0, 2).reshape({2, 1}).broadcast_to({1, 2, 2})) == list{0, 0, 1, 1});
}

TEST_CASE("a reshape keeps every address, and is refused only where no strides could") {
  int refused = 0;
  for (int seed = 0; seed < 2000; ++seed) {
    CAPTURE(seed);
    dice roll(seed);
    const layout place = roll.place(roll.shape(200));
    const sw::view x(storage + (1 << 19), place.shape, place.strides);
    const list before = addresses(x);
    sw::dims shape;
    for (int64_t left = x.size(); left > 1 && shape.size() < 15;) {
      const int64_t factor = std::gcd(left, roll.pick<int64_t>({left, 2, 3, 4, 6, 8}));
      shape.push_back(shape.size() == 14 ? left : factor);
      left /= shape[shape.size() - 1];
    }
    sw::dims strides = c_strides(shape);
    for (int axis = 0; axis < shape.size(); ++axis)
      strides[axis] = shape[axis] == 1 ? 0 : before[strides[axis]] - before[0];
    if (addresses(sw::view(x.data(), shape, strides)) == before) {
      CHECK(addresses(x.reshape(shape)) == before);
    } else {
      CHECK_REFUSED(x.reshape(shape), "without a copy");
      ++refused;
    }
  }
  CHECK(refused > 100);
}

TEST_CASE("a view that cannot exist is refused where it is made") {
  constexpr int64_t huge = int64_t{1} << 40;
  CHECK_REFUSED(sw::view(storage, std::vector<int>(17, 1)), "rank 17", "16");
  CHECK_REFUSED(sw::view(storage, {3, -1}), "[3, -1]", "negative");
  CHECK_REFUSED(sw::view(storage, {huge, huge}), "overflows");
  CHECK_REFUSED(sw::view(storage, {0, huge, huge}), "overflows");
  CHECK_REFUSED(sw::view(storage, {huge}, {-huge}), "overflows");
  CHECK_REFUSED(sw::view(storage, {2}, {std::numeric_limits<int64_t>::min()}), "overflows");
  CHECK_REFUSED(sw::view(storage, {~size_t{0}}), "overflows");
  CHECK_REFUSED(sw::view(storage, {2, 3}, {1}), "strides [1]");
  const sw::view x(storage, {2, 3});
  CHECK_REFUSED(x.slice(2, 0, 1), "no axis 2");
  CHECK_REFUSED(x.slice(0, 0, 1, 0), "step of 0");
  CHECK_REFUSED(x.permute({0, 0}), "each axis once");
  CHECK_REFUSED(x.reshape({4, -1}), "[2, 3]", "[4, -1]");
  CHECK_REFUSED(x.broadcast_to({3}), "does not broadcast");
  CHECK_REFUSED(x.broadcast_to({2, 6}), "does not broadcast");
}

TEST_CASE("any_view and dispatch") {
  const sw::any_view x(static_cast<void*>(storage), sw::dtype::int32, {2, 3});
  CHECK(addresses(x.slice(1, 1, 3).as<int>()) == list{1, 2, 4, 5});
  CHECK(sw::dtype_of<long long> == sw::dtype::int64);
  CHECK(sw::dispatch(sw::integers + sw::floats, x.dtype(),
                     [](auto tag) { return sizeof(typename decltype(tag)::type); }) == 4);
  CHECK_REFUSED(x.as<float>(), "holds int32", "expected float32");
  CHECK_REFUSED(sw::dispatch(sw::floats, x.dtype(), [](auto) {}), "int32", "float16, bfloat16, float32, float64");
  CHECK_REFUSED(sw::any_view(storage, static_cast<sw::dtype>(99), {1}), "99");

  const sw::any_view constant = sw::view<const int>(storage, {2});
  CHECK(constant.flip(0).as<const int>().data() == storage + 1);
  CHECK_REFUSED(constant.flip(0).as<int>(), "read-only");
}
