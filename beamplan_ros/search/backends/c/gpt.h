/* models/gpt.py: new tokens through its layers. ../native_gpt.py declares the same records. */

#include "prefixes.h"
#include "winograd.h"

/* A vector of keys or values as it lies in memory. */
#ifndef STORED
#define STORED Vector
#define TO_STORED(vector) (vector)
#define FROM_STORED(stored) (stored)
#endif

typedef struct {
  Layer key_value, query, out, up, down;
  STORED *keys, *values; /* [slots, padded]. The first block has them for each position and token instead. */
} Block;

typedef struct {
  int width, padded, layers, transition_size, bins;
  const Block *blocks;
  const Layer *heads;                /* For each token of a transition, and then for its ending. */
  const float *embeddings, *queries; /* [positions, bins + 1, padded]. The queries are the first block's. */
  float *hidden;                     /* [slots, padded] */
} Gpt;

/* Some tokens, and the layers that they pass. Each thread takes the next tile that is left. */
typedef struct {
  const Token *tokens;
  int count, first_layer, stop_layer;
  int likeliest; /* So many times, the likeliest token follows each, and takes its place. */
  int taken;
} Pass;

/* One tile's tokens, and room for their activations. */
typedef struct {
  int count, lengths[TILE], *tokens[TILE], *slots[TILE]; /* Of each one's row, up to it. */
  Column *hidden, *narrow, *wide;
  float *rows;   /* As `wide`, transposed. */
  Quad *weights; /* [TILE, length] of the attention, one for each head. */
  Tile memory;
} Tokens;

/* It may overwrite `in`. */
static void linear(const Layer *layer, Column *in, Column *out) {
  (layer->input_scale ? apply_by_winograd : apply)(layer, in, out);
}

static Column *standardise(Column *restrict in, Column *restrict out, int width) {
  Column mean = {0}, scale = {0};
  for (int i = 0; i < width; i++) EACH_ROW mean[r] += in[i][r];
  EACH_ROW mean[r] /= width;
  for (int i = 0; i < width; i++) EACH_ROW out[i][r] = in[i][r] - mean[r], scale[r] += out[i][r] * out[i][r];
  EACH_ROW scale[r] = 1 / sqrtf(scale[r] / width + 1e-5f);
  for (int i = 0; i < width; i++) EACH_ROW out[i][r] *= scale[r];
  return out;
}

/* With Abramowitz and Stegun's normal tail (26.2.19), which is good to 2e-7 and needs no exponential. */
static inline float gelu(float x) {
  float a = at_most(fabsf(x), 10);
  float root = 1 + a * (0.0498673470f + a * (0.0211410061f + a * (0.0032776263f + a * (3.80036e-5f + a * (4.88906e-5f + a * 5.383e-6f)))));
  float square = root * root, fourth = square * square, eighth = fourth * fourth;
  return at_least(x, 0) - 0.5f * a / (eighth * eighth);
}

/* `picks` [16] counts through the lanes of `a` and then of `b`. */
static inline Vector shuffled(Vector a, Vector b, const int32_t *picks) {
  Indices lanes;
  memcpy(&lanes, picks, sizeof lanes);
#ifdef __clang__
  Vector picked;
  for (int i = 0; i < LANES; i++) picked[i] = (lanes[i] < LANES ? a : b)[lanes[i] % LANES];
  return picked;
#else
  return __builtin_shuffle(a, b, lanes);
#endif
}

/* From [rows, columns] to [columns, rows], both multiples of LANES, by zipping halves together. */
static void transpose(const float *from, float *to, int rows, int columns) {
#define PAIR(i) i, LANES + i
  static const int32_t zip[] = {PAIR(0), PAIR(1), PAIR(2),  PAIR(3),  PAIR(4),  PAIR(5),  PAIR(6),  PAIR(7),
                                PAIR(8), PAIR(9), PAIR(10), PAIR(11), PAIR(12), PAIR(13), PAIR(14), PAIR(15)};
  for (int i = 0; i < rows; i += LANES)
    for (int j = 0; j < columns; j += LANES) {
      Vector a[LANES], b[LANES];
      for (int k = 0; k < LANES; k++) a[k] = *(Vector *)(from + (i + k) * columns + j);
#pragma GCC unroll 4
      for (int round = 1; round < LANES; round *= 2) {
#pragma GCC unroll 16
        for (int k = 0; k < LANES; k++) b[k] = shuffled(a[k / 2], a[k / 2 + LANES / 2], zip + k % 2 * LANES);
#pragma GCC unroll 16
        for (int k = 0; k < LANES; k++) a[k] = b[k];
      }
      for (int k = 0; k < LANES; k++) *(Vector *)(to + (j + k) * rows + i) = a[k];
    }
}

/* A query, key or value holds its four heads in turns, so each lane of a vector stays in one head. */
#define QUAD(i) 4 * i, 4 * i + 1, 4 * i + 2, 4 * i + 3
static const int32_t FIRST_QUAD[] = {QUAD(0), QUAD(0), QUAD(0), QUAD(0)};
static const int32_t EVEN_QUADS[] = {QUAD(0), QUAD(2), QUAD(4), QUAD(6)};
static const int32_t ODD_QUADS[] = {QUAD(1), QUAD(3), QUAD(5), QUAD(7)};
enum { QUADS = LANES / 4, AT_ONCE = 4 }; /* In a vector, and the positions that are read together. */

static inline Vector sum_pairs(Vector a, Vector b) { return shuffled(a, b, EVEN_QUADS) + shuffled(a, b, ODD_QUADS); }

static inline Vector repeated(const Quad *quad) {
  Vector whole;
  memcpy(&whole, quad, sizeof whole);
  return shuffled(whole, whole, FIRST_QUAD);
}

/* With room for `repeated` to read a whole vector from the last position. */
static int room_for(int length) { return (length / AT_ONCE + 2) * AT_ONCE; }

/* Where a token reads: position k is at `places[k] + k * stride`. */
typedef struct {
  const int *places;
  int stride, length, vectors;
} Path;

static inline void find(const STORED **found, const STORED *pool, Path path, int first) {
  for (int k = 0; k < AT_ONCE; k++) {
    size_t at = smaller(first + k, path.length - 1);
    found[k] = pool + (path.places[at] + at * path.stride) * path.vectors;
  }
}

INLINE void score(const Vector *restrict query, const STORED *pool, Path path, Quad *scores) {
  int length = path.length, vectors = path.vectors;
  for (int first = 0; first < length; first += AT_ONCE) {
    const STORED *keys[AT_ONCE];
    Vector sums[AT_ONCE] = {{0}};
    find(keys, pool, path, first);
    for (int j = 0; j < vectors; j++)
      for (int k = 0; k < AT_ONCE; k++) sums[k] += query[j] * FROM_STORED(keys[k][j]);
    for (int left = AT_ONCE; left > AT_ONCE / QUADS; left /= 2)
      for (int k = 0; k < left / 2; k++) sums[k] = sum_pairs(sums[2 * k], sums[2 * k + 1]);
    for (int k = 0; k < AT_ONCE / QUADS; k++) ((Vector *)(scores + first))[k] = sums[k];
  }
  for (int k = length; k % AT_ONCE; k++) scores[k] = -INFINITY - (Quad){0};
}

/* The softmax of `scores` weighs the values. */
INLINE void average(Quad *scores, const STORED *pool, Path path, Vector *restrict mean) {
  int length = path.length, vectors = path.vectors;
  Vector *whole = (Vector *)scores, top = whole[0], total = {0};
  int count = (length + AT_ONCE - 1) / AT_ONCE * (AT_ONCE / QUADS);
  for (int i = 1; i < count; i++) top = highest(top, whole[i]);
  for (int left = QUADS; left > 1; left /= 2)
    top = highest(shuffled(top, top, EVEN_QUADS), shuffled(top, top, ODD_QUADS));
  for (int i = 0; i < count; i++) whole[i] -= top;
  for (int i = 0; i < count * LANES; i++) ((float *)whole)[i] = exponential(((float *)whole)[i]);
  for (int i = 0; i < count; i++) total += whole[i];
  for (int left = QUADS; left > 1; left /= 2) total = sum_pairs(total, total);
  total = 1 / total;

  for (int j = 0; j < vectors; j++) mean[j] = (Vector){0};
  for (int first = 0; first < length; first += AT_ONCE) {
    const STORED *values[AT_ONCE];
    Vector weights[AT_ONCE];
    find(values, pool, path, first);
    for (int k = 0; k < AT_ONCE; k++) weights[k] = repeated(scores + first + k) * total;
    for (int j = 0; j < vectors; j++) {
      Vector sum = weights[0] * FROM_STORED(values[0][j]);
      for (int k = 1; k < AT_ONCE; k++) sum += weights[k] * FROM_STORED(values[k][j]);
      mean[j] += sum;
    }
  }
}

/* From the queries in `rows` to what they attend to. Neighbours share most of their slots, so all
   read their keys before any reads a value. */
INLINE void attend(const Gpt *model, int layer, int room, int vectors, Tokens *t) {
  const Block *block = model->blocks + layer;
  Vector *rows = (Vector *)t->rows;
  Path paths[TILE];
  for (int r = 0; r < t->count; r++) {
    paths[r] = (Path){layer ? t->slots[r] : t->tokens[r], layer ? 0 : model->bins + 1, t->lengths[r], vectors};
    score(rows + r * vectors, block->keys, paths[r], t->weights + r * room);
  }
  for (int r = 0; r < t->count; r++) average(t->weights + r * room, block->values, paths[r], rows + r * vectors);
}

/* Copy each token's entry of a table [positions, bins + 1, padded] to `rows`. */
static void look_up(const Gpt *model, const float *table, Tokens *t) {
  EACH_ROW {
    int at = smaller(r, t->count - 1), position = t->lengths[at] - 1;
    size_t entry = position * (model->bins + 1) + t->tokens[at][position];
    memcpy(t->rows + r * model->padded, table + entry * model->padded, model->padded * sizeof(float));
  }
}

/* Take the tokens through a block whose keys are all stored, and store their keys for the next. */
static void through_block(const Gpt *model, int layer, int room, Tokens *t) {
  const Block *block = model->blocks + layer, *next = block + 1;
  int width = model->width, padded = model->padded;
  Column *restrict hidden = t->hidden, *restrict narrow = t->narrow, *restrict wide = t->wide;
  if (layer) {
    linear(&block->query, standardise(hidden, narrow, width), wide);
    transpose(*wide, t->rows, padded, TILE);
  } else {
    look_up(model, model->queries, t);
  }
  if (padded == 8 * LANES) attend(model, layer, room, 8, t); /* A constant keeps queries and sums in registers. */
  else attend(model, layer, room, padded / LANES, t);
  transpose(t->rows, *narrow, TILE, padded);
  linear(&block->out, narrow, wide);
  for (int i = 0; i < width; i++) EACH_ROW hidden[i][r] += wide[i][r];
  linear(&block->up, standardise(hidden, narrow, width), wide);
  for (int i = 0; i < 4 * width; i++) EACH_ROW wide[i][r] = gelu(wide[i][r]);
  linear(&block->down, wide, narrow);
  for (int i = 0; i < width; i++) EACH_ROW hidden[i][r] += narrow[i][r];
  if (layer + 1 == model->layers) return;
  linear(&next->key_value, standardise(hidden, narrow, width), wide);
  transpose(*wide, t->rows, 2 * padded, TILE);
  for (int r = 0; r < t->count; r++) {
    size_t vectors = padded / LANES, place = t->slots[r][t->lengths[r] - 1] * vectors;
    const Vector *key = (Vector *)t->rows + 2 * r * vectors, *value = key + vectors;
    for (size_t j = 0; j < vectors; j++) next->keys[place + j] = TO_STORED(key[j]), next->values[place + j] = TO_STORED(value[j]);
  }
}

static void append_likeliest(const Gpt *model, Tokens *t) {
  int best[TILE] = {0};
  linear(model->heads + t->lengths[0] % model->transition_size, standardise(t->hidden, t->narrow, model->width), t->wide);
  float *restrict top = t->wide[0];
  for (int token = 1; token < model->bins; token++)
    EACH_ROW best[r] = t->wide[token][r] > top[r] ? token : best[r], top[r] = at_least(top[r], t->wide[token][r]);
  for (int r = 0; r < t->count; r++) t->tokens[r][t->lengths[r]++] = best[r];
}

static int make_room(const Gpt *model, const Rows *rows, Tokens *t) {
  int widest = 4 * model->padded + model->bins;
  t->hidden = allocate(&t->memory, model->padded, sizeof(Column)), t->narrow = allocate(&t->memory, model->padded, sizeof(Column));
  t->wide = allocate(&t->memory, widest, sizeof(Column)), t->rows = allocate(&t->memory, widest, sizeof(Column));
  t->weights = allocate(&t->memory, TILE * room_for(rows->length), sizeof(Quad));
  return !t->memory.out_of_memory;
}

static void take(const Rows *rows, Token token, Tokens *t, int r) {
  t->tokens[r] = tokens_of(rows, token.row), t->slots[r] = slots_of(rows, token.row), t->lengths[r] = token.position + 1;
}

static float *hidden_of(const Gpt *model, const Tokens *t, int r) {
  return model->hidden + (size_t)t->slots[r][t->lengths[r] - 1] * model->padded;
}

/* Take up the tokens' hidden states, or their embeddings. */
static void load_hidden(const Gpt *model, Tokens *t, int are_new) {
  if (are_new) look_up(model, model->embeddings, t);
  else EACH_ROW memcpy(t->rows + r * model->padded, hidden_of(model, t, smaller(r, t->count - 1)), model->padded * sizeof(float));
  transpose(t->rows, *t->hidden, TILE, model->padded);
}

/* This and the next return 0 if memory ran out. */
int ENTRY(gpt)(const Gpt *model, const Rows *rows, Pass *pass) {
  Tokens tokens = {0}, *t = &tokens;
  int first, has_room = make_room(model, rows, t);
  while (has_room && (first = __atomic_fetch_add(&pass->taken, TILE, __ATOMIC_RELAXED)) < pass->count) {
    t->count = smaller(TILE, pass->count - first);
    for (int r = 0; r < t->count; r++) take(rows, pass->tokens[first + r], t, r);
    for (int appended = 0; appended <= pass->likeliest; appended++) {
      if (appended) append_likeliest(model, t);
      load_hidden(model, t, pass->first_layer == 0);
      for (int layer = pass->first_layer; layer < pass->stop_layer; layer++) through_block(model, layer, room_for(rows->length), t);
    }
    transpose(*t->hidden, t->rows, model->padded, TILE);
    for (int r = 0; r < t->count; r++) memcpy(hidden_of(model, t, r), t->rows + r * model->padded, model->padded * sizeof(float));
  }
  return release(&t->memory);
}

/* Write the outputs [rows, size] of one head after each row's last token; if `as_log_probs`, normalised. */
int ENTRY(gpt_head)(const Gpt *model, const Rows *rows, int head, int size, int as_log_probs, float *outputs) {
  Tokens tokens = {0}, *t = &tokens;
  int has_room = make_room(model, rows, t), padded = (size + LANES - 1) / LANES * LANES;
  for (int first = 0; has_room && first < rows->count; first += TILE) {
    t->count = smaller(TILE, rows->count - first);
    for (int r = 0; r < t->count; r++) take(rows, (Token){first + r, rows->length - 1}, t, r);
    load_hidden(model, t, 0);
    linear(model->heads + head, standardise(t->hidden, t->narrow, model->width), t->wide);
    if (as_log_probs) {
      Column top, sum = {0}, *restrict logits = t->wide;
      EACH_ROW top[r] = logits[0][r];
      for (int i = 1; i < size; i++) EACH_ROW top[r] = at_least(top[r], logits[i][r]);
      for (int i = 0; i < size; i++) EACH_ROW logits[i][r] -= top[r], sum[r] += exponential(logits[i][r]);
      EACH_ROW sum[r] = logf(sum[r]);
      for (int i = 0; i < size; i++) EACH_ROW logits[i][r] -= sum[r];
    }
    transpose(*t->wide, t->rows, padded, TILE);
    for (int r = 0; r < t->count; r++) memcpy(outputs + (size_t)(first + r) * size, t->rows + r * padded, size * sizeof(float));
  }
  return release(&t->memory);
}
