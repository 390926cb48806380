/* costs/tensors.py's `_clearance`. The standing obstacles are in a k-d tree, which a whole tile
   descends at once. */

enum { LEAF = 16, DEEPEST_BOX = 40 };

struct Box {
  float low[2], high[2];
  float (*points)[2];
  int count;
  struct Box *halves; /* Two, or none in a leaf. */
};

/* Split it at the middle of its longer side. Return the first of the `spare` boxes that is left. */
static Box *split(Box *box, Box *spare, int depth) {
  float(*points)[2] = box->points;
  for (int a = 0; a < 2; a++) {
    box->low[a] = INFINITY, box->high[a] = -INFINITY;
    for (int k = 0; k < box->count; k++)
      box->low[a] = at_most(points[k][a], box->low[a]), box->high[a] = at_least(points[k][a], box->high[a]);
  }
  if (box->count <= LEAF || depth == DEEPEST_BOX) return spare;
  int axis = box->high[1] - box->low[1] > box->high[0] - box->low[0], below = 0;
  for (int k = 0; k < box->count; k++) {
    if (!(points[k][axis] < (box->low[axis] + box->high[axis]) / 2)) continue;
    float x = points[k][0], y = points[k][1];
    memmove(points[k], points[below], sizeof *points);
    points[below][0] = x, points[below++][1] = y;
  }
  if (below == 0 || below == box->count) return spare;
  box->halves = spare;
  spare[0] = (Box){.points = points, .count = below};
  spare[1] = (Box){.points = points + below, .count = box->count - below};
  return split(spare + 1, split(spare, spare + 2, depth + 1), depth + 1);
}

static void build_tree(Tile *t) {
  int count = t->request->obstacle_count;
  float(*points)[2] = allocate(t, count, sizeof *points);
  t->tree = allocate(t, 2 * count + 1, sizeof(Box));
  if (t->out_of_memory) return;
  memcpy(points, t->request->obstacles, count * sizeof *points);
  *t->tree = (Box){.points = points, .count = count};
  split(t->tree, t->tree + 1, 0);
}

typedef struct {
  Column x, y;
  Column squares; /* Of the distance from x and y beyond which an obstacle changes nothing. */
  const Program *polygon; /* With none, `squares` ends as the answer, and the rest is unused. */
  Column cos, sin, least;
} Query;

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

/* Take in an obstacle that lies at dx and dy from each row. */
static inline void measure(Query *restrict q, const Column dx, const Column dy) {
  if (!q->polygon) {
    EACH_ROW q->squares[r] = at_most(dx[r] * dx[r] + dy[r] * dy[r], q->squares[r]);
    return;
  }
  int may_be_nearest = 0;
  EACH_ROW may_be_nearest |= dx[r] * dx[r] + dy[r] * dy[r] < q->squares[r];
  if (!may_be_nearest) return;
  Column own_x, own_y;
  float radius = q->polygon->polygon_radius;
  EACH_ROW own_x[r] = dx[r] * q->cos[r] + dy[r] * q->sin[r], own_y[r] = dy[r] * q->cos[r] - dx[r] * q->sin[r];
  near_polygon(q->polygon, own_x, own_y, q->least);
  EACH_ROW q->squares[r] = (q->least[r] + radius) * (q->least[r] + radius);
}

static inline float square_to_box(const Box *box, float x, float y) {
  float dx = x - clamp(x, box->low[0], box->high[0]), dy = y - clamp(y, box->low[1], box->high[1]);
  return dx * dx + dy * dy;
}

static void descend(Query *restrict q, const Box *restrict box) {
  int may_be_nearest = 0;
  EACH_ROW may_be_nearest |= square_to_box(box, q->x[r], q->y[r]) < q->squares[r];
  if (!may_be_nearest) return;
  const Box *halves = box->halves;
  if (halves) {
    int first = square_to_box(halves + 1, *q->x, *q->y) < square_to_box(halves, *q->x, *q->y);
    descend(q, halves + first), descend(q, halves + !first);
    return;
  }
  for (int k = 0; k < box->count; k++) {
    Column dx, dy;
    EACH_ROW dx[r] = box->points[k][0] - q->x[r], dy[r] = box->points[k][1] - q->y[r];
    measure(q, dx, dy);
  }
}

static void measure_moving(Tile *t, Query *restrict q) {
  float now = t->now, since = at_least(now - (float)t->program->headway_ticks, 0);
  const float *point = t->request->moving;
  for (int k = 0; k < t->request->moving_count; k++, point += 4) {
    float vx = point[2], vy = point[3], per_square = -1 / at_least(vx * vx + vy * vy, 1e-18f);
    Column dx, dy;
    EACH_ROW {
      float start_x = point[0] - q->x[r], start_y = point[1] - q->y[r];
      float ticks = clamp((start_x * vx + start_y * vy) * per_square, since, now);
      dx[r] = start_x + ticks * vx, dy[r] = start_y + ticks * vy;
    }
    measure(q, dx, dy);
  }
}

/* With headings, it is that of the polygon. */
static void clearance(Tile *t, const double *xs, const double *ys, const double *headings, double *restrict out) {
  const Program *p = t->program;
  const double *circle = t->request->known_circle;
  float radius = p->polygon_radius;
  Query q;
  Column known;
  q.polygon = headings ? p : NULL;
  EACH_ROW q.x[r] = xs[r] - circle[0], q.y[r] = ys[r] - circle[1], q.squares[r] = INFINITY;
  EACH_ROW known[r] = clamp(circle[2] - sqrtf(q.x[r] * q.x[r] + q.y[r] * q.y[r]), 0, p->free_space);
  if (headings) EACH_ROW {
    q.cos[r] = cosf(headings[r]), q.sin[r] = sinf(headings[r]);
    q.least[r] = at_most(known[r] - radius, p->polygon_reach);
    q.squares[r] = (q.least[r] + radius) * (q.least[r] + radius);
  }
  if (t->tree->count) descend(&q, t->tree);
  measure_moving(t, &q);
  EACH_ROW out[r] = headings ? q.least[r] : at_most(known[r], sqrtf(q.squares[r]));
}
