// Lanes as the threads of a warp. lanes_cpu.h documents each name.
#pragma once

#include <cuda_runtime.h>

constexpr int LANES = 32;
constexpr int WARPS = 4;
constexpr int TILE = 1;

#define DEVICE static __device__ __forceinline__
#define MEMBER __device__ __forceinline__
#define UNROLL _Pragma("unroll")
#define ROLLED _Pragma("unroll 1")
#define SCRATCH(type, name, count)            \
  __shared__ type name##_block[WARPS][count]; \
  type* name = name##_block[threadIdx.y]
#define FOR_SHARED(index, count) for (int index = threadIdx.x; index < (count); index += LANES)

typedef float Real;
typedef int32_t Whole;
typedef bool Mask;

DEVICE Real splat(float x) { return x; }
DEVICE Real to_real(Whole x) { return x; }
DEVICE Whole truncate(Real x) { return x; }
DEVICE bool first_lane() { return threadIdx.x == 0; }
DEVICE void synchronise() { __syncwarp(); }
DEVICE void prefetch(const float*) {}
DEVICE Whole lane_index() { return threadIdx.x; }
DEVICE bool some(Mask mask) { return __any_sync(0xffffffff, mask); }
DEVICE Real square_root(Real x) { return sqrtf(x); }
DEVICE Real logarithm(Real x) { return logf(x); }
DEVICE Real exponential(Real x) { return expf(x); }
DEVICE Real load(const float* from, int64_t count = LANES) { return lane_index() < count ? from[threadIdx.x] : 0; }

DEVICE void store(float* to, Real x, int64_t count = LANES) {
  if (lane_index() < count) to[threadIdx.x] = x;
}

DEVICE Real load_patch(const uint8_t* corner, int stride, int first) {
  const int pixel = first + threadIdx.x;
  return __ldg(corner + (pixel >> 4) * stride + (pixel & 15));
}

DEVICE Whole load(const int32_t* from) { return from[threadIdx.x]; }
DEVICE void store(int32_t* to, Whole x) { to[threadIdx.x] = x; }

constexpr int PACK = 1;
DEVICE Whole pack_index() { return 0; }
DEVICE Real pick(const float* row, int, Whole index) { return row[index]; }
#define FOR_PACK(task, mask) if (constexpr int task = 0; mask)

DEVICE void store_pack(float* to, Real x, int64_t) {
  if (first_lane()) *to = x;
}

struct Unpacked {
  float of[PACK];
  MEMBER Unpacked(Real x = 0) { of[0] = x; }
  MEMBER Real packed() const { return of[0]; }
};

DEVICE float sum(Real x) {
  UNROLL for (int distance = LANES / 2; distance; distance /= 2) x += __shfl_xor_sync(0xffffffff, x, distance);
  return x;
}

template <class Arguments, void (*kernel)(const Arguments&, int64_t)>
__global__ void __launch_bounds__(LANES * WARPS) one_warp_per_item(const Arguments arguments, int64_t items) {
  const int64_t item = int64_t{blockIdx.x} * WARPS + threadIdx.y;
  if (item < items) kernel(arguments, item);
}

template <class Arguments, void (*kernel)(const Arguments&, int64_t)>
void launch(const Context& context, const Arguments& arguments, int64_t items, int64_t = 1) {
  if (!items) return;
  const unsigned blocks = (items + WARPS - 1) / WARPS;
  one_warp_per_item<Arguments, kernel>
      <<<blocks, dim3(LANES, WARPS), 0, static_cast<cudaStream_t>(context.stream)>>>(arguments, items);
}

inline const char* last_error() {
  const cudaError_t error = cudaGetLastError();
  return error == cudaSuccess ? nullptr : cudaGetErrorString(error);
}
