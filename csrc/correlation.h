// The correlations that DROID's update operator reads around each match, at one level of the target's pyramid.
// Sampling is linear, so the window needs only the dot products with the target cells under it,
// and the volume of all pairs of cells is never formed.
#pragma once

#include "lanes.h"

constexpr int RADIUS = 3, WINDOW = 2 * RADIUS + 1, SUPPORT = WINDOW + 1;

struct Correlate {
  const float* features;   // (frames, height, width, channels)
  const float* pooled;     // (frames, rows, columns, channels): the same at `level`
  const int64_t* source;   // (edges)
  const int64_t* target;   // (edges)
  const float* positions;  // (edges, 2, cells) in the target's cells at level 0
  float* out;              // (edges, cells, levels, WINDOW * WINDOW), with x as the slower index of a window
  int64_t height, width, edges, rows, columns, channels, levels, level;
  double scale;
};

DEVICE void correlate(const Correlate& a, int64_t item) {
  const int64_t cells = a.height * a.width, edge = item / cells, cell = item - edge * cells;
  const float shrink = 1.f / (1 << a.level);
  // Beyond these bounds the whole window is outside the target.
  const float x = bound(a.positions[2 * edge * cells + cell] * shrink, -SUPPORT, a.columns + SUPPORT);
  const float y = bound(a.positions[(2 * edge + 1) * cells + cell] * shrink, -SUPPORT, a.rows + SUPPORT);
  const float fx = x - floorf(x), fy = y - floorf(y);
  const int left = int(floorf(x)) - RADIUS, top = int(floorf(y)) - RADIUS;
  const float* from = a.features + (a.source[edge] * cells + cell) * a.channels;
  const float* image = a.pooled + a.target[edge] * a.rows * a.columns * a.channels;

  SCRATCH(float, dots, SUPPORT * SUPPORT);
  for (int j = 0; j < SUPPORT; ++j) {
    const int row = top + j;
    Real products[SUPPORT] = {};
    for (int64_t c = 0; row >= 0 && row < a.rows && c < a.channels; c += LANES) {
      const Real own = load(from + c, a.channels - c);
      UNROLL for (int i = 0; i < SUPPORT; ++i) {
        if (left + i >= 0 && left + i < a.columns) {
          products[i] += own * load(image + (row * a.columns + left + i) * a.channels + c, a.channels - c);
        }
      }
    }
    UNROLL for (int i = 0; i < SUPPORT; ++i) {
      const float dot = sum(products[i]) * float(a.scale);
      if (first_lane()) dots[i * SUPPORT + j] = dot;
    }
  }
  synchronise();
  float* out = a.out + (item * a.levels + a.level) * WINDOW * WINDOW;
  FOR_SHARED(k, WINDOW * WINDOW) {
    const float* near = dots + k / WINDOW * SUPPORT + k % WINDOW;
    out[k] = (1 - fx) * ((1 - fy) * near[0] + fy * near[1]) + fx * ((1 - fy) * near[SUPPORT] + fy * near[SUPPORT + 1]);
  }
}
