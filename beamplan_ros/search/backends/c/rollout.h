/* program.py's `_by_sampling`, and objectives.py: the beam search that prunes once a planned step. */

typedef struct {
  double earned, weight, score, violation, severity;
  float excess_log_std; /* The policy's, at this beam's state. */
  int progress, has_policy;
  float values[]; /* The window [W], the command [M], then an action's centre [M] and std [M]. */
} Beam;

static Beam *beam_at(Tile *t, void *beams, int index) {
  int values = t->row_size + 2 * t->program->actions;
  return (Beam *)((char *)beams + index * (sizeof(Beam) + sizeof(float) * (values + values % 2)));
}

/* Row by row, every value would be a store of its own. */
static void load_beams(Tile *t, Beam *const *beams, int size) {
  for (int r = 0; r < TILE; r += 4) {
    const float *a = beams[r]->values, *b = beams[r + 1]->values, *c = beams[r + 2]->values, *d = beams[r + 3]->values;
    Column *restrict x = t->x;
    for (int i = 0; i < size; i++) *(Quad *)(x[i] + r) = (Quad){a[i], b[i], c[i], d[i]};
  }
}

/* With no formula, `reward` reads no next state, so only the beams that are kept are stepped. */
static int steps_late(const Program *p) { return p->objective == REWARD && !p->instruction_count; }

static void ask_policy(Tile *t, Beam **beams, int count, int is_first) {
  const Program *p = t->program;
  for (int first = 0; first < count; first += TILE) {
    Beam *tile[TILE];
    EACH_ROW tile[r] = beams[smaller(first + r, count - 1)];
    load_beams(t, tile, t->row_size);
    if (steps_late(p) && !is_first) predict_change(t), slide(t);
    Column *normal = run(t, p->policy, t->x);
    Column log_std = {0}, *logits = normal + 2 * p->actions, *modes = logits + p->modes;
    if (p->modes) EACH_ROW {
      int best = 0;
      for (int k = 1; k < p->modes; k++) best = logits[k][r] > logits[best][r] ? k : best;
      for (int m = 0; m < p->actions; m++) normal[m][r] += p->mode_share * (modes[best * p->actions + m][r] - normal[m][r]);
    }
    for (int m = p->actions; m < 2 * p->actions; m++)
      EACH_ROW log_std[r] += normal[m][r] / p->actions, normal[m][r] = exponential(normal[m][r]);
    for (int r = 0; r < smaller(TILE, count - first); r++) {
      Beam *beam = beams[first + r];
      if (beam->has_policy++) continue; /* A protected beam may be kept twice, and steps once. */
      beam->excess_log_std = clamp(log_std[r] - p->typical_log_std, -p->log_std_bound, p->log_std_bound);
      store(t->x, r, beam->values, t->window_size);
      store(normal, r, beam->values + t->row_size, 2 * p->actions);
    }
  }
}

static void set_distances(Tile *t) {
  Column squares = {0};
  const float *goals = t->request->goal + (size_t)(t->now - 1) * t->program->states;
  for (int n = 0; n < t->program->states; n++) {
    float goal = goals[n], scale = t->request->goal_scale[n];
    EACH_ROW squares[r] += (t->x[n][r] - goal) * scale * ((t->x[n][r] - goal) * scale);
  }
  EACH_ROW t->costs[r] = sqrtf(squares[r]);
}

static void set_outside_costs(Tile *t, float *restrict outside) {
  int states = t->program->states;
  EACH_ROW outside[r] = 0;
  for (int n = 0; n < states; n++) {
    float cost = t->request->outside_costs[n], low = t->request->trusted_range[n], high = t->request->trusted_range[states + n];
    if (cost) EACH_ROW outside[r] += cost * fabsf(t->x[n][r] - clamp(t->x[n][r], low, high));
  }
}

/* Add by how much the cost-to-go exceeds the last tick's cost, to that and to the step's `stage`. */
static void add_excess(Tile *t, double *stage, int ticks) {
  const Program *p = t->program;
  const GridFrame *grid = t->request->grid;
  double yaw_cos = cos(grid->yaw), yaw_sin = sin(grid->yaw);
  EACH_ROW {
    double cost = t->costs[r];
    if (p->objective != GOAL) {
      double distance = p->path_distance < 0 ? 0 : t->results[p->path_distance][r];
      double lateral = grid->path_weight * distance - grid->near_path_weight * lesser(distance, grid->cell);
      cost = grid->gain * (t->results[p->path_remaining][r] + lateral);
    }
    double excess = greater(grid->gain * cost_to_go(t, r, yaw_cos, yaw_sin) - cost, 0);
    t->costs[r] += excess, stage[r] -= ticks * excess;
  }
}

/* Continue each of `parents` by the tile's actions for one planned step, into `children`. */
static void extend(Tile *t, Beam **parents, Beam **children, const float *penalties, int ticks, int ticks_left) {
  const Program *p = t->program;
  double stage[TILE], terminal[TILE], discount[TILE], to_come = ticks_left + p->ticks_after_plan;
  Column outside = {0};
  EACH_ROW stage[r] = -penalties[r], terminal[r] = 0, discount[r] = 1;
  for (int tick_index = 1; tick_index <= ticks; tick_index++) {
    limit(t);
    if (tick_index == ticks && p->objective == REWARD) {
      Column *outcome = run(t, p->outcome, t->x);
      EACH_ROW stage[r] += outcome[0][r], terminal[r] = p->value_weight * outcome[1][r];
      EACH_ROW discount[r] = p->discount / (1 + exponential(outcome[2][r]));
      EACH_ROW stage[r] -= p->std_cost * parents[r]->excess_log_std;
      Column *error = p->error_cost ? run(t, p->error, t->x) : NULL;
      if (error) EACH_ROW stage[r] -= p->error_cost * error[0][r];
    } else if (tick_index == ticks) {
      for (int m = 0; m < p->actions; m++) EACH_ROW {
        float action = t->x[t->window_size + m][r] - p->relative[m] * t->x[t->observed + m][r];
        float change = action - parents[r]->values[t->row_size + m], offset = action - p->neutral[m];
        stage[r] -= change * change * p->roughness[m] + ticks * fabsf(offset) * p->effort[m];
        stage[r] -= fabsf(offset) * t->request->rarity[(offset > 0) * p->actions + m] * (ticks * to_come);
        children[r]->values[t->row_size + m] = action;
      }
      Column *outcome = p->has_ends ? run(t, p->outcome, t->x) : NULL;
      if (outcome) EACH_ROW {
        float ending = 1 / (1 + exponential(-outcome[2][r]));
        stage[r] -= at_least(ending - p->unlikely_ending, 0) * p->ending_cost * to_come;
      }
    }
    if (steps_late(p)) break;
    tick(t);
    if (p->objective == GOAL) set_distances(t);
    set_outside_costs(t, outside);
    EACH_ROW stage[r] -= t->costs[r] + outside[r] + p->nearness_cost * t->nearness[r];
  }
  if (t->request->grid->gain) add_excess(t, stage, ticks);
  if (p->objective != REWARD) EACH_ROW terminal[r] = -to_come * (t->costs[r] + outside[r]);
  keep_progress(t);
  EACH_ROW store(t->x, r, children[r]->values, t->row_size);
  if (!ticks_left) add_violation_in_stopping(t);
  EACH_ROW {
    Beam *child = children[r];
    double earned = parents[r]->earned + parents[r]->weight * stage[r];
    double weight = parents[r]->weight * discount[r];
    child->score = earned + weight * terminal[r];
    child->earned = child->score + p->td_lambda * (earned - child->score);
    child->weight = p->td_lambda * weight;
    child->violation = t->violations[r], child->severity = t->severities[r];
    child->progress = t->progress[r], child->has_policy = 0;
  }
}

static int parent_of(const Program *p, int step, int row) {
  if (step == 0 || row < p->protected) return step ? row : 0;
  return (row - p->protected) % p->beam_width;
}

/* Return how many plans are shown. */
static int best_rollouts(Tile *t, Start start, Chosen *shown) {
  const Program *p = t->program;
  const Request *q = t->request;
  int width = p->beam_width, rows = 2 * width, actions = p->actions, ticks_left = 0;
  float warmer = p->hottest / (rows - 1);
  size_t bank_size = (size_t)beam_at(t, NULL, rows + TILE);
  void *banks[2] = {allocate(t, 1, bank_size), allocate(t, 1, bank_size)};
  Beam **beams = allocate(t, width, sizeof *beams);
  Ranking ranking = new_ranking(t, rows);
  float *wanted = allocate(t, (size_t)p->steps * rows * actions, sizeof *wanted);
  int *kept = allocate(t, (size_t)p->steps * width, sizeof *kept);
  if (t->out_of_memory) return 0;

  Beam *root = beams[0] = beam_at(t, banks[1], 0);
  *root = (Beam){.weight = 1, .progress = start.progress};
  memcpy(root->values, start.window, t->row_size * sizeof(float));
  memcpy(root->values + t->row_size, q->last_action, actions * sizeof(float));
  for (int step = 0; step < p->steps; step++) ticks_left += p->step_ticks[step];

  for (int step = 0, now = p->delay_steps; step < p->steps; now += p->step_ticks[step++]) {
    ticks_left -= p->step_ticks[step];
    if (p->objective == REWARD) ask_policy(t, beams, step ? width : 1, step == 0);
    for (int first = 0; first < rows; first += TILE) {
      Beam *parents[TILE], *children[TILE];
      Column penalties = {0};
      EACH_ROW {
        int row = smaller(first + r, rows - 1);
        size_t draw = (size_t)step * rows + row;
        Beam *parent = parents[r] = beams[parent_of(p, step, row)];
        const float *centre = parent->values + t->row_size, *std = centre + actions;
        float *action = wanted + draw * actions, temperature = row * warmer;
        if (p->objective != REWARD) propose_widely(t, step, row, centre, action);
        else for (int m = 0; m < actions; m++) {
          float offset = temperature * p->quantiles[(int)(q->draws[draw * actions + m] * p->quantile_count)];
          action[m] = centre[m] + offset * std[m], penalties[r] += (float)p->action_cost / 2 * offset * offset;
        }
        for (int m = 0; m < actions; m++) t->wanted[m][r] = action[m] = clamp(action[m], p->proposal_low[m], p->proposal_high[m]);
        t->progress[r] = parent->progress, t->violations[r] = parent->violation, t->severities[r] = parent->severity;
        children[r] = beam_at(t, banks[step % 2], first + r);
      }
      load_beams(t, parents, t->window_size);
      t->now = now;
      extend(t, parents, children, penalties, p->step_ticks[step], ticks_left);
    }

    clear(ranking);
    for (int row = 0; row < rows; row++) {
      Beam *beam = beam_at(t, banks[step % 2], row);
      double demotion = beam->violation > 0 ? p->infeasible + p->per_violation * log1p(beam->violation) : 0;
      if (beam->severity > 0) demotion += p->per_severity * (log(beam->severity) - p->least_log);
      ranking.entries[ranking.leaves + row] = (Entry){key_of(beam->score - demotion), row};
    }
    play(ranking);
    for (int place = 0; place < width; place++) {
      int row = place;
      if (place >= p->protected || !ticks_left) row = winner(ranking).row, enter(ranking, row, ABSENT);
      kept[(size_t)step * width + place] = row, beams[place] = beam_at(t, banks[step % 2], row);
    }
  }

  int count = 0;
  for (int last = 0; last < width; last += p->shown_every, count++) {
    shown[count].score = beams[last]->score, shown[count].violation = beams[last]->violation;
    for (int step = p->steps - 1, place = last; step >= 0; step--) {
      int row = kept[(size_t)step * width + place];
      memcpy(shown[count].wanted + step * actions, wanted + ((size_t)step * rows + row) * actions, actions * sizeof(float));
      place = parent_of(p, step, row);
    }
  }
  return count;
}
