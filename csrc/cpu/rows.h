// Normalising and quantising one row. Lengths are multiples of LANES.
#pragma once

#include <cmath>

#include "simd.h"

namespace gis {

// Layer normalisation. `out` may be `row`.
template <typename Out>
inline void normalise(const Element* row, int length, const Element* gain, const Element* shift, float eps, Out* out) {
  Floats sum{}, squares{};
  for (int i = 0; i < length; i += LANES) sum += load(row + i);
  const float mean = across<plus>(sum) / length;
  for (int i = 0; i < length; i += LANES) {
    const Floats centred = load(row + i) - mean;
    squares += centred * centred;
  }
  const float scale = 1 / std::sqrt(across<plus>(squares) / length + eps);
  for (int i = 0; i < length; i += LANES) {
    store(out + i, (load(row + i) - mean) * scale * load(gain + i) + load(shift + i));
  }
}

// The least and the most of some values, and of zero.
struct Range {
  Floats least{}, most{};

  template <typename In>
  void cover(const In* values, int64_t length) {
    for (int64_t i = 0; i < length; i += LANES) {
      least = smaller(least, load(values + i));
      most = larger(most, load(values + i));
    }
  }
};

// value = (byte - zero) * step. Zero is exact, since most activations lie at it.
struct Levels {
  float step, zero;

  static Levels between(float least, float most) {
    const float step = std::max((most - least) / ByteMatmul::TOP, 1e-30f);
    return {step, std::nearbyint(-least / step)};
  }

  static Levels of(const Range& range) { return between(across<smaller>(range.least), across<larger>(range.most)); }

  template <typename In>
  void quantise(const In* values, int64_t length, uint8_t* bytes) const {
    const float scale = 1 / step, offset = zero;
    for (int64_t i = 0; i < length; i += LANES) {
      const Floats level = load(values + i) * scale + offset;
      store_bytes(bytes + i, smaller(larger(level, Floats{}), splat(ByteMatmul::TOP)));
    }
  }
};

}  // namespace gis
