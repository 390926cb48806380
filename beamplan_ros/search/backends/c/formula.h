/* costs/tensors.py: the user's cost and constraints at one tick. */

static double finite_or(double value, double other) { return isfinite(value) ? value : other; }

/* As `at_least` and `at_most`, in float64. */
static inline double greater(double a, double b) { return b > a ? b : a; }
static inline double lesser(double a, double b) { return b < a ? b : a; }

/* Set where the obstacle k lies from each row. The moving ones follow the others. */
static inline void locate(Tile *t, int k, const Column x, const Column y, float *restrict dx, float *restrict dy) {
  const Request *q = t->request;
  if (k < q->obstacle_count) {
    EACH_ROW dx[r] = q->obstacles[2 * k] - x[r], dy[r] = q->obstacles[2 * k + 1] - y[r];
    return;
  }
  const float *point = q->moving + 4 * (k - q->obstacle_count);
  float vx = point[2], vy = point[3], per_square = -1 / at_least(vx * vx + vy * vy, 1e-18f);
  float now = t->now, since = at_least(now - (float)t->program->headway_ticks, 0);
  EACH_ROW {
    float start_x = point[0] - x[r], start_y = point[1] - y[r];
    float ticks = clamp((start_x * vx + start_y * vy) * per_square, since, now);
    dx[r] = start_x + ticks * vx, dy[r] = start_y + ticks * vy;
  }
}

/* navigation/footprint.py's `signed_distance`, which lowers `least`. */
static inline void near_polygon(const Program *p, const Column x, const Column y, float *restrict least) {
  Column squares, sign;
  EACH_ROW squares[r] = INFINITY, sign[r] = 1;
  const float *from = p->polygon + 2 * (p->corner_count - 1), *to = p->polygon;
  for (int k = 0; k < p->corner_count; k++, from = to, to += 2) {
    float x0 = from[0], y0 = from[1], y1 = to[1], sx = to[0] - x0, sy = y1 - y0;
    float per_square = 1 / (sx * sx + sy * sy + 1e-18f), upward = sy > 0 ? 1 : -1;
    EACH_ROW {
      float dx = x[r] - x0, dy = y[r] - y0, share = clamp((dx * sx + dy * sy) * per_square, 0, 1);
      int crosses = ((y[r] < y0) != (y[r] < y1)) & (upward * (dx * sy - dy * sx) < 0);
      dx -= share * sx, dy -= share * sy;
      squares[r] = at_most(dx * dx + dy * dy, squares[r]), sign[r] = crosses ? -sign[r] : sign[r];
    }
  }
  EACH_ROW least[r] = at_most(sign[r] * sqrtf(squares[r]), least[r]);
}

/* With headings, it is that of the polygon. */
static void clearance(Tile *t, const double *xs, const double *ys, const double *headings, double *restrict out) {
  const Program *p = t->program;
  const double *circle = t->request->known_circle;
  int standing = t->request->obstacle_count, count = standing + t->request->moving_count;
  Column x, y, dx, dy, least, known;
  EACH_ROW x[r] = xs[r] - circle[0], y[r] = ys[r] - circle[1], least[r] = INFINITY;
  EACH_ROW known[r] = clamp(circle[2] - sqrtf(x[r] * x[r] + y[r] * y[r]), 0, p->free_space);
  if (!headings) {
    const float *point = t->request->obstacles;
    for (int k = 0; k < standing; k++, point += 2) EACH_ROW {
      float apart_x = x[r] - point[0], apart_y = y[r] - point[1];
      least[r] = at_most(apart_x * apart_x + apart_y * apart_y, least[r]);
    }
    for (int k = standing; k < count; k++) {
      locate(t, k, x, y, dx, dy);
      EACH_ROW least[r] = at_most(dx[r] * dx[r] + dy[r] * dy[r], least[r]);
    }
    EACH_ROW out[r] = at_most(known[r], sqrtf(least[r]));
    return;
  }
  Column cos, sin, own_x, own_y;
  float radius = p->polygon_radius;
  EACH_ROW cos[r] = cosf(headings[r]), sin[r] = sinf(headings[r]), least[r] = at_most(known[r] - radius, p->polygon_reach);
  for (int k = 0; k < count; k++) {
    int may_be_nearest = 0;
    locate(t, k, x, y, dx, dy);
    EACH_ROW may_be_nearest |= dx[r] * dx[r] + dy[r] * dy[r] < (least[r] + radius) * (least[r] + radius);
    if (!may_be_nearest) continue;
    EACH_ROW own_x[r] = dx[r] * cos[r] + dy[r] * sin[r], own_y[r] = dy[r] * cos[r] - dx[r] * sin[r];
    near_polygon(p, own_x, own_y, least);
  }
  EACH_ROW out[r] = least[r];
}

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
