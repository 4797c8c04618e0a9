// The C interface, compiled once per CPU instruction set and once for CUDA.
// Each function takes the argument struct that quorum/native/kernels.py mirrors, and returns null or an error.
#include "bundle.h"
#include "correlation.h"
#include "patches.h"

#define EXPORT extern "C" __attribute__((visibility("default"))) const char*

static int64_t pieces(int64_t total, int64_t size) { return (total + size - 1) / size; }

static void prepare(const Context& context, const Scene& scene) {
  launch<Scene, cast_rays>({1, context.stream}, scene, pieces(scene.height * scene.width, LANES));
}

EXPORT quorum_reproject(const Context* context, const Reproject* a) {
  const Scene& scene = a->scene;
  prepare(*context, scene);
  launch<Reproject, reproject>(*context, *a, scene.edges * pieces(scene.height * scene.width, REPROJECT_CELLS));
  return last_error();
}

EXPORT quorum_linearise(const Context* context, const Linearise* a) {
  prepare(*context, a->scene);
  const int64_t items = a->keyframes * a->chunks;
  if (a->free_camera && a->free_disparity) {
    launch<Linearise, linearise<true, true>>(*context, *a, items);
  } else if (a->free_camera) {
    launch<Linearise, linearise<true, false>>(*context, *a, items);
  } else if (a->free_disparity) {
    launch<Linearise, linearise<false, true>>(*context, *a, items);
  } else {
    launch<Linearise, linearise<false, false>>(*context, *a, items);
  }
  launch<Linearise, lift>(*context, *a, a->scene.edges);
  return last_error();
}

EXPORT quorum_eliminate(const Context* context, const Eliminate* a) {
  launch<Eliminate, eliminate>(*context, *a, 2 * a->pairs);
  return last_error();
}

EXPORT quorum_corners(const Context* context, const Corners* a) {
  launch<Corners, corners>(*context, *a, a->edges * a->height * a->width);
  launch<Corners, cosine_at_position>(*context, *a, a->edges * pieces(a->height * a->width, LANES));
  return last_error();
}

EXPORT quorum_align(const Context* context, const Align* a) {
  launch<Align, align>(*context, *a, a->edges * a->rows * a->columns);
  return last_error();
}

EXPORT quorum_correlate(const Context* context, const Correlate* a) {
  launch<Correlate, correlate>(*context, *a, a->edges * a->height * a->width);
  return last_error();
}
