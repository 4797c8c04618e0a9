// Every kernel is written once, for a group of LANES lanes that works on one item.
// On a CPU the group is a vector register; on a GPU it is a warp. `Real` holds one float per lane,
// and a plain `float` has the same value in all lanes.
#pragma once

#include <cmath>
#include <cstdint>
#include <cstring>

// Where a call runs: on this many threads, or on this CUDA stream.
struct Context {
  int64_t threads;
  void* stream;
};

#ifdef __CUDACC__
#include "lanes_cuda.h"
#else
#include "lanes_cpu.h"
#endif

DEVICE Real at_least(Real x, Real low) { return x > low ? x : low; }
DEVICE Real at_most(Real x, Real high) { return x < high ? x : high; }
// NaN becomes `low`, so a clamped value is always safe as an index.
DEVICE Real clamp(Real x, float low, float high) { return at_most(at_least(x, splat(low)), splat(high)); }
DEVICE float bound(float x, float low, float high) { return x > low ? (x < high ? x : high) : low; }
DEVICE Real magnitude(Real x) { return at_least(x, -x); }
DEVICE Real only(Mask mask, Real x) { return mask ? x : splat(0); }
