// Lanes as the widest vector of the instruction set that this copy of the library is built for.
#pragma once

#if defined(__AVX2__)
#include <immintrin.h>
#endif

#define DEVICE static inline __attribute__((always_inline))
#define MEMBER inline __attribute__((always_inline))
#define UNROLL _Pragma("GCC unroll 16")
// An array that all lanes of the group see; `synchronise` between writing and reading it.
#define SCRATCH(type, name, count) alignas(64) type name[count]
// A loop over scalars that a GPU deals out to the lanes.
#define FOR_SHARED(index, count) for (int index = 0; index < (count); ++index)

#if defined(__AVX512F__)
constexpr int LANES = 16;
#elif defined(__AVX2__)
constexpr int LANES = 8;
#else
constexpr int LANES = 4;
#endif

typedef float Real __attribute__((vector_size(4 * LANES)));
typedef int32_t Whole __attribute__((vector_size(4 * LANES)));
typedef Whole Mask;

DEVICE Real splat(float x) { return x - Real{}; }
DEVICE Real to_real(Whole x) { return __builtin_convertvector(x, Real); }
DEVICE Whole truncate(Real x) { return __builtin_convertvector(x, Whole); }
DEVICE bool first_lane() { return true; }
DEVICE void synchronise() {}

DEVICE Whole lane_index() {
  Whole index{};
  UNROLL for (int lane = 0; lane < LANES; ++lane) index[lane] = lane;
  return index;
}

// Lanes from `count` on read zero and write nothing.
DEVICE Real load(const float* from, int64_t count = LANES) {
  Real x{};
  if (__builtin_expect(count >= LANES, 1)) {
    memcpy(&x, from, sizeof x);
    return x;
  }
  Real tail{};
  for (int lane = 0; lane < count; ++lane) tail[lane] = from[lane];
  return tail;
}

DEVICE void store(float* to, Real x, int64_t count = LANES) {
  if (__builtin_expect(count >= LANES, 1)) {
    memcpy(to, &x, sizeof x);
    return;
  }
  for (int lane = 0; lane < count; ++lane) to[lane] = x[lane];
}

// Pixels `first` onwards, in row-major order, of a patch 16 wide.
DEVICE Real load_patch(const uint8_t* corner, int stride, int first) {
  const uint8_t* from = corner + (first >> 4) * stride + (first & 15);
#if defined(__AVX512F__)
  return to_real((Whole)_mm512_cvtepu8_epi32(_mm_loadu_si128((const __m128i*)from)));
#elif defined(__AVX2__)
  return to_real((Whole)_mm256_cvtepu8_epi32(_mm_loadl_epi64((const __m128i*)from)));
#else
  return to_real(Whole{from[0], from[1], from[2], from[3]});
#endif
}

// The pixel at each offset and its right neighbour. Four bytes must be readable there.
DEVICE void gather_pair(const uint8_t* image, Whole offset, Real& left, Real& right) {
  Whole bytes;
#if defined(__AVX512F__)
  bytes = (Whole)_mm512_i32gather_epi32((__m512i)offset, image, 1);
#elif defined(__AVX2__)
  bytes = (Whole)_mm256_i32gather_epi32((const int*)image, (__m256i)offset, 1);
#else
  UNROLL for (int lane = 0; lane < LANES; ++lane) bytes[lane] = image[offset[lane]] | image[offset[lane] + 1] << 8;
#endif
  left = to_real(bytes & 255);
  right = to_real(bytes >> 8 & 255);
}

DEVICE float sum(Real x) {
#if defined(__AVX512F__)
  return _mm512_reduce_add_ps(x);
#elif defined(__AVX2__)
  const __m128 half = _mm256_castps256_ps128(x) + _mm256_extractf128_ps(x, 1);
  return (half[0] + half[2]) + (half[1] + half[3]);
#else
  return (x[0] + x[2]) + (x[1] + x[3]);
#endif
}

// For positive normal x: the exponent, plus the series of atanh on a mantissa in [0.71, 1.41).
DEVICE Real logarithm(Real x) {
  const Whole exponent = ((Whole)x - 0x3f3504f3) >> 23;
  const Real mantissa = (Real)((Whole)x - exponent * (1 << 23));
  const Real z = (mantissa - 1) / (mantissa + 1), zz = z * z;
  return to_real(exponent) * 0.69314718f + 2 * z * (1 + zz * (1 / 3.f + zz * (1 / 5.f + zz * (1 / 7.f + zz / 9))));
}

// For |x| < 80: a power of two times Taylor's series of the remainder.
DEVICE Real exponential(Real x) {
  const Whole biased = truncate(x * 1.44269504f + 127.5f);
  const Real r = x - to_real(biased - 127) * 0.69314718f;
  const Real tail = 1 / 24.f + r * (1 / 120.f + r * (1 / 720.f));
  return (Real)(biased << 23) * (1 + r * (1 + r * (0.5f + r * (1 / 6.f + r * tail))));
}

// Items never write to the same place, so the result does not depend on the schedule.
template <class Arguments, void (*kernel)(const Arguments&, int64_t)>
void launch(const Context& context, const Arguments& arguments, int64_t items) {
  const int64_t batch = 1 + items / (32 * context.threads);
#pragma omp parallel for schedule(dynamic, batch) num_threads(context.threads) if (items > 1)
  for (int64_t item = 0; item < items; ++item) kernel(arguments, item);
}

inline const char* last_error() { return nullptr; }
