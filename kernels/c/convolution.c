/* A convolution by overlapping tiles, as convolution.py describes it. */
#include <omp.h>

#include "product.h"

typedef struct {
    long batch, length, inputs, outputs, dilation;
    long size, points, kept; /* of a tile: positions in, products, and positions out */
    long x_stride, residual_stride, block, together;
    const float *x, *forward, *weight, *inverse, *bias, *residual;
    float *out, *scratch;
    float slope;
} Job;

/* A dilated convolution is `dilation` plain ones, interleaved. Tiles never cross batch rows. */
typedef struct { long row, first; } Tile;

static long results(const Job *j) { return j->length - (j->size - j->kept) * j->dilation; }

static long tiles_per_row(const Job *j) {
    long span = j->kept * j->dilation;
    return (results(j) + span - 1) / span * j->dilation;
}

static Tile locate(const Job *j, long index) {
    long place = index % tiles_per_row(j), phase = place % j->dilation;
    return (Tile){index / tiles_per_row(j), (place - phase) * j->kept + phase};
}

static void transform(const Job *j, Tile tile, float *spectrum, long stride) {
    float window[j->size][PANEL];
    for (long c = 0; c < j->inputs; c += PANEL) {
        for (long i = 0, t = tile.first; i < j->size; i++, t += j->dilation)
            for (long lane = 0; lane < PANEL; lane += LANES) {
                vec x = {0};
                if (t < j->length) x = AT(j->x + tile.row * j->x_stride + t * j->inputs + c + lane);
                AT(window[i] + lane) = choose(x > 0, x, x * j->slope);
            }
        product(j->points, j->size, j->forward, j->size, window, PANEL, FLOAT32, 0,
                spectrum + c, stride);
    }
}

static void restore(const Job *j, Tile tile, const float *spectrum, long stride) {
    long step = j->dilation * j->outputs, origin = tile.first * j->outputs;
    long count = MIN(j->kept, (results(j) - tile.first + j->dilation - 1) / j->dilation);
    float *out = j->out + tile.row * results(j) * j->outputs + origin;
    for (long c = 0; c < j->outputs; c += PANEL)
        product(count, j->points, j->inverse, j->points, spectrum + c, stride, FLOAT32,
                j->bias + c, out + c, step);
    for (long i = 0; j->residual && i < count; i++)
        for (long c = i * step; c < i * step + j->outputs; c += LANES)
            AT(out + c) += AT(j->residual + tile.row * j->residual_stride + origin + c);
}

/* Each thread takes its own blocks of tiles. If the weights are too large to stay in cache, the
   threads go through each block `together` instead, and so read the weights once between them. */
void convolve(long threads, const Job *j) {
    long tiles = j->batch * tiles_per_row(j);
    /* The extra cache line keeps a tile's points from all falling in one cache set. */
    long in_stride = j->block * j->inputs + PANEL, out_stride = j->block * j->outputs + PANEL;
#pragma omp parallel num_threads(threads)
    {
        long me = omp_get_thread_num(), all = omp_get_num_threads();
        long team = j->together ? 0 : me, teams = j->together ? 1 : all;
        long part = j->together ? me : 0, parts = j->together ? all : 1;
        float *before = j->scratch + team * j->points * (in_stride + out_stride);
        float *after = before + j->points * in_stride;
        long end = tiles * (team + 1) / teams;
        for (long first = tiles * team / teams; first < end; first += j->block) {
            long count = MIN(j->block, end - first);
            long low = count * part / parts, high = count * (part + 1) / parts;
            for (long i = low; i < high; i++)
                transform(j, locate(j, first + i), before + i * j->inputs, in_stride);
            if (j->together) { _Pragma("omp barrier") }
            for (long p = j->points * part / parts; p < j->points * (part + 1) / parts; p++)
                for (long c = 0; c < j->outputs; c += PANEL)
                    product(count, j->inputs, before + p * in_stride, j->inputs,
                            j->weight + (p * j->outputs + c) * j->inputs, PANEL, FLOAT32, 0,
                            after + p * out_stride + c, j->outputs);
            if (j->together) { _Pragma("omp barrier") }
            for (long i = low; i < high; i++)
                restore(j, locate(j, first + i), after + i * j->outputs, out_stride);
        }
    }
}
