// The normal equations of dense bundle adjustment.
// quorum/ba/formulation.py is the specification.
#pragma once

#include "terms.h"

// One row of the Jacobian, [relative pose 6, camera 6], of u·by_u + v·by_v. Returns its entry for the disparity.
template <int COLUMNS>
DEVICE Real chain(const Scene& s, const Lens& lens, const Motion& m, const Transfer& t, const Projection& p,
                  int64_t first, Real target_time, Real by_u, Real by_v, Real* row) {
  const int64_t cells = s.height * s.width, left = cells - first;
  const Real u = lens.fx * by_u, v = lens.fy * by_v, outward = u * p.x + v * p.y, bend = 2 * p.slope * outward;
  const Real x = (p.factor * u + bend * p.x) * p.inverse_z, y = (p.factor * v + bend * p.y) * p.inverse_z;
  const Vec gradient = {x, y, -(x * p.x + y * p.y)};
  const Real source_delay = lens.readout * t.time, target_delay = lens.readout * target_time;
  const Vec in_target = gradient - cross(gradient, vec(m.target_velocity + 3)) * target_delay;
  const Vec in_source = m.unrotate(in_target), turn = cross(t.point, in_target);
  row[0] = in_target.x * t.disparity, row[1] = in_target.y * t.disparity, row[2] = in_target.z * t.disparity;
  row[3] = turn.x, row[4] = turn.y, row[5] = turn.z;
  if constexpr (COLUMNS > 6) {
    const Vec in_ray = in_source + cross(in_source, vec(m.source_velocity + 3)) * source_delay;
    const Real direct[5] = {p.factor * outward, by_u, by_v, outward * p.r2, outward * p.r2 * p.r2};
    UNROLL for (int k = 0; k < (COLUMNS == 7 ? 1 : 5); ++k) {
      const float* plane = s.rays + (3 + 2 * k) * cells + first;
      row[6 + k] = direct[k] + in_ray.x * load(plane, left) + in_ray.y * load(plane + cells, left);
    }
  }
  if constexpr (COLUMNS == 12) {
    row[11] = t.time * dot(in_source, t.source_sweep) - target_time * dot(gradient, t.target_sweep);
  }
  return dot(in_target, vec(m.t)) + source_delay * dot(in_source, vec(m.source_velocity)) -
         target_delay * dot(gradient, vec(m.target_velocity));
}

DEVICE int triangle(int row, int column) { return row * LOCAL - row * (row + 1) / 2 + column; }

DEVICE void clear(float* planes, int count, int64_t cells, int64_t begin, int64_t end) {
  for (int k = 0; k < count; ++k) {
    for (int64_t first = begin; first < end; first += LANES) store(planes + k * cells + first, splat(0), cells - first);
  }
}

// Adds the products of two rows, each with its residual last, to the equations of the source's disparities.
template <int COLUMNS>
DEVICE void couple(const Linearise& a, const Motion& m, int64_t edge, int64_t keyframe, int64_t first,
                   const Real (*rows)[COLUMNS + 1], const Real* by_disparity) {
  const int64_t cells = a.scene.height * a.scene.width, left = cells - first;
  const Real du = by_disparity[0], dv = by_disparity[1];
  Real coupled[COLUMNS + 1];
  UNROLL for (int k = 0; k <= COLUMNS; ++k) coupled[k] = du * rows[0][k] + dv * rows[1][k];
  const Vec shift = {coupled[0], coupled[1], coupled[2]}, turn = {coupled[3], coupled[4], coupled[5]};
  const Vec back_shift = m.unrotate(shift), back_turn = m.unrotate(turn - cross(vec(m.t), shift));
  const Real back[6] = {back_shift.x, back_shift.y, back_shift.z, back_turn.x, back_turn.y, back_turn.z};
  float* source = a.coupling + (a.scene.edges + keyframe) * 6 * cells + first;
  float* camera = source + a.keyframes * 6 * cells;
  float *curvature = a.diagonal + keyframe * cells + first, *slope = curvature + a.keyframes * cells;
  // All loads come first. Planes often lie whole pages apart, and a load then waits for any store before it.
  Real totals[COLUMNS + 2];
  UNROLL for (int k = 0; k < 6; ++k) totals[k] = load(source + k * cells, left) - back[k];
  UNROLL for (int k = 6; k < COLUMNS; ++k) totals[k] = load(camera + (k - 6) * cells, left) + coupled[k];
  totals[COLUMNS] = load(slope, left) + coupled[COLUMNS];
  totals[COLUMNS + 1] = load(curvature, left) + du * du + dv * dv;
  UNROLL for (int k = 0; k < 6; ++k) {
    store(source + k * cells, totals[k], left), store(a.coupling + (edge * 6 + k) * cells + first, coupled[k], left);
  }
  UNROLL for (int k = 6; k < COLUMNS; ++k) store(camera + (k - 6) * cells, totals[k], left);
  store(slope, totals[COLUMNS], left), store(curvature, totals[COLUMNS + 1], left);
}

// Fetches cells of the next edge ahead of time. Its planes are too many, and a chunk of each too short, for the
// processor to foresee.
DEVICE void announce(const Linearise& a, int64_t edge, int64_t first) {
  const int64_t cells = a.scene.height * a.scene.width;
  UNROLL for (int k = 0; k < 2; ++k) prefetch(a.matches + (2 * edge + k) * cells + first);
  UNROLL for (int k = 0; k < 3; ++k) prefetch(a.information + (3 * edge + k) * cells + first);
  prefetch(a.weight + (a.weights > 1) * edge * cells + first);
  prefetch(a.alpha + (a.alphas > 1) * edge * cells + first);
  if (!a.free_disparity) return;
  UNROLL for (int k = 0; k < 6; ++k) prefetch(a.coupling + (6 * edge + k) * cells + first);
}

#define FOR_TILE(n, count) for (int n = 0; n < TILE && n < (count); ++n)

// Adds the `count` vectors of cells that begin at `firsts` to an edge's sums, over [columns, residual].
template <int COLUMNS>
DEVICE void add_tile(const Linearise& a, const Lens& lens, const Motion& m, int64_t edge, int64_t next_edge,
                     int64_t keyframe, const int64_t* firsts, int count, Real (*sums)[COLUMNS + 1], Real& cost) {
  const Scene& s = a.scene;
  const int64_t cells = s.height * s.width;
  Real times[TILE], rows[TILE][2][COLUMNS + 1], by_disparity[TILE][2];
  Projection seen[TILE];
  Terms terms[TILE];
  Root roots[TILE];
  FOR_TILE(n, count) {
    const float* match = a.matches + 2 * edge * cells + firsts[n];
    times[n] = lens.exposed(load(match, cells - firsts[n]), load(match + cells, cells - firsts[n]));
    seen[n] = Transfer(s, lens, m, edge, firsts[n]).seen_at(lens, times[n]);
  }
  FOR_TILE(n, count) terms[n] = Terms(a, edge, firsts[n], seen[n]), cost += terms[n].cost;
  FOR_TILE(n, count) roots[n] = Root(terms[n]);
  FOR_TILE(n, count) {
    const Transfer t(s, lens, m, edge, firsts[n]);
    const Root& r = roots[n];
    announce(a, next_edge, firsts[n]);
    by_disparity[n][0] = chain<COLUMNS>(s, lens, m, t, seen[n], firsts[n], times[n], r.uu, r.vu, rows[n][0]);
    by_disparity[n][1] = chain<COLUMNS>(s, lens, m, t, seen[n], firsts[n], times[n], splat(0), r.vv, rows[n][1]);
    rows[n][0][COLUMNS] = r.residual[0], rows[n][1][COLUMNS] = r.residual[1];
  }
  if (a.free_disparity) {
    FOR_TILE(n, count) couple<COLUMNS>(a, m, edge, keyframe, firsts[n], rows[n], by_disparity[n]);
  }
  UNROLL for (int top = 0; top < COLUMNS; top += 2) {  // the sums of two rows fit in registers
    FOR_TILE(n, count) {
      UNROLL for (int k = 0; k < 4; ++k) {
        const int r = top + k % 2;
        const Real* row = rows[n][k / 2];
        UNROLL for (int c = 0; c <= COLUMNS; ++c) {
          if (r < COLUMNS && c >= r) sums[r][c] += row[r] * row[c];
        }
      }
    }
  }
}

// One item is a run of cells of one keyframe, through all of its edges.
template <int COLUMNS>
DEVICE void linearise(const Linearise& arguments, int64_t item) {
  const Linearise a = arguments;  // no store can change a copy, so it is not read again after each
  const Scene& s = a.scene;
  const Lens lens(s);
  const int64_t cells = s.height * s.width, keyframe = item / a.chunks, chunk = item % a.chunks;
  const int64_t begin = chunk * a.chunk_cells, end = begin + a.chunk_cells < cells ? begin + a.chunk_cells : cells;
  for (int64_t half = 0; half < 2 * a.free_disparity; ++half) {
    clear(a.coupling + (s.edges + half * a.keyframes + keyframe) * 6 * cells, 6, cells, begin, end);
    clear(a.diagonal + (half * a.keyframes + keyframe) * cells, 1, cells, begin, end);
  }

  for (int64_t position = a.starts[keyframe]; position < a.starts[keyframe + 1]; ++position) {
    const int64_t edge = a.order[position], next_edge = a.order[position + (position + 1 < s.edges)];
    const Motion m(s, edge);
    const float* information = a.information + 3 * edge * cells;
    Real sums[COLUMNS][COLUMNS + 1], cost = splat(0);
    UNROLL for (int r = 0; r < COLUMNS; ++r) {
      UNROLL for (int c = r; c <= COLUMNS; ++c) sums[r][c] = splat(0);
    }
    for (int64_t start = begin; start < end; start += TILE * LANES) {
      int64_t firsts[TILE];
      int count = 0;
      for (int64_t first = start; first < start + TILE * LANES && first < end; first += LANES) {
        const int64_t left = cells - first;
        if (some((load(information + first, left) != 0) | (load(information + 2 * cells + first, left) != 0))) {
          firsts[count++ % TILE] = first;
        } else if (a.free_disparity) {
          clear(a.coupling + edge * 6 * cells, 6, cells, first, first + 1);
        }
      }
      add_tile<COLUMNS>(a, lens, m, edge, next_edge, keyframe, firsts, count, sums, cost);
    }
    float* partial = a.partial + (edge * a.chunks + chunk) * LOCAL_SUMS;
    UNROLL for (int r = 0; r < LOCAL; ++r) {
      UNROLL for (int c = r; c < LOCAL; ++c) {
        float total = r == 12 ? sum(cost) : 0;
        if (r < COLUMNS && (c < COLUMNS || c == 12)) total = sum(sums[r % COLUMNS][c < COLUMNS ? c : COLUMNS]);
        if (first_lane()) partial[triangle(r, c)] = total;
      }
    }
  }
}

// Adds up an edge's chunks, and expresses its relative pose as target - adjoint · source.
DEVICE void lift(const Linearise& a, int64_t edge) {
  SCRATCH(double, local, LOCAL_SUMS);
  SCRATCH(double, from_source, 36);
  SCRATCH(double, block, LIFTED * LIFTED);
  FOR_SHARED(k, LOCAL_SUMS) local[k] = 0;
  for (int64_t chunk = 0; chunk < a.chunks; ++chunk) {
    FOR_SHARED(k, LOCAL_SUMS) local[k] += a.partial[(edge * a.chunks + chunk) * LOCAL_SUMS + k];
  }
  const Motion m(a.scene, edge);
  FOR_SHARED(k, 9) {
    const int r = k / 3, c = k % 3, p = (r + 1) % 3, q = (r + 2) % 3;
    from_source[6 * r + c] = from_source[6 * (r + 3) + c + 3] = -m.R[k];
    from_source[6 * r + c + 3] = double(m.t[q]) * m.R[3 * p + c] - double(m.t[p]) * m.R[3 * q + c];
    from_source[6 * (r + 3) + c] = 0;
  }
  synchronise();
  FOR_SHARED(r, LOCAL) {
    for (int c = r; c < LOCAL; ++c) {
      block[(6 + r) * LIFTED + 6 + c] = block[(6 + c) * LIFTED + 6 + r] = local[triangle(r, c)];
    }
  }
  // The source's rows come from the target's: first against the others, and then against the source itself.
  for (int stage = 0; stage < 2; ++stage) {
    synchronise();
    FOR_SHARED(k, stage ? 6 : LOCAL) {
      const int c = stage ? k : 6 + k;
      UNROLL for (int r = 0; r < 6; ++r) {
        double total = 0;
        UNROLL for (int i = 0; i < 6; ++i) total += from_source[6 * i + r] * block[(6 + i) * LIFTED + c];
        block[r * LIFTED + c] = total;
        if (!stage) block[c * LIFTED + r] = total;
      }
    }
  }
  synchronise();
  FOR_SHARED(k, LIFTED * LIFTED) a.blocks[edge * LIFTED * LIFTED + k] = block[k];
}
