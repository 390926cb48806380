/* beam.py and models/compact.py's decoder: the beam search over tokens. */

enum { HIDDEN = 64 };

/* The networks read no reward token, and most hypotheses differ in those alone. So the networks run
   on prefixes: the distinct sequences of the other tokens, numbered as the hypotheses meet them.
   Each network runs once a transition. Its results stay where they were made, in `origin`'s row. */
typedef struct {
  int origin, parent, token;
} Prefix;

typedef struct {
  float score;
  int prefix, taken; /* So many of the prefix's options have extended it. */
} Hypothesis;

typedef struct {
  float cost;
  int token, child; /* The prefix that it leads to, or -1 until it is taken. */
} Option;

/* A score's size above its row, so the lowest is the best and, of equals, the earliest. Unlike
   ranking.h's doubles, a float leaves room for the row, and a match is then one instruction. */
typedef uint64_t Standing;
static const Standing LAST = UINT64_MAX;

static inline Standing standing(float score, int row) {
  union { float size; uint32_t bits; } it = {fabsf(score)};
  return (Standing)it.bits << 32 | row;
}

typedef struct {
  Prefix *trail;        /* [tokens + 1, beam_width] */
  Hypothesis *beams[2]; /* [beam_width], best first, after an even and an odd number of tokens. */
  int made, kept, count; /* The tokens so far, the hypotheses, and their prefixes. */
  float *rows[2];       /* [beam_width, W + M], for even and odd passes. */
  int pass;
  float *contexts;      /* [beam_width, context_width]: the policy's, before the action's first token. */
  int *peaks;           /* [beam_width, D] */
  int *is_live;         /* [beam_width] */
  const float **tables; /* [beam_width]: the next token's log-probabilities, if a table has them. */
  float *costs;         /* [beam_width, V]: otherwise their negatives; infinite once an option. */
  Option *options;      /* [V, beam_width]: each prefix's tokens, likeliest first, */
  int *sorted;          /* [beam_width]: of which so many have been asked for. */
  Standing *tree;       /* [2 * leaves]: a tournament, with the winner at 1 and row i at leaves + i. */
  size_t leaves;
} Decoder;

/* Each mode's logit [K] and then its bins [K, M]; with no modes, the hidden state. */
static int context_width(const Program *p) { return p->modes ? p->modes * (1 + p->actions) : HIDDEN; }

static Prefix *prefix(Tile *t, Decoder *d, int made, int row) {
  return d->trail + (size_t)made * t->program->beam_width + row;
}

/* Set the values that a prefix's last `count` tokens stand for, which began at `slot`. */
static void decode(Tile *t, Decoder *d, int made, int row, int slot, int count, float *values, int stride) {
  for (int k = count - 1; k >= 0; k--, made--) {
    Prefix *it = prefix(t, d, made, row);
    values[k * stride] = t->program->centres[(slot + k) * t->program->bins + it->token], row = it->parent;
  }
}

static int bin_of(const Program *p, int slot, float value) {
  const float *edges = p->edges + slot * (p->bins - 1);
  int bin = 0;
  for (int i = 0; i < p->bins - 1; i++) bin += edges[i] <= value;
  return bin;
}

/* Load a tile of prefixes from `first` on, with their last `count` tokens' values in `values`. */
static void load_tile(Tile *t, Decoder *d, int first, int slot, int count, Column *values) {
  EACH_ROW {
    int row = smaller(first + r, d->count - 1), origin = prefix(t, d, d->made, row)->origin;
    load(t->x, r, d->rows[d->pass % 2] + (size_t)origin * t->row_size, t->row_size);
    decode(t, d, d->made, row, slot, count, &values[0][r], TILE);
  }
}

static void end_pass(Tile *t, Decoder *d) {
  for (int row = 0; row < d->count; row++) prefix(t, d, d->made, row)->origin = row;
  d->pass++;
}

static void finish_state(Tile *t, Decoder *d) {
  const Program *p = t->program;
  int any_live = 0, width = context_width(p);
  for (int first = 0; first < d->count; first += TILE) {
    load_tile(t, d, first, 0, d->made ? p->states : 0, t->change);
    EACH_ROW t->violations[r] = 0;
    if (d->made) slide(t), evaluate(t);
    Column *outputs = run(t, p->policy, t->x);
    for (int r = 0, row = first; row < smaller(first + TILE, d->count); r++, row++) {
      store(t->x, r, d->rows[(d->pass + 1) % 2] + (size_t)row * t->row_size, t->row_size);
      float *context = d->contexts + (size_t)row * width, *modes = context + p->modes;
      store(outputs, r, context, width);
      for (int i = 0; i < p->modes * p->actions; i++) modes[i] = bin_of(p, p->states + i % p->actions, modes[i]);
      any_live |= d->is_live[row] = !(t->violations[r] > 0);
    }
  }
  for (int row = 0; row < d->count; row++) d->is_live[row] |= !any_live;
  end_pass(t, d);
}

static void finish_action(Tile *t, Decoder *d) {
  const Program *p = t->program;
  int size = p->states + p->actions + 2;
  for (int first = 0; first < d->count; first += TILE) {
    load_tile(t, d, first, p->states, p->actions, t->wanted);
    limit(t), predict_change(t);
    Column *outcome = run(t, p->outcome, t->x);
    for (int r = 0, row = first; row < smaller(first + TILE, d->count); r++, row++) {
      int *peaks = d->peaks + (size_t)row * size;
      store(t->x, r, d->rows[(d->pass + 1) % 2] + (size_t)row * t->row_size, t->row_size);
      for (int n = 0; n < p->states; n++) peaks[n] = bin_of(p, n, t->change[n][r]);
      for (int k = 0; k < 2; k++) peaks[size - 2 + k] = bin_of(p, size - 2 + k, outcome[k][r]);
    }
  }
  end_pass(t, d);
}

static const float *table(const Program *p, int slot, int peak) {
  return p->tables + ((size_t)slot * p->bins + peak) * p->bins;
}

/* models/policy.py: set the costs of the action's token `m` for one prefix. */
static void predict_by_modes(Tile *t, Decoder *d, int row, int m) {
  const Program *p = t->program;
  const float *logits = d->contexts + (size_t)prefix(t, d, d->made, row)->origin * context_width(p);
  const float *peaks = logits + p->modes;
  float weights[p->modes], highest = -INFINITY, *restrict costs = d->costs + (size_t)row * p->bins;
  d->tables[row] = NULL;
  memcpy(weights, logits, sizeof weights);
  for (int k = m - 1, made = d->made; k >= 0; k--, made--) {
    Prefix *it = prefix(t, d, made, row);
    for (int j = 0; j < p->modes; j++) weights[j] += table(p, p->states + k, peaks[j * p->actions + k])[it->token];
    row = it->parent;
  }
  for (int j = 0; j < p->modes; j++) highest = at_least(highest, weights[j]);
  for (int v = 0; v < p->bins; v++) costs[v] = INFINITY;
  for (int j = 0; j < p->modes; j++) {
    const float *log_probs = table(p, p->states + m, peaks[j * p->actions + m]), weight = weights[j] - highest;
    for (int v = 0; v < p->bins; v++) costs[v] = at_most(costs[v], fabsf(log_probs[v] + weight));
  }
}

/* models/softmax_policy.py: the same for a tile of prefixes. */
static void predict_by_softmax(Tile *t, Decoder *d, int first, int m) {
  const Program *p = t->program;
  Column *in = t->scratch[0], *out = t->scratch[1], highest, total = {0};
  EACH_ROW {
    int row = smaller(first + r, d->count - 1);
    float hidden[HIDDEN];
    memcpy(hidden, d->contexts + (size_t)prefix(t, d, d->made, row)->origin * HIDDEN, sizeof hidden);
    for (int k = m - 1, made = d->made; k >= 0; k--, made--) {
      Prefix *it = prefix(t, d, made, row);
      for (int i = 0; i < HIDDEN; i++) hidden[i] += p->token_inputs[(k * p->bins + it->token) * HIDDEN + i];
      row = it->parent;
    }
    for (int i = 0; i < HIDDEN; i++) hidden[i] = at_least(hidden[i], 0);
    load(in, r, hidden, HIDDEN);
  }
  apply(p->heads.layers + m, in, out);
  if (!p->relative[m]) {
    EACH_ROW highest[r] = out[0][r];
    for (int v = 1; v < p->bins; v++) EACH_ROW highest[r] = at_least(out[v][r], highest[r]);
    for (int v = 0; v < p->bins; v++) EACH_ROW total[r] += exponential(out[v][r] - highest[r]);
    EACH_ROW total[r] = highest[r] + logf(total[r]);
    for (int v = 0; v < p->bins; v++) EACH_ROW out[v][r] = fabsf(total[r] - out[v][r]);
  }
  for (int r = 0; r < smaller(TILE, d->count - first); r++) {
    d->tables[first + r] = p->relative[m] ? table(p, p->states + m, bin_of(p, p->states + m, out[0][r])) : NULL;
    if (!p->relative[m]) store(out, r, d->costs + (size_t)(first + r) * p->bins, p->bins);
  }
}

static Option *option(Tile *t, Decoder *d, int row, int rank) {
  return d->options + (size_t)rank * t->program->beam_width + row;
}

/* Add the likeliest token that a prefix has left. Positive floats sort as their bits do. */
static void add_option(Tile *t, Decoder *d, int row) {
  typedef int32_t __attribute__((may_alias)) Bits;
  const Program *p = t->program;
  int bins = p->bins, token = bins - 1, rank = d->sorted[row]++;
  if (d->tables[row]) {
    token = p->orders[d->tables[row] - p->tables + rank];
    *option(t, d, row, rank) = (Option){fabsf(d->tables[row][token]), token, -1};
    return;
  }
  float *costs = d->costs + (size_t)row * bins;
  int32_t least = INT32_MAX;
  for (int v = 0; v < bins; v++) least = smaller(least, ((Bits *)costs)[v]);
  for (int v = 0; v < bins; v++) token = smaller(token, ((Bits *)costs)[v] == least ? v : bins);
  *option(t, d, row, rank) = (Option){costs[token], token, -1};
  costs[token] = INFINITY;
}

/* Enter a hypothesis's best extension that is left into the tournament. */
static inline void offer(Tile *t, Decoder *d, Hypothesis it, int row) {
  Standing best = LAST, *tree = d->tree;
  if (it.taken < t->program->bins) {
    if (it.taken == d->sorted[it.prefix]) add_option(t, d, it.prefix);
    best = standing(it.score - option(t, d, it.prefix, it.taken)->cost, row);
  }
  for (size_t at = d->leaves + row; at > 1; at /= 2) tree[at] = best, best = tree[at ^ 1] < best ? tree[at ^ 1] : best;
  tree[1] = best;
}

static void predict_token(Tile *t, Decoder *d, int row, int slot) {
  const Program *p = t->program;
  size_t peak = (size_t)prefix(t, d, d->made, row)->origin * (p->states + p->actions + 2) + slot;
  int m = slot - p->states;
  if (m < 0 || m >= p->actions) d->tables[row] = table(p, slot, d->peaks[peak]);
  else if (p->modes) predict_by_modes(t, d, row, m);
  else if (row % TILE == 0) predict_by_softmax(t, d, row, m);
  d->sorted[row] = 0;
}

/* Keep the best extensions of all. No token raises a score, and the hypotheses are in order, so
   one is not looked at while a better extension is waiting. */
static void extend_by_token(Tile *t, Decoder *d, int slot) {
  const Program *p = t->program;
  Hypothesis *old = d->beams[d->made % 2], *new = d->beams[(d->made + 1) % 2];
  int kept = 0, count = 0, is_read = slot < p->states + p->actions;
  for (size_t at = 0; at < 2 * d->leaves; at++) d->tree[at] = LAST;
  for (int row = 0, predicted = 0; kept < p->beam_width; kept++) {
    for (; row < d->kept && standing(old[row].score, row) < d->tree[1]; row++) {
      if (old[row].prefix == predicted) predict_token(t, d, predicted++, slot);
      if (slot != p->states || d->is_live[old[row].prefix]) offer(t, d, old[row], row);
    }
    if (kept && d->tree[1] >= standing(-INFINITY, 0)) break;
    Hypothesis *it = old + (uint32_t)d->tree[1];
    Option *chosen = option(t, d, it->prefix, it->taken++), *read = is_read ? chosen : option(t, d, it->prefix, 0);
    if (read->child < 0) {
      int origin = prefix(t, d, d->made, it->prefix)->origin;
      *prefix(t, d, d->made + 1, read->child = count++) = (Prefix){origin, it->prefix, read->token};
    }
    new[kept] = (Hypothesis){it->score - chosen->cost, read->child, 0};
    offer(t, d, *it, it - old);
  }
  d->made++, d->kept = kept, d->count = count;
}

/* Return how many plans are shown. */
static int likeliest_sequences(Tile *t, Start start, Chosen *shown, int most_shown) {
  const Program *p = t->program;
  size_t width = p->beam_width;
  int size = p->states + p->actions + 2, length = p->steps * size - p->states;
  Decoder d = {
      .trail = allocate(t, (length + 1) * width, sizeof(Prefix)),
      .beams = {allocate(t, width, sizeof(Hypothesis)), allocate(t, width, sizeof(Hypothesis))},
      .kept = 1,
      .count = 1,
      .rows = {allocate(t, width * t->row_size, sizeof(float)), allocate(t, width * t->row_size, sizeof(float))},
      .contexts = allocate(t, width * context_width(p), sizeof(float)),
      .peaks = allocate(t, width * size, sizeof(int)),
      .is_live = allocate(t, width, sizeof(int)),
      .tables = allocate(t, width, sizeof(float *)),
      .costs = allocate(t, width * p->bins, sizeof(float)),
      .options = allocate(t, width * p->bins, sizeof(Option)),
      .sorted = allocate(t, width, sizeof(int)),
      .tree = allocate(t, 2 * leaves_for(width), sizeof(Standing)),
      .leaves = leaves_for(width),
  };
  if (t->out_of_memory) return 0;
  d.trail[0] = (Prefix){0}, d.beams[0][0] = (Hypothesis){0};
  memcpy(d.rows[0], start.window, t->row_size * sizeof(float));
  while (d.made < length) {
    int slot = (p->states + d.made) % size;
    if (slot == p->states) finish_state(t, &d);
    if (slot == size - 2) finish_action(t, &d);
    extend_by_token(t, &d, slot);
  }

  int count = 0, every = (d.kept + most_shown - 1) / most_shown;
  for (int last = 0; last < d.kept; last += every, count++) {
    Hypothesis it = d.beams[length % 2][last];
    shown[count].score = it.score, shown[count].violation = 0;
    for (int made = length, row = it.prefix; made > 0; made--) {
      int step = (made - 1) / size, slot = (p->states + made - 1) % size;
      if (slot < p->states) decode(t, &d, made, row, slot, 1, shown[count].changes + step * p->states + slot, 1);
      else if (slot < size - 2)
        decode(t, &d, made, row, slot, 1, shown[count].wanted + step * p->actions + slot - p->states, 1);
      row = prefix(t, &d, made, row)->parent;
    }
  }
  return count;
}
