/* Rows of tokens that share the work for as long as they agree. ../native_gpt.py declares `Rows` too. */

typedef struct {
  int row, position;
} Token;

typedef struct {
  int count, room;     /* Each row has room for so many tokens, and then for as many slots. */
  int length, seen;    /* Of its tokens, and of those that have a slot. */
  int slots_in_use, capacity;
  int new_count, last_count;
  int *cells;          /* [count, 2, room] */
  Token *new, *last;   /* The tokens that have just got a slot, and those of them at one position. */
} Rows;

static inline int *tokens_of(const Rows *rows, int row) { return rows->cells + (size_t)2 * row * rows->room; }
static inline int *slots_of(const Rows *rows, int row) { return tokens_of(rows, row) + rows->room; }
