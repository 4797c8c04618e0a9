// A cell of one keyframe, seen from another: lens, rolling shutter and rigid motion.
// quorum/ba/formulation.py is the specification.
#pragma once

#include "lanes.h"

constexpr float MIN_DEPTH_RATIO = 0.05f;
constexpr float MIN_RADIAL_SLOPE = 0.05f;
constexpr float MAX_SQUARED_RADIUS = 16;
constexpr int UNDISTORT_STEPS = 8;
constexpr float MAX_GAIN = 2.5f;  // beyond the fold of a lens polynomial there is no ray, but the answer stays finite
constexpr int RAY_PLANES = 13;    // x, y, row time, and d(x, y) / d(log focal, cx, cy, k1, k2)

// The arguments that every geometric kernel starts with.
struct Scene {
  const double* poses;       // (frames, 4, 4) T_camera_world
  const float* velocities;   // (frames, 6) twist per second in the camera's own frame
  const double* intrinsics;  // fx fy cx cy k1 k2 readout, in cells and seconds
  const float* disparity;    // (keyframes, cells)
  const int64_t* source;     // (edges)
  const int64_t* target;     // (edges)
  float* rays;               // (RAY_PLANES, cells) workspace
  int64_t height, width, edges;
  int64_t stride;  // the grids hold only the cells at its multiples
};

struct Vec {
  Real x, y, z;
  MEMBER Vec operator+(const Vec& b) const { return {x + b.x, y + b.y, z + b.z}; }
  MEMBER Vec operator-(const Vec& b) const { return {x - b.x, y - b.y, z - b.z}; }
  MEMBER Vec operator*(Real s) const { return {x * s, y * s, z * s}; }
};

DEVICE Vec vec(const float* v) { return {splat(v[0]), splat(v[1]), splat(v[2])}; }
DEVICE Real dot(const Vec& a, const Vec& b) { return a.x * b.x + a.y * b.y + a.z * b.z; }
DEVICE Vec cross(const Vec& a, const Vec& b) {
  return {a.y * b.z - a.z * b.y, a.z * b.x - a.x * b.z, a.x * b.y - a.y * b.x};
}

struct Lens {
  float fx, fy, cx, cy, k1, k2, readout, lines;
  bool portrait;
  MEMBER explicit Lens(const Scene& s)
      : fx(s.intrinsics[0]),
        fy(s.intrinsics[1]),
        cx(s.intrinsics[2]),
        cy(s.intrinsics[3]),
        k1(s.intrinsics[4]),
        k2(s.intrinsics[5]),
        readout(s.intrinsics[6]),
        lines(s.stride * (s.height > s.width ? s.width : s.height)),
        portrait(s.height > s.width) {}
  MEMBER Real factor(Real r2) const { return 1 + r2 * (k1 + k2 * r2); }
  MEMBER Real slope(Real r2) const { return k1 + 2 * k2 * r2; }
  // When a cell is exposed, as a share of the readout time from the middle. Sensors sweep their shorter side.
  MEMBER Real exposed(Real x, Real y) const {
    return clamp(((portrait ? x : y) + 0.5f) * (1 / lines) - 0.5f, -0.5f, 0.5f);
  }
};

// T_target_source and both cameras' velocities.
struct Motion {
  float R[9], t[3], source_velocity[6], target_velocity[6];
  MEMBER Motion(const Scene& s, int64_t edge) {
    const double *from = s.poses + 16 * s.source[edge], *to = s.poses + 16 * s.target[edge];
    UNROLL for (int r = 0; r < 3; ++r) {
      double shift = to[4 * r + 3];
      UNROLL for (int c = 0; c < 3; ++c) {
        const double entry =
            to[4 * r] * from[4 * c] + to[4 * r + 1] * from[4 * c + 1] + to[4 * r + 2] * from[4 * c + 2];
        R[3 * r + c] = entry;
        shift -= entry * from[4 * c + 3];
      }
      t[r] = shift;
    }
    UNROLL for (int k = 0; k < 6; ++k) {
      source_velocity[k] = s.velocities[6 * s.source[edge] + k];
      target_velocity[k] = s.velocities[6 * s.target[edge] + k];
    }
  }
  MEMBER Vec rotate(const Vec& v) const { return {dot(vec(R), v), dot(vec(R + 3), v), dot(vec(R + 6), v)}; }
  MEMBER Vec unrotate(const Vec& v) const { return vec(R) * v.x + vec(R + 3) * v.y + vec(R + 6) * v.z; }
};

// How fast the point (X, disparity) moves in the frame of a camera's middle row.
DEVICE Vec sweep(const float* velocity, const Vec& X, Real disparity) {
  return cross(vec(velocity + 3), X) + vec(velocity) * disparity;
}

struct Projection {
  Real x, y, r2, inverse_z, factor, slope, u, v;
  Mask valid;  // in front of the camera, and not where the lens polynomial folds back
  Projection() = default;
  MEMBER Projection(const Lens& lens, const Vec& X) {
    inverse_z = 1 / at_least(X.z, splat(MIN_DEPTH_RATIO));
    x = X.x * inverse_z, y = X.y * inverse_z;
    const Real radius = x * x + y * y;
    r2 = at_most(radius, splat(MAX_SQUARED_RADIUS));
    factor = lens.factor(r2), slope = lens.slope(r2);
    valid = (X.z > MIN_DEPTH_RATIO) & (radius < MAX_SQUARED_RADIUS) & (factor + 2 * r2 * slope > MIN_RADIAL_SLOPE) &
            (factor > MIN_RADIAL_SLOPE);
    u = lens.fx * factor * x + lens.cx, v = lens.fy * factor * y + lens.cy;
  }
};

// Without `DERIVATIVES`, only the first three planes are written.
template <bool DERIVATIVES>
DEVICE void cast_rays(const Scene& s, int64_t item) {
  const Lens lens(s);
  const int64_t cells = s.height * s.width, first = item * LANES;
  const Real index = to_real(lane_index() + int(first));
  const Real line = to_real(truncate((index + 0.5f) / float(s.width)));
  const Real row = line * float(s.stride), column = (index - line * float(s.width)) * float(s.stride);
  const Real xd = (column - lens.cx) / lens.fx, yd = (row - lens.cy) / lens.fy, distorted = xd * xd + yd * yd;
  Real gain = splat(1), steepness = splat(1);
  for (int step = 0; step < UNDISTORT_STEPS; ++step) {
    const Real r2 = gain * gain * distorted;
    steepness = at_least(lens.factor(r2) + 2 * r2 * lens.slope(r2), splat(MIN_RADIAL_SLOPE));
    const Real change = (gain * lens.factor(r2) - 1) / steepness;
    gain = clamp(gain - change, 1 / MAX_GAIN, MAX_GAIN);
    if (!some(change * change > 1e-10f)) break;
  }
  const Real x = gain * xd, y = gain * yd, r2 = x * x + y * y;
  // The inverse of the distortion's Jacobian is gain · (I - bend · x xᵀ), and 1 / steepness along x.
  const Real bend = 2 * lens.slope(r2) / steepness, gx = -gain / lens.fx, gy = -gain / lens.fy, along = -1 / steepness;
  const Real planes[RAY_PLANES] = {x,
                                   y,
                                   lens.exposed(column, row),
                                   along * xd,
                                   along * yd,
                                   gx * (1 - bend * x * x),
                                   -gx * bend * x * y,
                                   -gy * bend * x * y,
                                   gy * (1 - bend * y * y),
                                   along * r2 * x,
                                   along * r2 * y,
                                   along * r2 * r2 * x,
                                   along * r2 * r2 * y};
  UNROLL for (int p = 0; p < (DERIVATIVES ? RAY_PLANES : 3); ++p) {
    store(s.rays + p * cells + first, planes[p], cells - first);
  }
}

// One vector of source cells, carried into the frame of the target's middle row.
struct Transfer {
  Real disparity, time;
  Vec ray, source_sweep, point, target_sweep;
  MEMBER Transfer(const Scene& s, const Lens& lens, const Motion& m, int64_t edge, int64_t first) {
    const int64_t cells = s.height * s.width, left = cells - first;
    disparity = load(s.disparity + s.source[edge] * cells + first, left);
    ray = {load(s.rays + first, left), load(s.rays + cells + first, left), splat(1)};
    time = load(s.rays + 2 * cells + first, left);
    source_sweep = sweep(m.source_velocity, ray, disparity);
    point = m.rotate(ray + source_sweep * (lens.readout * time)) + vec(m.t) * disparity;
    target_sweep = sweep(m.target_velocity, point, disparity);
  }
  MEMBER Projection seen_at(const Lens& lens, Real target_time) const {
    return Projection(lens, point - target_sweep * (lens.readout * target_time));
  }
};

constexpr int64_t REPROJECT_CELLS = 256;
constexpr float NOWHERE = -1e4f;

struct Reproject {
  Scene scene;
  float* out;  // (edges, 3, cells): x, y and disparity in the target
};

DEVICE void reproject(const Reproject& a, int64_t item) {
  const Scene& s = a.scene;
  const int64_t cells = s.height * s.width, edge = item % s.edges, begin = item / s.edges * REPROJECT_CELLS;
  const Lens lens(s);
  const Motion motion(s, edge);
  const int64_t end = begin + REPROJECT_CELLS < cells ? begin + REPROJECT_CELLS : cells;
  for (int64_t start = begin; start < end; start += TILE * LANES) {
    Real times[TILE] = {};
    // The row decides the time and the time the row; two rounds settle it.
    for (int round = lens.readout == 0 ? 2 : 0; round < 3; ++round) {
      for (int n = 0; n < TILE && start + n * LANES < end; ++n) {
        const int64_t first = start + n * LANES;
        const Transfer transfer(s, lens, motion, edge, first);
        const Projection p = transfer.seen_at(lens, times[n]);
        times[n] = lens.exposed(p.u, p.v);
        if (round < 2) continue;
        float* out = a.out + 3 * edge * cells + first;
        store(out, p.valid ? p.u : splat(NOWHERE), cells - first);
        store(out + cells, p.valid ? p.v : splat(NOWHERE), cells - first);
        store(out + 2 * cells, transfer.disparity * p.inverse_z, cells - first);
      }
    }
  }
}
