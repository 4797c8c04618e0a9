// What bundle adjustment is given, and the cost of one cell with its derivatives in the reprojected position.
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
  const float* weight;       // (weights, cells): one grid for each edge, or one for all
  const float* alpha;        // (alphas, cells) likewise
  const float* corners;      // (edges, CORNER_PLANES, cells), read when `embedded`
  float* partial;            // (edges, chunks, LOCAL_SUMS) workspace
  double* blocks;            // (edges, LIFTED, LIFTED)
  float* coupling;           // (edges + 2 keyframes, 6, cells): targets, then sources, then the camera
  float* diagonal;           // (2, keyframes, cells): curvature and gradient of each disparity
  int64_t jacobian;          // its columns: 6 for the poses, 7 with the focal length, or 12
  int64_t has_rays;          // whether the workspace holds those of these intrinsics
  int64_t keyframes, weights, alphas, chunks, chunk_cells, free_disparity, embedded;
  double precision, embedding_precision, embedding_weight, tokens_per_cell_x, tokens_per_cell_y;
};

// Twice Barron's loss of a squared residual, and its derivative.
struct Barron {
  Real cost, weight;
  MEMBER Barron(Real squared, Real alpha) {
    if (!some(alpha != 0)) {  // Cauchy's loss, which needs no power
      const Real base = 1 + 0.5f * clamp(squared, 0, 1e12f);
      cost = 2 * logarithm(base), weight = 1 / base;
      return;
    }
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
  Terms() = default;
  MEMBER Terms(const Linearise& a, int64_t edge, int64_t first, const Projection& p) {
    const int64_t cells = a.scene.height * a.scene.width, left = cells - first;
    const float *information = a.information + 3 * edge * cells + first, precision = a.precision;
    const Real ixx = load(information, left), ixy = load(information + cells, left);
    const Real iyy = load(information + 2 * cells, left), confidence = 0.5f * (ixx + iyy);
    const Real weight = load(a.weight + (a.weights > 1) * edge * cells + first, left);
    const Real alpha = load(a.alpha + (a.alphas > 1) * edge * cells + first, left);
    const float* match = a.matches + 2 * edge * cells + first;
    const Real rx = p.u - load(match, left), ry = p.v - load(match + cells, left);
    const Real px = ixx * rx + ixy * ry, py = ixy * rx + iyy * ry;
    const Barron flow(p.valid ? precision * (rx * px + ry * py) : confidence * INVALID_SQUARED_RESIDUAL, alpha);
    const Real w = only(p.valid, weight * flow.weight * precision);
    cost = weight * flow.cost, gx = w * px, gy = w * py, xx = w * ixx, xy = w * ixy, yy = w * iyy;
    if (!a.embedded) return;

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

// The curvature as L·Lᵀ, with L lower triangular, and the gradient as L·residual. The normal equations are then
// plain products of the rows Lᵀ·J. The floor keeps L invertible where a match fixes one direction or none.
struct Root {
  Real uu, vu, vv, residual[2];
  Root() = default;
  MEMBER explicit Root(const Terms& t) {
    const Real floor = 1e-7f * (t.xx + t.yy) + 1e-30f;
    uu = square_root(at_least(t.xx, floor));
    const Real inverse = 1 / uu;
    vu = t.xy * inverse, vv = square_root(at_least(t.yy - vu * vu, floor));
    residual[0] = t.gx * inverse, residual[1] = (t.gy - vu * residual[0]) / vv;
  }
};
