// The inner loops of dense depth and of smoothing on a grid, which run on the CPU only.
// quorum/native/grids.py mirrors the argument structs. Callers spread whole pictures over threads.
#pragma once
#ifndef __CUDACC__

#include <algorithm>

#include "lanes.h"

namespace grids {

// Cholesky's method for a symmetric banded system.

constexpr int HALF = LANES / 2, PANEL = 4;
typedef double Doubles __attribute__((vector_size(8 * HALF)));

struct Banded {
  const double* diagonals;  // (count, size): entry j of one is at row j + its offset, column j
  const int64_t* offsets;   // (count), up to `reach`
  double* factor;           // (size + PANEL, reach + 40): a column from its diagonal down, then zeros, then scratch
  double* values;           // (systems, size): right-hand sides, and then solutions
  int64_t count, size, systems, reach, stride;
};

// Set the columns of a panel to what all earlier columns take from them.
DEVICE void update_panel(const Banded& a, int64_t first) {
  for (int64_t row = 0; row < a.reach + PANEL + LANES; row += LANES) {
    Doubles sums[PANEL][2] = {};
    for (int64_t back = std::min(first, a.reach - row); back > 0; --back) {
      const double* earlier = a.factor + (first - back) * a.stride + back;
      Doubles upper, lower;
      memcpy(&upper, earlier + row, sizeof upper);
      memcpy(&lower, earlier + row + HALF, sizeof lower);
      UNROLL for (int i = 0; i < PANEL; ++i) {
        sums[i][0] -= earlier[i] * upper;
        sums[i][1] -= earlier[i] * lower;
      }
    }
    // What is above the diagonal lands in the scratch of the column before.
    UNROLL for (int i = 0; i < PANEL; ++i) {
      double* to = a.factor + (first + i) * a.stride + row - i;
      const Doubles upper = sums[i][0], lower = sums[i][1];
      memcpy(to, &upper, sizeof upper);
      memcpy(to + HALF, &lower, sizeof lower);
    }
  }
}

static void factorise(const Banded& a) {
  for (int64_t j = 0; j < a.size; ++j) {
    if (j % PANEL == 0) update_panel(a, j);
    double* __restrict column = a.factor + j * a.stride;
    for (int64_t d = 0; d < a.count; ++d) {
      if (j + a.offsets[d] < a.size) column[a.offsets[d]] += a.diagonals[d * a.size + j];
    }
    for (int64_t back = j % PANEL; back > 0; --back) {
      const double* __restrict earlier = a.factor + (j - back) * a.stride + back;
      for (int64_t row = 0; row <= a.reach; ++row) column[row] -= earlier[0] * earlier[row];
    }
    // An unknown that nothing determines becomes 0.
    const double inverse = column[0] > 0 ? 1 / std::sqrt(column[0]) : 0;
    for (int64_t row = 0; row <= a.reach; ++row) column[row] *= inverse;
    column[0] = inverse;
  }
}

static void substitute(const Banded& a, double* __restrict x) {
  for (int64_t j = 0; j < a.size; ++j) {
    const double* __restrict column = a.factor + j * a.stride;
    const double own = x[j] *= column[0];
    const int64_t rows = std::min(a.reach, a.size - 1 - j);
    for (int64_t row = 1; row <= rows; ++row) x[j + row] -= own * column[row];
  }
  for (int64_t j = a.size - 1; j >= 0; --j) {
    const double* __restrict column = a.factor + j * a.stride;
    const int64_t rows = std::min(a.reach, a.size - 1 - j);
    double known = 0;
#pragma omp simd reduction(+ : known)
    for (int64_t row = 1; row <= rows; ++row) known += column[row] * x[j + row];
    x[j] = (x[j] - known) * column[0];
  }
}

// Looking the pixels of one view up in others.

constexpr int MAX_VIEWS = 8;

struct Warp {
  const float* lines;  // (views, 6, knots, width): a homogeneous pixel at disparity 0, and its change per unit
  int64_t views, knots, height, width;
  double min_depth_ratio;
};

// Where a run of pixels falls in another view: the corner of four pixels around, and the place between those.
struct Landing {
  Mask inside;
  Whole corner, column, row;
  Real across, down, disparity;
};

struct Line {
  Real parts[6];

  MEMBER void set(const Warp& warp, int64_t view, int64_t y, int64_t x) {
    const float place = (y + 0.5f) / warp.height * (warp.knots - 1);
    const int64_t knot = std::min<int64_t>(place, warp.knots - 2);
    UNROLL for (int part = 0; part < 6; ++part) {
      const float* from = warp.lines + ((view * 6 + part) * warp.knots + knot) * warp.width + x;
      const Real above = load(from, warp.width - x);
      parts[part] = above + (place - knot) * (load(from + warp.width, warp.width - x) - above);
    }
  }

  MEMBER Landing at(const Warp& warp, Real disparity) const {
    const Real nearer = 1 / at_least(parts[2] + parts[5] * disparity, splat(warp.min_depth_ratio));
    const Real x = (parts[0] + parts[3] * disparity) * nearer, y = (parts[1] + parts[4] * disparity) * nearer;
    const Real u = clamp(x, 0, warp.width - 1), v = clamp(y, 0, warp.height - 1);
    const Whole left = truncate(at_most(u, splat(warp.width - 2))), top = truncate(at_most(v, splat(warp.height - 2)));
    const Mask inside = (x - u) * (x - u) + (y - v) * (y - v) < 0.25f;
    return {inside,           top * int(warp.width) + left, truncate(u + 0.5f), truncate(v + 0.5f), u - to_real(left),
            v - to_real(top), disparity * nearer};
  }
};

DEVICE Whole gather(const void* from, Whole index) {
#if defined(__AVX512F__)
  return (Whole)_mm512_i32gather_epi32((__m512i)index, from, 4);
#elif defined(__AVX2__)
  return (Whole)_mm256_i32gather_epi32((const int*)from, (__m256i)index, 4);
#else
  int32_t words[LANES];
  UNROLL for (int lane = 0; lane < LANES; ++lane) memcpy(words + lane, (const char*)from + 4 * index[lane], 4);
  return Whole{words[0], words[1], words[2], words[3]};
#endif
}

DEVICE bool any(Mask mask) { return sum(to_real(mask)) != 0; }
DEVICE Real absolute(Real x) { return (Real)((Whole)x & 0x7fffffff); }
DEVICE Real channel(Whole pixels, int number) { return to_real(pixels >> 8 * number & 255); }

DEVICE Whole load_pixels(const uint8_t* from, int64_t count) { return (Whole)load((const float*)from, count); }

DEVICE Real bilinear(const Landing& at, Real a, Real b, Real c, Real d) {
  const Real above = a + at.across * (b - a);
  return above + at.down * (c + at.across * (d - c) - above);
}

// Each pixel's cheapest disparity among some candidates, the first of which is its own.
struct Choose {
  Warp warp;
  const uint8_t* others;      // (views, height, width, 4)
  const uint8_t* references;  // likewise: the view as each of the others would have exposed it
  const uint8_t* image;       // (height, width, 4)
  const float* candidates;    // (count, height, width)
  const uint8_t* colours;     // (count, height, width, 4): of where each comes from
  const float* priors;        // (count, height, width)
  float* out;                 // (2, height, width): the disparity and its cost
  int64_t count;
  double worst, best_share, same, farthest, nearness_cost, max_nearness, colour_cost, max_colour;
};

// The mean absolute difference of colour from the two views that fit best.
DEVICE Real mismatch(const Choose& a, const Line* lines, int64_t pixel, int64_t count, Real disparity) {
  const int width = a.warp.width;
  Real best = splat(a.worst), second = best;
  for (int64_t view = 0; view < a.warp.views; ++view) {
    const Landing at = lines[view].at(a.warp, disparity);
    const int64_t start = view * a.warp.height * width;
    const uint8_t* other = a.others + 4 * start;
    const Whole p = gather(other, at.corner), q = gather(other, at.corner + 1);
    const Whole r = gather(other, at.corner + width), s = gather(other, at.corner + width + 1);
    const Whole own = load_pixels(a.references + 4 * (start + pixel), count);
    Real cost{};
    UNROLL for (int c = 0; c < 3; ++c) {
      cost += absolute(bilinear(at, channel(p, c), channel(q, c), channel(r, c), channel(s, c)) - channel(own, c));
    }
    cost = at.inside ? cost * (1 / 3.f) : splat(a.worst);
    second = at_most(second, at_least(best, cost));
    best = at_most(best, cost);
  }
  return second + float(a.best_share) * (best - second);
}

DEVICE void choose(const Choose& a, int64_t y) {
  const int64_t width = a.warp.width, area = a.warp.height * width;
  for (int64_t x = 0; x < width; x += LANES) {
    const int64_t pixel = y * width + x, count = width - x;
    Line lines[MAX_VIEWS];
    for (int64_t view = 0; view < a.warp.views; ++view) lines[view].set(a.warp, view, y, x);
    const Whole own = load_pixels(a.image + 4 * pixel, count);
    const Real start = load(a.candidates + pixel, count), usual = mismatch(a, lines, pixel, count, start);
    Real chosen = start, least = splat(INFINITY);
    for (int64_t k = 0; k < a.count; ++k) {
      const Real candidate = at_least(load(a.candidates + k * area + pixel, count), float(a.farthest) * start);
      const Real change = candidate / start - 1;
      const Whole colour = load_pixels(a.colours + 4 * (k * area + pixel), count);
      Real unlike{};
      UNROLL for (int c = 0; c < 3; ++c) unlike += absolute(channel(colour, c) - channel(own, c));
      const Real prior = load(a.priors + k * area + pixel, count) +
                         float(a.nearness_cost) * clamp(change, -a.max_nearness, a.max_nearness) +
                         float(a.colour_cost) * at_most(unlike * (1 / 3.f), splat(a.max_colour));
      // Most pixels are spared the look-up: the candidate is as good as their own, or has lost already.
      const Mask contested = (absolute(change) > float(a.same)) & (prior < least);
      const Real own_fit = any(contested) ? mismatch(a, lines, pixel, count, candidate) : usual;
      const Real cost = prior + (contested ? own_fit : usual);
      chosen = cost < least ? candidate : chosen;
      least = at_most(cost, least);
    }
    store(a.out + pixel, chosen, count);
    store(a.out + area + pixel, least, count);
  }
}

// What other views' disparities say about each pixel's.
struct Vote {
  Warp warp;
  const float* disparity;  // (height, width)
  const float* others;     // (views, 2, height, width): disparity and trust
  const int64_t* later;    // (views): 1 if it was taken after this view, else 0
  float* out;              // (4, height, width): trust that agrees, its shift, what sees through before and after
  double tolerance, clearance;
};

DEVICE Real nearest_of_nine(const Warp& warp, const float* disparity, const Landing& at) {
  Real nearest{};
  for (int down = -1; down <= 1; ++down) {
    const Whole row = truncate(clamp(to_real(at.row + down), 0, warp.height - 1)) * int(warp.width);
    for (int right = -1; right <= 1; ++right) {
      const Whole column = truncate(clamp(to_real(at.column + right), 0, warp.width - 1));
      nearest = at_least((Real)gather(disparity, row + column), nearest);
    }
  }
  return nearest;
}

DEVICE void vote(const Vote& a, int64_t y) {
  const int width = a.warp.width;
  const int64_t area = a.warp.height * width;
  for (int64_t x = 0; x < width; x += LANES) {
    const Real own = load(a.disparity + y * width + x, width - x);
    Real sums[4] = {};
    for (int64_t view = 0; view < a.warp.views; ++view) {
      Line line;
      line.set(a.warp, view, y, x);
      const Landing at = line.at(a.warp, own);
      const float* other = a.others + 2 * view * area;
      const Real trust = only(at.inside, (Real)gather(other + area, at.row * width + at.column));
      const Real p = (Real)gather(other, at.corner), q = (Real)gather(other, at.corner + 1);
      const Real r = (Real)gather(other, at.corner + width), s = (Real)gather(other, at.corner + width + 1);
      const Real difference = bilinear(at, p, q, r, s) / at.disparity - 1;
      const Mask agrees = absolute(difference) < float(a.tolerance);
      sums[0] += only(agrees, trust);
      sums[1] += only(agrees, trust * difference);
      // A point on the rim of a thing is not seen through for missing it by a pixel.
      if (any((difference < float(-a.clearance)) & (trust > 0))) {
        const Mask through = nearest_of_nine(a.warp, other, at) < float(1 - a.clearance) * at.disparity;
        sums[2 + a.later[view]] += only(through, trust);
      }
    }
    UNROLL for (int k = 0; k < 4; ++k) store(a.out + k * area + y * width + x, sums[k], width - x);
  }
}

}  // namespace grids

EXPORT quorum_solve_banded(const Context*, const grids::Banded* a) {
  grids::factorise(*a);
  for (int64_t system = 0; system < a->systems; ++system) grids::substitute(*a, a->values + system * a->size);
  return nullptr;
}

EXPORT quorum_choose(const Context* context, const grids::Choose* a) {
  launch<grids::Choose, grids::choose>(*context, *a, a->warp.height);
  return nullptr;
}

EXPORT quorum_vote(const Context* context, const grids::Vote* a) {
  launch<grids::Vote, grids::vote>(*context, *a, a->warp.height);
  return nullptr;
}

#endif
