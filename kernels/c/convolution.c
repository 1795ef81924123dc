/* The ops of packed_conv.py. The convolution works in tiles, as convolution.py describes it. */
#include <omp.h>
#include <string.h>

#ifdef __AVX512F__
#define LANES 16
#endif
#include "product.h"

#define MAX(a, b) ((a) > (b) ? (a) : (b))

typedef struct {
    long snaked; /* how many channels have an alpha */
    const float *snake;
    float slope;
} Activation;

typedef struct { long first, end, place, length, read, write; } Chunk;

/* An input whose positions before each chunk, as many as its `history`, are in tails or zeros. */
typedef struct {
    long width, history;
    const float *values;
    long stride;
    float *tails;
    long tails_stride;
} Signal;

typedef struct {
    Signal x, residual;
    long positions, rate, outputs, taps, dilation, up, lag, chunk_count, bias_stride;
    long size, points, block, together; /* a tile's positions and products; tiles at once */
    const Chunk *chunks;
    const float *forward, *weight, *inverse, *bias; /* no transforms for a direct convolution */
    float *activated, *raw, *scratch;
    Activation activation;
} Job;

/* The square has a period of pi, which is taken off in three parts so that little is rounded. */
INLINE vec sine_squared(vec x) {
    vec one = (vec){0} + 1, turns = (x * 0.318309886f + 0x1.8p23f) - 0x1.8p23f;
    x = x - turns * 3.140625f - turns * 9.67502593994140625e-4f - turns * 1.509957990978376e-7f;
    vec square = x * x, series = square * (1.f / 6227020800) - 1.f / 39916800;
    series = ((series * square + 1.f / 362880) * square - 1.f / 5040) * square + 1.f / 120;
    vec sine = (series * square - 1.f / 6) * square * x + x;
    return choose(sine * sine > one, one, sine * sine);
}

/* An activation, for each column of a row that holds one or more positions. */
typedef struct { float slope, *alphas, *gains; char *snaked; /* for each vector */ } Columns;

static void spread(Columns to, const Activation *from, long columns, long channels) {
    memset(to.snaked, 0, columns / LANES);
    for (long first = 0; from->snaked && first < columns; first += channels)
        for (long c = 0; c < channels; c++) {
            float alpha = c < from->snaked ? from->snake[c] : 0;
            to.alphas[first + c] = alpha;
            to.gains[first + c] = c < from->snaked ? 1 / (alpha + 1e-9f) : 0;
            to.snaked[(first + c) / LANES] |= c < from->snaked;
        }
}

INLINE vec activated(Columns by, long c, vec x) {
    vec leaky = choose(x > 0, x, x * by.slope);
    if (!by.snaked[c / LANES]) return leaky;
    vec gain = AT(by.gains + c);
    return choose(gain != 0, x + sine_squared(x * AT(by.alphas + c)) * gain, leaky);
}

void activate(long threads, long rows, long width, const float *x, long stride,
              const Activation *activation, float *out) {
    float alphas[width], gains[width];
    char snaked[width / LANES];
    Columns columns = {activation->slope, alphas, gains, snaked};
    spread(columns, activation, width, width);
#pragma omp parallel for num_threads(threads) if (rows * width > 1 << 15)
    for (long row = 0; row < rows; row++)
        for (long c = 0; c < width; c += LANES)
            AT(out + row * width + c) = activated(columns, c, AT(x + row * stride + c));
}

enum { STRIP = 2 * LANES }; /* the most columns that a product makes at once */

/* `strip`, for the first of so many columns. The panels of `b` are `panel_stride` apart. */
INLINE void multiply(long rows, long columns, long depth, const float *a, long a_stride,
                     const float *b, long b_stride, long panel_stride, float *out, long stride) {
    long gap = STRIP > PANEL ? panel_stride : LANES;
    if (STRIP > PANEL && columns < STRIP)
        strip(rows, 1, depth, a, a_stride, b, b_stride, gap, FLOAT32, 0, out, stride);
    else
        strip(rows, 2, depth, a, a_stride, b, b_stride, gap, FLOAT32, 0, out, stride);
}

/* Position `t` of a chunk, which may lie in its history. Null stands for zeros. */
INLINE const float *position(const Job *j, const Signal *s, const Chunk *chunk, long t) {
    if (t >= 0) return s->values + (chunk->first * j->rate + t) * s->stride;
    return s->tails ? s->tails + chunk->read * s->tails_stride + (s->history + t) * s->width : 0;
}

static long length(const Job *j, const Chunk *chunk) {
    return (chunk->end - chunk->first) * j->rate;
}

static void save_tail(const Job *j, const Signal *s, const Chunk *chunk) {
    for (long i = 0; s->tails && i < s->history; i++)
        memmove(s->tails + chunk->write * s->tails_stride + i * s->width,
                position(j, s, chunk, length(j, chunk) - s->history + i), sizeof(float) * s->width);
}

typedef struct { long low, high; } Range;

/* The outputs of a chunk that lie within its signal, counted after the split into `up`. */
static Range wanted(const Job *j, const Chunk *chunk) {
    long rate = j->rate * j->up, start = j->lag - chunk->place * rate;
    long all = length(j, chunk) * j->up, low = MIN(MAX(start, 0), all);
    return (Range){low, MAX(low, MIN(start + chunk->length * rate, all))};
}

/* The positions that make those outputs. */
static Range computed(const Job *j, const Chunk *chunk) {
    Range r = wanted(j, chunk);
    return r.low == r.high ? (Range){0, 0} : (Range){r.low / j->up, (r.high + j->up - 1) / j->up};
}

static void clear(const Job *j, long low, long high) {
    long width = j->outputs / j->up;
    memset(j->activated + low * width, 0, sizeof(float) * (high - low) * width);
    if (j->raw) memset(j->raw + low * width, 0, sizeof(float) * (high - low) * width);
}

/* A dilated convolution is `dilation` plain ones, interleaved. Tiles never cross chunks. */
typedef struct { const Chunk *chunk; long first, end; /* of what the chunk computes */ } Tile;

static long kept(const Job *j) { return j->size - j->taps + 1; }

static long count_tiles(const Job *j, Range r) {
    long span = kept(j) * j->dilation, size = r.high - r.low;
    return size / span * j->dilation + MIN(size % span, j->dilation);
}

/* Tiles `first` to `first + count` of the call. `starts` has each chunk's first tile. */
static void locate(const Job *j, const long *starts, long first, long count, Tile *tiles) {
    for (long n = 0, i = 0; i < count; n++) {
        if (starts[n + 1] <= first + i) continue;
        Range r = computed(j, j->chunks + n);
        for (; i < count && first + i < starts[n + 1]; i++) {
            long place = first + i - starts[n], phase = place % j->dilation;
            tiles[i] = (Tile){j->chunks + n, r.low + (place - phase) * kept(j) + phase, r.high};
        }
    }
}

static void transform(const Job *j, Tile tile, float *spectrum, long stride) {
    const Signal *x = &j->x;
    long first = tile.first - x->history, width = x->width;
    /* What no wanted output reads is left out, as a transform would mix it into all of them. */
    long end = MIN(length(j, tile.chunk), tile.end - x->history + (j->taps - 1) * j->dilation);
    const float *rows[j->size];
    vec zero = {0};
    for (long i = 0, t = first; i < j->size; i++, t += j->dilation)
        rows[i] = t < end ? position(j, x, tile.chunk, t) : 0;
    if (!j->forward) {
        for (long i = 0; i < j->size; i++)
            for (long c = 0; c < width; c += LANES)
                AT(spectrum + i * width + c) = rows[i] ? AT(rows[i] + c) : zero;
        return;
    }
    float window[j->size][STRIP] __attribute__((aligned(64)));
    for (long c = 0; c < width; c += STRIP) {
        for (long i = 0; i < j->size; i++)
            for (long lane = 0; lane < STRIP; lane += LANES)
                AT(window[i] + lane) = rows[i] && c + lane < width ? AT(rows[i] + c + lane) : zero;
        multiply(j->points, width - c, j->size, j->forward, j->size, *window, STRIP, PANEL,
                 spectrum + c, stride);
    }
}

static void restore(const Job *j, Columns columns, Tile tile, const float *spectrum, long stride) {
    long outputs = j->outputs, step = j->dilation * outputs;
    long count = MIN(kept(j), (tile.end - tile.first + j->dilation - 1) / j->dilation);
    long origin = (tile.chunk->first * j->rate + tile.first) * outputs;
    const float *bias = j->bias + (tile.chunk - j->chunks) * j->bias_stride;
    float *out = j->activated + origin, *raw = j->raw ? j->raw + origin : 0;
    for (long c = 0; j->inverse && c < outputs; c += STRIP)
        multiply(count, outputs - c, j->points, j->inverse, j->points, spectrum + c, stride, PANEL,
                 out + c, step);
    const float *sums = j->inverse ? out : spectrum;
    for (long i = 0, t = tile.first - j->residual.history; i < count; i++, t += j->dilation) {
        const float *residual = j->residual.values ? position(j, &j->residual, tile.chunk, t) : 0;
        for (long c = 0; c < outputs; c += LANES) {
            vec y = AT(sums + i * step + c) + AT(bias + c);
            if (residual) y += AT(residual + c);
            if (raw) AT(raw + i * step + c) = y;
            AT(out + i * step + c) = activated(columns, c, y);
        }
    }
}

/* Each thread takes its own blocks of tiles. If the weights are too large to stay in cache, the
   threads go through each block `together` instead, and so read the weights once between them. */
void convolve(long threads, const Job *j) {
    long starts[j->chunk_count + 1], outputs = j->outputs;
    starts[0] = 0;
    for (long n = 0; n < j->chunk_count; n++)
        starts[n + 1] = starts[n] + count_tiles(j, computed(j, j->chunks + n));
    float alphas[outputs], gains[outputs];
    char snaked[outputs / LANES];
    Columns columns = {j->activation.slope, alphas, gains, snaked};
    spread(columns, &j->activation, outputs, outputs / j->up);

    long total = starts[j->chunk_count], strips = (outputs + STRIP - 1) / STRIP;
    long units = j->points * strips;
    long depth = j->forward ? j->x.width : j->taps * j->x.width;
    /* The extra cache lines keep a block's tiles, and a tile's points, out of one cache set. */
    long row = depth + PANEL;
    long in_stride = j->block * row + PANEL, out_stride = j->block * outputs + PANEL;
#pragma omp parallel num_threads(threads)
    {
        long me = omp_get_thread_num(), all = omp_get_num_threads();
        long team = j->together ? 0 : me, teams = j->together ? 1 : all;
        long part = j->together ? me : 0, parts = j->together ? all : 1;
        float *before = j->scratch + team * j->points * (in_stride + out_stride);
        float *after = before + j->points * in_stride;
        Tile tiles[j->block];
        long first = total * team / teams, end = total * (team + 1) / teams;
        while (first < end) {
            long count = MIN(j->block, end - first);
            long low = count * part / parts, high = count * (part + 1) / parts;
            locate(j, starts, first, count, tiles);
            for (long i = low; i < high; i++) transform(j, tiles[i], before + i * row, in_stride);
            if (j->together) { _Pragma("omp barrier") }
            for (long unit = units * part / parts; unit < units * (part + 1) / parts; unit++) {
                long point = unit / strips, c = unit % strips * STRIP;
                multiply(count, outputs - c, depth, before + point * in_stride, row,
                         j->weight + (point * outputs + c) * depth, PANEL, PANEL * depth,
                         after + point * out_stride + c, outputs);
            }
            if (j->together) { _Pragma("omp barrier") }
            for (long i = low; i < high; i++)
                restore(j, columns, tiles[i], after + i * outputs, out_stride);
            first += count;
        }
    }

    long rate = j->rate * j->up;
    for (const Chunk *chunk = j->chunks; chunk < j->chunks + j->chunk_count; chunk++) {
        Range r = wanted(j, chunk);
        clear(j, chunk->first * rate, chunk->first * rate + r.low);
        clear(j, chunk->first * rate + r.high, chunk->end * rate);
        save_tail(j, &j->x, chunk);
        save_tail(j, &j->residual, chunk);
    }
    clear(j, j->chunks[j->chunk_count - 1].end * rate, j->positions * j->up);
}
