// Rows of features in shared memory, and a warp's matmuls with them.
#pragma once

#include "tile.cuh"

namespace gis {

template <typename T, int kCount>
struct alignas(sizeof(T) * kCount) Vector {
  T at[kCount];
};

// Up to kMostBytes of the channels of kRows rows, filled with zeros to a multiple of 16 channels.
template <typename T, int kRows, int kMostBytes>
struct Slab {
  static constexpr int kMostChannels = kMostBytes / sizeof(T);
  static constexpr int kPiece = 16 / sizeof(T);
  using Piece = Vector<T, kPiece>;

  T* data;
  int channels;  // of a whole row in global memory
  int width;

  __host__ __device__ static constexpr int width_for(int channels) {
    return channels < kMostChannels ? count_blocks(channels, 16) * 16 : kMostChannels;
  }

  // The spare piece at the end of each row puts eight rows in different banks.
  __host__ __device__ static constexpr int bytes(int channels) {
    return kRows * (width_for(channels) + kPiece) * sizeof(T);
  }

  __device__ Slab(char* memory, int channels)
      : data(reinterpret_cast<T*>(memory)), channels(channels), width(width_for(channels)) {}

  __device__ char* end() const { return reinterpret_cast<char*>(data) + bytes(channels); }
  __device__ T* row(int index) const { return data + index * (width + kPiece); }

  template <int kCount>
  __device__ Vector<T, kCount> read(int index, int channel) const {
    return *reinterpret_cast<const Vector<T, kCount>*>(row(index) + channel);
  }

  // The block starts to copy the channels from `first` on; row i comes from row source_of(i) of the image.
  template <typename SourceOf>
  __device__ void fetch(const Rows& rows, int64_t image, int first, SourceOf source_of) const {
#pragma unroll 1
    for (int index = thread() / 8; index < kRows; index += kThreads / 8) {
      const int source = source_of(index);
      const int count = source == kAbsent ? 0 : channels - first;
      const T* from = static_cast<const T*>(rows.data) + image * rows.image_stride +
                      max(source, 0) * rows.row_stride + first;
      const bool aligned = reinterpret_cast<uintptr_t>(from) % 16 == 0;
#pragma unroll 1
      for (int channel = thread() % 8 * kPiece; channel < width; channel += 8 * kPiece) {
        if (aligned && channel + kPiece <= count) {
          start_copy(row(index) + channel, from + channel);
          continue;
        }
        Piece piece;
#pragma unroll
        for (int i = 0; i < kPiece; ++i) piece.at[i] = channel + i < count ? from[channel + i] : T(0.0f);
        *reinterpret_cast<Piece*>(row(index) + channel) = piece;
      }
    }
  }

  // This thread's share of a row's squared length; the four threads of row_sum hold the whole.
  __device__ float squares(int index) const {
    float sum = 0;
#pragma unroll 1
    for (int channel = lane() % 4 * kPiece; channel < width; channel += 4 * kPiece) {
      const Piece piece = read<kPiece>(index, channel);
#pragma unroll
      for (int i = 0; i < kPiece; ++i) sum += float(piece.at[i]) * float(piece.at[i]);
    }
    return sum;
  }
};

// The dot products of a tile's centres with each step's others. Centres whose channels fit in one slab stay in
// shared memory; wider ones pass through it a slab at a time, in every step.
template <typename T>
struct Multiplier {
  using Centers = Slab<T, kCenters, 512>;
  using Others = Slab<T, kOthers, 512>;

  const Tile& tile;
  const Rows& center_rows;
  Centers centers;
  Others others;

  __host__ __device__ static constexpr int bytes(int channels) {
    return Centers::bytes(channels) + Others::bytes(channels);
  }

  __device__ Multiplier(char* memory, const Tile& tile, const Rows& center_rows, int channels)
      : tile(tile), center_rows(center_rows), centers(memory, channels), others(centers.end(), channels) {}

  // Starts to copy a step's first slabs. No thread may still be reading the last ones.
  template <typename SourceOf>
  __device__ void fetch(const Rows& rows, SourceOf source_of, bool first_step, int first = 0) const {
    if (first_step || centers.width < centers.channels) {
      centers.fetch(center_rows, tile.image, first, [&](int index) { return tile.center(index).token; });
    }
    others.fetch(rows, tile.image, first, source_of);
  }

  // Needs the first slabs to have arrived. Calls `visit` while each pair of slabs is in shared memory.
  template <typename SourceOf, typename Visit>
  __device__ void multiply(float (&products)[kOtherGroups][4], const Rows& rows, SourceOf source_of,
                           Visit visit) const {
    for (int first = centers.width;; first += centers.width) {
      add_products(products);
      visit();
      if (first >= centers.channels) return;
      __syncthreads();
      fetch(rows, source_of, false, first);
      wait_for_copies();
      __syncthreads();
    }
  }

  __device__ void add_products(float (&products)[kOtherGroups][4]) const {
    if constexpr (kOnTensorCores<T>) {
      const T* center = centers.row(first_center_of_warp() + lane() % 16) + lane() / 16 * 8;
#pragma unroll 2
      for (int channel = 0; channel < centers.width; channel += 16) {
        uint32_t a[4], b[4];
        load_matrices<false>(a, center + channel);
#pragma unroll
        for (int group = 0; group < kOtherGroups; group += 2) {
          const T* other = others.row(8 * (group + lane() / 16) + lane() % 8) + lane() / 8 % 2 * 8;
          load_matrices<false>(b, other + channel);
          multiply_add<T>(products[group], a, b[0], b[1]);
          multiply_add<T>(products[group + 1], a, b[2], b[3]);
        }
      }
    } else {
#pragma unroll 1
      for (int channel = 0; channel < centers.width; channel += 4) {
#pragma unroll
        for (int group = 0; group < kOtherGroups; ++group) {
#pragma unroll
          for (int element = 0; element < 4; ++element) {
            const auto a = centers.template read<4>(center_of(element / 2), channel);
            const auto b = others.template read<4>(column_of(group, element), channel);
#pragma unroll
            for (int i = 0; i < 4; ++i) products[group][element] += float(a.at[i]) * float(b.at[i]);
          }
        }
      }
    }
  }
};

template <typename T>
using Values = Slab<T, kOthers, 256>;

template <typename T>
constexpr int kValueGroups = Values<T>::kMostChannels / 8;

// sums [centres, channels] += weights [centres, others] x values [others, channels]
template <typename T>
__device__ inline void add_values(float (&sums)[kValueGroups<T>][4], const float (&weights)[kOtherGroups][4],
                                  const Values<T>& values) {
  if constexpr (kOnTensorCores<T>) {
#pragma unroll
    for (int from = 0; from < kOtherGroups; from += 2) {
      const float(&low)[4] = weights[from], (&high)[4] = weights[from + 1];
      const uint32_t a[4] = {pack<T>(low[0], low[1]), pack<T>(low[2], low[3]), pack<T>(high[0], high[1]),
                             pack<T>(high[2], high[3])};
#pragma unroll
      for (int group = 0; group < kValueGroups<T>; group += 2) {
        if (8 * group >= values.width) break;
        uint32_t b[4];
        load_matrices<true>(b, values.row(8 * from + lane() % 16) + 8 * (group + lane() / 16));
        multiply_add<T>(sums[group], a, b[0], b[1]);
        multiply_add<T>(sums[group + 1], a, b[2], b[3]);
      }
    }
  } else {
#pragma unroll 1
    for (int holder = 0; holder < 4; ++holder) {
#pragma unroll
      for (int from = 0; from < kOtherGroups; ++from) {
#pragma unroll
        for (int odd = 0; odd < 2; ++odd) {
          const float upper = __shfl_sync(kWholeWarp, weights[from][odd], lane() / 4 * 4 + holder);
          const float lower = __shfl_sync(kWholeWarp, weights[from][2 + odd], lane() / 4 * 4 + holder);
#pragma unroll
          for (int group = 0; group < kValueGroups<T>; ++group) {
            if (8 * group >= values.width) break;
            const auto pair = values.template read<2>(8 * from + 2 * holder + odd, column_of(group, 0));
#pragma unroll
            for (int element = 0; element < 4; ++element) {
              sums[group][element] += (element < 2 ? upper : lower) * float(pair.at[element % 2]);
            }
          }
        }
      }
    }
  }
}

}  // namespace gis
