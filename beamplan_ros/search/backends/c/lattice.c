/* navigation/lattice.py's `fill`, by Dijkstra's algorithm from the ends backwards. */

#include <math.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

typedef struct { int heading, x, y, to; } Step;
typedef struct { int next, previous; } Link;

/* A bucket queue. A node that leaves its bucket a little too early is lowered again, and comes back. */
enum { FINEST_BIT = 13, BUCKETS = 1 << 15 };
typedef struct {
  Link *links; /* A list's end at 0, the buckets, and then the nodes. One that is in none has no previous. */
  int lowest, highest;
} Queue;

static inline int greatest(int a, int b) { return a > b ? a : b; }

/* Floats sort as their bits do, so each bucket from 1 on is a thousandth wider than the last. */
static inline int bucket_of(float value) {
  float from_one = value > 0 ? 1 + value : 1;
  int32_t bits;
  memcpy(&bits, &from_one, sizeof bits);
  bits = 1 + ((bits - (127 << 23)) >> FINEST_BIT);
  return bits < BUCKETS ? bits : BUCKETS - 1;
}

static inline void take_out(Link *links, int at) {
  Link link = links[at];
  links[link.previous].next = link.next, links[link.next].previous = link.previous, links[at] = (Link){0, 0};
}

static inline void lower(Queue *queue, int node, float value) {
  int at = BUCKETS + node, bucket = bucket_of(value);
  Link *links = queue->links;
  take_out(links, at);
  links[at] = (Link){links[bucket].next, bucket};
  links[links[at].next].previous = links[bucket].next = at;
  queue->lowest = bucket < queue->lowest ? bucket : queue->lowest;
  queue->highest = bucket > queue->highest ? bucket : queue->highest;
}

/* Return -1 if there is none. */
static inline int pop(Queue *queue) {
  for (; queue->lowest <= queue->highest; queue->lowest++) {
    int at = queue->links[queue->lowest].next;
    if (at) return take_out(queue->links, at), at - BUCKETS;
  }
  return -1;
}

/* values, floor, weights: [headings, size, size]. steps: [edges], in the order of `to`.
   Return 0 if memory ran out. */
int fill_lattice(float *values, const float *floor, const float *weights, const Step *steps, const float *costs,
                 int edges, int headings, int size) {
  int plane = size * size, nodes = headings * plane;
  Queue queue = {calloc(BUCKETS + nodes, sizeof(Link)), BUCKETS, 0};
  int *first = calloc(headings + 1, sizeof(int)), has_memory = queue.links && first;
  if (has_memory) {
    for (int e = 0; e < edges; e++)
      for (int later = steps[e].to + 1; later <= headings; later++) first[later]++;
    for (int node = 0; node < nodes; node++)
      if (values[node] < INFINITY) lower(&queue, node, values[node]);
  }
  for (int end; (end = pop(&queue)) >= 0;) {
    int to = end / plane, end_x = end % plane / size, end_y = end % size;
    float at_end = values[end];
    for (int e = first[to]; e < first[to + 1]; e++) {
      Step step = steps[e];
      int x = end_x - step.x, y = end_y - step.y, cell = x * size + y, node = step.heading * plane + cell;
      if ((unsigned)x >= (unsigned)size || (unsigned)y >= (unsigned)size) continue;
      float weight = weights[end];
      if (at_end + costs[e] * weight >= values[node]) continue;
      int parts = greatest(greatest(abs(step.x), abs(step.y)), 2);
      for (int k = 1; k < parts; k++) {
        float passed = weights[to * plane + cell + step.x * k / parts * size + step.y * k / parts];
        weight = passed > weight ? passed : weight;
      }
      float value = at_end + costs[e] * weight;
      value = value > floor[node] ? value : floor[node];
      if (value < values[node]) lower(&queue, node, values[node] = value);
    }
  }
  free(queue.links), free(first);
  return has_memory;
}
