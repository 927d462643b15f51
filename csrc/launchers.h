// The two local operations behind pointers, sizes and a stream, with no framework in sight.
// The caller allocates everything. A launch is asynchronous and may be captured in a CUDA graph.
#pragma once

#include <cstdint>

namespace gis {

enum class Dtype { float32, float16, bfloat16 };

// Features are [batch, height, width, channels]; the window is 2 * radius + 1 tokens wide.
// All sizes but the radius are positive, and an image has fewer than 2^31 tokens.
struct Grid {
  Dtype dtype;
  int batch, height, width, channels, radius;
};

// A block of threads owns kTile x kTile tokens.
constexpr int kTile = 8;

inline unsigned count_tiles(const Grid& grid) {
  return grid.batch * ((grid.height + kTile - 1) / kTile) * ((grid.width + kTile - 1) / kTile);
}

// [batch, rows, channels] with adjacent channels. Strides count elements.
// Any alignment works; rows that start on 16 bytes are read faster.
struct Rows {
  const void* data;
  int64_t image_stride, row_stride;
};

struct Attention {
  Grid grid;
  int depth;  // D, the values' channels
  float scale;
  bool normalize_keys;
  Rows query, key, value;
  const uint8_t* active;  // [B, H, W], or null for all
  int extras;             // M; must be 0 with normalize_keys
  Rows extra_key, extra_value;
  const float* extra_bias;  // [B, M]; needed when M > 0
  int splits;               // blocks that share one tile's keys; must be 1 when M = 0
  float* partials;          // scratch [B, splits, H, W, D]; needed when M > 0
  float* log_totals;        // scratch [B, splits, H, W]; needed when M > 0 or with normalize_keys
  void* result;             // [B, H, W, D]
};

struct Distance {
  Grid grid;
  Rows target, neighbor;
  const uint8_t* mask;  // [B, K, H, W]
  int objects;          // K
  void* result;         // [B, K, H, W]
};

// `stream` is a cudaStream_t. The result is null, or a constant message that says why nothing was queued.
const char* launch(const Attention& call, void* stream);
const char* launch(const Distance& call, void* stream);

}  // namespace gis
