// A damped step from the normal equations: eliminate the disparities, assemble what remains, and apply its solution.
// quorum/ba/schur.py is the specification.
#pragma once

#include "bundle.h"

struct Eliminate {
  const float* coupling;    // (slots, 6, cells)
  const float* variance;    // (keyframes, cells): the inverse of the damped curvature
  const float* slope;       // (keyframes, cells)
  const int64_t* left;      // (pairs) slot
  const int64_t* right;     // (pairs) slot of the same keyframe
  const int64_t* keyframe;  // (pairs)
  double* out;              // (pairs, 6, 7): left · variance · [right, slope]ᵀ; slope counts if left is right
  int64_t pairs, cells;
};

// Three rows of a pair's block, whose sums then fit in registers.
template <int COLUMNS>
DEVICE void multiply(const Eliminate& a, int64_t pair, int64_t top) {
  const int64_t cells = a.cells;
  const float *rows = a.coupling + (a.left[pair] * 6 + top) * cells, *columns = a.coupling + a.right[pair] * 6 * cells;
  const float *variance = a.variance + a.keyframe[pair] * cells, *slope = a.slope + a.keyframe[pair] * cells;
  Real sums[3][COLUMNS] = {};
  for (int64_t first = 0; first < cells; first += LANES) {
    const int64_t left = cells - first;
    const Real q = load(variance + first, left);
    Real scaled[3];
    UNROLL for (int r = 0; r < 3; ++r) scaled[r] = q * load(rows + r * cells + first, left);
    UNROLL for (int c = 0; c < COLUMNS; ++c) {
      const Real column = load((c < 6 ? columns + c * cells : slope) + first, left);
      UNROLL for (int r = 0; r < 3; ++r) sums[r][c] += scaled[r] * column;
    }
  }
  UNROLL for (int r = 0; r < 3; ++r) {
    UNROLL for (int c = 0; c < 7; ++c) {
      const float total = c < COLUMNS ? sum(sums[r][c % COLUMNS]) : 0;
      if (first_lane()) a.out[(pair * 6 + top + r) * 7 + c] = total;
    }
  }
}

DEVICE void eliminate(const Eliminate& a, int64_t item) {
  const int64_t pair = item / 2, top = item % 2 * 3;
  if (a.left[pair] == a.right[pair]) return multiply<7>(a, pair, top);
  multiply<6>(a, pair, top);
}

// A node is a frame or, last, the camera. A slot is the coupling of one node with one keyframe's disparities.
struct Descent {
  Linearise linear;
  const float* prior_mean;      // (priors, cells): of every keyframe, or of none
  const float* prior_weight;    // (priors, cells)
  const float* brake;           // (brakes, cells): adds to the curvature alone, in units of the information
  const double* camera_mean;    // (cameras, 7): one row or none
  const double* camera_weight;  // (cameras, 6)
  const int64_t* free;          // (frames + 1, 6) 1 for an unknown
  const int64_t* slots;         // (moving) those of nodes with an unknown, grouped by keyframe
  const int64_t* nodes;         // (moving)
  const int64_t* slot_starts;   // (keyframes + 1) into `slots`
  const int64_t* left;          // (pairs) as for `Eliminate`
  const int64_t* right;         // (pairs)
  const int64_t* owner;         // (pairs)
  const int64_t* rows;          // (count) the nodes of each block of the reduced system, with row ≥ column
  const int64_t* columns;       // (count)
  const int64_t* terms;         // grouped by block: 9·edge + 3·row + column, or 9·edges + 2·pair + transposed
  const int64_t* term_starts;   // (count + 1) into `terms`
  float* variance;              // (keyframes, cells) workspace
  float* slope;                 // (keyframes, cells) workspace
  double* products;             // (pairs, 6, 7) workspace
  double* costs;                // (keyframes) whose sum is the energy
  double* system;               // (count, 6, 7): each block, with the gradient beside those on the diagonal
  const double* step;           // (frames + 1, 6)
  double* next_poses;           // (frames, 4, 4)
  double* next_intrinsics;      // (7)
  float* next_disparity;        // (keyframes, cells), written if they are free
  int64_t frames, priors, brakes, cameras, pairs, count;
  double damping, ridge, min_disparity;
};

DEVICE double camera_offset(const Descent& a, int k) {
  const double* now = a.linear.scene.intrinsics;
  return k ? now[k + 1] - a.camera_mean[k + 1] : log(now[0] / a.camera_mean[0]);
}

// The cost of a keyframe's edges and prior. The first keyframe also takes the camera's.
DEVICE void keyframe_cost(const Descent& a, int64_t keyframe) {
  const Linearise& l = a.linear;
  const int64_t cells = l.scene.height * l.scene.width;
  Real prior = splat(0);
  for (int64_t first = 0; a.priors && first < cells; first += LANES) {
    const int64_t at = keyframe * cells + first, left = cells - first;
    const Real offset = load(l.scene.disparity + at, left) - load(a.prior_mean + at, left);
    prior += load(a.prior_weight + at, left) * offset * offset;
  }
  double cost = sum(prior);
  for (int64_t position = l.starts[keyframe]; position < l.starts[keyframe + 1]; ++position) {
    cost += l.blocks[(l.order[position] + 1) * LIFTED * LIFTED - 1];
  }
  for (int k = 0; k < 6 && a.cameras && !keyframe; ++k) {
    cost += a.camera_weight[k] * camera_offset(a, k) * camera_offset(a, k);
  }
  if (first_lane()) a.costs[keyframe] = cost;
}

// Adds the prior and the damping to the equations of a run of disparities.
DEVICE void condition(const Descent& a, int64_t item) {
  const Linearise& l = a.linear;
  const int64_t cells = l.scene.height * l.scene.width, keyframe = item / l.chunks;
  const int64_t begin = item % l.chunks * l.chunk_cells;
  const float growth = 1 + a.damping, ridge = a.ridge, precision = l.precision;
  for (int64_t first = begin; first < begin + l.chunk_cells && first < cells; first += LANES) {
    const int64_t at = keyframe * cells + first, left = cells - first;
    Real curvature = load(l.diagonal + at, left), slope = load(l.diagonal + l.keyframes * cells + at, left);
    if (a.priors) {
      const Real weight = load(a.prior_weight + at, left);
      curvature += weight, slope += weight * (load(l.scene.disparity + at, left) - load(a.prior_mean + at, left));
    }
    if (a.brakes) curvature += precision * load(a.brake + at, left);
    store(a.variance + at, 1 / (curvature * growth + ridge), left), store(a.slope + at, slope, left);
  }
}

// One block of the reduced system. Each lane keeps to its own entries, so none waits for another.
DEVICE void assemble(const Descent& a, int64_t block) {
  const int64_t row = a.rows[block], column = a.columns[block], of_edges = 9 * a.linear.scene.edges;
  SCRATCH(double, total, 42);
  FOR_SHARED(k, 42) total[k] = 0;
  for (int64_t position = a.term_starts[block]; position < a.term_starts[block + 1]; ++position) {
    const int64_t term = a.terms[position];
    if (term < of_edges) {
      const int top = term % 9 / 3 * 6, side = term % 3 * 6;
      const double* from = a.linear.blocks + (term / 9 * LIFTED + top) * LIFTED;
      FOR_SHARED(k, 42) {
        const int r = k / 7, c = k % 7;
        if (c < 6) total[k] += from[r * LIFTED + side + c] * (top == side && r == c ? 1 + a.damping : 1);
        if (c == 6 && top == side) total[k] += from[r * LIFTED + LIFTED - 1];
      }
    } else {
      const double* from = a.products + (term - of_edges) / 2 * 42;
      if ((term - of_edges) % 2) {
        FOR_SHARED(k, 42) total[k] -= k % 7 < 6 ? from[k % 7 * 7 + k / 7] : 0;
      } else {
        FOR_SHARED(k, 42) total[k] -= from[k];
      }
    }
  }
  FOR_SHARED(k, 42) {
    const int r = k / 7, c = k % 7;
    double value = total[k];
    if (a.cameras && column == a.frames) value += a.camera_weight[r] * (c == 6 ? camera_offset(a, r) : r == c);
    if (!a.free[6 * row + r] || (c < 6 && !a.free[6 * column + c])) value = 0;
    a.system[block * 42 + k] = value + (row == column && r == c ? a.ridge : 0);
  }
}

// Substitutes the step of the nodes back into a run of disparities. This uses up their slope.
DEVICE void move_disparities(const Descent& a, int64_t item) {
  const Linearise& l = a.linear;
  const int64_t cells = l.scene.height * l.scene.width, keyframe = item / l.chunks;
  const int64_t begin = item % l.chunks * l.chunk_cells;
  const int64_t end = begin + l.chunk_cells < cells ? begin + l.chunk_cells : cells;
  float* slope = a.slope + keyframe * cells;
  for (int64_t position = a.slot_starts[keyframe]; position < a.slot_starts[keyframe + 1]; ++position) {
    const float* coupling = l.coupling + a.slots[position] * 6 * cells;
    float step[6];
    UNROLL for (int k = 0; k < 6; ++k) step[k] = a.step[6 * a.nodes[position] + k];
    for (int64_t first = begin; first < end; first += LANES) {
      Real pull = splat(0);
      UNROLL for (int k = 0; k < 6; ++k) pull += step[k] * load(coupling + k * cells + first, cells - first);
      store(slope + first, load(slope + first, cells - first) + pull, cells - first);
    }
  }
  const Real lowest = splat(a.min_disparity);
  for (int64_t first = begin; first < end; first += LANES) {
    const int64_t at = keyframe * cells + first, left = cells - first;
    const Real moved = load(l.scene.disparity + at, left) - load(a.variance + at, left) * load(slope + first, left);
    store(a.next_disparity + at, moved < lowest ? lowest : moved, left);
  }
}

// The Cayley map of one node's step, applied on the left.
DEVICE void move_poses(const Descent& a, int64_t node) {
  const double* step = a.step + 6 * node;
  if (node == a.frames) {
    const double* now = a.linear.scene.intrinsics;
    FOR_SHARED(k, 7) a.next_intrinsics[k] = k < 2 ? now[k] * exp(step[0]) : now[k] + step[k - 1];
    return;
  }
  const double *pose = a.linear.scene.poses + 16 * node, *w = step + 3;
  const double squared = w[0] * w[0] + w[1] * w[1] + w[2] * w[2], gain = 1 / (1 + squared / 4);
  FOR_SHARED(c, 4) {
    // R = I + gain · (W + W² / 2), and the translation is (I + R) / 2 times the step's.
    double x[3], turned[3];
    UNROLL for (int r = 0; r < 3; ++r) x[r] = pose[4 * r + c] + 0.5 * step[r] * pose[12 + c];
    UNROLL for (int r = 0; r < 3; ++r) turned[r] = w[(r + 1) % 3] * x[(r + 2) % 3] - w[(r + 2) % 3] * x[(r + 1) % 3];
    UNROLL for (int r = 0; r < 3; ++r) {
      const double twice = w[(r + 1) % 3] * turned[(r + 2) % 3] - w[(r + 2) % 3] * turned[(r + 1) % 3];
      a.next_poses[16 * node + 4 * r + c] = pose[4 * r + c] + step[r] * pose[12 + c] + gain * (turned[r] + twice / 2);
    }
    a.next_poses[16 * node + 12 + c] = pose[12 + c];
  }
}
