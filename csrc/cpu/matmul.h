// The matmul under every kernel here, a tile of registers at a time.
#pragma once

#include "simd.h"

namespace gis {

constexpr int TILE_ROWS = LANES == 16 ? 6 : 4;
constexpr int TILE_VECTORS = LANES == 16 ? 4 : 2;
// The columns of one tile.
constexpr int PANEL = TILE_VECTORS * LANES;

// sums[row][v] (+)= the sum over steps of word `step * LEFT_STEP` of left[row], times right[step][v].
// Strides count vectors.
template <typename Kind, int LEFT_STEP = 1>
struct Matmul {
  using Sums = typename Kind::Sums;

  const void* const* left;
  const Ints* right;
  int right_stride;
  int steps;
  Sums* sums;
  int sums_stride;
  bool accumulate = false;

  void run(int rows, int vectors) const {
    for (int vector = 0; vector < vectors; vector += TILE_VECTORS) {
      for (int row = 0; row < rows; row += TILE_ROWS) {
        tile<TILE_ROWS, TILE_VECTORS>(row, vector, rows - row, vectors - vector);
      }
    }
  }

 private:
  template <int ROWS, int VECTORS>
  void tile(int row, int vector, int rows, int vectors) const {
    if constexpr (ROWS > 1) {
      if (rows < ROWS) return tile<ROWS - 1, VECTORS>(row, vector, rows, vectors);
    }
    if constexpr (VECTORS > 1) {
      if (vectors < VECTORS) return tile<ROWS, VECTORS - 1>(row, vector, rows, vectors);
    }
    whole_tile<ROWS, VECTORS>(row, vector);
  }

  template <int ROWS, int VECTORS>
  __attribute__((noinline)) void whole_tile(int row, int vector) const {
    Sums* const corner = sums + row * sums_stride + vector;
    const int64_t down = sums_stride, across = right_stride, last = steps;
    const int32_t* words[ROWS];
    Sums held[ROWS * VECTORS];
#pragma GCC unroll 32
    for (int i = 0; i < ROWS * VECTORS; ++i) held[i] = accumulate ? corner[i / VECTORS * down + i % VECTORS] : Sums{};
#pragma GCC unroll 8
    for (int r = 0; r < ROWS; ++r) words[r] = static_cast<const int32_t*>(left[row + r]);
    const Ints* column = right + vector;
    int64_t step = 0;
    do {
#pragma GCC unroll 8
      for (int r = 0; r < ROWS; ++r) {
        const Ints word = read<int32_t>(words[r] + step * LEFT_STEP) + Ints{};
#pragma GCC unroll 4
        for (int v = 0; v < VECTORS; ++v) held[r * VECTORS + v] = Kind::add(held[r * VECTORS + v], word, column[v]);
      }
      column += across;
    } while (++step < last);
#pragma GCC unroll 32
    for (int i = 0; i < ROWS * VECTORS; ++i) corner[i / VECTORS * down + i % VECTORS] = held[i];
  }
};

}  // namespace gis
