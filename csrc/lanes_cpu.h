// Lanes as the widest vector of the instruction set that this copy of the library is built for.
#pragma once

#if defined(__AVX2__)
#include <immintrin.h>
#endif

#define DEVICE static inline __attribute__((always_inline))
#define MEMBER inline __attribute__((always_inline))
#define UNROLL _Pragma("GCC unroll 16")
#define ROLLED _Pragma("GCC unroll 1")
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

// A long chain of dependent operations stalls a CPU, so a kernel takes this many vectors through one stage at a time.
constexpr int TILE = 8;

typedef float Real __attribute__((vector_size(4 * LANES)));
typedef int32_t Whole __attribute__((vector_size(4 * LANES)));
typedef Whole Mask;

DEVICE Real splat(float x) { return x - Real{}; }
DEVICE Real to_real(Whole x) { return __builtin_convertvector(x, Real); }
DEVICE Whole truncate(Real x) { return __builtin_convertvector(x, Whole); }
DEVICE bool first_lane() { return true; }
DEVICE void synchronise() {}
DEVICE void prefetch(const float* soon) { __builtin_prefetch(soon, 0, 2); }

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
#if defined(__AVX512F__)
  return _mm512_maskz_loadu_ps(count > 0 ? (1 << count) - 1 : 0, from);
#else
  Real tail{};
  for (int lane = 0; lane < count; ++lane) tail[lane] = from[lane];
  return tail;
#endif
}

DEVICE void store(float* to, Real x, int64_t count = LANES) {
  if (__builtin_expect(count >= LANES, 1)) {
    memcpy(to, &x, sizeof x);
    return;
  }
#if defined(__AVX512F__)
  _mm512_mask_storeu_ps(to, count > 0 ? (1 << count) - 1 : 0, x);
#else
  for (int lane = 0; lane < count; ++lane) to[lane] = x[lane];
#endif
}

DEVICE Whole load(const int32_t* from) {
  Whole x;
  memcpy(&x, from, sizeof x);
  return x;
}

DEVICE void store(int32_t* to, Whole x) { memcpy(to, &x, sizeof x); }

// Pixels `first` onwards, in row-major order, of a patch 16 wide.
DEVICE Real load_patch(const uint8_t* corner, int stride, int first) {
  const uint8_t* from = corner + (first >> 4) * stride + (first & 15);
#if defined(__AVX512F__)
  return to_real((Whole)_mm512_cvtepu8_epi32(_mm_loadu_si128((const __m128i*)from)));
#elif defined(__AVX2__)
  return to_real((Whole)_mm256_cvtepu8_epi32(_mm_loadl_epi64((const __m128i*)from)));
#else
  // Each lane keeps its own byte of one word. The last one's top bit is flipped, as it would be read as a sign.
  const int32_t word = from[0] | from[1] << 8 | from[2] << 16 | uint32_t(from[3]) << 24;
  const Whole bytes = (word & Whole{0xff, 0xff00, 0xff0000, ~0xffffff}) ^ Whole{0, 0, 0, INT32_MIN};
  return to_real(bytes) * Real{1, 0x1p-8f, 0x1p-16f, 0x1p-24f} + Real{0, 0, 0, 128};
#endif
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

DEVICE unsigned bits(Mask mask) {
#if defined(__AVX512F__)
  return _mm512_movepi32_mask((__m512i)mask);
#elif defined(__AVX2__)
  return _mm256_movemask_ps((__m256)mask);
#else
  return (mask[0] & 1) | (mask[1] & 2) | (mask[2] & 4) | (mask[3] & 8);
#endif
}

DEVICE bool some(Mask mask) { return bits(mask); }

// An item may also be a pack of small tasks. Their scalars then lie side by side in a `Real`, and the lanes join
// forces on each task in turn. On a GPU a pack is one task, and every lane holds the same value.
constexpr int PACK = LANES;
DEVICE Whole pack_index() { return lane_index(); }
DEVICE void store_pack(float* to, Real x, int64_t count) { store(to, x, count); }
#define FOR_PACK(task, mask) \
  for (unsigned rest = bits(mask), task; rest && (task = __builtin_ctz(rest), true); rest &= rest - 1)

// A pack's values, to be read and written one by one.
struct Unpacked {
  alignas(64) float of[PACK];
  MEMBER Unpacked(Real x = Real{}) { store(of, x); }
  MEMBER Real packed() const { return load(of); }
};

// Each task's entry of a row of `count`. The indices must not fall from one task to the next.
DEVICE Real pick(const float* row, int count, Whole index) {
#if defined(__AVX512F__)
  if (const int first = index[0]; index[LANES - 1] - first < 2 * LANES) {
    const Real low = load(row + first, count - first), high = load(row + first + LANES, count - first - LANES);
    return _mm512_permutex2var_ps(low, (__m512i)(index - first), high);
  }
  return _mm512_i32gather_ps((__m512i)index, row, 4);
#else
  Real x;
  UNROLL for (int lane = 0; lane < LANES; ++lane) x[lane] = row[index[lane]];
  return x;
#endif
}

DEVICE Real square_root(Real x) {
#if defined(__AVX512F__)
  return _mm512_sqrt_ps(x);
#elif defined(__AVX2__)
  return _mm256_sqrt_ps(x);
#else
  return Real{sqrtf(x[0]), sqrtf(x[1]), sqrtf(x[2]), sqrtf(x[3])};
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
// Up to `few` of them are done sooner than another thread is woken.
template <class Arguments, void (*kernel)(const Arguments&, int64_t)>
void launch(const Context& context, const Arguments& arguments, int64_t items, int64_t few = 1) {
  const int64_t batch = 1 + items / (32 * context.threads);
#pragma omp parallel for schedule(dynamic, batch) num_threads(context.threads) if (items > few)
  for (int64_t item = 0; item < items; ++item) kernel(arguments, item);
}

inline const char* last_error() { return nullptr; }
