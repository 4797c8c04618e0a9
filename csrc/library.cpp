// The C interface, compiled once per CPU instruction set and once for CUDA.
// Each function takes the argument struct that quorum/native/kernels.py mirrors, and returns null or an error.
#include "alignment.h"
#include "correlation.h"
#include "descent.h"
#ifndef __CUDACC__
#include "sparse.h"
#endif

#define EXPORT extern "C" __attribute__((visibility("default"))) const char*

static int64_t pieces(int64_t total, int64_t size) { return (total + size - 1) / size; }

template <bool DERIVATIVES>
static void prepare(const Context& context, const Scene& scene) {
  launch<Scene, cast_rays<DERIVATIVES>>({1, context.stream}, scene, pieces(scene.height * scene.width, LANES));
}

EXPORT quorum_reproject(const Context* context, const Reproject* a) {
  const Scene& scene = a->scene;
  prepare<false>(*context, scene);
  const int64_t items = scene.edges * pieces(scene.height * scene.width, REPROJECT_CELLS);
  launch<Reproject, reproject>(*context, *a, items, 16);
  return last_error();
}

EXPORT quorum_linearise(const Context* context, const Linearise* a) {
  if (!a->has_rays) (a->jacobian > 6 ? prepare<true> : prepare<false>)(*context, a->scene);
  const int64_t items = a->keyframes * a->chunks;
  if (a->jacobian == 6) launch<Linearise, linearise<6>>(*context, *a, items);
  if (a->jacobian == 7) launch<Linearise, linearise<7>>(*context, *a, items);
  if (a->jacobian == 12) launch<Linearise, linearise<12>>(*context, *a, items);
  launch<Linearise, lift>(*context, *a, a->scene.edges, 16);
  return last_error();
}

EXPORT quorum_eliminate(const Context* context, const Eliminate* a) {
  launch<Eliminate, eliminate>(*context, *a, 2 * a->pairs);
  return last_error();
}

EXPORT quorum_evaluate(const Context* context, const Descent* a) {
  if (const char* error = quorum_linearise(context, &a->linear)) return error;
  launch<Descent, keyframe_cost>(*context, *a, a->linear.keyframes, 8);
  return last_error();
}

EXPORT quorum_reduce(const Context* context, const Descent* a) {
  const Linearise& l = a->linear;
  const int64_t cells = l.scene.height * l.scene.width;
  const Eliminate products = {l.coupling, a->variance, a->slope, a->left, a->right,
                              a->owner,   a->products, a->pairs, cells};
  launch<Descent, condition>(*context, *a, l.free_disparity * l.keyframes * l.chunks, 16);
  if (const char* error = quorum_eliminate(context, &products)) return error;
  launch<Descent, assemble>(*context, *a, a->count, 128);
  return last_error();
}

EXPORT quorum_advance(const Context* context, const Descent* a) {
  const Linearise& l = a->linear;
  launch<Descent, move_disparities>(*context, *a, l.free_disparity * l.keyframes * l.chunks, 4);
  launch<Descent, move_poses>({1, context->stream}, *a, a->frames + 1);
  return last_error();
}

#ifndef __CUDACC__
EXPORT quorum_solve_blocks(const Context*, const SolveBlocks* a) {
  try {
    Elimination(*a).solve();
  } catch (const std::bad_alloc&) {
    return "out of memory";
  }
  return nullptr;
}
#endif

EXPORT quorum_corners(const Context* context, const Corners* a) {
  launch<Corners, neighbours>(*context, *a, a->frames * a->rows * a->columns);
  launch<Corners, corners>(*context, *a, a->edges * a->height * pieces(a->width, PACK));
  launch<Corners, cosine_at_position>(*context, *a, a->edges * pieces(a->height * a->width, LANES));
  return last_error();
}

EXPORT quorum_align(const Context* context, const Align* a) {
  for (int level = a->top; level >= 0; --level) {
    const Level at = {*a, Lattice(*a, level), Lattice(*a, level + 1)};
    launch<Level, align>(*context, at, a->edges * at.nodes.rows * pieces(at.nodes.columns, PACK));
  }
  return last_error();
}

EXPORT quorum_correlate(const Context* context, const Correlate* a) {
  launch<Correlate, correlate>(*context, *a, a->edges * a->height * a->width);
  return last_error();
}

#include "network.h"
#include "grids.h"
