/* models/gpt.py: new tokens through a layer. ../native_gpt.py declares the same records. */

typedef struct {
  Layer key_value, query, out, up, down;
  float *keys, *values; /* [slots, width] */
} Block;

typedef struct {
  int64_t width, length;
  float *hidden;        /* [tokens, width] */
  const int64_t *paths, *next_paths; /* [rows, length] of slots, in this layer and the next. */
  const int64_t *owners, *positions; /* [tokens] */
} Tokens;

static const int64_t *path_of(const Tokens *p, int64_t token) { return p->paths + p->owners[token] * p->length; }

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

/* A query, key or value holds its four heads in turns, so each lane of a vector stays in one head. */
typedef float Quad __attribute__((vector_size(16), may_alias));
typedef float Unaligned __attribute__((vector_size(4 * LANES), aligned(4), may_alias));
typedef int32_t Indices __attribute__((vector_size(4 * LANES)));
typedef union {
  Vector whole;
  Quad parts[LANES / 4];
} Lanes;

static inline Quad sum_by_head(Lanes sums) {
  for (int i = 1; i < LANES / 4; i++) sums.parts[0] += sums.parts[i];
  return sums.parts[0];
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

/* It reads a whole vector from there. */
static inline Vector repeated(const Quad *quad) {
  static const int32_t heads[] = {0, 1, 2, 3, 0, 1, 2, 3, 0, 1, 2, 3, 0, 1, 2, 3};
  return shuffled(*(Unaligned *)quad, *(Unaligned *)quad, heads);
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

enum { POSITIONS = 8 };

/* One token's attention. */
typedef struct {
  const int64_t *path, *later_path; /* The slots lie anywhere, so the CPU must be told of later ones. */
  int length;
  Vector *vectors; /* [width / LANES]: its query, and later what it attends to. */
  Quad *weights;  /* [length] */
} Reader;

/* Each of these two takes `count` vectors of a width, and some positions from `first` on. */
static inline void add_scores(Reader it, int first, const float *keys, int width, int from, int count) {
  Vector query[8];
  for (int j = 0; j < count; j++) query[j] = it.vectors[from + j];
  for (int k = first; k < smaller(first + POSITIONS, it.length); k++) {
    const Vector *key = (Vector *)(keys + it.path[k] * width) + from;
    const Vector *later = (Vector *)(keys + it.later_path[k] * width) + from;
    Lanes sums = {{0}};
    for (int j = 0; j < count; j++) __builtin_prefetch(later + j, 0, 2), sums.whole += query[j] * key[j];
    it.weights[k] += sum_by_head(sums);
  }
}

static inline void add_values(Reader it, int first, const float *values, int width, int from, int count) {
  Vector sums[8] = {{0}};
  for (int k = first; k < smaller(first + POSITIONS, it.length); k++) {
    const Vector *value = (Vector *)(values + it.path[k] * width) + from, weight = repeated(it.weights + k);
    const Vector *later = (Vector *)(values + it.later_path[k] * width) + from;
    for (int j = 0; j < count; j++) __builtin_prefetch(later + j, 0, 2), sums[j] += weight * value[j];
  }
  for (int j = 0; j < count; j++) it.vectors[from + j] += sums[j];
}

/* `weights` is padded to whole vectors. */
static void softmax(Quad *weights, int length) {
  Vector *whole = (Vector *)weights;
  int count = (4 * length + LANES - 1) / LANES;
  for (int k = length; k < count * LANES / 4; k++) weights[k] = -INFINITY - (Quad){0};
  Lanes highest = {whole[0]}, total = {{0}};
  for (int i = 1; i < count; i++) {
    Indices is_higher = whole[i] > highest.whole;
    highest.whole = (Vector)(((Indices)whole[i] & is_higher) | ((Indices)highest.whole & ~is_higher));
  }
  for (int lane = 4; lane < LANES; lane++) highest.whole[lane % 4] = at_least(highest.whole[lane % 4], highest.whole[lane]);
  for (int i = 0; i < count; i++) whole[i] -= repeated(highest.parts);
  for (int i = 0; i < count * LANES; i++) ((float *)whole)[i] = exponential(((float *)whole)[i]);
  for (int i = 0; i < count; i++) total.whole += whole[i];
  total.parts[0] = 1 / sum_by_head(total);
  for (int i = 0; i < count; i++) whole[i] *= repeated(total.parts);
}

/* Whole vectors, with room for `repeated` to read one from the last position. */
static int padded(int length) { return (length + 6) / 4 * 4; }

/* Neighbours share most of their slots, so all read a few positions while those are in cache. */
static inline void read_pool(void add(Reader, int, const float *, int, int, int), const float *pool, const Tokens *p,
                             const Reader *readers, int count) {
  int vectors = p->width / LANES;
  for (int first = 0; first < p->length; first += POSITIONS)
    for (int r = 0; r < count; r++) {
      int from = 0;
      for (; from + 8 <= vectors; from += 8) add(readers[r], first, pool, p->width, from, 8);
      for (; from < vectors; from++) add(readers[r], first, pool, p->width, from, 1);
    }
}

/* From the queries [count, width] of the tokens from `first` on to what they attend to. */
static void attend(const Block *block, const Tokens *p, int64_t first, int count, float *rows, Quad *weights) {
  Reader readers[TILE];
  for (int r = 0; r < count; r++)
    readers[r] = (Reader){path_of(p, first + r), path_of(p, first + smaller(r + 2, count - 1)),
                          p->positions[first + r] + 1, (Vector *)(rows + r * p->width), weights + r * padded(p->length)};
  memset(weights, 0, count * padded(p->length) * sizeof(Quad));
  read_pool(add_scores, block->keys, p, readers, count);
  for (int r = 0; r < count; r++) softmax(readers[r].weights, readers[r].length);
  memset(rows, 0, count * p->width * sizeof(float));
  read_pool(add_values, block->values, p, readers, count);
}

/* Take some tokens through `block`, whose keys are all stored, and store their keys for `next`,
   which may be absent. Return 0 if memory ran out. */
int ENTRY(gpt)(const Block *block, const Block *next, const Tokens *p, int64_t first, int64_t stop) {
  int width = p->width;
  size_t size = width * sizeof(float);
  Tile tile = {0}, *t = &tile;
  Column *hidden = allocate(t, width, sizeof(Column)), *narrow = allocate(t, width, sizeof(Column));
  Column *wide = allocate(t, 4 * width, sizeof(Column));
  float *rows = allocate(t, TILE * 2 * width, sizeof(float));
  Quad *weights = allocate(t, TILE * padded(p->length), sizeof(Quad));
  for (; first < stop && !t->out_of_memory; first += TILE) {
    int count = smaller(TILE, stop - first);
    EACH_ROW memcpy(rows + r * width, p->hidden + (first + smaller(r, count - 1)) * width, size);
    transpose(rows, *hidden, TILE, width);
    apply(&block->query, standardise(hidden, narrow, width), wide);
    transpose(*wide, rows, width, TILE);
    attend(block, p, first, count, rows, weights);
    transpose(rows, *narrow, TILE, width);
    apply(&block->out, narrow, wide);
    for (int i = 0; i < width; i++) EACH_ROW hidden[i][r] += wide[i][r];
    apply(&block->up, standardise(hidden, narrow, width), wide);
    for (int i = 0; i < 4 * width; i++) EACH_ROW wide[i][r] = gelu(wide[i][r]);
    apply(&block->down, wide, narrow);
    for (int i = 0; i < width; i++) EACH_ROW hidden[i][r] += narrow[i][r];
    transpose(*hidden, rows, width, TILE);
    memcpy(p->hidden + first * width, rows, count * size);
    if (!next) continue;
    apply(&next->key_value, standardise(hidden, narrow, width), wide);
    transpose(*wide, rows, 2 * width, TILE);
    for (int r = 0; r < count; r++) {
      int64_t slot = p->next_paths[p->owners[first + r] * p->length + p->positions[first + r]];
      memcpy(next->keys + slot * width, rows + 2 * r * width, size);
      memcpy(next->values + slot * width, rows + (2 * r + 1) * width, size);
    }
  }
  while (t->allocated) free(t->allocations[--t->allocated]);
  return !t->out_of_memory;
}
