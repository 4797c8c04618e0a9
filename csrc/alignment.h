// The weights-free matcher. From coarse to fine, each node aligns a patch of the source, warped by the local affine map
// of the guess, to the target. One item is a pack of nodes in one row.
#pragma once

#include "patches.h"

constexpr int CELL = 8;          // pixels
constexpr int MATCH_PLANES = 6;  // offset from the guess in cells (x, y), information (xx, xy, yy), correlation
constexpr int ALIGN_STEPS = 5;
constexpr float SETTLED = 0.08f;          // pixels; a smaller step is taken, and ends the descent
constexpr float CONVINCING = 0.97f;       // a start that correlates this well needs no rival
constexpr float INDEPENDENT_PIXELS = 20;  // noise in a patch is correlated by smoothing and compression
constexpr float NOISE_GRADIENT = 0.12f;   // gradient energy of that noise, per unit variance

struct Align {
  const uint8_t* const* sources;  // (edges) pyramids
  const uint8_t* const* targets;  // (edges)
  const float* guess;             // (edges, 2, height, width) in cells
  const float* hint;              // (edges, 2, height, width) another offset to try, read when has_hint
  float* coarse;                  // (2, edges, MATCH_PLANES, half the height, half the width) workspace
  float* position;                // (edges, 2, height, width)
  float* information;             // (edges, 3, height, width)
  int64_t edges, height, width;
  int64_t stride;  // the grids hold only the cells at its multiples
  int64_t image_height, image_width, top, search, has_hint;
  double floor, min_correlation, inherited;
};

// The nodes of one level, and its place in a pyramid.
struct Lattice {
  int level, rows, columns, start = 0;
  float spacing, first;  // in cells
  float* planes;         // (edges, MATCH_PLANES, rows, columns), above level 0
  Lattice(const Align& a, int level) : level(level) {
    const int step = !level ? 1 : (1 << level) > 2 * a.stride ? (1 << level) / a.stride : 2;
    rows = (a.height + step - 1) / step, columns = (a.width + step - 1) / step, spacing = step * a.stride;
    first = 0.5f * (spacing - (level < 2 ? a.stride : 1));  // amid the finer nodes, and with patches on whole pixels
    planes = a.coarse + level % 2 * a.edges * MATCH_PLANES * ((a.height + 1) / 2) * ((a.width + 1) / 2);
    for (int n = 0; n < level; ++n) start += ((a.image_height >> n) + 2 * BORDER) * ((a.image_width >> n) + 2 * BORDER);
  }
};

struct Level {
  Align align;
  Lattice nodes, parents;
};

// Bilinear, and linear beyond the grid.
DEVICE Point interpolate(const Align& a, const float* planes, Real at_x, float at_y) {
  const float shrink = a.stride == 1 ? 1 : 0.5f;
  const int y = bound(at_y * shrink, 0, a.height - 2), w = a.width;
  const Whole x = truncate(clamp(at_x * shrink, 0, w - 2));
  const Real fx = at_x * shrink - to_real(x);
  Real values[2];
  UNROLL for (int k = 0; k < 2; ++k) {
    Real rows[2];
    UNROLL for (int r = 0; r < 2; ++r) {
      const float* row = planes + (k * a.height + y + r) * w;
      const Real left = pick(row, w, x);
      rows[r] = left + fx * (pick(row + 1, w - 1, x) - left);
    }
    values[k] = rows[0] + (at_y * shrink - y) * (rows[1] - rows[0]);
  }
  return {values[0], values[1]};
}

// The median of three estimates of a slope ignores a depth edge on one side.
DEVICE Real steady(Real ahead, Real behind, Real wide) {
  const Real median = at_most(at_least(wide, at_most(ahead, behind)), at_least(ahead, behind));
  return at_most(at_least(median, wide - 0.25f), wide + 0.25f);
}

// The guess's derivative along a step (dx, dy), of which one part is zero.
DEVICE Point derivative(const Align& a, const float* guess, Real x, float y, const Point& centre, float dx, float dy) {
  const float right = a.stride * a.width, bottom = a.stride * a.height;
  const Real xs[4] = {x + dx, x - dx, clamp(x + 4 * dx, 0, right), clamp(x - 4 * dx, 0, right)};
  const float ys[4] = {y + dy, y - dy, bound(y + 4 * dy, 0, bottom), bound(y - 4 * dy, 0, bottom)};
  Point there[4];
  ROLLED for (int k = 0; k < 4; ++k) there[k] = interpolate(a, guess, xs[k], ys[k]);
  const Point ahead = (there[0] - centre) * (1 / (dx + dy)), behind = (centre - there[1]) * (1 / (dx + dy));
  const Point wide = (there[2] - there[3]) * (1 / (xs[2] - xs[3] + (ys[2] - ys[3])));
  return {steady(ahead.x, behind.x, wide.x), steady(ahead.y, behind.y, wide.y)};
}

struct Best {
  Point at;
  Fit fit;
  MEMBER void take(Mask mask, const Point& other, const Fit& challenger) {
    at = choose(mask, other, at);
    fit = {mask ? challenger.correlation : fit.correlation, choose(mask, challenger.pull, fit.pull)};
  }

  // A newcomer must win by `margin`, so that repeated texture stays with the earlier, likelier start.
  MEMBER void consider(Mask open, const Patches& patches, const Image& target, const Point& other, float margin) {
    open = open & (fit.correlation <= CONVINCING) & (((other - at).squared() >= 1) | (fit.correlation <= -1));
    if (!some(open)) return;
    const Fit challenger = patches.fit(open, target, other);
    take(challenger.correlation > fit.correlation + margin, other, challenger);
  }

  MEMBER void descend(const Patches& p, const Image& target) {
    const Real damping = 0.02f * (p.xx + p.yy) + 1e-4f, xx = p.xx + damping, yy = p.yy + damping;
    const Real inverse = 1 / (xx * yy - p.xy * p.xy);
    Mask moving = fit.correlation > -1;
    ROLLED for (int step = 0; step < ALIGN_STEPS; ++step) {
      const Point move = Point{yy * fit.pull.x - p.xy * fit.pull.y, xx * fit.pull.y - p.xy * fit.pull.x} * inverse;
      const Real squared = move.squared();
      at = choose(moving, at - move * (squared > 2.25f ? 1.5f / square_root(squared) : splat(1)), at);
      moving = moving & (squared >= SETTLED * SETTLED);
      if (!some(moving)) break;
      take(moving, at, p.fit(moving, target, at));
      moving = moving & (fit.correlation > -1);
    }
  }
};

// The inverse covariance of a match as a share of the best possible, whose deviation is `floor` of this level's pixels.
DEVICE void information(const Patches& p, Real correlation, float floor, Real* out) {
  const Real c2 = clamp(correlation * correlation, 0, 1), noise = (1 - c2) / c2 + GREY_NOISE / p.variance;
  const Real middle = 0.5f * (p.xx + p.yy), half = 0.5f * (p.xx - p.yy);
  const Real radius = square_root(half * half + p.xy * p.xy) + 1e-12f;
  const Real limit = noise / (INDEPENDENT_PIXELS * floor * floor * p.coverage);
  // Noise has gradients of its own, which would let a straight edge seem to fix both directions.
  const Real spurious = NOISE_GRADIENT * (1 - correlation) + 0.01f * middle;
  const Real strong = clamp(middle + radius - spurious, 0, 1e6f), weak = clamp(middle - radius - spurious, 0, 1e6f);
  const Real high = strong / (strong + limit), low = weak / (weak + limit), spread = 0.5f * (high - low) / radius;
  out[0] = 0.5f * (high + low) + spread * half, out[1] = spread * p.xy, out[2] = 0.5f * (high + low) - spread * half;
}

// What the level above found: the offsets of four parents, the nearest first, and all planes of that one.
// Returns the nearest parent's own flow, carried on to the nodes at (x, y).
DEVICE Point inherit(const Level& l, int64_t edge, Real x, float y, const Point& ax, const Point& ay, Point* offsets,
                     Real* nearest) {
  const Lattice& p = l.parents;
  const int count = p.rows * p.columns;
  const Real across = (x - p.first) / p.spacing, column = to_real(truncate(clamp(across + 0.5f, 0, p.columns - 1)));
  const float down = (y - p.first) / p.spacing, row = int(bound(down + 0.5f, 0, p.rows - 1));
  const Whole left = truncate(clamp(across, 0, p.columns - 1)), right = truncate(clamp(across + 1, 0, p.columns - 1));
  UNROLL for (int r = 0; r < 2; ++r) {
    const int line = bound(row + r * (down < row ? -1 : 1), 0, p.rows - 1);
    const float* planes = p.planes + edge * MATCH_PLANES * count + line * p.columns;
    const Point before = {pick(planes, p.columns, left), pick(planes + count, p.columns, left)};
    const Point after = {pick(planes, p.columns, right), pick(planes + count, p.columns, right)};
    offsets[2 * r] = choose(across < column, after, before);
    offsets[2 * r + 1] = choose(across < column, before, after);
    if (r) continue;
    UNROLL for (int k = 2; k < MATCH_PLANES; ++k) nearest[k] = pick(planes + k * count, p.columns, truncate(column));
  }
  const Real above_x = p.first + column * p.spacing;
  const float above_y = p.first + row * p.spacing;
  const float* guess = l.align.guess + 2 * edge * l.align.height * l.align.width;
  return offsets[0] + interpolate(l.align, guess, above_x, above_y) + ax * (x - above_x) + ay * (y - above_y);
}

// Fills `result` for the nodes at (x, y).
DEVICE void align_nodes(const Level& l, int64_t edge, Mask wanted, Real x, float y, Real* result) {
  const Align& a = l.align;
  const int level = l.nodes.level, height = a.image_height >> level, width = a.image_width >> level;
  const float span = 1 << level, pixels = CELL / span;  // of this level, per cell
  const float* guess = a.guess + 2 * edge * a.height * a.width;
  const Point half = {splat(0.5f), splat(0.5f)}, expected = interpolate(a, guess, x, y);
  const Point origin = (expected + half) * pixels - half, centre = (Point{x, splat(y)} + half) * pixels - half;
  const Point ax = derivative(a, guess, x, y, expected, span, 0), ay = derivative(a, guess, x, y, expected, 0, span);
  const Real determinant = ax.x * ay.y - ax.y * ay.x, inverse = 1 / determinant;
  wanted = wanted & (determinant > 0.1f) & (determinant < 10);

  // Other starts, as offsets in cells: the nearest parent's own flow, four parents' offsets, the hint.
  Point starts[6] = {};
  Real nearest[MATCH_PLANES] = {};
  if (level < a.top) starts[0] = inherit(l, edge, x, y, ax, ay, starts + 1, nearest) - expected;
  if (a.has_hint) starts[5] = interpolate(a, a.hint + 2 * edge * a.height * a.width, x, y);
  const Point fallback = choose(wanted, starts[1], Point{});

  const Image source(a.sources[edge] + l.nodes.start, height, width);
  const Image target(a.targets[edge] + l.nodes.start, height, width);
  const Point likely = origin + (level < a.top ? starts[1] : starts[5]) * pixels;
  const Point landing = choose(target.holds(likely), likely, origin);
  wanted = wanted & target.holds(landing);
  Patches patches;
  const Mask usable =
      patches.cut(wanted, source, centre, Point{ay.y, -ax.y} * inverse, Point{-ay.x, ax.x} * inverse, target, landing);

  Best best = {origin, patches.fit(usable, target, origin)};
  const int search = level == a.top ? a.search : 0, side = 2 * search + 1;
  Point middle = origin;
  ROLLED for (int k = 0; k < 6 + (search > 0) * side * side; ++k) {
    if (k == 6) middle = best.at;
    const Point offset =
        k < 6 ? starts[k] * pixels : Point{splat((k - 6) % side - search), splat((k - 6) / side - search)} * 1.5f;
    best.consider(usable & (offset.squared() >= 1), patches, target, middle + offset, k < 6 ? 0.01f : 0.02f);
  }
  best.descend(patches, target);

  const Mask correlated = best.fit.correlation > float(a.min_correlation), found = correlated & target.holds(best.at);
  const Point offset = choose(found, (best.at - origin) * (1 / pixels), fallback);
  information(patches, best.fit.correlation, float(a.floor) / span, result + 2);
  result[0] = offset.x, result[1] = offset.y, result[5] = only(usable, best.fit.correlation);
  UNROLL for (int k = 2; k < 5; ++k) result[k] = only(found, result[k]);

  // Where the patch is faint or blurred the coarser level knows more. A clear patch that fails is hidden.
  const float inherited = a.inherited;
  const Mask blank = (usable == 0) | (patches.variance < 20 * GREY_NOISE) | correlated;
  const Mask heir = wanted & blank & (result[2] + result[4] < inherited * (nearest[2] + nearest[4]));
  const Real bequest[MATCH_PLANES] = {
      starts[0].x, starts[0].y, inherited * nearest[2], inherited * nearest[3], inherited * nearest[4], nearest[5]};
  UNROLL for (int k = 0; k < MATCH_PLANES; ++k) result[k] = heir ? bequest[k] : result[k];
}

DEVICE void align(const Level& l, int64_t item) {
  const Align& a = l.align;
  const int rows = l.nodes.rows, columns = l.nodes.columns, packs = (columns + PACK - 1) / PACK;
  const int64_t edge = item / (rows * packs), nodes = rows * columns;
  const int pack = item - edge * rows * packs, row = pack / packs, first = pack % packs * PACK, left = columns - first;
  const Real column = at_most(to_real(pack_index() + first), splat(columns - 1));
  Real result[MATCH_PLANES];
  align_nodes(l, edge, pack_index() < left, l.nodes.first + column * l.nodes.spacing,
              l.nodes.first + row * l.nodes.spacing, result);
  const int64_t at = row * columns + first;
  UNROLL for (int k = 0; k < MATCH_PLANES; ++k) {
    if (l.nodes.level) {
      store_pack(l.nodes.planes + (edge * MATCH_PLANES + k) * nodes + at, result[k], left);
    } else if (k < 2) {
      const Real guess = pick(a.guess + (2 * edge + k) * nodes + row * columns, columns, truncate(column));
      store_pack(a.position + (2 * edge + k) * nodes + at, guess + result[k], left);
    } else if (k < 5) {
      store_pack(a.information + (3 * edge + k - 2) * nodes + at, result[k], left);
    }
  }
}
