// A pack of 16x16 patches, cut from a source through an affine map and compared with a target up to gain and offset.
#pragma once

#include "lanes.h"

constexpr int SIDE = 16, BORDER = 12;  // pixels; every level is stored with a replicated border
constexpr float HALF = 0.5f * (SIDE - 1);
// The outer ring has no weight and only feeds gradients, so the first and last rows are skipped.
constexpr int VECTORS = SIDE * (SIDE - 2) / LANES;
constexpr float GREY_NOISE = 0.5f;  // variance, in grey levels, that even a perfect match is assumed to hide

// Visits `count` vectors of a patch from top to bottom, strip by strip, so that one row's work can serve the next.
constexpr int STRIPS = LANES < SIDE ? SIDE / LANES : 1;
#define FOR_PATCH(k, count) \
  UNROLL for (int strip = 0; strip < STRIPS; ++strip) UNROLL for (int k = strip; k < (count); k += STRIPS)

// One point for each patch of the pack.
struct Point {
  Real x, y;
  MEMBER Point operator+(const Point& b) const { return {x + b.x, y + b.y}; }
  MEMBER Point operator-(const Point& b) const { return {x - b.x, y - b.y}; }
  template <class Factor>
  MEMBER Point operator*(Factor s) const {
    return {x * s, y * s};
  }
  MEMBER Real squared() const { return x * x + y * y; }
};

DEVICE Point choose(Mask mask, const Point& a, const Point& b) { return {mask ? a.x : b.x, mask ? a.y : b.y}; }

DEVICE Point patch_offsets(int first) {
  const Whole pixel = lane_index() + first;
  return {to_real(pixel & (SIDE - 1)) - HALF, to_real(pixel >> 4) - HALF};
}

// Takes a patch's offsets into an image: the centre, and the columns of the map.
struct Warp {
  float x, y, xx, xy, yx, yy;
  MEMBER Point operator()(const Point& d) const { return {x + xx * d.x + yx * d.y, y + xy * d.x + yy * d.y}; }
};

struct Image {
  const uint8_t* origin;
  int stride;
  float right, bottom;
  MEMBER Image(const uint8_t* level, int height, int width)
      : origin(level + BORDER * (width + 2 * BORDER + 1)),
        stride(width + 2 * BORDER),
        right(width - 1),
        bottom(height - 1) {}

  template <class Margin>
  MEMBER Mask holds(const Point& p, Margin x, Margin y) const {
    return (p.x >= x) & (p.y >= y) & (p.x <= right - x) & (p.y <= bottom - y);
  }
  MEMBER Mask holds(const Point& p) const { return holds(p, 0.f, 0.f); }

  // Samples a patch bilinearly. The pixels are fetched one by one, which is faster than a CPU's own gather.
  MEMBER void sample(const Warp& warp, float* pixels) const {
    SCRATCH(int32_t, words, SIDE * SIDE);
    Point fractions[SIDE * SIDE / LANES];
    FOR_PATCH(k, SIDE * SIDE / LANES) {
      const Point at = warp(patch_offsets(k * LANES));
      const Real x = clamp(at.x, 0, right), y = clamp(at.y, 0, bottom);
      const Whole column = truncate(x), row = truncate(y);
      fractions[k] = {x - to_real(column), y - to_real(row)};
      store(words + k * LANES, row * stride + column);
    }
    UNROLL FOR_SHARED(pixel, SIDE * SIDE) {
      const uint8_t *above = origin + words[pixel], *below = above + stride;
      words[pixel] = (above[0] | above[1] << 8) | uint32_t(below[0] | below[1] << 8) << 16;
    }
    FOR_PATCH(k, SIDE * SIDE / LANES) {
      const Whole four = load(words + k * LANES);
      const Real a = to_real(four & 255), b = to_real(four >> 8 & 255);
      const Real c = to_real(four >> 16 & 255), d = to_real(four >> 24 & 255), top = a + fractions[k].x * (b - a);
      store(pixels + k * LANES, top + fractions[k].y * (c + fractions[k].x * (d - c) - top));
    }
  }

  // The same for a patch on whole pixels, which the warp moves by under one pixel each. Plain loads then do.
  MEMBER void sample_near(const Warp& warp, float* pixels) const {
    const uint8_t* corner = origin + (int(warp.y - HALF) - 1) * stride + int(warp.x - HALF);
    const Warp shift = {0, 0, warp.xx - 1, warp.xy, warp.yx, warp.yy - 1};
    Real middles[3], lefts[3], rights[3];
    FOR_PATCH(k, SIDE * SIDE / LANES) {
      const Point d = shift(patch_offsets(k * LANES));
      Real rows[3];
      UNROLL for (int r = 0; r < 3; ++r) {
        if (const int first = k * LANES + r * SIDE; r == 2 || k == strip || LANES > SIDE) {
          middles[r] = load_patch(corner, stride, first);
          lefts[r] = middles[r] - load_patch(corner - 1, stride, first);
          rights[r] = load_patch(corner + 1, stride, first) - middles[r];
        } else {
          middles[r] = middles[(r + 1) % 3], lefts[r] = lefts[(r + 1) % 3], rights[r] = rights[(r + 1) % 3];
        }
        rows[r] = middles[r] + d.x * (d.x < 0 ? lefts[r] : rights[r]);
      }
      store(pixels + k * LANES, rows[1] + d.y * (d.y < 0 ? rows[1] - rows[0] : rows[2] - rows[1]));
    }
  }
};

struct Fit {
  Real correlation;
  Point pull;  // curvature times the distance from the best position
};

struct Patches {
  // One patch's window, and that times its values and twice its gradients.
  struct Planes {
    Real window[VECTORS], value[VECTORS], gx[VECTORS], gy[VECTORS];
  } planes[PACK];
  Unpacked pivot;  // a grey level that is taken off all pixels, to keep the sums small
  Real share, mean, variance, coverage;
  Point slope, gain;  // what an offset and a gain explain of the gradients
  Real xx, xy, yy;    // the structure tensor of the rest, at unit variance

  template <bool CLIPPED>
  MEMBER void weigh(int n, const float* pixels, const Image& source, const Warp& warp, const Image& target,
                    float landing_x, float landing_y, Unpacked* sums) {
    const float level = pivot.of[n] = pixels[SIDE * SIDE / 2 + SIDE / 2];
    Real s[10] = {};
    FOR_PATCH(k, VECTORS) {
      const float* p = pixels + SIDE + k * LANES;
      const Point d = patch_offsets(SIDE + k * LANES);
      Real w = (1 - d.x * d.x * (1 / (HALF * HALF))) * (1 - d.y * d.y * (1 / (HALF * HALF)));
      if constexpr (CLIPPED) {
        w = only(source.holds(warp(d), 0.5f, 0.5f) & target.holds({landing_x + d.x, landing_y + d.y}, 0.5f, 0.5f), w);
      }
      const Real t = load(p) - level, x = load(p + 1) - load(p - 1), y = load(p + SIDE) - load(p - SIDE);
      const Real wt = planes[n].value[k] = w * t, wx = planes[n].gx[k] = w * x, wy = planes[n].gy[k] = w * y;
      planes[n].window[k] = w;
      s[0] += w, s[1] += wt, s[2] += wx, s[3] += wy, s[4] += wt * t;
      s[5] += wt * x, s[6] += wt * y, s[7] += wx * x, s[8] += wx * y, s[9] += wy * y;
    }
    UNROLL for (int k = 0; k < 10; ++k) sums[k].of[n] = sum(s[k]);
  }

  // Cuts the `wanted` patches, and returns which are usable. (ax, ay) are the columns of the map from target to
  // source offsets. Pixels that fall outside the source, or outside the target around `landing`, have no weight.
  MEMBER Mask cut(Mask wanted, const Image& source, const Point& centre, const Point& ax, const Point& ay,
                  const Image& target, const Point& landing) {
    const Mask mild = (HALF * (magnitude(ax.x - 1) + magnitude(ay.x)) < 1) &
                      (HALF * (magnitude(ax.y) + magnitude(ay.y - 1)) < 1) & source.holds(centre);
    const Mask whole =
        target.holds(landing, HALF, HALF) & source.holds(centre, (HALF - 1) * (magnitude(ax.x) + magnitude(ay.x)) + 1,
                                                         (HALF - 1) * (magnitude(ax.y) + magnitude(ay.y)) + 1);
    const Unpacked x = centre.x, y = centre.y, map[4] = {ax.x, ax.y, ay.x, ay.y}, to[2] = {landing.x, landing.y};
    const Unpacked near = only(mild, splat(1)), unclipped = only(whole, splat(1));
    Unpacked sums[10];
    SCRATCH(float, pixels, SIDE * SIDE);
    FOR_PACK(n, wanted) {
      const Warp warp = {x.of[n], y.of[n], map[0].of[n], map[1].of[n], map[2].of[n], map[3].of[n]};
      near.of[n] != 0 ? source.sample_near(warp, pixels) : source.sample(warp, pixels);
      synchronise();
      if (unclipped.of[n] != 0) {
        weigh<false>(n, pixels, source, warp, target, 0, 0, sums);
      } else {
        weigh<true>(n, pixels, source, warp, target, to[0].of[n], to[1].of[n], sums);
      }
    }
    coverage = sums[0].packed() * (9 / (16 * HALF * HALF)), share = 1 / at_least(sums[0].packed(), splat(1));
    Real s[10];
    UNROLL for (int k = 1; k < 10; ++k) s[k] = sums[k].packed() * share;
    mean = s[1], variance = s[4] - mean * mean, slope = Point{s[2], s[3]} * 0.5f;
    const Real inverse = 1 / at_least(variance, splat(GREY_NOISE));
    gain = (Point{s[5], s[6]} * 0.5f - slope * mean) * inverse;
    xx = (0.25f * s[7] - slope.x * slope.x) * inverse - gain.x * gain.x;
    xy = (0.25f * s[8] - slope.x * slope.y) * inverse - gain.x * gain.y;
    yy = (0.25f * s[9] - slope.y * slope.y) * inverse - gain.y * gain.y;
    return wanted & (coverage > 0.3f) & (variance > GREY_NOISE);
  }

  // Compares the `wanted` patches with the target. The others, and those that cannot be there, correlate at -1.
  MEMBER Fit fit(Mask wanted, const Image& target, const Point& at) const {
    wanted = wanted & target.holds(at);
    // Truncation rounds down only what is positive.
    const Point corners = choose(wanted, at, Point{}) + Point{splat(SIDE - HALF), splat(SIDE - HALF)};
    const Real left = to_real(truncate(corners.x)), top = to_real(truncate(corners.y));
    const Unpacked column = left - SIDE, row = top - SIDE;
    const Unpacked across = at.x - HALF - (left - SIDE), down = at.y - HALF - (top - SIDE);
    Unpacked sums[5];
    FOR_PACK(n, wanted) {
      const int stride = target.stride;
      const uint8_t* corner = target.origin + (int(row.of[n]) + 1) * stride + int(column.of[n]);
      const float fx = across.of[n], fy = down.of[n], level = pivot.of[n];
      Real s[5] = {}, lines[2];
      FOR_PATCH(k, VECTORS) {
        UNROLL for (int r = 0; r < 2; ++r) {
          if (const int first = k * LANES + r * SIDE; r == 1 || k == strip || LANES > SIDE) {
            const Real a = load_patch(corner, stride, first);
            lines[r] = (a - level) + fx * (load_patch(corner + 1, stride, first) - a);
          } else {
            lines[r] = lines[1];
          }
        }
        const Planes& p = planes[n];
        const Real i = lines[0] + fy * (lines[1] - lines[0]), wi = p.window[k] * i;
        s[0] += wi, s[1] += wi * i, s[2] += p.value[k] * i, s[3] += p.gx[k] * i, s[4] += p.gy[k] * i;
      }
      UNROLL for (int k = 0; k < 5; ++k) sums[k].of[n] = sum(s[k]);
    }
    const Real level = sums[0].packed() * share, spread = sums[1].packed() * share - level * level;
    const Real common = sums[2].packed() * share - mean * level;
    const Point pull = Point{sums[3].packed(), sums[4].packed()} * (0.5f * share) - slope * level - gain * common;
    // Exposure changes contrast far less than this; a chance likeness often does not.
    const Mask alike = wanted & (spread > 0.1f * variance) & (spread < 10 * variance);
    const Real scale = only(alike, 1 / square_root(spread * variance));
    return {alike ? common * scale : splat(-1), pull * scale};
  }
};
