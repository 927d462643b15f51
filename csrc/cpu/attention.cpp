// Attention over all keys, and over each token's window. Neither stores its logits.
#include "attender.h"

namespace gis {
namespace {

// A tensor [images][rows][channels] whose channels are adjacent.
struct Rows {
  const Element* data;
  int64_t image_stride, row_stride;

  const Element* at(int64_t image, int64_t row) const { return data + image * image_stride + row * row_stride; }
};

// `bias` is [images][count], or null. Keys at -inf cost nothing.
void add_keys(Attender& attender, Rows key, Rows value, const float* bias, int64_t image, int64_t count) {
  for (int64_t k = 0; k < count; ++k) {
    const float added = bias ? bias[image * count + k] : 0;
    if (added != -INFINITY) attender.add_key(key.at(image, k), value.at(image, k), added);
  }
}

// Queries that lie close together share most of their windows' keys.
constexpr int GROUP = 32, BAND = 6;

}  // namespace

// Heads lie side by side in a row, each `channels` wide in queries and keys and `depth` wide in values.
// All images also see the `shared` keys, of which there may be none.
GIS_ENTRY void gis_attend(const Element* query, int64_t query_image, int64_t query_row, const Element* key,
                          int64_t key_image, int64_t key_row, const Element* value, int64_t value_image,
                          int64_t value_row, const float* bias, const Element* shared_key, const Element* shared_value,
                          const float* shared_bias, int64_t shared, Element* out, int64_t images, int64_t queries,
                          int64_t keys, int64_t heads, int64_t channels, int64_t depth, int64_t threads) {
  const int64_t groups = count_parts(queries, Attender::MOST_QUERIES), vectors = count_parts(queries, LANES);
  const int64_t tasks = images * heads * groups;
#pragma omp parallel num_threads(threads) if (images * heads * queries * keys > 1 << 12)
  {
    Attender attender(channels, depth, 1);
#pragma omp for schedule(dynamic, 1 + tasks / (16 * threads))
    for (int64_t task = 0; task < tasks; ++task) {
      const int64_t group = task % groups, head = task / groups % heads, image = task / groups / heads;
      const Rows from{query + head * channels, query_image, query_row};
      const int64_t end = std::min((group + 1) * vectors / groups * LANES, queries);
      for (int64_t q = group * vectors / groups * LANES; q < end; ++q) {
        attender.add_query(from.at(image, q), out + ((image * queries + q) * heads + head) * depth);
      }
      add_keys(attender, {key + head * channels, key_image, key_row}, {value + head * depth, value_image, value_row},
               bias, image, keys);
      if (shared) {
        add_keys(attender, {shared_key + head * channels, 0, heads * channels},
                 {shared_value + head * depth, 0, heads * depth}, shared_bias, image, shared);
      }
      attender.finish();
    }
  }
}

// See gis_engine.ops.neighborhood_attention. `active` and `extra_bias` may be null.
GIS_ENTRY void gis_attend_nearby(const Element* query, int64_t query_image, int64_t query_row, const Element* key,
                                 int64_t key_image, int64_t key_row, const Element* value, int64_t value_image,
                                 int64_t value_row, const Element* extra_key, int64_t extra_key_image,
                                 int64_t extra_key_row, const Element* extra_value, int64_t extra_value_image,
                                 int64_t extra_value_row, const float* extra_bias, int64_t extras,
                                 const uint8_t* active, Element* out, int64_t images, int64_t height, int64_t width,
                                 int64_t channels, int64_t depth, int64_t radius, double scale, int64_t threads) {
  const Rows queries{query, query_image, query_row}, keys{key, key_image, key_row};
  const Rows values{value, value_image, value_row};
  const int64_t area = height * width;
  // The active tokens, band by band and column by column, to and fro; and where each group of them starts.
  std::vector<int64_t> tokens, starts;
  for (int64_t image = 0; image < images; ++image) {
    const size_t first = tokens.size();
    for (int64_t top = 0; top < height; top += BAND) {
      for (int64_t column = 0; column < width; ++column) {
        for (int64_t y = top; y < std::min(top + BAND, height); ++y) {
          const int64_t token = image * area + y * width + (top / BAND % 2 ? width - 1 - column : column);
          if (active && !active[token]) {
            std::fill_n(out + token * depth, depth, Element{});
            continue;
          }
          if ((tokens.size() - first) % GROUP == 0) starts.push_back(tokens.size());
          tokens.push_back(token);
        }
      }
    }
  }
  const int64_t groups = starts.size();
  starts.push_back(tokens.size());
#pragma omp parallel num_threads(threads)
  {
    Attender attender(channels, depth, scale, radius);
#pragma omp for schedule(dynamic)
    for (int64_t group = 0; group < groups; ++group) {
      const int64_t image = tokens[starts[group]] / area;
      struct Place {
        int64_t x, y;
      } places[GROUP];
      int count = 0;
      int64_t top = height, bottom = 0;
      for (int64_t i = starts[group]; i < starts[group + 1]; ++i) {
        const int64_t token = tokens[i] % area, y = token / width, x = token % width;
        attender.add_query(queries.at(image, token), out + tokens[i] * depth, y, x);
        places[count++] = {x, y};
        top = std::min(top, y);
        bottom = std::max(bottom, y);
      }
      std::sort(places, places + count, [](Place a, Place b) { return a.x < b.x; });
      // Each token of the windows' union, once.
      for (int64_t y = std::max<int64_t>(top - radius, 0); y <= std::min(bottom + radius, height - 1); ++y) {
        int64_t x = 0;
        for (int i = 0; i < count; ++i) {
          if (std::abs(places[i].y - y) > radius) continue;
          for (x = std::max(x, places[i].x - radius); x <= std::min(places[i].x + radius, width - 1); ++x) {
            attender.add_key(keys.at(image, y * width + x), values.at(image, y * width + x), 0, y, x);
          }
        }
      }
      add_keys(attender, {extra_key, extra_key_image, extra_key_row}, {extra_value, extra_value_image, extra_value_row},
               extra_bias, image, extras);
      attender.finish();
    }
  }
}

}  // namespace gis
