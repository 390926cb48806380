/* proposals.py: one row's action at one planned step, for `goal` and `cost`. */

enum { CUT_SHORT = 4 };
enum { PICK, SIZE, KIND, EACH }; /* A row's noise. */

static inline const float *noise_at(Tile *t, int step, int row) {
  return t->request->draws + ((size_t)step * 2 * t->program->beam_width + row) * (EACH + t->program->actions);
}

/* From the beam's last action, which is the tile's wanted action `r`, to its next in that place. */
static void propose_widely(Tile *t, int step, int row, int r) {
  const Program *p = t->program;
  const float *plan = t->request->last_plan + step * p->actions;
  int is_sequence = row < smaller(p->protected > 2 ? p->protected : 2, 2 * p->beam_width - 1);
  if (is_sequence && row < CUT_SHORT) {
    int ends[CUT_SHORT] = {p->steps, 0, p->steps - 1, p->steps / 2};
    for (int m = 0; m < p->actions; m++) t->wanted[m][r] = step < ends[row] ? plan[m] : p->neutral[m];
    return;
  }
  const float *noise = noise_at(t, step, row);
  float size = noise[SIZE], log_finest = p->log_finest;
  int from_pool = noise[KIND] < (float)p->pool_share;
  if (is_sequence) {
    int switches = 0;
    row -= CUT_SHORT;
    for (int earlier = 0; earlier <= step; earlier++) switches += noise_at(t, earlier, row)[KIND] < (float)p->switch_share;
    noise = noise_at(t, smaller(switches, p->steps - 1), row);
    from_pool = row >= p->protected / 2;
    size = (from_pool ? noise_at(t, 0, row) : noise)[SIZE];
  }
  const float *logged = p->pool + (int)(noise[PICK] * p->pool_size) * p->actions;
  float factor = exponential((from_pool ? at_least(2 * size - 1, 0) : 1.5f * size) * log_finest);
  for (int m = 0; m < p->actions; m++) {
    float each = noise[EACH + m], digits = each * 97, reach = (p->proposal_high[m] - p->proposal_low[m]) / 2;
    int is_zero = digits - (int)digits < (float)p->zero_share && (from_pool || !is_sequence);
    float neutral = p->neutral[m], scaled = neutral + (logged[m] - neutral) * factor;
    float last = is_sequence ? plan[m] : t->wanted[m][r];
    t->wanted[m][r] = is_zero ? neutral : from_pool ? scaled : last + (2 * each - 1) * reach * factor;
  }
}
