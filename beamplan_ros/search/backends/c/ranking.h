/* ranking.py: a heap whose top is the highest key and, of equals, the earliest. */

typedef struct {
  double key;
  int row, column;
} Entry;

static inline int is_before(Entry a, Entry b) {
  return (a.key > b.key) | ((a.key == b.key) & (a.row < b.row));
}

static void heap_add(Entry *heap, int size, Entry entry) {
  for (; size && is_before(entry, heap[(size - 1) / 2]); size = (size - 1) / 2)
    heap[size] = heap[(size - 1) / 2];
  heap[size] = entry;
}

static void heap_replace_top(Entry *heap, int size, Entry entry) {
  int at = 0;
  for (int child = 1; child < size; at = child, child = 2 * at + 1) {
    child += child + 1 < size && is_before(heap[child + 1], heap[child]);
    heap[at] = heap[child];
  }
  heap_add(heap, at, entry);
}

/* A plan as a search leaves it, to be stepped through once more for its states and rewards. */
typedef struct {
  float *moves;   /* [steps, M], as wanted. */
  float *changes; /* [steps, N] of the state, from `likelihood` alone. */
  float score, violation;
} Chosen;

/* Where the search begins: after the committed ticks. */
typedef struct {
  float *window;
  int progress;
} Start;
