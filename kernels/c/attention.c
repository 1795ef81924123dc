/* One decoding step's attention, as `decode_attention` in attention.py describes it. */
#include <math.h>
#include <string.h>

#include "product.h"

INLINE float total(vec x) { return ((x[0] + x[4]) + (x[2] + x[6])) + ((x[1] + x[5]) + (x[3] + x[7])); }

/* exp(x) for x <= 0, as 2^n exp(r) with |r| <= ln(2) / 2, to float32's precision. */
INLINE vec exponential(vec x) {
    vec zero = {0}, shifted = x * 1.44269504f + 0x1.8p23f, n = shifted - 0x1.8p23f;
    vec r = x - n * 0.693359375f + n * 2.12194440e-4f, series = zero + 1;
    for (int term = 7; term; term--) series = 1 + series * r * (1.0f / term);
    return choose(x < -60, zero, series * (vec)(((bits)shifted + 127) << 23));
}

/* One query over the `length` columns from `start` of a ring of `columns`. */
INLINE void attend(long dim, const float *query, const float *keys, const float *values, long start,
                   long length, long columns, float *out) {
    float shares[length + LANES], top = -INFINITY, scale = 1 / sqrtf(dim);
    for (long i = 0, at = start; i < length; i++, at = at + 1 < columns ? at + 1 : 0) {
        vec sum = {0};
        for (long d = 0; d < dim; d += LANES) sum += AT(query + d) * AT(keys + at * dim + d);
        for (long d = 0; d < dim; d += PANEL) __builtin_prefetch(values + at * dim + d, 0, 2);
        shares[i] = total(sum) * scale;
        top = shares[i] > top ? shares[i] : top;
    }
    vec mass = {0}, sums[dim / LANES];
    for (long i = length; i < length + LANES; i++) shares[i] = -INFINITY;
    for (long i = 0; i < length; i += LANES) mass += AT(shares + i) = exponential(AT(shares + i) - top);
    memset(sums, 0, sizeof sums);
    for (long i = 0, at = start; i < length; i++, at = at + 1 < columns ? at + 1 : 0)
        for (long d = 0; d < dim; d += LANES) sums[d / LANES] += shares[i] * AT(values + at * dim + d);
    for (long d = 0; d < dim; d += LANES) AT(out + d) = sums[d / LANES] / total(mass);
}

void decode_attention(long threads, long batch, long heads, long kv_heads, long cells, long dim,
                      const float *q, long q_stride, const float *k, long k_stride, const float *v,
                      long v_stride, float *cache, const int64_t (*rows)[3], const int64_t *column,
                      float *out) {
    long group = heads / kv_heads, plane = kv_heads * cells * dim;
#pragma omp parallel for collapse(2) schedule(static, 1) num_threads(threads)
    for (long entry = 0; entry < batch; entry++)
        for (long kv = 0; kv < kv_heads; kv++) {
            long columns = rows[entry][1], start = rows[entry][2], last = *column % columns;
            float *keys = cache + (kv * cells + rows[entry][0]) * dim, *values = keys + plane;
            const float *value = v + entry * v_stride + kv * dim;
            memcpy(keys + last * dim, k + entry * k_stride + kv * dim, dim * sizeof(float));
            memcpy(values + last * dim, value, dim * sizeof(float));
            long length = (last - start + columns) % columns + 1;
            for (long head = kv * group; head < (kv + 1) * group; head++) {
                const float *query = q + entry * q_stride + head * dim;
                float *result = out + (entry * heads + head) * dim;
                /* Fillers overwrite each other in the scratch ring, so it is not read back. */
                if (length == 1) memcpy(result, value, dim * sizeof(float));
                else if (dim == 32) attend(32, query, keys, values, start, length, columns, result);
                else if (dim == 64) attend(64, query, keys, values, start, length, columns, result);
                else attend(dim, query, keys, values, start, length, columns, result);
            }
        }
}
