/* The matrix product that the CPU kernels are built on, in portable vector extensions. */
#pragma once
#include <stdint.h>
#if defined __F16C__ || defined __AVX2__
#include <immintrin.h>
#endif

#define INLINE static inline __attribute__((always_inline))
#define MIN(a, b) ((a) < (b) ? (a) : (b))
#define AT(pointer) (*(vec *)(pointer))

#ifndef LANES /* a file of float32 work may ask for 16 */
#define LANES 8
#endif
enum { PANEL = 16, ROWS = 6 }; /* two vectors of sums for each row fill AVX2's registers */
typedef float vec __attribute__((vector_size(4 * LANES), aligned(4)));
typedef int32_t bits __attribute__((vector_size(4 * LANES)));

INLINE vec choose(bits condition, vec yes, vec no) {
    return (vec)(((bits)yes & condition) | ((bits)no & ~condition));
}

enum { FLOAT32, FLOAT16, BFLOAT16 };

INLINE vec load(const void *base, long index, int type) {
    typedef uint16_t narrow __attribute__((vector_size(2 * LANES), aligned(2)));
    if (type == FLOAT32) return AT((const float *)base + index);
    const narrow *stored = (const void *)((const uint16_t *)base + index);
#if defined __AVX2__ && LANES == 8
    if (type == BFLOAT16) return (vec)((bits)_mm256_cvtepu16_epi32((__m128i)*stored) << 16);
#endif
    if (type == BFLOAT16) return (vec)(__builtin_convertvector(*stored, bits) << 16);
#if defined __F16C__ && LANES == 8
    return _mm256_cvtph_ps((__m128i)*stored);
#else
    vec wide;
    for (int lane = 0; lane < LANES; lane++) wide[lane] = ((const _Float16 *)base)[index + lane];
    return wide;
#endif
}

INLINE void block(int rows, int vectors, long depth, const float *a, long a_stride, const void *b,
                  long b_stride, long gap, int type, const float *bias, float *out,
                  long out_stride) {
    vec sums[ROWS][2], zero = {0};
    for (int row = 0; row < rows; row++)
        for (int v = 0; v < vectors; v++) sums[row][v] = bias ? AT(bias + v * LANES) : zero;
    for (long k = 0; k < depth; k++) {
        for (int v = 0; b_stride == PANEL && v < vectors; v += PANEL / LANES)
            __builtin_prefetch((const char *)b + (k * PANEL + v * gap) * (type ? 2 : 4) + 2048);
        vec line[2];
        for (int v = 0; v < vectors; v++) line[v] = load(b, k * b_stride + v * gap, type);
        for (int row = 0; row < rows; row++)
            for (int v = 0; v < vectors; v++) sums[row][v] += a[row * a_stride + k] * line[v];
    }
    for (int row = 0; row < rows; row++)
        for (int v = 0; v < vectors; v++) AT(out + row * out_stride + v * LANES) = sums[row][v];
}

/* out[rows, vectors * LANES] = a[rows, depth] @ b[depth, vectors * LANES] + bias, for one vector or
   two. `b` is of `type`, and its second vector is `gap` elements after its first.
   A row's result does not depend on the other rows, or on how many there are. */
INLINE void strip(long rows, int vectors, long depth, const float *a, long a_stride, const void *b,
                  long b_stride, long gap, int type, const float *bias, float *out,
                  long out_stride) {
    for (; rows > 0; rows -= ROWS, a += ROWS * a_stride, out += ROWS * out_stride) {
        switch (MIN(rows, ROWS)) { /* a constant count keeps the sums in registers */
#define CASE(n)                                                                              \
    case n:                                                                                  \
        block(n, vectors, depth, a, a_stride, b, b_stride, gap, type, bias, out, out_stride); \
        break;
            CASE(1) CASE(2) CASE(3) CASE(4) CASE(5) CASE(6)
        }
    }
}

/* The same for one panel of columns. */
INLINE void product(long rows, long depth, const float *a, long a_stride, const void *b,
                    long b_stride, int type, const float *bias, float *out, long out_stride) {
    strip(rows, PANEL / LANES, depth, a, a_stride, b, b_stride, LANES, type, bias, out, out_stride);
}
