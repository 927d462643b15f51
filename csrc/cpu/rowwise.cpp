// Steps that read each row once. Lengths are multiples of LANES.
#include "rows.h"

namespace gis {

constexpr int64_t WORTH_THREADS = 1 << 15;

GIS_ENTRY void gis_normalise(const Element* x, const Element* gain, const Element* shift, double eps, Element* out,
                             int64_t rows, int64_t length, int64_t threads) {
#pragma omp parallel for num_threads(threads) if (rows * length > WORTH_THREADS)
  for (int64_t row = 0; row < rows; ++row) normalise(x + row * length, length, gain, shift, eps, out + row * length);
}

// RoPE, in place, on pairs of channels that lie half a row apart. `turns` is [turn_rows][2][length], and repeats.
GIS_ENTRY void gis_rotate(Element* x, int64_t stride, const Element* turns, int64_t turn_rows, int64_t rows,
                          int64_t length, int64_t threads) {
  const int64_t half = length / 2;
#pragma omp parallel for num_threads(threads) if (rows * length > WORTH_THREADS)
  for (int64_t row = 0; row < rows; ++row) {
    Element* values = x + row * stride;
    // The cosines' two halves are equal, and the sines' opposite.
    const Element* cosines = turns + row % turn_rows * 2 * length;
    const Element* sines = cosines + length + half;
    for (int64_t i = 0; i < half; i += LANES) {
      const Floats a = load(values + i), b = load(values + half + i), cosine = load(cosines + i), sine = load(sines + i);
      store(values + i, a * cosine - b * sine);
      store(values + half + i, b * cosine + a * sine);
    }
  }
}

}  // namespace gis
