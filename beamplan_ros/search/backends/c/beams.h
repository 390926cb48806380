/* The rows of a sampled search, value by value, so that a tile of them is loaded by plain copies. */

enum { EARNED, WEIGHT, SCORE, VIOLATION, SEVERITY, TOO_FAR, OVERLAP, PROGRESS, SUMS };

typedef struct {
  size_t room; /* Rows. */
  int size;
  double *sums;  /* [SUMS, room] */
  float *values; /* [size, room] */
} Beams;

static int in_whole_tiles(int count) { return (count + TILE - 1) / TILE * TILE; }

static Beams new_beams(Tile *t, int count, int size) {
  size_t room = in_whole_tiles(count) + LANES; /* At a power of two, a tile's values would share one set of the cache. */
  return (Beams){room, size, allocate(t, SUMS * room, sizeof(double)), allocate(t, size * room, sizeof(float))};
}

static inline Beams from_row(Beams beams, int row) { return (Beams){beams.room, beams.size, beams.sums + row, beams.values + row}; }
static inline double *sum_of(Beams beams, int which) { return beams.sums + which * beams.room; }
static inline float *value_of(Beams beams, int which) { return beams.values + which * beams.room; }

static void load_values(Column *columns, Beams beams, int size) {
  for (int i = 0; i < size; i++) memcpy(columns[i], value_of(beams, i), sizeof(Column));
}

static void store_values(Column *columns, Beams beams, int first, int size) {
  for (int i = 0; i < size; i++) memcpy(value_of(beams, first + i), columns[i], sizeof(Column));
}

/* Copy the sums and the first `size` values of `rows` [count]. */
static void select_rows(Beams from, Beams to, int size, const int *rows, int count) {
  for (int first = 0; first < count; first += 4) {
    const int *at = rows + first, last = count - first - 1;
    size_t a = at[0], b = at[smaller(1, last)], c = at[smaller(2, last)], d = at[smaller(3, last)];
    for (int i = 0; i < SUMS; i++) {
      double *sums = sum_of(from, i), *out = sum_of(to, i) + first;
      out[0] = sums[a], out[1] = sums[b], out[2] = sums[c], out[3] = sums[d];
    }
    for (int i = 0; i < size; i++) {
      float *values = value_of(from, i);
      *(Quad *)(value_of(to, i) + first) = (Quad){values[a], values[b], values[c], values[d]};
    }
  }
}

static void repeat_bytes(char *bytes, size_t first, size_t count, size_t total) {
  memmove(bytes + first, bytes, count);
  for (bytes += first, total -= first; count < total; count *= 2) memcpy(bytes + count, bytes, count < total - count ? count : total - count);
}

/* From row `first` on, repeat the first `count` rows until `total` are filled. */
static void repeat_rows(Beams beams, size_t first, size_t count, size_t total) {
  for (int i = 0; i < SUMS; i++) repeat_bytes((char *)sum_of(beams, i), first * sizeof(double), count * sizeof(double), total * sizeof(double));
  for (int i = 0; i < beams.size; i++) repeat_bytes((char *)value_of(beams, i), first * sizeof(float), count * sizeof(float), total * sizeof(float));
}
