/* models/gpt.py: new tokens through a layer. ../native_gpt.py declares the same records. */

typedef struct {
  Layer key_value, query, out, up, down;
  float *keys, *values; /* [slots, width] */
} Block;

typedef struct {
  int64_t width, heads, length;
  float *hidden;        /* [tokens, width] */
  const int64_t *paths; /* [rows, length] of slots. */
  const int64_t *owners, *positions; /* [tokens] */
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

typedef float Unaligned __attribute__((vector_size(4 * LANES), aligned(4), may_alias));
typedef float Quad __attribute__((vector_size(16)));

static inline float dot(const float *a, const float *b, int size) {
  union { Vector whole; Quad parts[LANES / 4]; } sums = {{0}};
  int i = 0;
  for (; i + LANES <= size; i += LANES) sums.whole += *(Unaligned *)(a + i) * *(Unaligned *)(b + i);
  Quad quad = sums.parts[0];
  for (int k = 1; k < LANES / 4; k++) quad += sums.parts[k];
  float sum = (quad[0] + quad[2]) + (quad[1] + quad[3]);
  for (; i < size; i++) sum += a[i] * b[i];
  return sum;
}

/* From a token's `query` [width] to what it attends to, in the same place. */
static void attend(const Block *block, const Tokens *p, const int64_t *path, int length, float *restrict query,
                   float *restrict weights) {
  int width = p->width, size = width / p->heads;
  for (int k = 0; k < length; k++) {
    /* The slots lie anywhere, so the CPU cannot foresee them. */
    for (int i = 0; i < width; i += 16) {
      __builtin_prefetch(block->keys + path[smaller(k + 4, length - 1)] * width + i);
      __builtin_prefetch(block->values + path[k] * width + i, 0, 2);
    }
    for (int h = 0; h < p->heads; h++)
      weights[h * length + k] = dot(query + h * size, block->keys + path[k] * width + h * size, size);
  }
  for (float *head = weights; head < weights + p->heads * length; head += length) {
    float highest = -INFINITY, total = 0, scale = 1 / sqrtf(size);
    for (int k = 0; k < length; k++) highest = at_least(highest, head[k]);
    for (int k = 0; k < length; k++) head[k] = exponential((head[k] - highest) * scale);
    for (int k = 0; k < length; k++) total += head[k];
    for (int k = 0; k < length; k++) head[k] *= 1 / total;
  }
  int i = 0;
  for (; size % LANES == 0 && i + 8 * LANES <= width; i += 8 * LANES) {
    Vector sums[8] = {{0}};
    const float *head[8];
    for (int j = 0; j < 8; j++) head[j] = weights + (i + j * LANES) / size * length;
    for (int k = 0; k < length; k++)
      for (int j = 0; j < 8; j++) sums[j] += head[j][k] * ((Unaligned *)(block->values + path[k] * width + i))[j];
    memcpy(query + i, sums, sizeof sums);
  }
  for (; i < width; i++) {
    const float *head = weights + i / size * length;
    query[i] = 0;
    for (int k = 0; k < length; k++) query[i] += head[k] * block->values[path[k] * width + i];
  }
}

/* Take some tokens through `block`, whose keys are all stored, and store their keys for `next`.
   Either may be absent. Return 0 if memory ran out. */
int ENTRY(gpt)(const Block *block, const Block *next, const Tokens *p, int64_t first, int64_t stop) {
  int width = p->width;
  Tile tile = {0}, *t = &tile;
  Column *hidden = allocate(t, width, sizeof(Column)), *narrow = allocate(t, width + BLOCK, sizeof(Column));
  Column *wide = allocate(t, 4 * width + BLOCK, sizeof(Column));
  float *row = allocate(t, width, sizeof(float)), *weights = allocate(t, p->heads * p->length, sizeof(float));
  for (; first < stop && !t->out_of_memory; first += TILE) {
    int count = smaller(TILE, stop - first);
    EACH_ROW load(hidden, r, p->hidden + (first + smaller(r, count - 1)) * width, width);
    if (block) {
      apply(&block->query, standardise(hidden, narrow, width), wide);
      for (int r = 0; r < count; r++) {
        store(wide, r, row, width);
        attend(block, p, p->paths + p->owners[first + r] * p->length, p->positions[first + r] + 1, row, weights);
        load(narrow, r, row, width);
      }
      apply(&block->out, narrow, wide);
      for (int i = 0; i < width; i++) EACH_ROW hidden[i][r] += wide[i][r];
      apply(&block->up, standardise(hidden, narrow, width), wide);
      for (int i = 0; i < 4 * width; i++) EACH_ROW wide[i][r] = gelu(wide[i][r]);
      apply(&block->down, wide, narrow);
      for (int i = 0; i < width; i++) EACH_ROW hidden[i][r] += narrow[i][r];
      for (int r = 0; r < count; r++) store(hidden, r, p->hidden + (first + r) * width, width);
    }
    if (next) apply(&next->key_value, standardise(hidden, narrow, width), wide);
    for (int r = 0; next && r < count; r++) {
      int64_t slot = p->paths[p->owners[first + r] * p->length + p->positions[first + r]];
      store(wide, r, next->keys + slot * width, width), store(wide + width, r, next->values + slot * width, width);
    }
  }
  while (t->allocated) free(t->allocations[--t->allocated]);
  return !t->out_of_memory;
}
