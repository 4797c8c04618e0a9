// The normal equations of dense bundle adjustment, and the elimination of disparities from them.
// quorum/ba/formulation.py is the specification.
#pragma once

#include "embedding.h"
#include "projection.h"

constexpr float INVALID_SQUARED_RESIDUAL = 400;
// An edge's sums are the upper triangle over [relative pose 6, camera 6, residual]; the last one is the cost.
constexpr int LOCAL = 13, LOCAL_SUMS = LOCAL * (LOCAL + 1) / 2;
// Its output is the full square over [source 6, target 6, camera 6, residual].
constexpr int LIFTED = 19;

struct Linearise {
  Scene scene;
  const int64_t* order;      // (edges) grouped by source
  const int64_t* starts;     // (keyframes + 1) into `order`
  const float* matches;      // (edges, 2, cells)
  const float* information;  // (edges, 3, cells) xx xy yy
  const float* weight;       // (edges, cells)
  const float* alpha;        // (edges, cells)
  const float* corners;      // (edges, CORNER_PLANES, cells), read when embedding_weight > 0
  float* partial;            // (edges, chunks, LOCAL_SUMS) workspace
  double* blocks;            // (edges, LIFTED, LIFTED)
  float* coupling;           // (edges + 2 keyframes, 6, cells): targets, then sources, then the camera
  float* diagonal;           // (2, keyframes, cells): curvature and gradient of each disparity
  int64_t keyframes, chunks, chunk_cells, free_camera, free_disparity;
  double precision, embedding_precision, embedding_weight, tokens_per_cell_x, tokens_per_cell_y;
};

// Twice Barron's loss of a squared residual, and its derivative.
struct Barron {
  Real cost, weight;
  MEMBER Barron(Real squared, Real alpha) {
    const Real b = at_least(2 - alpha, splat(0.01f)), base = 1 + clamp(squared, 0, 1e12f) / b;
    const Real log = logarithm(base), x = 0.5f * alpha * log, power = exponential(at_least(x, splat(-60)));
    const Mask small = x * x < 0.01f;
    const Real series = 1 + x * (0.5f + x * (1 / 6.f + x * (1 / 24.f)));
    cost = b * log * (small ? series : (power - 1) / (small ? splat(1) : x));
    weight = power / base;
  }
};

// All terms of a cell as one cost, gradient and curvature in its reprojected position.
struct Terms {
  Real cost, gx, gy, xx, xy, yy;
  MEMBER Terms(const Linearise& a, int64_t edge, int64_t first, const Projection& p, Real rx, Real ry) {
    const int64_t cells = a.scene.height * a.scene.width, left = cells - first;
    const float *information = a.information + 3 * edge * cells + first, precision = a.precision;
    const Real ixx = load(information, left), ixy = load(information + cells, left);
    const Real iyy = load(information + 2 * cells, left), confidence = 0.5f * (ixx + iyy);
    const Real weight = load(a.weight + edge * cells + first, left), alpha = load(a.alpha + edge * cells + first, left);
    const Real px = ixx * rx + ixy * ry, py = ixy * rx + iyy * ry;
    const Barron flow(p.valid ? precision * (rx * px + ry * py) : confidence * INVALID_SQUARED_RESIDUAL, alpha);
    const Real w = only(p.valid, weight * flow.weight * precision);
    cost = weight * flow.cost, gx = w * px, gy = w * py, xx = w * ixx, xy = w * ixy, yy = w * iyy;
    if (a.embedding_weight <= 0) return;

    const float sx = a.tokens_per_cell_x, sy = a.tokens_per_cell_y, embedding_precision = a.embedding_precision;
    const Cosine c(a.corners + CORNER_PLANES * edge * cells + first, cells, left, (p.u + 0.5f) * sx - 0.5f,
                   (p.v + 0.5f) * sy - 0.5f);
    const Real r = p.valid ? 1 - c.value : splat(1), jx = -sx * c.dx, jy = -sy * c.dy;
    const Barron embedding(embedding_precision * r * r, alpha);
    const Real share = float(a.embedding_weight) * weight * confidence;
    const Real wz = only(p.valid, share * embedding.weight * embedding_precision);
    cost += share * embedding.cost, gx += wz * r * jx, gy += wz * r * jy;
    xx += wz * jx * jx, xy += wz * jx * jy, yy += wz * jy * jy;
  }
};

// One row of the Jacobian: [relative pose 6, camera 6, disparity]. `gradient` is that row's d / d(point).
template <bool CAMERA>
DEVICE void chain(const Scene& s, const Lens& lens, const Motion& m, const Transfer& t, int64_t first, Real target_time,
                  const Vec& gradient, Real* row) {
  const int64_t cells = s.height * s.width, left = cells - first;
  const Real source_delay = lens.readout * t.time, target_delay = lens.readout * target_time;
  const Vec in_target = gradient - cross(gradient, vec(m.target_velocity + 3)) * target_delay;
  const Vec in_source = m.unrotate(in_target), turn = cross(t.point, in_target);
  row[0] = in_target.x * t.disparity, row[1] = in_target.y * t.disparity, row[2] = in_target.z * t.disparity;
  row[3] = turn.x, row[4] = turn.y, row[5] = turn.z;
  row[12] = dot(in_target, vec(m.t)) + source_delay * dot(in_source, vec(m.source_velocity)) -
            target_delay * dot(gradient, vec(m.target_velocity));
  if constexpr (CAMERA) {
    const Vec in_ray = in_source + cross(in_source, vec(m.source_velocity + 3)) * source_delay;
    UNROLL for (int k = 0; k < 5; ++k) {
      const float* plane = s.rays + (3 + 2 * k) * cells + first;
      row[6 + k] += in_ray.x * load(plane, left) + in_ray.y * load(plane + cells, left);
    }
    row[11] = t.time * dot(in_source, t.source_sweep) - target_time * dot(gradient, t.target_sweep);
  }
}

DEVICE void accumulate(float* to, Real x, int64_t left) { store(to, load(to, left) + x, left); }
DEVICE int triangle(int row, int column) { return row * LOCAL - row * (row + 1) / 2 + column; }

// One item is a run of cells of one keyframe, through all of its edges.
template <bool CAMERA, bool DISPARITY>
DEVICE void linearise(const Linearise& a, int64_t item) {
  constexpr int COLUMNS = CAMERA ? 12 : 6;
  const Scene& s = a.scene;
  const Lens lens(s);
  const int64_t cells = s.height * s.width, keyframe = item / a.chunks, chunk = item % a.chunks;
  const int64_t begin = chunk * a.chunk_cells, end = begin + a.chunk_cells < cells ? begin + a.chunk_cells : cells;
  float *source_slot = nullptr, *camera_slot = nullptr, *curvature = nullptr, *slope = nullptr;
  if constexpr (DISPARITY) {
    source_slot = a.coupling + (s.edges + keyframe) * 6 * cells, camera_slot = source_slot + a.keyframes * 6 * cells;
    curvature = a.diagonal + keyframe * cells, slope = curvature + a.keyframes * cells;
    for (int64_t first = begin; first < end; first += LANES) {
      store(curvature + first, splat(0), cells - first), store(slope + first, splat(0), cells - first);
      UNROLL for (int k = 0; k < 6; ++k) {
        store(source_slot + k * cells + first, splat(0), cells - first);
        store(camera_slot + k * cells + first, splat(0), cells - first);
      }
    }
  }

  for (int64_t position = a.starts[keyframe]; position < a.starts[keyframe + 1]; ++position) {
    const int64_t edge = a.order[position];
    const Motion m(s, edge);
    Real sums[LOCAL_SUMS] = {};
    for (int64_t first = begin; first < end; first += LANES) {
      const int64_t left = cells - first;
      const Real mx = load(a.matches + 2 * edge * cells + first, left);
      const Real my = load(a.matches + (2 * edge + 1) * cells + first, left), time = lens.exposed(mx, my);
      const Transfer t(s, lens, m, edge, first);
      const Projection p = t.seen_at(lens, time);
      const Terms terms(a, edge, first, p, p.u - mx, p.v - my);

      const Real bend = 2 * p.slope, ux = lens.fx * p.inverse_z, vy = lens.fy * p.inverse_z;
      const Real dxx = p.factor + bend * p.x * p.x, dxy = bend * p.x * p.y, dyy = p.factor + bend * p.y * p.y;
      Real ju[13] = {}, jv[13] = {};
      if constexpr (CAMERA) {
        ju[6] = p.u - lens.cx, ju[7] = splat(1), ju[9] = lens.fx * p.x * p.r2, ju[10] = ju[9] * p.r2;
        jv[6] = p.v - lens.cy, jv[8] = splat(1), jv[9] = lens.fy * p.y * p.r2, jv[10] = jv[9] * p.r2;
      }
      chain<CAMERA>(s, lens, m, t, first, time, Vec{dxx, dxy, -(dxx * p.x + dxy * p.y)} * ux, ju);
      chain<CAMERA>(s, lens, m, t, first, time, Vec{dxy, dyy, -(dxy * p.x + dyy * p.y)} * vy, jv);

      Real coupled[COLUMNS];
      UNROLL for (int r = 0; r < COLUMNS; ++r) {
        const Real wu = terms.xx * ju[r] + terms.xy * jv[r], wv = terms.xy * ju[r] + terms.yy * jv[r];
        UNROLL for (int c = r; c < COLUMNS; ++c) sums[triangle(r, c)] += wu * ju[c] + wv * jv[c];
        sums[triangle(r, 12)] += terms.gx * ju[r] + terms.gy * jv[r];
        coupled[r] = wu * ju[12] + wv * jv[12];
      }
      sums[LOCAL_SUMS - 1] += terms.cost;

      if constexpr (DISPARITY) {
        const Real du = ju[12], dv = jv[12];
        accumulate(curvature + first, du * (terms.xx * du + 2 * terms.xy * dv) + terms.yy * dv * dv, left);
        accumulate(slope + first, terms.gx * du + terms.gy * dv, left);
        const Vec shift = {coupled[0], coupled[1], coupled[2]}, turn = {coupled[3], coupled[4], coupled[5]};
        const Vec back_shift = m.unrotate(shift), back_turn = m.unrotate(turn - cross(vec(m.t), shift));
        const Real back[6] = {back_shift.x, back_shift.y, back_shift.z, back_turn.x, back_turn.y, back_turn.z};
        UNROLL for (int k = 0; k < 6; ++k) {
          store(a.coupling + (edge * 6 + k) * cells + first, coupled[k], left);
          accumulate(source_slot + k * cells + first, -back[k], left);
          if constexpr (CAMERA) accumulate(camera_slot + k * cells + first, coupled[6 + k], left);
        }
      }
    }
    float* partial = a.partial + (edge * a.chunks + chunk) * LOCAL_SUMS;
    UNROLL for (int r = 0; r < LOCAL; ++r) {
      UNROLL for (int c = r; c < LOCAL; ++c) {
        const bool used = (r < COLUMNS || r == 12) && (c < COLUMNS || c == 12);
        const float total = used ? sum(sums[triangle(r, c)]) : 0;
        if (first_lane()) partial[triangle(r, c)] = total;
      }
    }
  }
}

// Adds up an edge's chunks, and expresses its relative pose as target - adjoint · source.
DEVICE void lift(const Linearise& a, int64_t edge) {
  SCRATCH(double, local, LOCAL_SUMS);
  SCRATCH(double, from_source, 36);
  FOR_SHARED(k, LOCAL_SUMS) {
    double total = 0;
    for (int64_t chunk = 0; chunk < a.chunks; ++chunk) total += a.partial[(edge * a.chunks + chunk) * LOCAL_SUMS + k];
    local[k] = total;
  }
  const Motion m(a.scene, edge);
  FOR_SHARED(k, 9) {
    const int r = k / 3, c = k % 3, p = (r + 1) % 3, q = (r + 2) % 3;
    from_source[6 * r + c] = from_source[6 * (r + 3) + c + 3] = -m.R[k];
    from_source[6 * r + c + 3] = double(m.t[q]) * m.R[3 * p + c] - double(m.t[p]) * m.R[3 * q + c];
    from_source[6 * (r + 3) + c] = 0;
  }
  synchronise();
  FOR_SHARED(k, LIFTED * LIFTED) {
    const int r = k / LIFTED, c = k % LIFTED;
    double total = 0;
    for (int i = r < 6 ? 0 : r - 6; i < (r < 6 ? 6 : r - 5); ++i) {
      for (int j = c < 6 ? 0 : c - 6; j < (c < 6 ? 6 : c - 5); ++j) {
        const double factor = (r < 6 ? from_source[6 * i + r] : 1) * (c < 6 ? from_source[6 * j + c] : 1);
        total += factor * local[i < j ? triangle(i, j) : triangle(j, i)];
      }
    }
    a.blocks[edge * LIFTED * LIFTED + k] = total;
  }
}

struct Eliminate {
  const float* coupling;    // (slots, 6, cells)
  const float* variance;    // (keyframes, cells): the inverse of the damped curvature
  const float* slope;       // (keyframes, cells)
  const int64_t* left;      // (pairs) slot
  const int64_t* right;     // (pairs) slot of the same keyframe
  const int64_t* keyframe;  // (pairs)
  double* out;              // (pairs, 6, 7): left · variance · [right, slope]ᵀ
  int64_t pairs, cells;
};

// One item is three rows of a pair's block, whose sums then fit in registers.
DEVICE void eliminate(const Eliminate& a, int64_t item) {
  const int64_t pair = item / 2, top = item % 2 * 3, cells = a.cells;
  const float *rows = a.coupling + (a.left[pair] * 6 + top) * cells, *columns = a.coupling + a.right[pair] * 6 * cells;
  const float *variance = a.variance + a.keyframe[pair] * cells, *slope = a.slope + a.keyframe[pair] * cells;
  Real sums[3][7] = {};
  for (int64_t first = 0; first < cells; first += LANES) {
    const int64_t left = cells - first;
    const Real q = load(variance + first, left);
    Real scaled[3];
    UNROLL for (int r = 0; r < 3; ++r) scaled[r] = q * load(rows + r * cells + first, left);
    UNROLL for (int c = 0; c < 7; ++c) {
      const Real column = load((c < 6 ? columns + c * cells : slope) + first, left);
      UNROLL for (int r = 0; r < 3; ++r) sums[r][c] += scaled[r] * column;
    }
  }
  UNROLL for (int r = 0; r < 3; ++r) {
    UNROLL for (int c = 0; c < 7; ++c) {
      const float total = sum(sums[r][c]);
      if (first_lane()) a.out[(pair * 6 + top + r) * 7 + c] = total;
    }
  }
}
