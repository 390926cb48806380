/* ranking.py: a tournament tree, whose winner is the highest key and, of equals, the earliest row.
   Unlike a heap's, its updates have no branch that the CPU could guess wrong. */

typedef struct {
  int64_t key, row;
} Entry;

typedef struct {
  Entry *entries; /* The winner at 1, and row i at leaves + i. */
  size_t leaves;
} Ranking;

static const int64_t ABSENT = INT64_MIN;

static size_t leaves_for(size_t rows) {
  size_t leaves = 1;
  while (leaves < rows) leaves *= 2;
  return leaves;
}

static Ranking new_ranking(Tile *t, size_t rows) { return (Ranking){allocate(t, 2 * leaves_for(rows), sizeof(Entry)), leaves_for(rows)}; }

static void clear(Ranking ranking) {
  for (size_t at = 0; at < 2 * ranking.leaves; at++) ranking.entries[at] = (Entry){ABSENT, 0};
}

/* An integer that sorts as the score does. */
static inline int64_t key_of(double score) {
  union { double value; int64_t bits; } it = {score == score ? score + 0.0 : -INFINITY};
  return it.bits < 0 ? it.bits ^ INT64_MAX : it.bits;
}

static inline void enter(Ranking ranking, int64_t row, int64_t key) {
  size_t at = ranking.leaves + row;
  for (; at > 1; at /= 2) {
    Entry other = ranking.entries[at ^ 1];
    ranking.entries[at] = (Entry){key, row};
    row ^= (row ^ other.row) & -(int64_t)(other.key + (int64_t)(at & 1) > key);
    key = other.key > key ? other.key : key;
  }
  ranking.entries[1] = (Entry){key, row};
}

/* Rank all the leaves at once. */
static void play(Ranking ranking) {
  for (size_t at = ranking.leaves - 1; at; at--)
    ranking.entries[at] = ranking.entries[2 * at + (ranking.entries[2 * at + 1].key > ranking.entries[2 * at].key)];
}

static inline Entry winner(Ranking ranking) { return ranking.entries[1]; }

/* A plan as a search leaves it, to be stepped through once more for its states and rewards. */
typedef struct {
  float *wanted;   /* [steps, M] actions, before the limits. */
  float *changes; /* [steps, N] of the state, from `likelihood` alone. */
  float score, violation;
} Chosen;

/* Where the search begins: after the committed ticks. */
typedef struct {
  float *window;
  int progress;
} Start;
