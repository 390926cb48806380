/* A tile of rows, which passes through all of a network's layers while it is in the L1 cache.

   Rows lie along the vectors, so all that is done to one row is done to a whole tile by a plain
   loop. The including file defines LANES, and how many vector REGISTERS there are. */

#ifdef __AVX2__
#include <immintrin.h>
#endif
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "records.h"

enum { TILE = 2 * LANES, MOST_ALLOCATIONS = 32 };
#define EACH_ROW for (int r = 0; r < TILE; r++)

typedef float Vector __attribute__((vector_size(4 * LANES), may_alias));
typedef float Quad __attribute__((vector_size(16), may_alias));
typedef int32_t Indices __attribute__((vector_size(4 * LANES)));
typedef float Column[TILE]; /* One value of every row. */
typedef double Precise[TILE];
typedef float Weights[BLOCK]; /* Of one input, for a block of outputs. */

typedef struct Box Box;

typedef struct {
  const Program *program;
  const Request *request;
  int observed, window_size, row_size;
  Column *x;                /* [W + M]: the window, and then the command. */
  Column *wanted;            /* [M] */
  Column *features, *change, *scratch[2];
  Precise *results;         /* Of the formula's instructions. */
  Box *tree;                /* Of the obstacles that stand. */
  int now;                  /* Ticks since the measured state. */
  int progress[TILE];       /* Along the path, at the start of the planned step. */
  Column costs, nearness;   /* At the last tick. */
  Precise violations, severities; /* Summed. */
  Precise overlap;          /* At the last tick; infinite if that is unknown. */
  void *allocations[MOST_ALLOCATIONS];
  int allocated, out_of_memory;
} Tile;

static void *allocate(Tile *t, size_t count, size_t size) {
  void *memory = aligned_alloc(64, (count * size / 64 + 1) * 64);
  t->out_of_memory |= !memory;
  return t->allocations[t->allocated++] = memory;
}

/* Free all that was allocated, and return whether there was enough. */
static int release(Tile *t) {
  while (t->allocated) free(t->allocations[--t->allocated]);
  return !t->out_of_memory;
}

/* Unlike fminf and fmaxf, these are one instruction each. A NaN in `a` stays. */
static inline float at_least(float a, float b) { return b > a ? b : a; }
static inline float at_most(float a, float b) { return b < a ? b : a; }
static inline float clamp(float a, float low, float high) { return at_most(at_least(a, low), high); }
static inline int smaller(int a, int b) { return a < b ? a : b; }

/* The same for vectors, and whether any bit is set. Compilers find no single instruction for these. */
#if LANES == 16 && defined __AVX512F__
#define highest(a, b) _mm512_max_ps(b, a)
#define lowest(a, b) _mm512_min_ps(b, a)
#define any(bits) (_mm512_test_epi32_mask((__m512i)(bits), (__m512i)(bits)) != 0)
#elif LANES == 8 && defined __AVX2__
#define highest(a, b) _mm256_max_ps(b, a)
#define lowest(a, b) _mm256_min_ps(b, a)
#define any(bits) !_mm256_testz_si256((__m256i)(bits), (__m256i)(bits))
#else
static inline Vector chosen(Indices mask, Vector a, Vector b) { return (Vector)((mask & (Indices)a) | (~mask & (Indices)b)); }
static inline Vector highest(Vector a, Vector b) { return chosen(b > a, b, a); }
static inline Vector lowest(Vector a, Vector b) { return chosen(b < a, b, a); }
static inline int any(Indices bits) {
  for (int i = 1; i < LANES; i++) bits[0] |= bits[i];
  return bits[0] != 0;
}
#endif

/* expf to 2e-7, in a form that vectorises. */
static inline float exponential(float x) {
  float twos = clamp(x, -80, 80) * 1.44269504f;
  int whole = (int)(twos + 128.5f) - 128;
  float f = (twos - whole) * 0.693147181f;
  union { int32_t bits; float value; } power = {(whole + 127) << 23};
  return power.value * (1 + f * (1 + f * (1 / 2.f + f * (1 / 6.f + f * (1 / 24.f + f * (1 / 120.f + f * (1 / 720.f)))))));
}

#ifndef MULTIPLY_ADD
#define MULTIPLY_ADD(sums, inputs, weight) ((sums) + (inputs) * (weight))
#endif

#define INLINE static inline __attribute__((always_inline))

typedef struct {
  Column *columns;
  const int *used; /* Only the `count` columns that are listed here count; with no list, all do. */
  int count;
} Inputs;

/* Compute `size` outputs from `start + first` on, where a block begins at `start`.
   `first` and `size` must be constants, so that the sums stay in registers. */
INLINE void sum_up(const Layer *layer, Inputs in, Column *restrict out, int start, int first, int size) {
  const Weights *block = (const Weights *)(layer->weights + (size_t)start * layer->inputs), *next = block + layer->inputs;
  int j = start + first;
  Vector sums[BLOCK][2];
  for (int k = 0; k < size; k++) sums[k][0] = sums[k][1] = layer->bias[j + k] - (Vector){0};
  for (int at = 0; at < in.count; at++) {
    size_t i = in.used ? in.used[at] : at;
    Vector left = ((Vector *)in.columns[i])[0], right = ((Vector *)in.columns[i])[1];
    for (int k = 0; k < size; k++) {
      float weight = (first + k < BLOCK ? block : next)[i][(first + k) % BLOCK];
      sums[k][0] = MULTIPLY_ADD(sums[k][0], left, weight), sums[k][1] = MULTIPLY_ADD(sums[k][1], right, weight);
    }
  }
#pragma GCC unroll 8
  for (int k = 0; k < size; k++)
    for (int half = 0; half < 2; half++)
      ((Vector *)out[j + k])[half] = lowest(highest(sums[k][half], layer->low[j + k] - (Vector){0}), layer->high[j + k] - (Vector){0});
}

INLINE void multiply(const Layer *layer, Inputs in, Column *restrict out) {
  int j = 0;
#if REGISTERS < 32 /* A block's sums do not fit, and half of them are too few to keep the multipliers busy. */
  for (; j + 2 * BLOCK <= layer->outputs; j += 2 * BLOCK)
    sum_up(layer, in, out, j, 0, 6), sum_up(layer, in, out, j, 6, 5), sum_up(layer, in, out, j, 11, 5);
  int left = layer->outputs - j;
  if (left > BLOCK) sum_up(layer, in, out, j, 0, 6), sum_up(layer, in, out, j, 6, 6);
  else if (left > 4) sum_up(layer, in, out, j, 0, 4), sum_up(layer, in, out, j, 4, 4);
  else if (left) sum_up(layer, in, out, j, 0, 4);
#else
  for (; j < layer->outputs; j += BLOCK) sum_up(layer, in, out, j, 0, BLOCK);
#endif
}

static void apply(const Layer *layer, Column *restrict in, Column *restrict out) {
  multiply(layer, (Inputs){in, NULL, layer->inputs}, out);
}

/* A tile's rows are alike, so a ReLU leaves many units at zero in all of them. Those are skipped. */
static void apply_to_active(const Layer *layer, Column *restrict in, Column *restrict out) {
  int active[layer->inputs], count = 0;
  for (int i = 0; i < layer->inputs; i++) active[count] = i, count += any((Indices)((Vector *)in[i])[0] | (Indices)((Vector *)in[i])[1]);
  multiply(layer, (Inputs){in, active, count}, out);
}

/* The result lasts until the next network runs. */
static Column *run(Tile *t, Network network, Column *in) {
  for (int i = 0; i < network.count; in = t->scratch[i++ % 2])
    (i ? apply_to_active : apply)(network.layers + i, in, t->scratch[i % 2]);
  return in;
}

static void load(Column *columns, int r, const float *row, int size) {
  for (int i = 0; i < size; i++) columns[i][r] = row[i];
}

static void store(Column *columns, int r, float *row, int size) {
  for (int i = 0; i < size; i++) row[i] = columns[i][r];
}

/* limiter.py: from the wanted actions to the command. */
static void limit(Tile *t) {
  const Program *p = t->program;
  for (int m = 0; m < p->actions; m++) {
    float *last = t->x[t->observed + m], step = t->request->max_change[m];
    float low = p->action_low[m], high = p->action_high[m];
    Column wanted, paired = {0};
    const float *bounds = t->request->action_bounds + m, *leads = t->request->lead_bounds + m;
    EACH_ROW wanted[r] = clamp(t->wanted[m][r], bounds[0], bounds[p->actions]);
    if (p->relative[m]) {
      for (int n = 0; n < p->states; n++) EACH_ROW paired[r] += t->x[n][r] * p->pairing[n * p->actions + m];
      EACH_ROW wanted[r] = clamp(wanted[r] + last[r], paired[r] + leads[0], paired[r] + leads[p->actions]);
    }
    EACH_ROW wanted[r] = clamp(clamp(wanted[r], last[r] - step, last[r] + step), low, high);
    memcpy(t->x[t->window_size + m], wanted, sizeof wanted);
  }
}

static void predict_change(Tile *t) {
  apply(t->program->features.layers, t->x, t->features);
  int states = t->program->states;
  Column *restrict change = t->change, *lines = run(t, t->program->line, t->features);
  for (int n = 0; n < states; n++) EACH_ROW change[n][r] = lines[n][r] + lines[states + n][r] * lines[2 * states + n][r];
  Column *residual = run(t, t->program->residual, t->features);
  for (int n = 0; n < states; n++) EACH_ROW change[n][r] += residual[n][r];
  const Program *p = t->program;
  Column *derivative = run(t, p->jacobian, t->x);
  for (int d = 0; d < p->dependent_count; d++)
    for (int s = 0; s < p->source_count; s++, derivative++)
      EACH_ROW change[p->dependents[d]][r] += (*derivative)[r] * change[p->sources[s]][r];
}

static void push(Column *entries, int count, int size, Column *newest, int context_size) {
  for (int k = count - 1; k >= 0; k--) {
    int age = smaller(k, context_size - 2);
    memmove(entries + k * size, age ? entries + (age - 1) * size : newest, size * sizeof(Column));
  }
}

/* models/window.py: move the window on by `change` and the command. */
static void slide(Tile *t) {
  const Program *p = t->program;
  Column *restrict state = t->x, *restrict change = t->change;
  for (int n = 0; n < p->states; n++) EACH_ROW state[n][r] += change[n][r];
  push(t->x + p->states, p->memory, p->states, t->change, p->context_size);
  push(t->x + t->observed, p->commands, p->actions, t->x + t->window_size, p->context_size);
}
