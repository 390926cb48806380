/* models/gpt.py: new tokens through its layers. ../native_gpt.py declares the same records. */

typedef struct {
  Layer key_value, query, out, up, down;
  float *keys, *values; /* [slots, padded]. The first block's slots are the entries. */
} Block;

/* An entry stands for one token at one position. */
typedef struct {
  int width, padded, layers, transition_size, bins;
  const Block *blocks;
  const Layer *heads;      /* For each token of a transition. */
  const float *embeddings; /* [entries, padded] */
} Gpt;

/* Some tokens, and the layers that they pass. Each thread takes the next tile that is left. */
typedef struct {
  int length, count, first_layer, stop_layer;
  int likeliest;            /* So many times, the likeliest token follows each, and takes its place. */
  int taken;
  float *hidden;            /* [count, padded] */
  int64_t *entries, *slots; /* [rows, length] */
  const int64_t *rows, *positions; /* [count] */
} Pass;

typedef float Quad __attribute__((vector_size(16), may_alias));

/* One tile's tokens, and room for their activations. */
typedef struct {
  int count, lengths[TILE];
  size_t starts[TILE]; /* Of each one's row, in `entries` and `slots`. */
  Column *hidden, *narrow, *wide;
  float *rows;   /* [TILE, 2 * padded] */
  Quad *weights; /* [TILE, length] of the attention, one for each head. */
} Tokens;

static Column *standardise(Column *restrict in, Column *restrict out, int width) {
  Column mean = {0}, scale = {0};
  for (int i = 0; i < width; i++) EACH_ROW mean[r] += in[i][r];
  EACH_ROW mean[r] /= width;
  for (int i = 0; i < width; i++) EACH_ROW out[i][r] = in[i][r] - mean[r], scale[r] += out[i][r] * out[i][r];
  EACH_ROW scale[r] = 1 / sqrtf(scale[r] / width + 1e-5f);
  for (int i = 0; i < width; i++) EACH_ROW out[i][r] *= scale[r];
  return out;
}

/* With Abramowitz and Stegun's erf (7.1.26), which is good to 2e-7. */
static inline float gelu(float x) {
  float z = fabsf(x) * 0.707106781f, t = 1 / (1 + 0.3275911f * z);
  float sum = 0.254829592f + t * (-0.284496736f + t * (1.421413741f + t * (-1.453152027f + t * 1.061405429f)));
  float tail = 0.5f * t * sum * exponential(-z * z);
  return x * (x < 0 ? tail : 1 - tail);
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

static inline void find(const Vector **found, const float *pool, const int64_t *path, int first, int length, int vectors) {
  for (int k = 0; k < AT_ONCE; k++) found[k] = (const Vector *)pool + path[smaller(first + k, length - 1)] * vectors;
}

static void score(const Vector *query, const float *pool, const int64_t *path, int length, int vectors, Quad *scores) {
  for (int first = 0; first < length; first += AT_ONCE) {
    const Vector *keys[AT_ONCE];
    Vector sums[AT_ONCE] = {{0}};
    find(keys, pool, path, first, length, vectors);
    for (int j = 0; j < vectors; j++)
      for (int k = 0; k < AT_ONCE; k++) sums[k] += query[j] * keys[k][j];
    for (int left = AT_ONCE; left > AT_ONCE / QUADS; left /= 2)
      for (int k = 0; k < left / 2; k++) sums[k] = sum_pairs(sums[2 * k], sums[2 * k + 1]);
    for (int k = 0; k < AT_ONCE / QUADS; k++) ((Vector *)(scores + first))[k] = sums[k];
  }
  for (int k = length; k % AT_ONCE; k++) scores[k] = -INFINITY - (Quad){0};
}

/* The softmax of `scores` weighs the values. */
static void average(Quad *scores, const float *pool, const int64_t *path, int length, int vectors, Vector *mean) {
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
    const Vector *values[AT_ONCE];
    Vector weights[AT_ONCE];
    find(values, pool, path, first, length, vectors);
    for (int k = 0; k < AT_ONCE; k++) weights[k] = repeated(scores + first + k) * total;
    for (int j = 0; j < vectors; j++) {
      Vector sum = weights[0] * values[0][j];
      for (int k = 1; k < AT_ONCE; k++) sum += weights[k] * values[k][j];
      mean[j] += sum;
    }
  }
}

/* From the queries in `rows` to what they attend to. Neighbours share most of their slots, so all
   read their keys before any reads a value. */
static void attend(const Gpt *model, int layer, const Pass *pass, Tokens *t) {
  const Block *block = model->blocks + layer;
  const int64_t *paths = layer ? pass->slots : pass->entries;
  int vectors = model->padded / LANES, room = room_for(pass->length);
  Vector *rows = (Vector *)t->rows;
  for (int r = 0; r < t->count; r++)
    score(rows + r * vectors, block->keys, paths + t->starts[r], t->lengths[r], vectors, t->weights + r * room);
  for (int r = 0; r < t->count; r++)
    average(t->weights + r * room, block->values, paths + t->starts[r], t->lengths[r], vectors, rows + r * vectors);
}

/* Take the tokens through a block whose keys are all stored, and store their keys for the next. */
static void through_block(const Gpt *model, int layer, const Pass *pass, Tokens *t) {
  const Block *block = model->blocks + layer, *next = block + 1;
  int width = model->width, padded = model->padded;
  Column *restrict hidden = t->hidden, *restrict narrow = t->narrow, *restrict wide = t->wide;
  apply(&block->query, standardise(hidden, narrow, width), wide);
  transpose(*wide, t->rows, padded, TILE);
  attend(model, layer, pass, t);
  transpose(t->rows, *narrow, TILE, padded);
  apply(&block->out, narrow, wide);
  for (int i = 0; i < width; i++) EACH_ROW hidden[i][r] += wide[i][r];
  apply(&block->up, standardise(hidden, narrow, width), wide);
  for (int i = 0; i < 4 * width; i++) EACH_ROW wide[i][r] = gelu(wide[i][r]);
  apply(&block->down, wide, narrow);
  for (int i = 0; i < width; i++) EACH_ROW hidden[i][r] += narrow[i][r];
  if (layer + 1 == model->layers) return;
  apply(&next->key_value, standardise(hidden, narrow, width), wide);
  transpose(*wide, t->rows, 2 * padded, TILE);
  for (int r = 0; r < t->count; r++) {
    size_t place = pass->slots[t->starts[r] + t->lengths[r] - 1] * padded;
    memcpy(next->keys + place, t->rows + 2 * r * padded, padded * sizeof(float));
    memcpy(next->values + place, t->rows + (2 * r + 1) * padded, padded * sizeof(float));
  }
}

static void append_likeliest(const Gpt *model, const Pass *pass, Tokens *t) {
  int position = t->lengths[0], best[TILE] = {0};
  apply(model->heads + position % model->transition_size, standardise(t->hidden, t->narrow, model->width), t->wide);
  float *restrict top = t->wide[0];
  for (int token = 1; token < model->bins; token++)
    EACH_ROW best[r] = t->wide[token][r] > top[r] ? token : best[r], top[r] = at_least(top[r], t->wide[token][r]);
  for (int r = 0; r < t->count; r++) pass->entries[t->starts[r] + t->lengths[r]++] += best[r];
}

/* Return 0 if memory ran out. */
int ENTRY(gpt)(const Gpt *model, Pass *pass) {
  int padded = model->padded, first;
  Tile memory = {0};
  Tokens tokens = {
      .hidden = allocate(&memory, padded, sizeof(Column)),
      .narrow = allocate(&memory, padded, sizeof(Column)),
      .wide = allocate(&memory, 4 * padded + model->bins, sizeof(Column)),
      .rows = allocate(&memory, TILE * 2 * padded, sizeof(float)),
      .weights = allocate(&memory, TILE * room_for(pass->length), sizeof(Quad)),
  }, *t = &tokens;
  while (!memory.out_of_memory && (first = __atomic_fetch_add(&pass->taken, TILE, __ATOMIC_RELAXED)) < pass->count) {
    float *own = pass->hidden + (size_t)first * padded;
    t->count = smaller(TILE, pass->count - first);
    for (int r = 0; r < t->count; r++)
      t->starts[r] = pass->rows[first + r] * pass->length, t->lengths[r] = pass->positions[first + r] + 1;
    for (int appended = 0; appended <= pass->likeliest; appended++) {
      if (appended) append_likeliest(model, pass, t);
      EACH_ROW {
        int at = smaller(r, t->count - 1);
        const float *embedding = model->embeddings + pass->entries[t->starts[at] + t->lengths[at] - 1] * padded;
        memcpy(t->rows + r * padded, pass->first_layer ? own + at * padded : embedding, padded * sizeof(float));
      }
      transpose(t->rows, *t->hidden, TILE, padded);
      for (int layer = pass->first_layer; layer < pass->stop_layer; layer++) through_block(model, layer, pass, t);
    }
    transpose(*t->hidden, t->rows, padded, TILE);
    memcpy(own, t->rows, t->count * padded * sizeof(float));
  }
  while (memory.allocated) free(memory.allocations[--memory.allocated]);
  return !memory.out_of_memory;
}
