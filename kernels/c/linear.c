/* out = x @ weight.T + bias, from weights laid out as [outputs / PANEL, inputs, PANEL]. */
#include "product.h"

enum { CACHED_ROWS = 8 * ROWS }; /* of x, kept in cache while the weights go by */

void packed_linear(long threads, long rows, long inputs, long outputs, const float *x,
                   const char *weight, long type, const float *bias, float *out) {
#pragma omp parallel num_threads(threads)
    for (long row = 0; row < rows; row += CACHED_ROWS) {
#pragma omp for nowait schedule(static)
        for (long column = 0; column < outputs; column += PANEL) {
#define WITH(constant, bytes)                                                   \
    if (type == constant)                                                       \
        product(MIN(CACHED_ROWS, rows - row), inputs, x + row * inputs, inputs, \
                weight + column * inputs * bytes, PANEL, constant, bias + column, \
                out + row * outputs + column, outputs);
            WITH(FLOAT32, 4) WITH(FLOAT16, 2) WITH(BFLOAT16, 2)
        }
    }
}
