// Neighbourhood attention: out[p] = sum over q of weight(p, q) value[q], for q in p's window or the extras.
//
// A step multiplies while its values arrive, and weighs them while the next step's keys arrive.
// Logits are in units of log 2.
#include <cmath>

#include "slab.cuh"

namespace gis {
namespace {

constexpr float kLog2E = 1.4426950408889634f;

// normalize="query" is one online softmax. normalize="key" first runs it with keys as centres and no values,
// for each key's log total, and then spreads the values under those totals.
struct Pass {
  Attention call;
  bool spread;
};

struct alignas(16) Key {
  int y, x;
  float bias;
};

// A thread's part of a softmax that is taken a block of columns at a time.
struct RunningSoftmax {
  float peak = -INFINITY, total = 0;

  // Takes in a new candidate for the peak, and gives the factor for earlier sums.
  __device__ float raise(float candidate) {
    const float before = peak;
    peak = fmaxf(peak, candidate);
    const float decay = exp2f(before - base());
    total *= decay;
    return decay;
  }

  __device__ float weigh(float logit) {
    const float weight = exp2f(logit - base());
    total += weight;
    return weight;
  }

  __device__ float base() const { return peak == -INFINITY ? 0.0f : peak; }
};

template <typename T>
constexpr int shared_bytes(int channels, int depth) {
  return kOthers * sizeof(Key) + Multiplier<T>::bytes(channels) + Values<T>::bytes(depth);
}

// Which row each of a step's others comes from: first the halo's tokens, then the extras.
struct Step {
  const Attention& call;
  const Tile& tile;
  bool local;
  int first;

  __device__ Step(const Attention& call, const Tile& tile, int step)
      : call(call), tile(tile), local(step < tile.halo_steps()),
        first((local ? step : step - tile.halo_steps()) * kOthers) {}

  __device__ Rows keys() const { return local ? call.key : call.extra_key; }
  __device__ Rows values() const { return local ? call.value : call.extra_value; }

  __device__ int operator()(int index) const {
    if (local) return tile.other(first + index).token;
    return first + index < call.extras ? first + index : kAbsent;
  }

  __device__ Key describe(int index, bool spread) const {
    const int row = (*this)(index);
    if (row == kAbsent) return {0, 0, -INFINITY};
    if (!local) return {0, 0, call.extra_bias[tile.image * call.extras + row] * kLog2E};
    const Place place = tile.other(first + index);
    return {place.y, place.x, spread ? -call.log_totals[tile.image * tile.tokens() + row] : 0.0f};
  }
};

template <typename T>
__global__ void __launch_bounds__(kThreads, 2) attend(const Pass pass) {
  const Attention& call = pass.call;
  const Tile tile(call.grid);
  Key* keys = reinterpret_cast<Key*>(shared_memory());
  const Multiplier<T> multiplier(reinterpret_cast<char*>(keys + kOthers), tile, call.query, call.grid.channels);
  const Values<T> values(multiplier.others.end(), call.depth);
  const int split = blockIdx.y, first_channel = blockIdx.z * Values<T>::kMostChannels;

  Place centers[2];
  bool wanted[2];
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    centers[half] = tile.center(center_of(half));
    wanted[half] = centers[half].token != kAbsent &&
                   (!call.active || call.active[tile.image * tile.tokens() + centers[half].token]);
  }
  const bool busy = __syncthreads_or(wanted[0] || wanted[1]);
  const int steps = busy ? tile.halo_steps() + count_blocks(call.extras, kOthers) : 0;
  const int start = steps * split / call.splits, stop = steps * (split + 1) / call.splits;

  RunningSoftmax softmax[2];
  float sums[kValueGroups<T>][4] = {};
  const auto fetch_keys = [&](int index) {
    const Step step(call, tile, index);
    multiplier.fetch(step.keys(), step, index == start);
    if (thread() < kOthers) keys[thread()] = step.describe(thread(), pass.spread);
  };

  if (start < stop) fetch_keys(start);
  for (int index = start; index < stop; ++index) {
    const Step step(call, tile, index);
    wait_for_copies();
    __syncthreads();  // the keys have arrived, and the last values are done with
    if (call.depth) values.fetch(step.values(), tile.image, first_channel, step);

    float logits[kOtherGroups][4] = {};
    multiplier.multiply(logits, step.keys(), step, [] {});
    float peaks[2] = {-INFINITY, -INFINITY};
#pragma unroll
    for (int group = 0; group < kOtherGroups; ++group) {
#pragma unroll
      for (int element = 0; element < 4; ++element) {
        const Key key = keys[column_of(group, element)];
        float& logit = logits[group][element];
        // Rounded apart from the bias, so that both passes of normalize="key" see the same logit.
        logit = __fmul_rn(logit, call.scale * kLog2E) + key.bias;
        if (step.local && !tile.near(centers[element / 2], key.y, key.x)) logit = -INFINITY;
        peaks[element / 2] = fmaxf(peaks[element / 2], logit);
      }
    }

    wait_for_copies();
    __syncthreads();  // the values have arrived, and these keys are done with
    if (index + 1 < stop) fetch_keys(index + 1);

#pragma unroll
    for (int half = 0; half < 2; ++half) {
      if (!pass.spread) {
        const float decay =
            softmax[half].raise(across_row(peaks[half], [](float a, float b) { return fmaxf(a, b); }));
#pragma unroll
        for (auto& group : sums) group[2 * half] *= decay, group[2 * half + 1] *= decay;
      }
#pragma unroll
      for (auto& group : logits) {
#pragma unroll
        for (int element = 2 * half; element < 2 * half + 2; ++element) {
          // A spread keeps its base at 0, and rounding must not lift one of its weights above 1.
          group[element] = softmax[half].weigh(pass.spread ? fminf(group[element], 0.0f) : group[element]);
        }
      }
    }
    if (call.depth) add_values<T>(sums, logits, values);
  }

#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const float total = pass.spread ? 1.0f : row_sum(softmax[half].total);
    if (centers[half].token == kAbsent) continue;
    const int64_t place = (tile.image * call.splits + split) * tile.tokens() + centers[half].token;
    if (call.log_totals && !pass.spread && first_channel == 0 && lane() % 4 == 0) {
      call.log_totals[place] = softmax[half].peak + log2f(total);
    }
    const float factor = total == 0 ? 0.0f : __fdividef(1.0f, total);
#pragma unroll
    for (int group = 0; group < kValueGroups<T>; ++group) {
#pragma unroll
      for (int element = 2 * half; element < 2 * half + 2; ++element) {
        const int channel = first_channel + column_of(group, element);
        if (channel >= call.depth) continue;
        const float out = wanted[half] ? sums[group][element] * factor : 0.0f;
        if (call.extras) {
          call.partials[place * call.depth + channel] = out;
        } else {
          static_cast<T*>(call.result)[place * call.depth + channel] = T(out);
        }
      }
    }
  }
}

// The splits' results are themselves weighted by a softmax, of their log totals. A warp merges one token.
template <typename T>
__global__ void __launch_bounds__(kThreads) merge(const Attention call) {
  const int tokens = call.grid.height * call.grid.width, blocks = count_blocks(tokens, kThreads / 32);
  const int64_t image = blockIdx.x / blocks;
  const int token = blockIdx.x % blocks * (kThreads / 32) + thread() / 32;
  const int channel = blockIdx.y * 32 + lane();
  if (token >= tokens || channel >= call.depth) return;
  RunningSoftmax softmax;
  float sum = 0;
#pragma unroll 4
  for (int split = 0; split < call.splits; ++split) {
    const int64_t place = (image * call.splits + split) * tokens + token;
    const float logit = call.log_totals[place];
    sum *= softmax.raise(logit);
    sum += softmax.weigh(logit) * call.partials[place * call.depth + channel];
  }
  const float out = softmax.total == 0 ? 0.0f : __fdividef(sum, softmax.total);
  static_cast<T*>(call.result)[(image * tokens + token) * call.depth + channel] = T(out);
}

template <typename T>
const char* start(const Pass& pass, void* stream) {
  static_assert(shared_bytes<T>(1 << 20, 1 << 20) <= kMostSharedBytes);
  const Attention& call = pass.call;
  const int depth_blocks = call.depth ? count_blocks(call.depth, Values<T>::kMostChannels) : 1;
  return start_kernel(attend<T>, dim3(count_tiles(call.grid), call.splits, depth_blocks), kThreads,
                      shared_bytes<T>(call.grid.channels, call.depth), kMostSharedBytes, stream, pass);
}

}  // namespace

const char* launch(const Attention& call, void* stream) {
  if (call.extras ? call.normalize_keys || call.splits < 1 : call.splits != 1) {
    return "extra keys need normalize=\"query\", and several splits need extra keys";
  }
  return with_type(call.grid.dtype, [&](auto zero) -> const char* {
    using T = decltype(zero);
    if (call.normalize_keys) {
      Attention totals = call;
      totals.query = call.key;
      totals.key = call.query;
      totals.depth = 0;
      totals.active = nullptr;
      if (const char* problem = start<T>({totals, false}, stream)) return problem;
    }
    if (const char* problem = start<T>({call, call.normalize_keys}, stream)) return problem;
    if (!call.extras) return nullptr;
    const int token_blocks = call.grid.batch * count_blocks(call.grid.height * call.grid.width, kThreads / 32);
    return start_kernel(merge<T>, dim3(token_blocks, count_blocks(call.depth, 32)), kThreads, 0, 0, stream, call);
  });
}

}  // namespace gis
