// The two local operations as TensorRT sees them. gis_engine/ops/onnx_export.py writes their nodes.
#pragma once

#include <cuda_runtime_api.h>

#include <array>
#include <cmath>

#include "plugin.h"

namespace gis::tensorrt {

inline bool is_window(int32_t window) { return window > 0 && window % 2 == 1; }

// target, neighbor [B, H, W, C]; bool mask [B, K, H, W] -> [B, K, H, W]
struct LocalDistance {
  static constexpr const char* kName = "GisLocalDistance";
  static constexpr int kResultLike = 2;

  int32_t window = 0;

  auto fields() { return std::array{field("window", window)}; }
  bool valid() const { return is_window(window); }
  static DataType input_type(int index, int, DataType features) { return index == 2 ? DataType::kBOOL : features; }
  size_t workspace(const DynamicPluginTensorDesc*, int) const { return 0; }

  bool accepts(const PluginTensorDesc* in, int count) const {
    const auto& d = in[0].dims.d;
    return count == 3 && in[0].dims.nbDims == 4 && has_shape(in[1].dims, {d[0], d[1], d[2], d[3]}) &&
           has_shape(in[2].dims, {d[0], in[2].dims.d[1], d[1], d[2]});
  }

  const char* launch(const PluginTensorDesc* in, int, const void* const* data, void* result, void*,
                     void* stream) const {
    return gis::launch(Distance{grid_of(in[0], window), rows_of(in[0], data[0]), rows_of(in[1], data[1]),
                                static_cast<const uint8_t*>(data[2]), int(in[2].dims.d[1]), result},
                       stream);
  }
};

// query, key [B, H, W, C]; value [B, H, W, D]; then, if any, extra keys [B, M, C], their values [B, M, D] and
// their fp32 bias [B, M]; then, if any, bool active [B, H, W] -> [B, H, W, D]
struct NeighborhoodAttention {
  static constexpr const char* kName = "GisNeighborhoodAttention";
  static constexpr int kResultLike = 2;

  int32_t window = 0;
  float scale = 0;
  int32_t normalize_keys = 0;

  auto fields() {
    return std::array{field("window", window), field("scale", scale), field("normalize_keys", normalize_keys)};
  }

  bool valid() const { return is_window(window) && std::isfinite(scale); }
  static bool has_extras(int count) { return count >= 6; }
  static bool has_active(int count) { return count % 3 == 1; }

  static DataType input_type(int index, int count, DataType features) {
    if (has_active(count) && index == count - 1) return DataType::kBOOL;
    return index == 5 ? DataType::kFLOAT : features;
  }

  bool accepts(const PluginTensorDesc* in, int count) const {
    if ((count != 3 && count != 4 && count != 6 && count != 7) || in[0].dims.nbDims != 4) return false;
    const auto& d = in[0].dims.d;
    const int64_t depth = in[2].dims.d[3], extras = has_extras(count) ? in[3].dims.d[1] : 0;
    return has_shape(in[1].dims, {d[0], d[1], d[2], d[3]}) && has_shape(in[2].dims, {d[0], d[1], d[2], depth}) &&
           (!has_active(count) || has_shape(in[count - 1].dims, {d[0], d[1], d[2]})) &&
           (!has_extras(count) ||
            (!normalize_keys && has_shape(in[3].dims, {d[0], extras, d[3]}) &&
             has_shape(in[4].dims, {d[0], extras, depth}) && has_shape(in[5].dims, {d[0], extras})));
  }

  // The log totals, then the partial results. A smaller call may be split further, but never past kMostBlocks.
  size_t workspace(const DynamicPluginTensorDesc* in, int count) const {
    const auto& d = in[2].max.d;
    const int64_t tokens = d[0] * d[1] * d[2];
    if (!has_extras(count)) return normalize_keys ? tokens * sizeof(float) : 0;
    return std::max<int64_t>(tokens, kMostBlocks * kTile * kTile) * (1 + d[3]) * sizeof(float);
  }

  const char* launch(const PluginTensorDesc* in, int count, const void* const* data, void* result, void* scratch,
                     void* stream) const {
    Attention call{grid_of(in[0], window), int(in[2].dims.d[3]),    scale, normalize_keys != 0,
                   rows_of(in[0], data[0]), rows_of(in[1], data[1]), rows_of(in[2], data[2])};
    call.result = result;
    call.splits = 1;
    if (has_active(count)) call.active = static_cast<const uint8_t*>(data[count - 1]);
    if (has_extras(count) || normalize_keys) call.log_totals = static_cast<float*>(scratch);
    if (has_extras(count)) {
      call.extras = int(in[3].dims.d[1]);
      call.extra_key = rows_of(in[3], data[3]);
      call.extra_value = rows_of(in[4], data[4]);
      call.extra_bias = static_cast<const float*>(data[5]);
      call.splits = splits(call);
      call.partials = call.log_totals + int64_t(call.splits) * call.grid.batch * call.grid.height * call.grid.width;
    }
    return gis::launch(call, stream);
  }

 private:
  static constexpr int kMostBlocks = 512;

  // Enough blocks to fill the card, each with enough keys to be worth starting; see ops/attention/plan.py.
  static int splits(const Attention& call) {
    int device = 0, multiprocessors = 1;
    cudaGetDevice(&device);
    cudaDeviceGetAttribute(&multiprocessors, cudaDevAttrMultiProcessorCount, device);
    const int room = std::min(2 * multiprocessors, kMostBlocks) / int(count_tiles(call.grid));
    return std::clamp(std::min(room, call.extras / 128), 1, 16);
  }
};

}  // namespace gis::tensorrt
