/* program.py: from a request to some of the beams. The including file defines ENTRY. */

#include "tile.h"

#include "beams.h"
#include "clearance.h"
#include "formula.h"
#include "proposals.h"
#include "ranking.h"

#include "likelihood.h"
#include "rollout.h"

enum { SHOWN = 16 };

/* Write the state, the command and the reward of `count` rows, which lie `stride` apart. */
static void write_tick(Tile *t, float *answer, size_t stride, int count) {
  const Program *p = t->program;
  Column *outcome = p->has_reward && count ? run(t, p->outcome, t->x) : NULL;
  for (int r = 0; r < count; r++, answer += stride) {
    store(t->x, r, answer, p->states);
    store(t->x + t->window_size, r, answer + p->states, p->actions);
    answer[p->states + p->actions] = outcome ? outcome[0][r] : 0;
  }
}

static void step_committed(Tile *t, float *answer, size_t stride, int count) {
  const Program *p = t->program;
  memset(t->x, 0, t->row_size * sizeof(Column));
  EACH_ROW load(t->x, r, t->request->window, t->window_size), t->progress[r] = 0;
  EACH_ROW t->violations[r] = t->severities[r] = 0;
  t->now = 0;
  for (int i = 0; i < p->delay_steps; i++) {
    EACH_ROW load(t->x + t->window_size, r, t->request->committed + i * p->actions, p->actions);
    write_tick(t, answer + i * (p->states + p->actions + 1), stride, count);
    tick(t);
  }
  if (p->delay_steps) keep_progress(t);
}

/* Step `count` chosen plans once more, and write each of their ticks. */
static void replay(Tile *t, Chosen *plans, int count, float *answer, size_t stride) {
  const Program *p = t->program;
  int by_likelihood = p->objective == LIKELIHOOD, size = p->states + p->actions + 1;
  step_committed(t, answer, stride, count);
  answer += p->delay_steps * size;
  for (int step = 0; step < p->steps; step++) {
    EACH_ROW load(t->wanted, r, plans[smaller(r, count - 1)].wanted + step * p->actions, p->actions);
    for (int i = 0; i < p->step_ticks[step]; i++, answer += size) {
      limit(t);
      write_tick(t, answer, stride, count);
      if (!by_likelihood || step == p->steps - 1) predict_change(t);
      else EACH_ROW load(t->change, r, plans[smaller(r, count - 1)].changes + step * p->states, p->states);
      slide(t);
      if (by_likelihood) t->now++, evaluate(t);
    }
  }
  if (by_likelihood) add_violation_in_stopping(t);
  for (int r = 0; r < count; r++, answer += stride)
    answer[0] = t->violations[r] + plans[r].violation, answer[1] = plans[r].score;
}

/* The dynamics' linear part with the request's correction added, so that no row pays for it. */
static Layer corrected_line(Tile *t) {
  Layer line = *t->program->line.layers;
  size_t padded = (line.outputs + BLOCK - 1) / BLOCK * BLOCK, size = line.inputs * padded, states = t->program->states;
  float *weights = allocate(t, size + padded, sizeof(float)), *bias = weights + size;
  if (t->out_of_memory) return line;
  memcpy(weights, line.weights, size * sizeof(float));
  memcpy(bias, line.bias, padded * sizeof(float));
  for (size_t n = 0; n < states; n++) {
    const float *column = t->request->correction + n;
    float *block = weights + (n - n % BLOCK) * line.inputs + n % BLOCK;
    for (int i = 0; i < line.inputs; i++) block[i * BLOCK] += column[i * states];
    bias[n] += column[line.inputs * states];
  }
  line.weights = weights, line.bias = bias;
  return line;
}

/* answer: [SHOWN, stride]. Return how many of its rows are filled, or 0 if memory ran out. */
int ENTRY(search)(const Program *p, const Request *request, float *answer, size_t stride) {
  Program corrected = *p;
  corrected.td_lambda += (1 - p->td_lambda) * *request->far_sight;
  p = &corrected;
  Tile tile = {.program = p, .request = request, .observed = p->states * (1 + p->memory)}, *t = &tile;
  t->window_size = t->observed + p->commands * p->actions, t->row_size = t->window_size + p->actions;
  Column **buffers[] = {&t->x, &t->wanted, &t->features, &t->change, t->scratch, t->scratch + 1};
  for (int i = 0; i < 6; i++) *buffers[i] = allocate(t, p->widest, sizeof(Column));
  t->results = allocate(t, p->instruction_count, sizeof(Precise));
  Start start = {.window = allocate(t, t->row_size, sizeof(float))};
  size_t plan_size = (size_t)p->steps * (p->actions + p->states);
  float *plans = allocate(t, SHOWN * plan_size, sizeof(float));

  build_tree(t);
  Layer line = corrected_line(t);
  corrected.line.layers = &line;

  int count = 0;
  if (!t->out_of_memory) {
    Chosen shown[SHOWN];
    for (int i = 0; i < SHOWN; i++, plans += plan_size)
      shown[i] = (Chosen){.wanted = plans, .changes = plans + p->steps * p->actions};
    step_committed(t, answer, stride, 0);
    store(t->x, 0, start.window, t->row_size), start.progress = t->progress[0];
    count = p->objective == LIKELIHOOD ? likeliest_sequences(t, start, shown, SHOWN) : best_rollouts(t, start, shown);
    for (int first = 0; first < count; first += TILE)
      replay(t, shown + first, smaller(TILE, count - first), answer + first * stride, stride);
  }
  release(t);
  return count;
}
