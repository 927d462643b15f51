// A block owns a tile of 8x8 *centres*, and streams the *others* in the tile's halo past them, 32 a step.
//
// A warp owns 16 centres. A thread holds its part of a [16, 8 n] matrix as float [n][4], as tensor cores do:
// element e of group g is in row center_of(e / 2) and column column_of(g, e).
#pragma once

#include <device.cuh>

#include "launchers.h"

namespace gis {

constexpr int kCenters = kTile * kTile;
constexpr int kOthers = 32;
constexpr int kOtherGroups = kOthers / 8;
constexpr int kThreads = 128;
constexpr unsigned kWholeWarp = 0xffffffff;
constexpr int kMostSharedBytes = 64 * 1024;  // a T4's limit, the lowest
constexpr int kAbsent = -1;                  // in place of a row that does not exist

__host__ __device__ constexpr int count_blocks(int size, int block) { return (size + block - 1) / block; }

// Calls `function` with a value of the C++ type for `dtype`.
template <typename Function>
const char* with_type(Dtype dtype, Function function) {
  switch (dtype) {
    case Dtype::float32: return function(float());
    case Dtype::float16: return function(Half());
    case Dtype::bfloat16: return function(BFloat16());
  }
  return "unknown element type";
}

__device__ inline int thread() { return threadIdx.x; }
__device__ inline int lane() { return thread() % 32; }
__device__ inline int first_center_of_warp() { return thread() / 32 * 16; }
__device__ inline int center_of(int half) { return first_center_of_warp() + 8 * half + lane() / 4; }
__device__ inline int column_of(int group, int element) { return 8 * group + lane() % 4 * 2 + element % 2; }

// Combines the values of the four threads that share a row.
template <typename Combine>
__device__ inline float across_row(float value, Combine combine) {
  value = combine(value, __shfl_xor_sync(kWholeWarp, value, 1));
  return combine(value, __shfl_xor_sync(kWholeWarp, value, 2));
}

__device__ inline float row_sum(float value) {
  return across_row(value, [](float a, float b) { return a + b; });
}

// A place on the grid, and its row-major index or kAbsent.
struct Place {
  int y, x, token;
};

struct Tile {
  int height, width, radius;
  int64_t image;
  int top, left;
  int halo_top, halo_left, halo_width, halo_tokens;  // the halo is clipped to the grid

  __device__ explicit Tile(const Grid& grid) : height(grid.height), width(grid.width), radius(grid.radius) {
    const int across = count_blocks(width, kTile), down = count_blocks(height, kTile), tile = blockIdx.x;
    image = tile / (across * down);
    top = tile / across % down * kTile;
    left = tile % across * kTile;
    halo_top = max(top - radius, 0);
    halo_left = max(left - radius, 0);
    halo_width = min(left + kTile + radius, width) - halo_left;
    halo_tokens = (min(top + kTile + radius, height) - halo_top) * halo_width;
  }

  __device__ int tokens() const { return height * width; }
  __device__ int halo_steps() const { return count_blocks(halo_tokens, kOthers); }

  __device__ Place center(int index) const {
    const int y = top + index / kTile, x = left + index % kTile;
    return {y, x, y < height && x < width ? y * width + x : kAbsent};
  }

  __device__ Place other(int index) const {
    const int y = halo_top + index / halo_width, x = halo_left + index % halo_width;
    return {y, x, index < halo_tokens ? y * width + x : kAbsent};
  }

  __device__ bool near(const Place& center, int y, int x) const {
    return abs(center.y - y) <= radius && abs(center.x - x) <= radius;
  }
};

}  // namespace gis
