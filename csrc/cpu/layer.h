// A layer with int8 weights, applied to a block of quantised rows.
#pragma once

#include "matmul.h"
#include "rows.h"

namespace gis {

enum Activation : int64_t { NONE, RELU, GELU };

// gis_engine/ops/cpu/int8.py fills this in.
struct Layer {
  int64_t inputs, outputs;
  Activation activation;
  const Ints* weights;  // [panels][inputs / 4][PANEL][4] signed bytes
  const float* steps;   // [outputs] what one level of a weight is worth
  const float* totals;  // [outputs] the sum of each output's levels
  const float* bias;    // [outputs]
};

// Enough rows to repay fetching a panel of weights, and few enough to stay in the cache.
constexpr int BLOCK_ROWS = 48;

// Blocks of whole tiles and whole groups of four, of which every thread gets about as many.
inline int64_t block_rows(int64_t rows, int64_t threads) {
  const int64_t blocks = count_parts(count_parts(rows, BLOCK_ROWS), threads) * threads;
  return count_parts(count_parts(rows, blocks), 12) * 12;
}

struct Block {
  int rows;
  const void* bytes[BLOCK_ROWS];
  Levels levels[BLOCK_ROWS];

  // out = activation(rows x weights + bias + residual), and with POOL, the most of each so many rows.
  template <int POOL = 1>
  void apply(const Layer& layer, const Element* residual, Element* out) const {
    if (layer.activation == GELU) return apply<POOL, GELU>(layer, residual, out);
    if (layer.activation == RELU) return apply<POOL, RELU>(layer, residual, out);
    apply<POOL, NONE>(layer, residual, out);
  }

 private:
  template <int POOL, Activation ACTIVATION>
  void apply(const Layer layer, const Element* residual, Element* out) const {
    Ints sums[BLOCK_ROWS][TILE_VECTORS];
    const int steps = layer.inputs / 4, count = rows;
    for (int first = 0; first < layer.outputs; first += PANEL) {
      const int vectors = std::min<int>(PANEL, layer.outputs - first) / LANES;
      const Ints* panel = layer.weights + int64_t{first} / LANES * steps;
      Matmul<ByteMatmul>{bytes, panel, TILE_VECTORS, steps, sums[0], TILE_VECTORS}.run(count, vectors);
      for (int v = 0; v < vectors; ++v) {
        const int column = first + v * LANES;
        const Floats step = load(layer.steps + column), total = load(layer.totals + column);
        const Floats bias = load(layer.bias + column);
        const auto dot = [&](int r) {
          return (__builtin_convertvector(sums[r][v], Floats) - levels[r].zero * total) * levels[r].step;
        };
#pragma GCC unroll 4
        for (int r = 0; r < count; r += POOL) {
          Floats y = dot(r);
          for (int other = 1; other < POOL; ++other) y = larger(y, dot(r + other));
          y = y * step + bias;
          const int64_t place = r / POOL * layer.outputs + column;
          if (residual) y += load(residual + place);
          store(out + place, ACTIVATION == GELU ? gelu(y) : ACTIVATION == RELU ? larger(Floats{}, y) : y);
        }
      }
    }
  }
};

}  // namespace gis
