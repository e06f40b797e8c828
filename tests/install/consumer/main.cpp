#include <stridewise/stridewise.cuh>

int main() try {
  float x = 3;
  const stridewise::view one(&x, {});
  stridewise::elementwise(stridewise::host, [](float value) { return value * value; }, one, one);
  return x == 9 ? 0 : 1;
} catch (...) {
  return 1;
}
