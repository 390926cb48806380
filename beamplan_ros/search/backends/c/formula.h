/* costs/tensors.py: the user's cost and constraints at one tick. */

static float finite_or(float value, float other) { return isfinite(value) ? value : other; }

static void clearance(Tile *t, const float *xs, const float *ys, float *restrict out) {
  const float *circle = t->request->known_circle, *point = t->request->obstacles;
  Column x, y, least;
  EACH_ROW x[r] = xs[r] - circle[0], y[r] = ys[r] - circle[1], least[r] = INFINITY;
  for (int k = 0; k < t->request->obstacle_count; k++, point += 2) EACH_ROW {
    float dx = x[r] - point[0], dy = y[r] - point[1];
    least[r] = at_most(dx * dx + dy * dy, least[r]);
  }
  EACH_ROW {
    float known = circle[2] - sqrtf(x[r] * x[r] + y[r] * y[r]);
    out[r] = at_most(clamp(known, 0, t->program->free_space), sqrtf(least[r]));
  }
}

static float project(Tile *t, float x, float y, int progress) {
  const Program *p = t->program;
  int first = smaller(progress > 0 ? progress - 1 : 0, p->path_size - p->segments - 1);
  float least = INFINITY, place = first;
  for (int k = 0; k < p->segments; k++) {
    const float *from = t->request->path + 3 * (first + k);
    float sx = from[3] - from[0], sy = from[4] - from[1], dx = x - from[0], dy = y - from[1];
    float share = clamp((dx * sx + dy * sy) / at_least(sx * sx + sy * sy, 1e-18f), 0, 1);
    dx -= share * sx, dy -= share * sy;
    float square = (dx * dx + dy * dy) * (1 + (float)p->later_segment * k);
    if (square < least) least = square, place = first + k + share;
  }
  return place;
}

static float on_path(Tile *t, float place, int column) {
  int index = smaller(place, t->program->path_size - 2);
  const float *from = t->request->path + 3 * index + column;
  return from[0] + (place - index) * (from[3] - from[0]);
}

static void execute(Tile *t, const int *instruction, float *restrict out) {
  int index = instruction[1], states = t->program->states;
  if (instruction[0] == SCALAR) {
    EACH_ROW out[r] = t->request->scalars[index];
    return;
  }
  if (instruction[0] == SIGNAL) {
    memcpy(out, t->x[index < states ? index : t->observed + index - states], sizeof(Column));
    return;
  }
  const float *a = t->results[index], *b = t->results[instruction[2]], *c = t->results[instruction[3]];
#define OPERATION(name, value) case name: EACH_ROW out[r] = value; break;
  switch (instruction[0]) {
    OPERATION(ADD, a[r] + b[r])
    OPERATION(SUBTRACT, a[r] - b[r])
    OPERATION(MULTIPLY, a[r] * b[r])
    OPERATION(DIVIDE, a[r] / b[r])
    OPERATION(REMAINDER, a[r] - b[r] * floorf(a[r] / b[r]))
    OPERATION(POW, powf(a[r], b[r]))
    OPERATION(MINIMUM, isnan(b[r]) ? b[r] : at_most(a[r], b[r]))
    OPERATION(MAXIMUM, isnan(b[r]) ? b[r] : at_least(a[r], b[r]))
    OPERATION(LESS, a[r] < b[r])
    OPERATION(LESS_EQUAL, a[r] <= b[r])
    OPERATION(EQUAL, a[r] == b[r])
    OPERATION(WHERE, a[r] != 0 ? b[r] : c[r])
    OPERATION(ATAN2, atan2f(a[r], b[r]))
    OPERATION(ABS, fabsf(a[r]))
    OPERATION(COS, cosf(a[r]))
    OPERATION(EXP, expf(a[r]))
    OPERATION(LOG, logf(a[r]))
    OPERATION(SIN, sinf(a[r]))
    OPERATION(SQRT, sqrtf(a[r]))
    OPERATION(TAN, tanf(a[r]))
    OPERATION(TANH, tanhf(a[r]))
    OPERATION(PROJECT, project(t, finite_or(a[r], 0), finite_or(b[r], 0), t->progress[r]))
    OPERATION(PATH_DISTANCE, hypotf(a[r] - on_path(t, c[r], 0), b[r] - on_path(t, c[r], 1)))
    OPERATION(PATH_REMAINING, on_path(t, c[r], 2))
    case CLEARANCE: clearance(t, a, b, out);
  }
}

/* Set the tile's `costs` and `nearness`, and add to its `violations`. */
static void evaluate(Tile *t) {
  const Program *p = t->program;
  float largest = p->largest_cost;
  for (int i = 0; i < p->instruction_count; i++) execute(t, p->instructions + 4 * i, t->results[i]);
  EACH_ROW t->costs[r] = t->nearness[r] = 0;
  if (p->cost >= 0) EACH_ROW {
    float cost = t->results[p->cost][r] * *t->request->cost_scale;
    t->violations[r] += !isfinite(cost);
    t->costs[r] = clamp(finite_or(cost, 0), -largest, largest);
  }
  for (int i = 0; i < p->margin_count; i++) {
    float *margins = t->results[p->margins[i]], band = t->request->bands[i];
    EACH_ROW {
      float margin = isnan(margins[r]) ? -largest : clamp(margins[r], -largest, largest);
      float share = at_least(band - at_least(margin, 0), 0) / at_least(band, 1e-20f);
      t->violations[r] += at_least(-margin, 0);
      t->nearness[r] += share * share;
    }
  }
}

static void keep_progress(Tile *t) {
  if (t->program->projection >= 0) EACH_ROW t->progress[r] = t->results[t->program->projection][r];
}

static void tick(Tile *t) {
  predict_change(t);
  slide(t);
  evaluate(t);
}

static void add_violation_in_stopping(Tile *t) {
  memset(t->moves, 0, t->program->actions * sizeof(Column));
  for (int i = 0; i < t->program->stop_ticks; i++) limit(t), tick(t);
}
