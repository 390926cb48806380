/* A slot for each distinct prefix of some rows. They go depth first, so neighbours have most in common. */

#include <stdlib.h>

#include "prefixes.h"

typedef struct {
  int row, last_slot, count;
  const int *tokens; /* The `count` that have no slot. */
} Tail;

static int shared(const Tail *a, const Tail *b) {
  int count = 0;
  while (a->last_slot == b->last_slot && count < a->count && a->tokens[count] == b->tokens[count]) count++;
  return count;
}

static int compare(const void *first, const void *second) {
  const Tail *a = first, *b = second;
  if (a->last_slot != b->last_slot) return a->last_slot - b->last_slot;
  int at = shared(a, b);
  return at < a->count ? a->tokens[at] - b->tokens[at] : a->row - b->row;
}

/* Those at `last_position` are also listed as `last`. Return 0 if memory or the slots ran out. */
int give_slots(Rows *rows, int last_position) {
  int seen = rows->seen, count = rows->length - seen;
  if (rows->slots_in_use + (size_t)rows->count * count > (size_t)rows->capacity) return 0;
  Tail *tails = malloc(rows->count * sizeof *tails);
  if (!tails) return 0;
  for (int row = 0; row < rows->count; row++)
    tails[row] = (Tail){row, seen ? slots_of(rows, row)[seen - 1] : 0, count, tokens_of(rows, row) + seen};
  qsort(tails, rows->count, sizeof *tails, compare);
  rows->new_count = rows->last_count = 0;
  for (Tail *tail = tails; tail < tails + rows->count; tail++) {
    int *slots = slots_of(rows, tail->row), own = seen + (tail > tails ? shared(tail - 1, tail) : 0);
    for (int at = seen; at < own; at++) slots[at] = slots_of(rows, tail[-1].row)[at];
    for (int at = own; at < rows->length; at++) {
      slots[at] = rows->slots_in_use++, rows->new[rows->new_count++] = (Token){tail->row, at};
      if (at == last_position) rows->last[rows->last_count++] = (Token){tail->row, at};
    }
  }
  rows->seen = rows->length;
  free(tails);
  return 1;
}
