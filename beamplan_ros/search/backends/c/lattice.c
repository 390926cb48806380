/* navigation/lattice.py's `fill`, by Dijkstra's algorithm from the ends backwards. */

#include <math.h>
#include <stdlib.h>

typedef struct { int heading, x, y, to; } Step;
typedef struct { float value; int node; } Entry;

/* A binary heap from index 1, and each node's place in it; 0 if it has none. */
typedef struct {
  Entry *entries;
  int *places, count;
} Heap;

static inline void put(Heap *heap, int place, Entry entry) {
  heap->entries[place] = entry, heap->places[entry.node] = place;
}

static inline void sift_up(Heap *heap, int place, Entry entry) {
  for (; place > 1 && entry.value < heap->entries[place / 2].value; place /= 2) put(heap, place, heap->entries[place / 2]);
  put(heap, place, entry);
}

static inline void lower(Heap *heap, Entry entry) {
  sift_up(heap, heap->places[entry.node] ? heap->places[entry.node] : ++heap->count, entry);
}

/* The gap sinks to a leaf with no branch that could be mispredicted, and the last entry fills it. */
static inline Entry pop(Heap *heap) {
  Entry *entries = heap->entries, least = entries[1], last = entries[heap->count--];
  int place = 1;
  for (int child = 2; child <= heap->count; place = child, child *= 2) {
    child += entries[child + 1].value < entries[child].value && child < heap->count;
    put(heap, place, entries[child]);
  }
  sift_up(heap, place, last);
  heap->places[least.node] = 0;
  return least;
}

/* values, weights: [headings, size, size]. floor: [size, size]. steps: [edges], in the order of `to`.
   Return 0 if memory ran out. */
int fill_lattice(float *values, const float *floor, const float *weights, const Step *steps, const float *costs,
                 int edges, int headings, int size) {
  int plane = size * size, nodes = headings * plane;
  Heap heap = {calloc(nodes + 2, sizeof(Entry)), calloc(nodes, sizeof(int)), 0};
  int *first = calloc(headings + 1, sizeof(int)), has_memory = heap.entries && heap.places && first;
  if (has_memory) {
    for (int e = 0; e < edges; e++)
      for (int later = steps[e].to + 1; later <= headings; later++) first[later]++;
    for (int node = 0; node < nodes; node++)
      if (values[node] < INFINITY) lower(&heap, (Entry){values[node], node});
  }
  while (heap.count) {
    Entry end = pop(&heap);
    int to = end.node / plane, end_x = end.node % plane / size, end_y = end.node % size;
    for (int e = first[to]; e < first[to + 1]; e++) {
      Step step = steps[e];
      int x = end_x - step.x, y = end_y - step.y, cell = x * size + y, node = step.heading * plane + cell;
      if ((unsigned)x >= (unsigned)size || (unsigned)y >= (unsigned)size || values[node] <= end.value) continue;
      float middle = weights[to * plane + cell + step.x / 2 * size + step.y / 2], last = weights[end.node];
      float value = end.value + costs[e] * (middle > last ? middle : last);
      value = value > floor[cell] ? value : floor[cell];
      if (value < values[node]) lower(&heap, (Entry){values[node] = value, node});
    }
  }
  free(heap.entries), free(heap.places), free(first);
  return has_memory;
}
