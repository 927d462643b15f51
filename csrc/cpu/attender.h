// Softmax attention for a few queries over any stream of keys, with a running maximum.
//
// Queries lie across the lanes. The softmax then needs no step across a vector, and keys are read where they are.
#pragma once

#include <cmath>
#include <limits>

#include "matmul.h"

namespace gis {

class Attender {
 public:
  static constexpr int MOST_QUERIES = 64;
  static constexpr int EVERYWHERE = -1;

  // Channels and depth are multiples of LANES. A key with a place is seen only from within `radius` of it.
  Attender(int channels, int depth, float scale, int radius = 0)
      : steps_(channels / ELEMENTS_IN_WORD), depth_vectors_(depth / LANES), scale_(scale), radius_(radius) {
    static thread_local Scratch for_queries, for_values, for_totals;
    queries_ = for_queries.hold<Ints>(steps_ * VECTORS);
    values_ = for_values.hold<Ints>(MOST_KEYS / ELEMENTS_IN_WORD * depth_vectors_);
    totals_ = for_totals.hold<Floats>(MOST_QUERIES * depth_vectors_);
  }

  int queries() const { return query_count_; }

  // All queries come before the first key.
  void add_query(const Element* query, Element* result, int y = 0, int x = 0) {
    const int index = query_count_++, vector = index / LANES, lane = index % LANES, steps = steps_;
    Ints* column = queries_ + vector;
    if (lane == 0) {
      for (int step = 0; step < steps; ++step) column[step * VECTORS] = Ints{};
      peaks_[vector] = splat(std::numeric_limits<float>::lowest());
      sums_[vector] = Floats{};
      ys_[vector] = xs_[vector] = Ints{};
    }
    for (int step = 0; step < steps; ++step) {
      column[step * VECTORS][lane] = read<int32_t>(query + step * ELEMENTS_IN_WORD);
    }
    results_[index] = result;
    ys_[vector][lane] = y;
    xs_[vector][lane] = x;
  }

  void add_key(const Element* key, const Element* value, float bias = 0, int y = EVERYWHERE, int x = 0) {
    key_rows_[key_count_] = key;
    keys_[key_count_] = {value, bias, y, x};
    if (++key_count_ == MOST_KEYS) absorb();
  }

  // Writes the results, and is ready for other queries.
  void finish() {
    if (key_count_) absorb();
    const int vectors = depth_vectors_;
    for (int q = 0; q < query_count_; ++q) {
      const float share = begun_ ? 1 / sums_[q / LANES][q % LANES] : 0;
      for (int v = 0; v < vectors; ++v) store(results_[q] + v * LANES, begun_ ? totals_[q * vectors + v] * share : Floats{});
    }
    query_count_ = 0;
    begun_ = false;
  }

 private:
  static constexpr int VECTORS = MOST_QUERIES / LANES;
  static constexpr int MOST_KEYS = 108;
  static constexpr float LOG2_E = 1.44269504f;

  struct Key {
    const Element* value;
    float bias;
    int y, x;
  };

  // Two vectors as one of words: bf16 pairs, or else just the first.
  static Ints interleave(Floats first, Floats second) {
    if (ELEMENTS_IN_WORD == 1) return Ints(first);
    using Bits = uint32_t __attribute__((vector_size(4 * LANES)));
    return Ints(Bits(first) >> 16 | (Bits(second) & 0xffff0000));
  }

  void absorb() {
    const int count = key_count_, vectors = count_parts(query_count_, LANES);
    const int words = count_parts(count, ELEMENTS_IN_WORD);
    Matmul<ElementMatmul>{key_rows_, queries_, VECTORS, steps_, logits_[0], VECTORS}.run(count, vectors);
    for (int v = 0; v < vectors; ++v) weigh(v, count, words);
    for (int word = 0; word < words; ++word) {
      // A lone last key is paired with itself, at no weight.
      const Element* first = keys_[word * ELEMENTS_IN_WORD].value;
      const Element* second = keys_[std::min(word * ELEMENTS_IN_WORD + 1, count - 1)].value;
      for (int v = 0, end = depth_vectors_; v < end; ++v) {
        values_[word * end + v] = interleave(load(first + v * LANES), load(second + v * LANES));
      }
    }
    const void* weights[MOST_QUERIES];
    for (int q = 0; q < query_count_; ++q) weights[q] = reinterpret_cast<const float*>(logits_) + q;
    Matmul<ElementMatmul, MOST_QUERIES>{weights, values_, depth_vectors_, words, totals_, depth_vectors_, begun_}.run(
        query_count_, depth_vectors_);
    key_count_ = 0;
    begun_ = true;
  }

  // Turns one vector's dot products into weights, in place, and brings its earlier sums to the new peak.
  void weigh(int v, int count, int words) {
    const Floats hidden = splat(-std::numeric_limits<float>::infinity());
    const Ints ys = ys_[v], xs = xs_[v];
    const int radius = radius_;
    const float scale = scale_;
    Floats peak = peaks_[v];
    for (int k = 0; k < count; ++k) {
      const Key& key = keys_[k];
      Floats logit = logits_[k][v] * scale + key.bias;
      if (key.y != EVERYWHERE) {
        using Bits = uint32_t __attribute__((vector_size(4 * LANES)));
        logit = Bits(ys + (radius - key.y)) <= 2u * radius ? logit : hidden;
        logit = Bits(xs + (radius - key.x)) <= 2u * radius ? logit : hidden;
      }
      logits_[k][v] = logit;
      peak = larger(peak, logit);
    }
    logits_[count][v] = hidden;
    const auto weight = [&](Floats logit) {
      const Floats power = power_of_two((logit - peak) * LOG2_E);
      // Cut to what the matmul will see, so that the weights still sum to 1.
      return ELEMENTS_IN_WORD == 2 ? Floats(Ints(power) & ~0xffff) : power;
    };
    Floats sum{};
    for (int word = 0; word < words; ++word) {
      const Floats first = weight(logits_[word * ELEMENTS_IN_WORD][v]);
      const Floats second = ELEMENTS_IN_WORD == 2 ? weight(logits_[2 * word + 1][v]) : Floats{};
      sum += first + second;
      logits_[word][v] = Floats(interleave(first, second));
    }
    const Floats fade = power_of_two((peaks_[v] - peak) * LOG2_E);
    sums_[v] = sums_[v] * fade + sum;
    peaks_[v] = peak;
    for (int q = v * LANES; begun_ && q < std::min(query_count_, (v + 1) * LANES); ++q) {
      if (const float factor = fade[q % LANES]; factor != 1) {
        for (int i = 0; i < depth_vectors_; ++i) totals_[q * depth_vectors_ + i] *= factor;
      }
    }
  }

  const int steps_, depth_vectors_;
  const float scale_;
  const int radius_;
  int query_count_ = 0, key_count_ = 0;
  bool begun_ = false;
  Ints* queries_;   // [steps][VECTORS]
  Ints* values_;    // [words of keys][depth vectors]
  Floats* totals_;  // [queries][depth vectors]
  Element* results_[MOST_QUERIES];
  Ints ys_[VECTORS], xs_[VECTORS];
  Floats peaks_[VECTORS], sums_[VECTORS];
  const void* key_rows_[MOST_KEYS];
  Key keys_[MOST_KEYS];
  Floats logits_[MOST_KEYS + 1][VECTORS];
};

}  // namespace gis
