// A transformer's products in 8-bit integers, for x86 processors. Elsewhere torch's floats do the work.
//
// Tokens lie along the lanes, in tiles of shape (channels, TILE), so nothing is ever summed across a register.
// Each token has its own step. Its channels are first mixed by a Hadamard matrix, which spreads the few huge
// channels of a ViT over the others; without that they set the step, and the error is several times as large.
#pragma once

#if defined(__AVX2__) && !defined(__CUDACC__)

#include <cpuid.h>

#include "lanes.h"

namespace network {

constexpr int TILE = 32;  // tokens
constexpr int HEAD = 64;  // channels of an attention head, and of a group that is mixed
constexpr int ROWS = LANES / 2, PAIR = 2 * LANES;  // the sums that fit in registers: ROWS outputs of PAIR tokens
constexpr int OUTPUTS = 128;                       // of one item

typedef int8_t Bytes __attribute__((vector_size(LANES)));

// Whether one instruction multiplies and adds four bytes (VNNI).
static bool has_fused() {
#if !__has_include(<avxvnniintrin.h>)
  if (LANES == 8) return false;  // the assembler is too old for it
#endif
  unsigned a = 0, b = 0, c = 0, d = 0;
  __get_cpuid_count(7, LANES == 8, &a, &b, &c, &d);
  return LANES == 8 ? a >> 4 & 1 : c >> 11 & 1;
}

// It takes one side unsigned, so a token's bytes are shifted by ZERO, and the sums corrected.
// Without it, a pair of products must fit in 16 bits, so the unsigned side is at most 127.
template <bool fused>
constexpr int ZERO = fused ? 128 : 0;
template <bool fused>
constexpr int LARGEST = fused ? 255 : 127;

// Adds to each lane the four products of its unsigned bytes in `a` and its signed bytes in `b`.
// In assembly, because the compiler must not use these instructions anywhere else.
template <bool fused>
DEVICE Whole add_products(Whole total, Whole a, Whole b) {
#if defined(__AVX512F__)
  if constexpr (fused) {
    asm("vpdpbusd %2, %1, %0" : "+v"(total) : "v"(a), "v"(b));
    return total;
  }
  return total + (Whole)_mm512_madd_epi16(_mm512_maddubs_epi16((__m512i)a, (__m512i)b), _mm512_set1_epi16(1));
#else
#if __has_include(<avxvnniintrin.h>)
  if constexpr (fused) {
    asm("%{vex%} vpdpbusd %2, %1, %0" : "+x"(total) : "x"(a), "x"(b));
    return total;
  }
#endif
  return total + (Whole)_mm256_madd_epi16(_mm256_maddubs_epi16((__m256i)a, (__m256i)b), _mm256_set1_epi16(1));
#endif
}

// The same where `a` is a token's bytes. If those are signed, their signs move over to `b`.
template <bool fused>
DEVICE Whole add_token_products(Whole total, Whole a, Whole b) {
  if constexpr (fused) return add_products<true>(total, a, b);
#if defined(__AVX512F__)
  const __m512i turned = _mm512_mask_sub_epi8((__m512i)b, _mm512_movepi8_mask((__m512i)a), __m512i{}, (__m512i)b);
  return add_products<false>(total, (Whole)_mm512_abs_epi8((__m512i)a), (Whole)turned);
#else
  const __m256i turned = _mm256_sign_epi8((__m256i)b, (__m256i)a);
  return add_products<false>(total, (Whole)_mm256_abs_epi8((__m256i)a), (Whole)turned);
#endif
}

DEVICE Whole load_words(const int32_t* from) {
  Whole x;
  memcpy(&x, from, sizeof x);
  return x;
}

DEVICE void store_words(int32_t* to, Whole x) { memcpy(to, &x, sizeof x); }

// The products of PAIR tokens (words, TILE) with ROWS rows of signed bytes. A word is four consecutive bytes.
// Rows that are `streamed` come from main memory, so the next ROWS are asked for meanwhile.
template <Whole (*add)(Whole, Whole, Whole), bool streamed = false>
DEVICE void multiply(const int32_t* tokens, const int32_t* rows, int64_t row_stride, int64_t word_stride,
                     int64_t words, Whole (&sums)[ROWS][2]) {
  UNROLL for (int r = 0; r < ROWS; ++r) sums[r][0] = sums[r][1] = Whole{};
  for (int64_t w = 0; w < words; ++w) {
    const Whole first = load_words(tokens + w * TILE), second = load_words(tokens + w * TILE + LANES);
    if (streamed) __builtin_prefetch(rows + ROWS * (row_stride + w), 0, 2);
    UNROLL for (int r = 0; r < ROWS; ++r) {
      const Whole word = rows[r * row_stride + w * word_stride] + Whole{};
      sums[r][0] = add(sums[r][0], first, word);
      sums[r][1] = add(sums[r][1], second, word);
    }
  }
}

// Multiplies HEAD channels by Sylvester's Hadamard matrix, and returns their largest magnitude.
DEVICE Real mix(Real* x) {
  Real largest = splat(1e-12f);
  UNROLL for (int stride = 1; stride < HEAD; stride *= 8) {
    for (int group = 0; group < 8; ++group) {
      Real y[8], *own = x + group * 8 / stride;
      UNROLL for (int k = 0; k < 8; ++k) y[k] = own[k * stride];
      UNROLL for (int bit = 1; bit < 8; bit *= 2) {
        UNROLL for (int k = 0; k < 8; ++k) {
          if (k & bit) continue;
          const Real low = y[k], high = y[k + bit];
          y[k] = low + high, y[k + bit] = low - high;
        }
      }
      UNROLL for (int k = 0; k < 8; ++k) {
        own[k * stride] = y[k];
        if (stride > 1) largest = at_least((Real)((Whole)y[k] & 0x7fffffff), largest);
      }
    }
  }
  return largest;
}

// Four values, scaled, shifted by `zero` and rounded, as the unsigned bytes of a word.
DEVICE Whole pack(const Real* x, Real scale, int zero) {
  Whole word{};
  UNROLL for (int k = 0; k < 4; ++k) word |= truncate(x[k] * scale + (zero + 0.5f)) << 8 * k;
  return word;
}

// The same for values within ±127: shifted for the fused instruction, and else signed.
template <bool fused>
DEVICE Whole pack_token(const Real* x, Real scale) {
  return pack(x, scale, 128) ^ int32_t(fused ? 0 : 0x80808080);
}

constexpr int MOST_INPUTS = 3072;

struct Dense {
  const float* input;      // (tiles, inputs, TILE)
  const float* gain;       // (inputs) of a layer norm that comes first, if `normalise`
  const int32_t* weights;  // (outputs, inputs / 4) signed bytes, mixed like the tokens
  const float* rows;       // (outputs, 3) each row's step, the sum of its bytes, and its bias
  int32_t* words;          // (tiles, inputs / 4, TILE) scratch
  float* steps;            // (tiles, TILE) scratch
  float* out;              // (tiles, outputs, TILE)
  int64_t tiles, inputs, outputs, normalise, gelu, add, fuse;
  double epsilon;
};

template <bool fused>
DEVICE void quantise(const Dense& a, int64_t item) {
  const int64_t tile = item / (TILE / LANES), lane = item % (TILE / LANES) * LANES;
  const float* input = a.input + tile * a.inputs * TILE + lane;
  Real x[MOST_INPUTS], mean = splat(0), scale = splat(1), largest = splat(0);
  if (a.normalise) {
    Real squares = splat(0);
    for (int64_t c = 0; c < a.inputs; ++c) {
      const Real value = load(input + c * TILE);
      mean += value, squares += value * value;
    }
    mean /= float(a.inputs);
    const Real variance = at_least(squares / float(a.inputs) - mean * mean, splat(0));
    scale = exponential(-0.5f * logarithm(variance + float(a.epsilon)));
  }
  for (int64_t group = 0; group < a.inputs; group += HEAD) {
    for (int64_t c = group; c < group + HEAD; ++c) {
      x[c] = a.normalise ? (load(input + c * TILE) - mean) * a.gain[c] : load(input + c * TILE);
    }
    largest = at_least(mix(x + group), largest);
  }
  const Real inverse = 127 / largest;
  int32_t* words = a.words + tile * a.inputs / 4 * TILE + lane;
  for (int64_t w = 0; w < a.inputs / 4; ++w) store_words(words + w * TILE, pack_token<fused>(x + 4 * w, inverse));
  store(a.steps + tile * TILE + lane, scale / inverse);
}

// The tanh form, which is within 0.0005 of the exact one.
DEVICE Real gelu(Real x) { return x / (1 + exponential(clamp(x * (-1.5957691f - 0.0713548f * x * x), -40, 40))); }

template <bool fused>
DEVICE void project(const Dense& a, int64_t item) {
  const int64_t tile = item % a.tiles, first = item / a.tiles * OUTPUTS, words = a.inputs / 4;
  for (int64_t row = first; row < first + OUTPUTS; row += ROWS) {
    for (int lane = 0; lane < TILE; lane += PAIR) {
      Whole sums[ROWS][2];
      const int32_t* tokens = a.words + tile * words * TILE + lane;
      multiply<add_token_products<fused>, true>(tokens, a.weights + row * words, words, 1, words, sums);
      UNROLL for (int n = 0; n < 2 * ROWS; ++n) {
        const int r = n / 2, at = lane + n % 2 * LANES;
        const float* own = a.rows + 3 * (row + r);
        float* out = a.out + (tile * a.outputs + row + r) * TILE + at;
        Real y = (to_real(sums[r][n % 2]) - ZERO<fused> * own[1]) * own[0] * load(a.steps + tile * TILE + at) + own[2];
        if (a.gelu) y = gelu(y);
        store(out, a.add ? load(out) + y : y);
      }
    }
  }
}

// One head of one tile, in bytes. All three are mixed, which leaves the products of queries and keys as they were.
struct Head {
  int32_t queries[HEAD / 4][TILE], keys[HEAD / 4][TILE], values[HEAD][TILE / 4];
  float query_steps[TILE], key_steps[TILE], value_steps[TILE], key_sums[TILE];
};
static_assert(sizeof(Head) == 4 * 52 * TILE, "quorum/native/network.py allocates these");

struct Attention {
  const float* input;  // (tiles, 3 * heads * HEAD, TILE) queries, keys and values
  const float* bias;   // (tiles, tiles * TILE, TILE) logits by tile of queries and key, if `biased`
  Head* bytes;         // (heads, tiles) scratch
  float* out;          // (tiles, heads * HEAD, TILE)
  int64_t tiles, heads, length, biased, fuse;  // each run of `length` tokens attends within itself
};

template <bool fused>
DEVICE void quantise_head(const Attention& a, int64_t item) {
  const int64_t head = item / a.tiles, tile = item % a.tiles;
  Head& own = a.bytes[item];
  for (int lane = 0; lane < TILE; lane += LANES) {
    Real x[HEAD];
    const auto read = [&](int part, float* steps) {
      const float* input = a.input + ((tile * 3 + part) * a.heads + head) * HEAD * TILE + lane;
      for (int c = 0; c < HEAD; ++c) x[c] = load(input + c * TILE);
      const Real inverse = 127 / mix(x);
      store(steps + lane, 1 / inverse);
      return inverse;
    };
    Real inverse = read(0, own.query_steps);
    for (int w = 0; w < HEAD / 4; ++w) store_words(own.queries[w] + lane, pack_token<fused>(x + 4 * w, inverse));
    inverse = read(1, own.key_steps);
    Whole total{};
    for (int w = 0; w < HEAD / 4; ++w) {
      const Whole word = pack_token<false>(x + 4 * w, inverse);
      store_words(own.keys[w] + lane, word);
      total = add_products<false>(total, 0x01010101 + Whole{}, word);
    }
    store(own.key_sums + lane, to_real(total * ZERO<fused>));
    inverse = read(2, own.value_steps);
    for (int c = 0; c < HEAD; ++c) {
      const Bytes bytes = __builtin_convertvector(truncate(x[c] * inverse + 128.5f) - 128, Bytes);
      memcpy(own.values[c] + lane / 4, &bytes, sizeof bytes);
    }
  }
}

DEVICE Real decay(Real x) { return exponential(at_least(x, splat(-40))); }

// Softmax, one tile of keys at a time. The weights of each tile have their own step: a sink can take nearly all
// of a query's attention, and one step for all would round the rest to nothing.
template <bool fused>
DEVICE void attend(const Attention& a, int64_t item) {
  constexpr float UNSEEN = -1e30f, LOGIT = 1.f / (8 * HEAD);  // 1 / √HEAD, and what mixing multiplies by
  const int64_t head = item / a.tiles, tile = item % a.tiles;
  const Head* tiles = a.bytes + head * a.tiles;
  for (int lane = 0; lane < TILE; lane += PAIR) {
    const int64_t first = tile * TILE + lane;
    const int64_t begin = first / a.length * a.length, end = ((first + PAIR - 1) / a.length + 1) * a.length;
    Real out[2][HEAD] = {}, peak[2], total[2] = {}, step[2], run[2];
    for (int v = 0; v < 2; ++v) {
      peak[v] = splat(UNSEEN), step[v] = LOGIT * load(tiles[tile].query_steps + lane + v * LANES);
      for (int n = 0; n < LANES; ++n) run[v][n] = (first + v * LANES + n) / a.length * a.length;
    }
    for (int64_t other = begin / TILE; other < a.tiles && other * TILE < end; ++other) {
      const Head& theirs = tiles[other];
      Whole sums[ROWS][2];
      Real logits[2][TILE], kept[2], unit[2];
      for (int key = 0; key < TILE; key += ROWS) {
        const int32_t* queries = &tiles[tile].queries[0][0] + lane;
        multiply<add_token_products<fused>>(queries, &theirs.keys[0][0] + key, 1, TILE, HEAD / 4, sums);
        UNROLL for (int n = 0; n < 2 * ROWS; ++n) {
          const int k = key + n / 2, v = n % 2;
          logits[v][k] = (to_real(sums[n / 2][v]) - theirs.key_sums[k]) * theirs.key_steps[k] * step[v];
        }
      }
      alignas(64) int32_t weights[TILE / 4 * TILE];
      for (int v = 0; v < 2; ++v) {
        Real* x = logits[v];
        if (a.biased) {
          const float* bias = a.bias + (tile * a.tiles + other) * TILE * TILE + lane + v * LANES;
          for (int k = 0; k < TILE; ++k) x[k] += load(bias + k * TILE);
        }
        if (end - begin > a.length || other * TILE < begin || (other + 1) * TILE > end) {
          for (int k = 0; k < TILE; ++k) {
            const Real place = float(other * TILE + k) - run[v];
            x[k] = (place >= 0) & (place < float(a.length)) ? x[k] : splat(UNSEEN);
          }
        }
        Real highest = peak[v], largest = splat(1e-30f);
        for (int k = 0; k < TILE; ++k) highest = at_least(x[k], highest);
        kept[v] = decay(peak[v] - highest), peak[v] = highest, total[v] *= kept[v];
        UNROLL for (int k = 0; k < TILE; ++k) {
          const Real weight = decay(x[k] - highest);
          total[v] += weight, x[k] = weight * theirs.value_steps[k], largest = at_least(x[k], largest);
        }
        unit[v] = largest / float(LARGEST<fused>);
        const Real inverse = 1 / unit[v];
        for (int w = 0; w < TILE / 4; ++w) store_words(weights + w * TILE + v * LANES, pack(x + 4 * w, inverse, 0));
      }
      for (int c = 0; c < HEAD; c += ROWS) {
        multiply<add_products<fused>>(weights, &theirs.values[0][0] + c * TILE / 4, TILE / 4, 1, TILE / 4, sums);
        UNROLL for (int n = 0; n < 2 * ROWS; ++n) {
          Real& y = out[n % 2][c + n / 2];
          y = y * kept[n % 2] + to_real(sums[n / 2][n % 2]) * unit[n % 2];
        }
      }
    }
    for (int v = 0; v < 2; ++v) {
      mix(out[v]);  // twice is HEAD times the identity
      const Real scale = 1 / (float(HEAD) * total[v]);
      float* to = a.out + (tile * a.heads + head) * HEAD * TILE + lane + v * LANES;
      for (int c = 0; c < HEAD; ++c) store(to + c * TILE, out[v][c] * scale);
    }
  }
}

template <bool fused>
void run(const Context& context, const Dense& a) {
  launch<Dense, quantise<fused>>(context, a, a.tiles * TILE / LANES);
  launch<Dense, project<fused>>(context, a, a.tiles * a.outputs / OUTPUTS);
}

template <bool fused>
void run(const Context& context, const Attention& a) {
  launch<Attention, quantise_head<fused>>(context, a, a.heads * a.tiles);
  launch<Attention, attend<fused>>(context, a, a.heads * a.tiles);
}

template <class Arguments>
const char* dispatch(const Context& context, const Arguments& a) {
  static const bool fused = has_fused();
  fused && a.fuse ? run<true>(context, a) : run<false>(context, a);
  return nullptr;
}

}  // namespace network

EXPORT quorum_dense(const Context* context, const network::Dense* a) { return network::dispatch(*context, *a); }
EXPORT quorum_attention(const Context* context, const network::Attention* a) { return network::dispatch(*context, *a); }

#endif
