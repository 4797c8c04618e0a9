// The cosine between a source cell's embedding and a bilinear sample of the target's field.
// It needs only the dot products with four corner tokens and those tokens' own Gram matrix,
// so the 256 channels are read once per solve and not once per iteration.
#pragma once

#include "lanes.h"

// Corner x and y, 4 dot products, 6 Gram entries above the diagonal, and the cosine at the given position.
constexpr int CORNER_PLANES = 13;

// A token's product with itself, and with its neighbours right, below and right below; then that of the first two.
constexpr int NEIGHBOURS = 5;

struct Corners {
  const float* const* field;  // (frames) of (rows, columns, channels) unit tokens
  const int64_t* source;      // (edges)
  const int64_t* target;      // (edges)
  const float* positions;     // (edges, 2, cells) in the target's cells
  float* gram;                // (frames, rows, columns, NEIGHBOURS) workspace
  float* out;                 // (edges, CORNER_PLANES, cells)
  int64_t height, width, edges, frames, rows, columns, channels;
};

// The products among neighbours belong to a frame, and so serve all of its edges.
DEVICE void neighbours(const Corners& a, int64_t item) {
  const int64_t frame = item / (a.rows * a.columns);
  const int token = item - frame * a.rows * a.columns, columns = a.columns, channels = a.channels;
  const float* own = a.field[frame] + int64_t{token} * channels;
  const int right = token % columns + 1 < columns ? channels : 0;
  const int64_t below = token + columns < a.rows * columns ? a.columns * channels : 0;
  Real products[NEIGHBOURS] = {};
  for (int c = 0; c < channels; c += LANES) {
    const Real z[4] = {load(own + c, channels - c), load(own + right + c, channels - c),
                       load(own + below + c, channels - c), load(own + below + right + c, channels - c)};
    UNROLL for (int k = 0; k < 4; ++k) products[k] += z[0] * z[k];
    products[4] += z[1] * z[2];
  }
  UNROLL for (int k = 0; k < NEIGHBOURS; ++k) {
    const float total = sum(products[k]);
    if (first_lane()) a.gram[item * NEIGHBOURS + k] = total;
  }
}

// One item is a pack of cells in one row.
DEVICE void corners(const Corners& a, int64_t item) {
  const int width = a.width, columns = a.columns, channels = a.channels, packs = (width + PACK - 1) / PACK;
  const int64_t cells = a.height * a.width, edge = item / (packs * a.height), tokens = a.rows * a.columns;
  const int pack = item - edge * packs * a.height, row = pack / packs, first = pack % packs * PACK;
  const float sx = float(columns) / width, sy = float(a.rows) / a.height;
  const Real column = at_most(to_real(pack_index() + first), splat(width - 1));
  const Real x = clamp((column + 0.5f) * sx - 0.5f, 0, columns - 1), x0 = to_real(truncate(clamp(x, 0, columns - 2)));
  const float y = bound((row + 0.5f) * sy - 0.5f, 0, a.rows - 1), y0 = int(bound(y, 0, a.rows - 2)), fy = y - y0;
  const float* position = a.positions + 2 * edge * cells + row * width;
  const Real u = (pick(position, width, truncate(column)) + 0.5f) * sx - 0.5f;
  const Real v = (pick(position + cells, width, truncate(column)) + 0.5f) * sy - 0.5f;
  Unpacked planes[CORNER_PLANES - 1] = {to_real(truncate(clamp(u, 0, columns - 2))),
                                        to_real(truncate(clamp(v, 0, a.rows - 2)))};
  const Unpacked left = x0, across = x - x0;
  const int64_t offsets[4] = {0, channels, a.columns * channels, (a.columns + 1) * channels};
  // Where the six products of a square of tokens are, from its first token's.
  const int pairs[6] = {1, 2, 3, 4, NEIGHBOURS + 2, columns * NEIGHBOURS + 1};
  Unpacked norm;
  FOR_PACK(n, pack_index() < width - first) {
    const int64_t own = int(y0) * columns + int(left.of[n]);
    const int64_t other = int(planes[1].of[n]) * columns + int(planes[0].of[n]);
    const float *from = a.field[a.source[edge]] + own * channels, *to = a.field[a.target[edge]] + other * channels;
    const float fx = across.of[n], blend[4] = {(1 - fx) * (1 - fy), fx * (1 - fy), (1 - fx) * fy, fx * fy};
    Real products[4] = {};
    for (int c = 0; c < channels; c += LANES) {
      Real s = blend[0] * load(from + c, channels - c);
      UNROLL for (int k = 1; k < 4; ++k) s += blend[k] * load(from + offsets[k] + c, channels - c);
      UNROLL for (int k = 0; k < 4; ++k) products[k] += s * load(to + offsets[k] + c, channels - c);
    }
    const float* here = a.gram + (a.source[edge] * tokens + own) * NEIGHBOURS;
    const float* there = a.gram + (a.target[edge] * tokens + other) * NEIGHBOURS;
    float squared = 0;
    int next = 0;
    UNROLL for (int k = 0; k < 4; ++k) {
      planes[2 + k].of[n] = sum(products[k]);
      float with = blend[k] * here[(k / 2 * columns + k % 2) * NEIGHBOURS];
      UNROLL for (int l = k + 1; l < 4; ++l, ++next) {
        with += 2 * blend[l] * here[pairs[next]], planes[6 + next].of[n] = there[pairs[next]];
      }
      squared += blend[k] * with;
    }
    norm.of[n] = squared;
  }
  const Real scale = 1 / square_root(at_least(norm.packed(), splat(0)) + 1e-12f);
  UNROLL for (int p = 0; p < CORNER_PLANES - 1; ++p) {
    const Real value = p >= 2 && p < 6 ? planes[p].packed() * scale : planes[p].packed();
    store_pack(a.out + (edge * CORNER_PLANES + p) * cells + row * width + first, value, width - first);
  }
}

// The cosine at token position (x, y), and its gradient there. Half a token outside the corners it goes flat.
struct Cosine {
  Real value, dx, dy;
  MEMBER Cosine(const float* planes, int64_t cells, int64_t left, Real x, Real y) {
    x -= load(planes, left), y -= load(planes + cells, left);
    const Real fx = clamp(x, -0.5f, 1.5f), fy = clamp(y, -0.5f, 1.5f);
    const Real blend[4] = {(1 - fx) * (1 - fy), fx * (1 - fy), (1 - fx) * fy, fx * fy};
    Real dots[4], gram_blend[4] = {blend[0], blend[1], blend[2], blend[3]};
    int next = 6;
    UNROLL for (int k = 0; k < 4; ++k) {
      dots[k] = load(planes + (2 + k) * cells, left);
      UNROLL for (int l = k + 1; l < 4; ++l) {
        const Real gram = load(planes + next++ * cells, left);
        gram_blend[k] += gram * blend[l], gram_blend[l] += gram * blend[k];
      }
    }
    Real product = splat(0), squared = splat(1e-6f), d[4];
    UNROLL for (int k = 0; k < 4; ++k) product += blend[k] * dots[k], squared += blend[k] * gram_blend[k];
    const Real scale = 1 / square_root(at_least(squared, splat(1e-6f)));
    value = product * scale;
    UNROLL for (int k = 0; k < 4; ++k) d[k] = scale * (dots[k] - value * scale * gram_blend[k]);
    dx = only(x == fx, (1 - fy) * (d[1] - d[0]) + fy * (d[3] - d[2]));
    dy = only(y == fy, (1 - fx) * (d[2] - d[0]) + fx * (d[3] - d[1]));
  }
};

// Fills the last plane, for a vector of cells.
DEVICE void cosine_at_position(const Corners& a, int64_t item) {
  const int64_t cells = a.height * a.width, vectors = (cells + LANES - 1) / LANES;
  const int64_t edge = item / vectors, first = item % vectors * LANES, left = cells - first;
  const float* position = a.positions + 2 * edge * cells + first;
  const Real x = (load(position, left) + 0.5f) * (float(a.columns) / a.width) - 0.5f;
  const Real y = (load(position + cells, left) + 0.5f) * (float(a.rows) / a.height) - 0.5f;
  float* planes = a.out + edge * CORNER_PLANES * cells + first;
  store(planes + (CORNER_PLANES - 1) * cells, Cosine(planes, cells, left, x, y).value, left);
}
