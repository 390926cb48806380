/* costs/tensors.py: the user's cost and constraints at one tick. */

static double finite_or(double value, double other) { return isfinite(value) ? value : other; }

/* As `at_least` and `at_most`, in float64. */
static inline double greater(double a, double b) { return b > a ? b : a; }
static inline double lesser(double a, double b) { return b < a ? b : a; }

static void clearance_in_space(Tile *t, const double *xs, const double *ys, const double *zs, double *restrict out) {
  const double *sphere = t->request->known_circle;
  const float *point = t->request->obstacles;
  Column x, y, z, least;
  EACH_ROW x[r] = xs[r] - sphere[0], y[r] = ys[r] - sphere[1], z[r] = zs[r] - sphere[2], least[r] = INFINITY;
  for (int k = 0; k < t->request->obstacle_count; k++, point += 3) EACH_ROW {
    float dx = x[r] - point[0], dy = y[r] - point[1], dz = z[r] - point[2];
    least[r] = at_most(dx * dx + dy * dy + dz * dz, least[r]);
  }
  EACH_ROW {
    float known = sphere[3] - sqrtf(x[r] * x[r] + y[r] * y[r] + z[r] * z[r]);
    out[r] = at_most(clamp(known, 0, t->program->free_space), sqrtf(least[r]));
  }
}

static double cost_to_go(Tile *t, int r, double cos, double sin) {
  const Program *p = t->program;
  const GridFrame *grid = t->request->grid;
  double pose[4] = {0};
  for (int k = 0; k < p->pose_size; k++) pose[k] = finite_or(t->x[p->pose[k]][r], 0);
  double angle = p->pose_size == 4 ? atan2f(pose[3], pose[2]) : pose[2], turns = (angle - grid->yaw) / (2 * M_PI);
  if (grid->pivot) pose[0] -= grid->pivot * (cosf(angle) - cos), pose[1] -= grid->pivot * (sinf(angle) - sin);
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

/* `size` is a constant at each call, so that the loops over the coordinates are unrolled. */
static inline float project(Tile *t, int r, const double *const *point, const int size) {
  const Program *p = t->program;
  int progress = t->progress[r], first = smaller(progress > 0 ? progress - 1 : 0, p->path_size - p->segments - 1);
  float least = INFINITY, place = first, own[3];
  for (int i = 0; i < size; i++) own[i] = finite_or(point[i][r] - t->request->path_origin[i], 0);
  for (int k = 0; k < p->segments; k++) {
    const float *from = t->request->path + (size + 1) * (first + k), *to = from + size + 1;
    float span[3], offset[3], along = 0, length = 0, square = 0;
    for (int i = 0; i < size; i++) {
      span[i] = to[i] - from[i], offset[i] = own[i] - from[i];
      along += offset[i] * span[i], length += span[i] * span[i];
    }
    float share = clamp(along / at_least(length, 1e-18f), 0, 1);
    for (int i = 0; i < size; i++) offset[i] -= share * span[i], square += offset[i] * offset[i];
    square *= 1 + (float)p->later_segment * k;
    if (square < least) least = square, place = first + k + share;
  }
  return place;
}

static double on_path(Tile *t, float place, int column) {
  int index = smaller(place, t->program->path_size - 2), width = t->program->path_dimensions + 1;
  const float *from = t->request->path + width * index + column;
  return t->request->path_origin[column] + (from[0] + (place - index) * (from[width] - from[0]));
}

static double path_distance(Tile *t, int r, const double *const *point, float place) {
  double square = 0;
  for (int i = 0; i < t->program->path_dimensions; i++) {
    double offset = point[i][r] - on_path(t, place, i);
    square += offset * offset;
  }
  return sqrt(square);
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
  const double *a = t->results[index], *b = t->results[instruction[2]], *c = t->results[instruction[3]];
  const double *point[] = {a, b, instruction[0] == PROJECT ? c : t->results[instruction[4]]};
  int on_plane = t->program->path_dimensions == 2;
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
    OPERATION(PROJECT, on_plane ? project(t, r, point, 2) : project(t, r, point, 3))
    OPERATION(PATH_DISTANCE, path_distance(t, r, point, c[r]))
    OPERATION(PATH_REMAINING, on_path(t, c[r], t->program->path_dimensions))
    case CLEARANCE:
      if (t->program->obstacle_dimensions == 3) clearance_in_space(t, a, b, c, out);
      else clearance(t, a, b, instruction[3] ? c : NULL, out);
  }
}

/* Set the tile's `costs` and `nearness`, and add to its `violations` and `severities`. */
static void evaluate(Tile *t) {
  const Program *p = t->program;
  const Request *q = t->request;
  double largest = p->largest_cost;
  for (int i = 0; i < p->instruction_count; i++) execute(t, p->instructions + 5 * i, t->results[i]);
  EACH_ROW t->costs[r] = t->nearness[r] = 0;
  if (p->cost >= 0) EACH_ROW {
    double cost = (t->results[p->cost][r] - *q->cost_now) * *q->cost_scale;
    t->violations[r] += !isfinite(cost);
    t->costs[r] = clamp(finite_or(cost, 0), -largest, largest);
  }
  Precise overlap = {0};
  for (int i = 0; i < p->margin_count; i++) {
    double *margins = t->results[p->margins[i]], band = q->bands[i], priority = q->priorities[i];
    double per_band = band > 0 ? 1 / band : 1, deepest = p->deepest;
    EACH_ROW {
      double margin = isnan(margins[r]) ? -largest : margins[r];
      double depth = lesser(greater(-margin, 0), largest);
      double share = greater(band - greater(margin, 0), 0) * per_band;
      double in_bands = lesser(depth * per_band, deepest), power = priority * in_bands;
      overlap[r] = greater(overlap[r], in_bands * (priority == 1));
      power *= power, power *= power;
      t->violations[r] += depth;
      t->severities[r] += power * power;
      t->nearness[r] += share * share;
    }
  }
  if (p->margin_count) EACH_ROW {
    double power = p->impact * greater(overlap[r] - t->overlap[r] - p->gentle, 0);
    power *= power, power *= power;
    t->severities[r] += power * power, t->overlap[r] = overlap[r];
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
  for (int m = 0; m < t->program->actions; m++) EACH_ROW t->wanted[m][r] = t->program->neutral[m];
  EACH_ROW t->overlap[r] = INFINITY;
  for (int i = 0; i < t->program->stop_ticks; i++) limit(t), tick(t);
}

/* program.py's `_braking_too_far`, from the last tick's change. It moves the tile's states on. */
static void braking_too_far(Tile *t, float *too_far) {
  const Program *p = t->program;
  Tile braking = *t; /* With violations and a time of its own. */
  Column ticks = {0};
  for (int n = 0; n < p->states; n++) EACH_ROW ticks[r] += t->change[n][r] * p->braking[n] * (t->change[n][r] * p->braking[n]);
  EACH_ROW ticks[r] = sqrtf(ticks[r]) + p->braking_ticks, braking.violations[r] = 0;
  for (int i = 0; i < p->braking_points; i++) {
    for (int n = 0; n < p->states; n++)
      if (p->braking[n]) EACH_ROW t->x[n][r] += t->change[n][r] * (ticks[r] / p->braking_points);
    braking.now++;
    evaluate(&braking);
  }
  EACH_ROW too_far[r] = braking.violations[r] > 0 ? ticks[r] : 0;
}
