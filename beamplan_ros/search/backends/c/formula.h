/* costs/tensors.py: the user's cost and constraints at one tick. */

static double finite_or(double value, double other) { return isfinite(value) ? value : other; }

/* As `at_least` and `at_most`, in float64. */
static inline double greater(double a, double b) { return b > a ? b : a; }
static inline double lesser(double a, double b) { return b < a ? b : a; }

static double cost_to_go(Tile *t, int r, double cos, double sin) {
  const Program *p = t->program;
  const GridFrame *grid = t->request->grid;
  double pose[4] = {0};
  for (int k = 0; k < p->pose_size; k++) pose[k] = finite_or(t->x[p->pose[k]][r], 0);
  double turns = ((p->pose_size == 4 ? atan2f(pose[3], pose[2]) : pose[2]) - grid->yaw) / (2 * M_PI);
  double dx = (pose[0] - grid->x) / grid->cell, dy = (pose[1] - grid->y) / grid->cell;
  int size = p->grid_size;
  float turned = (turns - floor(turns)) * p->headings, at_heading[2];
  float x = clamp(dx * cos + dy * sin, 0, size - 1), y = clamp(dy * cos - dx * sin, 0, size - 1);
  int h = smaller(turned, p->headings - 1), i = smaller(x, size - 2), j = smaller(y, size - 2);
  for (int k = 0; k < 2; k++) {
    const float *node = t->request->cost_to_go + ((h + k) % p->headings * size + i) * size + j;
    float near = node[0] + (y - j) * (node[1] - node[0]), far = node[size] + (y - j) * (node[size + 1] - node[size]);
    at_heading[k] = near + (x - i) * (far - near);
  }
  return at_heading[0] + (turned - h) * (at_heading[1] - at_heading[0]) + grid->offset;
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

static double on_path(Tile *t, float place, int column) {
  int index = smaller(place, t->program->path_size - 2);
  const float *from = t->request->path + 3 * index + column;
  return t->request->path_origin[column] + (from[0] + (place - index) * (from[3] - from[0]));
}

static void execute(Tile *t, const int *instruction, double *restrict out) {
  int index = instruction[1], states = t->program->states;
  if (instruction[0] == SCALAR) {
    EACH_ROW out[r] = t->request->scalars[index];
    return;
  }
  if (instruction[0] == SIGNAL) {
    if (index < states) EACH_ROW out[r] = t->x[index][r] + t->request->origin[index];
    else EACH_ROW out[r] = t->x[t->observed + index - states][r];
    return;
  }
  const double *origin = t->request->path_origin;
  const double *a = t->results[index], *b = t->results[instruction[2]], *c = t->results[instruction[3]];
#define OPERATION(name, value) case name: EACH_ROW out[r] = value; break;
  switch (instruction[0]) {
    OPERATION(ADD, a[r] + b[r])
    OPERATION(SUBTRACT, a[r] - b[r])
    OPERATION(MULTIPLY, a[r] * b[r])
    OPERATION(DIVIDE, a[r] / b[r])
    OPERATION(REMAINDER, a[r] - b[r] * floor(a[r] / b[r]))
    OPERATION(POW, pow(a[r], b[r]))
    OPERATION(MINIMUM, isnan(b[r]) ? b[r] : lesser(a[r], b[r]))
    OPERATION(MAXIMUM, isnan(b[r]) ? b[r] : greater(a[r], b[r]))
    OPERATION(LESS, a[r] < b[r])
    OPERATION(LESS_EQUAL, a[r] <= b[r])
    OPERATION(EQUAL, a[r] == b[r])
    OPERATION(WHERE, a[r] != 0 ? b[r] : c[r])
    OPERATION(ATAN2, atan2(a[r], b[r]))
    OPERATION(ABS, fabs(a[r]))
    OPERATION(COS, cos(a[r]))
    OPERATION(EXP, exp(a[r]))
    OPERATION(LOG, log(a[r]))
    OPERATION(SIN, sin(a[r]))
    OPERATION(SQRT, sqrt(a[r]))
    OPERATION(TAN, tan(a[r]))
    OPERATION(TANH, tanh(a[r]))
    OPERATION(PROJECT, project(t, finite_or(a[r] - origin[0], 0), finite_or(b[r] - origin[1], 0), t->progress[r]))
    OPERATION(PATH_DISTANCE, hypotf(a[r] - on_path(t, c[r], 0), b[r] - on_path(t, c[r], 1)))
    OPERATION(PATH_REMAINING, on_path(t, c[r], 2))
    case CLEARANCE: clearance(t, a, b, instruction[3] ? c : NULL, out);
  }
}

/* Set the tile's `costs` and `nearness`, and add to its `violations` and `severities`. */
static void evaluate(Tile *t) {
  const Program *p = t->program;
  const Request *q = t->request;
  double largest = p->largest_cost;
  for (int i = 0; i < p->instruction_count; i++) execute(t, p->instructions + 4 * i, t->results[i]);
  EACH_ROW t->costs[r] = t->nearness[r] = 0;
  if (p->cost >= 0) EACH_ROW {
    double cost = (t->results[p->cost][r] - *q->cost_now) * *q->cost_scale;
    t->violations[r] += !isfinite(cost);
    t->costs[r] = clamp(finite_or(cost, 0), -largest, largest);
  }
  for (int i = 0; i < p->margin_count; i++) {
    double *margins = t->results[p->margins[i]], band = q->bands[i], priority = q->priorities[i];
    double per_band = band > 0 ? 1 / band : 1, deepest = p->deepest;
    EACH_ROW {
      double margin = isnan(margins[r]) ? -largest : margins[r];
      double depth = lesser(greater(-margin, 0), largest);
      double share = greater(band - greater(margin, 0), 0) * per_band;
      double power = priority * lesser(depth * per_band, deepest);
      power *= power, power *= power;
      t->violations[r] += depth;
      t->severities[r] += power * power;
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
  t->now++;
  evaluate(t);
}

static void add_violation_in_stopping(Tile *t) {
  memset(t->wanted, 0, t->program->actions * sizeof(Column));
  for (int i = 0; i < t->program->stop_ticks; i++) limit(t), tick(t);
}
