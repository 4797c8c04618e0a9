// The cosine between a source cell's embedding and a bilinear sample of the target's field.
// It needs only the dot products with four corner tokens and those tokens' own Gram matrix,
// so the 256 channels are read once per solve and not once per iteration.
#pragma once

#include "lanes.h"

// Corner x and y, 4 dot products, 6 Gram entries above the diagonal, and the cosine at the given position.
constexpr int CORNER_PLANES = 13;

struct Corners {
  const float* field;      // (frames, rows, columns, channels) unit tokens
  const int64_t* source;   // (edges)
  const int64_t* target;   // (edges)
  const float* positions;  // (edges, 2, cells) in the target's cells
  float* out;              // (edges, CORNER_PLANES, cells)
  int64_t height, width, edges, rows, columns, channels;
};

DEVICE void corners(const Corners& a, int64_t item) {
  const int64_t cells = a.height * a.width, edge = item / cells, cell = item - edge * cells;
  const float sx = float(a.columns) / a.width, sy = float(a.rows) / a.height;
  const float x = bound((cell % a.width + 0.5f) * sx - 0.5f, 0, a.columns - 1);
  const float y = bound((cell / a.width + 0.5f) * sy - 0.5f, 0, a.rows - 1);
  const int x0 = bound(x, 0, a.columns - 2), y0 = bound(y, 0, a.rows - 2);
  const int x1 = bound((a.positions[2 * edge * cells + cell] + 0.5f) * sx - 0.5f, 0, a.columns - 2);
  const int y1 = bound((a.positions[(2 * edge + 1) * cells + cell] + 0.5f) * sy - 0.5f, 0, a.rows - 2);
  const float* from = a.field + ((a.source[edge] * a.rows + y0) * a.columns + x0) * a.channels;
  const float* to = a.field + ((a.target[edge] * a.rows + y1) * a.columns + x1) * a.channels;
  const int64_t offsets[4] = {0, a.channels, a.columns * a.channels, (a.columns + 1) * a.channels};
  const float fx = x - x0, fy = y - y0, blend[4] = {(1 - fx) * (1 - fy), fx * (1 - fy), (1 - fx) * fy, fx * fy};

  Real norm = splat(0), products[10] = {};
  for (int64_t c = 0; c < a.channels; c += LANES) {
    Real s = splat(0), z[4];
    UNROLL for (int k = 0; k < 4; ++k) {
      s += blend[k] * load(from + offsets[k] + c, a.channels - c);
      z[k] = load(to + offsets[k] + c, a.channels - c);
    }
    norm += s * s;
    int next = 4;
    UNROLL for (int k = 0; k < 4; ++k) {
      products[k] += s * z[k];
      UNROLL for (int l = k + 1; l < 4; ++l) products[next++] += z[k] * z[l];
    }
  }
  const float scale = 1 / sqrtf(sum(norm) + 1e-12f);
  float planes[CORNER_PLANES] = {float(x1), float(y1)};
  UNROLL for (int k = 0; k < 10; ++k) planes[2 + k] = sum(products[k]) * (k < 4 ? scale : 1);
  if (first_lane()) {
    UNROLL for (int p = 0; p < CORNER_PLANES - 1; ++p) a.out[(edge * CORNER_PLANES + p) * cells + cell] = planes[p];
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
