/* program.py's `_by_sampling`, and objectives.py: the beam search that prunes once a planned step. */

/* A beam's values are its window [W] and its command [M], and then those of these that its objective has. */
static int centre_at(const Tile *t) { return t->row_size; } /* [M]: of its proposals. That is the policy's, or its last action. */
static int std_at(const Tile *t) { return t->row_size + t->program->actions; }                /* [M] */
static int excess_log_std_at(const Tile *t) { return t->row_size + 2 * t->program->actions; } /* The policy's. */

/* With no formula, `reward` reads no next state, so only the beams that are kept are stepped. */
static int steps_late(const Program *p) { return p->objective == REWARD && !p->instruction_count; }

/* For one tile of beams. */
static void ask_policy(Tile *t, Beams beams, int is_first) {
  const Program *p = t->program;
  int actions = p->actions;
  load_values(t->x, beams, t->row_size);
  if (steps_late(p) && !is_first) predict_change(t), slide(t), store_values(t->x, beams, 0, t->window_size);
  Column *normal = run(t, p->policy, t->x);
  Column log_std = {0}, *logits = normal + 2 * actions, *modes = logits + p->modes;
  for (int k = 1; k < p->modes; k++) { /* The heaviest takes the first one's place. */
    for (int m = 0; m < actions; m++) EACH_ROW modes[m][r] = logits[k][r] > logits[0][r] ? modes[k * actions + m][r] : modes[m][r];
    EACH_ROW logits[0][r] = at_least(logits[0][r], logits[k][r]);
  }
  for (int m = 0; p->modes && m < actions; m++) EACH_ROW normal[m][r] += p->mode_share * (modes[m][r] - normal[m][r]);
  for (int m = actions; m < 2 * actions; m++) EACH_ROW log_std[r] += normal[m][r] / actions, normal[m][r] = exponential(normal[m][r]);
  EACH_ROW log_std[r] = clamp(log_std[r] - p->typical_log_std, -p->log_std_bound, p->log_std_bound);
  store_values(normal, beams, centre_at(t), 2 * actions);
  store_values(&log_std, beams, excess_log_std_at(t), 1);
}

/* Set the wanted actions of the tile that begins at row `first`, and add what they pay for caution. */
static void propose(Tile *t, Beams parents, int step, int first, float *restrict penalties) {
  const Program *p = t->program;
  int rows = 2 * p->beam_width, actions = p->actions;
  if (p->objective != REWARD) {
    for (int m = 0; m < actions; m++) memcpy(t->wanted[m], value_of(parents, centre_at(t) + m), sizeof(Column));
    EACH_ROW propose_widely(t, step, smaller(first + r, rows - 1), r);
  }
  const float *draws = t->request->draws + (size_t)step * rows * actions, warmer = p->hottest / (rows - 1), cost = (float)p->action_cost / 2;
  for (int m = 0; m < actions; m++) {
    float *restrict wanted = t->wanted[m], low = p->proposal_low[m], high = p->proposal_high[m];
    if (p->objective == REWARD) {
      const float *centre = value_of(parents, centre_at(t) + m), *std = value_of(parents, std_at(t) + m);
      Column offset;
      EACH_ROW offset[r] = p->quantiles[(int)(draws[smaller(first + r, rows - 1) * actions + m] * p->quantile_count)];
      EACH_ROW offset[r] *= (first + r) * warmer;
      EACH_ROW wanted[r] = centre[r] + offset[r] * std[r], penalties[r] += cost * offset[r] * offset[r];
    }
    EACH_ROW wanted[r] = clamp(wanted[r], low, high);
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

/* Continue a tile of `parents` by the wanted actions for one planned step, into `children`. */
static void extend(Tile *t, Beams parents, Beams children, const float *penalties, int ticks, int ticks_left) {
  const Program *p = t->program;
  double stage[TILE], terminal[TILE], discount[TILE], to_come = ticks_left + p->ticks_after_plan;
  Column outside = {0};
  load_values(t->x, parents, t->window_size);
  EACH_ROW t->violations[r] = sum_of(parents, VIOLATION)[r], t->severities[r] = sum_of(parents, SEVERITY)[r];
  EACH_ROW t->overlap[r] = sum_of(parents, OVERLAP)[r], t->progress[r] = sum_of(parents, PROGRESS)[r];
  EACH_ROW stage[r] = -penalties[r], terminal[r] = 0, discount[r] = 1;
  for (int tick_index = 1; tick_index <= ticks; tick_index++) {
    limit(t);
    if (tick_index == ticks && p->objective == REWARD) {
      Column *outcome = run(t, p->outcome, t->x);
      EACH_ROW stage[r] += outcome[0][r], terminal[r] = p->value_weight * outcome[1][r];
      EACH_ROW discount[r] = p->discount / (1 + exponential(outcome[2][r]));
      EACH_ROW stage[r] -= p->std_cost * value_of(parents, excess_log_std_at(t))[r];
      Column *error = p->error_cost ? run(t, p->error, t->x) : NULL;
      if (error) EACH_ROW stage[r] -= p->error_cost * error[0][r];
    } else if (tick_index == ticks) {
      for (int m = 0; m < p->actions; m++) EACH_ROW {
        float action = t->x[t->window_size + m][r] - p->relative[m] * t->x[t->observed + m][r];
        float change = action - value_of(parents, centre_at(t) + m)[r], offset = action - p->neutral[m];
        stage[r] -= change * change * p->roughness[m] + ticks * fabsf(offset) * p->effort[m];
        stage[r] -= fabsf(offset) * t->request->rarity[(offset > 0) * p->actions + m] * (ticks * to_come);
        value_of(children, centre_at(t) + m)[r] = action;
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
  store_values(t->x, children, 0, t->row_size);
  Column too_far = {0};
  if (p->braking) braking_too_far(t, too_far), load_values(t->x, children, p->states);
  if (!ticks_left) add_violation_in_stopping(t);
  Precise sums[SUMS];
  EACH_ROW {
    double weight = sum_of(parents, WEIGHT)[r], earned = sum_of(parents, EARNED)[r] + weight * stage[r];
    weight *= discount[r];
    sums[SCORE][r] = earned + weight * terminal[r];
    sums[EARNED][r] = sums[SCORE][r] + p->td_lambda * (earned - sums[SCORE][r]);
    sums[WEIGHT][r] = p->td_lambda * weight;
    sums[VIOLATION][r] = t->violations[r], sums[SEVERITY][r] = t->severities[r], sums[PROGRESS][r] = t->progress[r];
    sums[TOO_FAR][r] = sum_of(parents, TOO_FAR)[r] + too_far[r], sums[OVERLAP][r] = t->overlap[r];
  }
  for (int i = 0; i < SUMS; i++) memcpy(sum_of(children, i), sums[i], sizeof(Precise));
}

/* Write the rows [beam_width] that are kept, the best first after any that are `unpruned`. */
static void prune(const Program *p, Beams children, Ranking ranking, int unpruned, int *kept) {
  clear(ranking);
  for (int row = 0; row < 2 * p->beam_width; row++) {
    double violation = sum_of(children, VIOLATION)[row], severity = sum_of(children, SEVERITY)[row];
    double demotion = violation > 0 ? p->infeasible + p->per_violation * log1p(violation) : 0;
    if (severity > 0) demotion += p->per_severity * (log(severity) - p->least_log);
    demotion += p->cannot_stop * sum_of(children, TOO_FAR)[row];
    ranking.entries[ranking.leaves + row] = (Entry){key_of(sum_of(children, SCORE)[row] - demotion), row};
  }
  play(ranking);
  for (int place = 0; place < unpruned; place++) kept[place] = place;
  for (int place = unpruned; place < p->beam_width; place++) enter(ranking, kept[place] = winner(ranking).row, ABSENT);
}

static int parent_of(const Program *p, int step, int row) {
  if (step == 0 || row < p->protected) return step ? row : 0;
  return (row - p->protected) % p->beam_width;
}

/* Return how many plans are shown. */
static int best_rollouts(Tile *t, Start start, Chosen *shown) {
  const Program *p = t->program;
  int width = p->beam_width, rows = 2 * width, actions = p->actions, ticks_left = 0, count = 1;
  size_t padded = in_whole_tiles(rows);
  Beams beams = new_beams(t, rows, excess_log_std_at(t) + 1), children = new_beams(t, rows, std_at(t));
  Beams wanted = new_beams(t, rows, p->steps * actions);
  Ranking ranking = new_ranking(t, rows);
  int *kept = allocate(t, (size_t)p->steps * width, sizeof *kept);
  if (t->out_of_memory) return 0;

  double first_sums[SUMS] = {[WEIGHT] = 1, [OVERLAP] = INFINITY, [PROGRESS] = start.progress};
  for (int i = 0; i < SUMS; i++) *sum_of(beams, i) = first_sums[i];
  for (int i = 0; i < t->row_size; i++) *value_of(beams, i) = start.window[i];
  for (int m = 0; m < actions; m++) *value_of(beams, centre_at(t) + m) = t->request->last_action[m];
  for (int step = 0; step < p->steps; step++) ticks_left += p->step_ticks[step];

  for (int step = 0, now = p->delay_steps; step < p->steps; now += p->step_ticks[step++]) {
    ticks_left -= p->step_ticks[step];
    if (p->objective == REWARD) {
      if (count % TILE) repeat_rows(beams, 0, count, in_whole_tiles(count));
      for (int first = 0; first < count; first += TILE) ask_policy(t, from_row(beams, first), step == 0);
    }
    repeat_rows(beams, step ? p->protected : 0, count, padded); /* As `parent_of` has them. */
    for (int first = 0; first < rows; first += TILE) {
      Column penalties = {0};
      propose(t, from_row(beams, first), step, first, penalties);
      store_values(t->wanted, from_row(wanted, first), step * actions, actions);
      t->now = now;
      extend(t, from_row(beams, first), from_row(children, first), penalties, p->step_ticks[step], ticks_left);
    }
    prune(p, children, ranking, ticks_left ? p->protected : 0, kept + (size_t)step * width);
    select_rows(children, beams, p->objective == REWARD ? t->row_size : children.size, kept + (size_t)step * width, count = width);
  }

  count = 0;
  for (int last = 0; last < width; last += p->shown_every, count++) {
    shown[count].score = sum_of(beams, SCORE)[last], shown[count].violation = sum_of(beams, VIOLATION)[last];
    for (int step = p->steps - 1, place = last; step >= 0; step--) {
      int row = kept[(size_t)step * width + place];
      for (int i = step * actions; i < (step + 1) * actions; i++) shown[count].wanted[i] = value_of(wanted, i)[row];
      place = parent_of(p, step, row);
    }
  }
  return count;
}
