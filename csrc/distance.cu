// The local distance: out[k, p] = tanh(min over object k's tokens q in p's window of |t[p] - n[q]|^2 / 2).
//
// |t - n|^2 = |t|^2 + |n|^2 - 2 t . n, so one matmul of a tile with its halo serves every object.
// Products of halves are exact in fp32, where all three terms are summed.
#include <cmath>

#include "slab.cuh"

namespace gis {
namespace {

constexpr int kObjects = 8;  // in one block

struct alignas(16) Neighbor {
  int y, x;
  unsigned objects;  // a bit for each
  float length;      // squared
};

template <typename T>
constexpr int shared_bytes(int channels) {
  return kOthers * sizeof(Neighbor) + Multiplier<T>::bytes(channels);
}

template <typename T>
__global__ void __launch_bounds__(kThreads, 2) least_distance(const Distance call) {
  static_assert(kThreads == 4 * kOthers, "four threads prepare each neighbour");
  const Tile tile(call.grid);
  Neighbor* neighbors = reinterpret_cast<Neighbor*>(shared_memory());
  const Multiplier<T> multiplier(reinterpret_cast<char*>(neighbors + kOthers), tile, call.target,
                                 call.grid.channels);
  const int first_object = blockIdx.y * kObjects, objects = min(call.objects - first_object, kObjects);
  const int64_t planes = (tile.image * call.objects + first_object) * tile.tokens();

  const auto objects_at = [&](int token) {
    unsigned bits = 0;
#pragma unroll
    for (int k = 0; k < kObjects; ++k) {
      if (k < objects && token != kAbsent && call.mask[planes + k * tile.tokens() + token]) bits |= 1u << k;
    }
    return bits;
  };
  const auto sources_of = [&](int step) {
    return [&tile, step](int index) { return tile.other(step * kOthers + index).token; };
  };

  unsigned found = 0;
  for (int index = thread(); index < tile.halo_tokens; index += kThreads) {
    found |= objects_at(tile.other(index).token);
  }
  const int steps = __syncthreads_or(found) ? tile.halo_steps() : 0;

  const Place centers[2] = {tile.center(center_of(0)), tile.center(center_of(1))};
  float center_lengths[2] = {}, least[kObjects][2];
#pragma unroll
  for (auto& pair : least) pair[0] = pair[1] = INFINITY;

  if (steps) multiplier.fetch(call.neighbor, sources_of(0), true);
  for (int step = 0; step < steps; ++step) {
    const Place place = tile.other(step * kOthers + thread() / 4);
    Neighbor mine = {place.y, place.x, objects_at(place.token), 0};
    wait_for_copies();
    __syncthreads();  // the features have arrived, and the last neighbours are done with

    float products[kOtherGroups][4] = {};
    multiplier.multiply(products, call.neighbor, sources_of(step), [&] {
      mine.length += multiplier.others.squares(thread() / 4);
      if (step > 0) return;
#pragma unroll
      for (int half = 0; half < 2; ++half) center_lengths[half] += multiplier.centers.squares(center_of(half));
    });
    mine.length = row_sum(mine.length);
    if (thread() % 4 == 0) neighbors[thread() / 4] = mine;
    __syncthreads();  // the neighbours are written, and these features are done with
    if (step + 1 < steps) multiplier.fetch(call.neighbor, sources_of(step + 1), false);

#pragma unroll
    for (int group = 0; group < kOtherGroups; ++group) {
#pragma unroll
      for (int element = 0; element < 4; ++element) {
        const Neighbor neighbor = neighbors[column_of(group, element)];
        const unsigned seen = tile.near(centers[element / 2], neighbor.y, neighbor.x) ? neighbor.objects : 0;
        const float cost = neighbor.length - 2 * products[group][element];
#pragma unroll
        for (int k = 0; k < kObjects; ++k) {
          if (seen >> k & 1) least[k][element / 2] = fminf(least[k][element / 2], cost);
        }
      }
    }
  }

#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const float length = row_sum(center_lengths[half]);
#pragma unroll
    for (int k = 0; k < kObjects; ++k) {
      const float squared = length + across_row(least[k][half], [](float a, float b) { return fminf(a, b); });
      if (k < objects && centers[half].token != kAbsent && lane() % 4 == 0) {
        static_cast<T*>(call.result)[planes + k * tile.tokens() + centers[half].token] =
            T(tanhf(fmaxf(squared, 0.0f) / 2));
      }
    }
  }
}

}  // namespace

const char* launch(const Distance& call, void* stream) {
  return with_type(call.grid.dtype, [&](auto zero) {
    using T = decltype(zero);
    static_assert(shared_bytes<T>(1 << 20) <= kMostSharedBytes);
    return start_kernel(least_distance<T>, dim3(count_tiles(call.grid), count_blocks(call.objects, kObjects)),
                        kThreads, shared_bytes<T>(call.grid.channels), kMostSharedBytes, stream, call);
  });
}

}  // namespace gis
