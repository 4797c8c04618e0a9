// One pyramid level of the weights-free matcher: each node aligns a 16x16 patch of the source,
// warped by the local affine map of the guess, to the target, ignoring gain and offset.
#pragma once

#include "lanes.h"

constexpr int CELL = 8, SIDE = 16, BORDER = 12;  // pixels; every level is stored with a replicated border
constexpr float HALF = 0.5f * (SIDE - 1);
// The outer ring has no weight and only feeds gradients, so the first and last rows are skipped.
constexpr int INNER = SIDE * (SIDE - 2), VECTORS = INNER / LANES;
constexpr int MATCH_PLANES = 6;  // offset from the guess in cells (x, y), information (xx, xy, yy), correlation
constexpr int ALIGN_STEPS = 5;
constexpr float SETTLED = 0.08f;          // pixels; a smaller step is taken, and ends the descent
constexpr float CONVINCING = 0.97f;       // a start that correlates this well needs no rival
constexpr float INDEPENDENT_PIXELS = 20;  // noise in a patch is correlated by smoothing and compression
constexpr float NOISE_GRADIENT = 0.12f;   // gradient energy of that noise, per unit variance
constexpr float GREY_NOISE = 0.5f;        // variance, in grey levels, that even a perfect match is assumed to hide

struct Align {
  const uint8_t* images;  // (frames, bytes) pyramids
  const int64_t* source;  // (edges)
  const int64_t* target;  // (edges)
  const float* guess;     // (edges, 2, height, width) in cells
  const float* hint;      // (edges, 2, height, width) another offset to try, read when has_hint
  const float* parent;    // (edges, MATCH_PLANES, parent_rows, parent_columns), read when parent_rows > 0
  float* out;             // (edges, MATCH_PLANES, rows, columns)
  int64_t bytes, edges, height, width, parent_rows, parent_columns, rows, columns;
  int64_t level, level_start, level_height, level_width, search, has_hint;
  double floor, min_correlation, inherited;
};

struct Point {
  float x, y;
  MEMBER Point operator+(Point b) const { return {x + b.x, y + b.y}; }
  MEMBER Point operator-(Point b) const { return {x - b.x, y - b.y}; }
  MEMBER Point operator*(float s) const { return {x * s, y * s}; }
  MEMBER float squared() const { return x * x + y * y; }
};

// Bilinear, and linear beyond the grid.
DEVICE Point interpolate(const Align& a, const float* planes, Point at) {
  const int x = bound(at.x, 0, a.width - 2), y = bound(at.y, 0, a.height - 2), w = a.width;
  const float fx = at.x - x, fy = at.y - y;
  float values[2];
  UNROLL for (int k = 0; k < 2; ++k) {
    const float* p = planes + (k * a.height + y) * w + x;
    const float top = p[0] + fx * (p[1] - p[0]), bottom = p[w] + fx * (p[w + 1] - p[w]);
    values[k] = top + fy * (bottom - top);
  }
  return {values[0], values[1]};
}

DEVICE float median(float a, float b, float c) { return a < b ? bound(c, a, b) : bound(c, b, a); }

// The guess's derivative along `step`. The median of three estimates ignores a depth edge on one side.
DEVICE Point derivative(const Align& a, const float* guess, Point at, Point centre, Point step, float length) {
  const Point ahead = interpolate(a, guess, at + step) - centre, behind = centre - interpolate(a, guess, at - step);
  const Point low = {bound(at.x - 4 * step.x, 0, a.width), bound(at.y - 4 * step.y, 0, a.height)};
  const Point high = {bound(at.x + 4 * step.x, 0, a.width), bound(at.y + 4 * step.y, 0, a.height)};
  const Point wide =
      (interpolate(a, guess, high) - interpolate(a, guess, low)) * (1 / (high.x - low.x + high.y - low.y));
  return {bound(median(ahead.x / length, behind.x / length, wide.x), wide.x - 0.25f, wide.x + 0.25f),
          bound(median(ahead.y / length, behind.y / length, wide.y), wide.y - 0.25f, wide.y + 0.25f)};
}

struct Image {
  const uint8_t* origin;
  int stride;
  float right, bottom;
  MEMBER Image(const Align& a, int64_t frame)
      : origin(a.images + frame * a.bytes + a.level_start + BORDER * (a.level_width + 2 * BORDER + 1)),
        stride(a.level_width + 2 * BORDER),
        right(a.level_width - 1),
        bottom(a.level_height - 1) {}
  MEMBER bool holds(Point p) const { return p.x >= 0 && p.y >= 0 && p.x <= right && p.y <= bottom; }
  MEMBER Mask holds(Real x, Real y) const {
    return (x >= 0.5f) & (y >= 0.5f) & (x <= right - 0.5f) & (y <= bottom - 0.5f);
  }
  MEMBER Real sample(Real x, Real y) const {
    x = clamp(x, 0, right), y = clamp(y, 0, bottom);
    const Whole column = truncate(x), row = truncate(y), offset = row * stride + column;
    const Real fx = x - to_real(column), fy = y - to_real(row);
    Real a, b, c, d;
    gather_pair(origin, offset, a, b), gather_pair(origin + stride, offset, c, d);
    const Real top = a + fx * (b - a);
    return top + fy * (c + fx * (d - c) - top);
  }
  // The same for the pixels of a patch, each moved by under one pixel. Plain loads are far faster than gathers.
  MEMBER Real sample_near(const uint8_t* corner, int first, Real x, Real y) const {
    const Real fx = at_least(x, -x), fy = at_least(y, -y);
    Real rows[3];
    UNROLL for (int r = 0; r < 3; ++r) {
      const uint8_t* row = corner + (r - 1) * stride;
      const Real left = load_patch(row - 1, stride, first), middle = load_patch(row, stride, first);
      rows[r] = middle + fx * ((x < 0 ? left : load_patch(row + 1, stride, first)) - middle);
    }
    return rows[1] + fy * ((y < 0 ? rows[0] : rows[2]) - rows[1]);
  }
};

DEVICE void patch_offsets(int first, Real& dx, Real& dy) {
  const Whole pixel = lane_index() + first;
  dx = to_real(pixel & (SIDE - 1)) - HALF, dy = to_real(pixel >> 4) - HALF;
}

struct Fit {
  float correlation;
  Point pull;  // curvature times the distance from the best position
};

// The source patch with zero mean and unit variance, and its gradients with gain and offset projected out.
// The four arrays carry the window.
struct Template {
  Real window[VECTORS], value[VECTORS], gx[VECTORS], gy[VECTORS];
  float mean, variance, xx, xy, yy, coverage;

  // (ax, ay) are the columns of the map from target to source offsets.
  MEMBER bool cut(const Image& source, Point centre, Point ax, Point ay, const Image& target, Point landing) {
    SCRATCH(float, pixels, SIDE * SIDE);
    Real dx, dy;
    const bool mild = HALF * (fabsf(ax.x - 1) + fabsf(ay.x)) < 1 && HALF * (fabsf(ax.y) + fabsf(ay.y - 1)) < 1;
    if (mild && source.holds(centre)) {
      const uint8_t* corner = source.origin + int(centre.y - HALF) * source.stride + int(centre.x - HALF);
      UNROLL for (int first = 0; first < SIDE * SIDE; first += LANES) {
        patch_offsets(first, dx, dy);
        store(pixels + first,
              source.sample_near(corner, first, (ax.x - 1) * dx + ay.x * dy, ax.y * dx + (ay.y - 1) * dy));
      }
    } else {
      for (int first = 0; first < SIDE * SIDE; first += LANES) {
        patch_offsets(first, dx, dy);
        store(pixels + first, source.sample(centre.x + ax.x * dx + ay.x * dy, centre.y + ax.y * dx + ay.y * dy));
      }
    }
    synchronise();
    const float pivot = pixels[SIDE * SIDE / 2 + SIDE / 2];
    Real s[10] = {};
    UNROLL for (int k = 0; k < VECTORS; ++k) {
      const float* p = pixels + SIDE + k * LANES;
      patch_offsets(SIDE + k * LANES, dx, dy);
      const Mask inside = source.holds(centre.x + ax.x * dx + ay.x * dy, centre.y + ax.y * dx + ay.y * dy) &
                          target.holds(landing.x + dx, landing.y + dy);
      const Real w = window[k] =
          only(inside, (1 - dx * dx * (1 / (HALF * HALF))) * (1 - dy * dy * (1 / (HALF * HALF))));
      const Real t = value[k] = load(p) - pivot;
      const Real x = gx[k] = 0.5f * (load(p + 1) - load(p - 1)), y = gy[k] = 0.5f * (load(p + SIDE) - load(p - SIDE));
      const Real wt = w * t, wx = w * x, wy = w * y;
      s[0] += w, s[1] += wt, s[2] += wx, s[3] += wy, s[4] += wt * t;
      s[5] += wt * x, s[6] += wt * y, s[7] += wx * x, s[8] += wx * y, s[9] += wy * y;
    }
    const float total = sum(s[0]), share = 1 / total;
    coverage = total * (9 / (16 * HALF * HALF));
    if (!(coverage > 0.3f)) return false;
    const float mt = sum(s[1]) * share, mx = sum(s[2]) * share, my = sum(s[3]) * share;
    mean = mt + pivot, variance = sum(s[4]) * share - mt * mt;
    if (!(variance > GREY_NOISE)) return false;
    const float bx = (sum(s[5]) * share - mt * mx) / variance, by = (sum(s[6]) * share - mt * my) / variance;
    xx = (sum(s[7]) * share - mx * mx) / variance - bx * bx;
    xy = (sum(s[8]) * share - mx * my) / variance - bx * by;
    yy = (sum(s[9]) * share - my * my) / variance - by * by;
    const float scale = 1 / sqrtf(variance);
    UNROLL for (int k = 0; k < VECTORS; ++k) {
      window[k] *= share;
      const Real w = window[k] * scale, t = value[k] - mt;
      value[k] = w * t, gx[k] = w * (gx[k] - mx - bx * t), gy[k] = w * (gy[k] - my - by * t);
    }
    return true;
  }

  MEMBER Fit fit(const Image& target, Point at) const {
    if (!target.holds(at)) return {-1, {0, 0}};
    const float left = floorf(at.x - HALF), top = floorf(at.y - HALF), fx = at.x - HALF - left, fy = at.y - HALF - top;
    const int stride = target.stride;
    const uint8_t* corner = target.origin + (int(top) + 1) * stride + int(left);
    const float w00 = (1 - fx) * (1 - fy), w01 = fx * (1 - fy), w10 = (1 - fx) * fy, w11 = fx * fy;
    Real s[5] = {};
    UNROLL for (int k = 0; k < VECTORS; ++k) {
      const int first = k * LANES;
      const Real i = w00 * load_patch(corner, stride, first) - mean + w01 * load_patch(corner + 1, stride, first) +
                     w10 * load_patch(corner + stride, stride, first) +
                     w11 * load_patch(corner + stride + 1, stride, first);
      const Real wi = window[k] * i;
      s[0] += wi, s[1] += wi * i, s[2] += value[k] * i, s[3] += gx[k] * i, s[4] += gy[k] * i;
    }
    const float level = sum(s[0]), spread = sum(s[1]) - level * level;
    // Exposure changes contrast far less than this; a chance likeness often does not.
    if (!(spread > 0.1f * variance && spread < 10 * variance)) return {-1, {0, 0}};
    const float scale = 1 / sqrtf(spread);
    return {sum(s[2]) * scale, {sum(s[3]) * scale, sum(s[4]) * scale}};
  }
};

struct Best {
  Point at;
  Fit fit;
  // A newcomer must win by `margin`, so that repeated texture stays with the earlier, likelier start.
  MEMBER void consider(const Template& patch, const Image& target, Point other, float margin) {
    if (fit.correlation > CONVINCING || ((other - at).squared() < 1 && fit.correlation > -1)) return;
    const Fit challenger = patch.fit(target, other);
    if (challenger.correlation > fit.correlation + margin) at = other, fit = challenger;
  }

  MEMBER void descend(const Template& patch, const Image& target) {
    const float damping = 0.02f * (patch.xx + patch.yy) + 1e-4f, xx = patch.xx + damping, yy = patch.yy + damping;
    const float inverse = 1 / (xx * yy - patch.xy * patch.xy);
    for (int step = 0; step < ALIGN_STEPS && fit.correlation > -1; ++step) {
      const Point move =
          Point{yy * fit.pull.x - patch.xy * fit.pull.y, xx * fit.pull.y - patch.xy * fit.pull.x} * inverse;
      const float squared = move.squared();
      at = at - move * (squared > 2.25f ? 1.5f / sqrtf(squared) : 1);
      if (squared < SETTLED * SETTLED) break;
      fit = patch.fit(target, at);
    }
  }
};

// The inverse covariance of a match as a share of the best possible, which has deviation `floor` pixels.
DEVICE void information(const Align& a, const Template& patch, float correlation, float* out) {
  const float c2 = bound(correlation * correlation, 0, 1), noise = (1 - c2) / c2 + GREY_NOISE / patch.variance;
  const float middle = 0.5f * (patch.xx + patch.yy), half = 0.5f * (patch.xx - patch.yy);
  const float radius = sqrtf(half * half + patch.xy * patch.xy) + 1e-12f;
  const float limit = noise * (1 << 2 * a.level) / (INDEPENDENT_PIXELS * patch.coverage * float(a.floor * a.floor));
  // Noise has gradients of its own, which would let a straight edge seem to fix both directions.
  const float spurious = NOISE_GRADIENT * (1 - correlation) + 0.01f * middle;
  const float strong = bound(middle + radius - spurious, 0, 1e6f), weak = bound(middle - radius - spurious, 0, 1e6f);
  const float high = strong / (strong + limit), low = weak / (weak + limit), spread = 0.5f * (high - low) / radius;
  out[0] = 0.5f * (high + low) + spread * half, out[1] = spread * patch.xy,
  out[2] = 0.5f * (high + low) - spread * half;
}

DEVICE void align_node(const Align& a, int64_t edge, int row, int column, float* result) {
  const float span = 1 << a.level, pixels = CELL / span;  // cells per node, and this level's pixels per cell
  const float* guess = a.guess + 2 * edge * a.height * a.width;
  const Point node = {(column + 0.5f) * span - 0.5f, (row + 0.5f) * span - 0.5f}, half = {0.5f, 0.5f};
  const Point expected = interpolate(a, guess, node), origin = (expected + half) * pixels - half;
  const Point ax = derivative(a, guess, node, expected, {span, 0}, span);
  const Point ay = derivative(a, guess, node, expected, {0, span}, span);
  const float determinant = ax.x * ay.y - ax.y * ay.x;
  if (!(determinant > 0.1f && determinant < 10)) return;

  // Starts, as offsets in cells: the guess, the nearest parent's own flow, four parents' offsets, the hint.
  Point starts[7] = {};
  const float* nearest = nullptr;
  const int64_t parents = a.parent_rows * a.parent_columns;
  if (parents) {
    UNROLL for (int k = 0; k < 4; ++k) {
      const int r = bound(row / 2 + (k / 2) * (row % 2 * 2 - 1), 0, a.parent_rows - 1);
      const int c = bound(column / 2 + (k % 2) * (column % 2 * 2 - 1), 0, a.parent_columns - 1);
      const float* parent = a.parent + edge * MATCH_PLANES * parents + r * a.parent_columns + c;
      starts[2 + k] = {parent[0], parent[parents]};
      if (k) continue;
      const Point above = {(2 * c + 1) * span - 0.5f, (2 * r + 1) * span - 0.5f}, down = node - above;
      nearest = parent;
      starts[1] = starts[2] + interpolate(a, guess, above) + ax * down.x + ay * down.y - expected;
    }
  }
  if (a.has_hint) starts[6] = interpolate(a, a.hint + 2 * edge * a.height * a.width, node);
  result[0] = starts[2].x, result[1] = starts[2].y;

  const Image source(a, a.source[edge]), target(a, a.target[edge]);
  Point landing = origin + starts[parents ? 2 : 6] * pixels;
  if (!target.holds(landing)) landing = origin;
  if (!target.holds(landing)) return;
  Template patch;
  const float inverse = 1 / determinant;
  bool blank = !patch.cut(source, (node + half) * pixels - half, Point{ay.y, -ax.y} * inverse,
                          Point{-ay.x, ax.x} * inverse, target, landing);
  if (!blank) {
    Best best = {origin, patch.fit(target, origin)};
    UNROLL for (int k = 1; k < 7; ++k) {
      if (starts[k].squared() * pixels * pixels >= 1) best.consider(patch, target, origin + starts[k] * pixels, 0.01f);
    }
    const Point centre = best.at;
    for (int y = -a.search; y <= a.search; ++y) {
      for (int x = -a.search; x <= a.search; ++x)
        best.consider(patch, target, centre + Point{1.5f * x, 1.5f * y}, 0.02f);
    }
    best.descend(patch, target);
    result[5] = best.fit.correlation;
    if (best.fit.correlation > a.min_correlation && target.holds(best.at)) {
      result[0] = (best.at.x - origin.x) / pixels, result[1] = (best.at.y - origin.y) / pixels;
      information(a, patch, best.fit.correlation, result + 2);
    }
    blank = patch.variance < 20 * GREY_NOISE || result[5] > a.min_correlation;
  }
  // Where the patch is faint or blurred the coarser level knows more. A clear patch that fails is hidden.
  const float inherited = a.inherited;
  if (blank && nearest && result[2] + result[4] < inherited * (nearest[2 * parents] + nearest[4 * parents])) {
    result[0] = starts[1].x, result[1] = starts[1].y, result[5] = nearest[5 * parents];
    UNROLL for (int k = 2; k < 5; ++k) result[k] = inherited * nearest[k * parents];
  }
}

DEVICE void align(const Align& a, int64_t item) {
  const int nodes = a.rows * a.columns, columns = a.columns;
  const int64_t edge = item / nodes;
  const int node = item - edge * nodes;
  float result[MATCH_PLANES] = {};
  align_node(a, edge, node / columns, node % columns, result);
  if (first_lane()) {
    UNROLL for (int p = 0; p < MATCH_PLANES; ++p) a.out[(edge * MATCH_PLANES + p) * nodes + node] = result[p];
  }
}
