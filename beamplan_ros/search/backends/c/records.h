/* What Python hands over. ../native.py declares the same records, and checks every size. */

#include <stdint.h>

enum { BLOCK = 8 }; /* A layer's arrays are padded to a multiple of this, and its `outputs` to one of 4. */

/* clamp(weights * input + bias, low, high). weights: [blocks, inputs, BLOCK]. */
typedef struct {
  int inputs, outputs;
  const float *weights, *bias, *low, *high;
  float input_scale; /* Zero, but for winograd.h. */
} Layer;

typedef struct {
  int count;
  const Layer *layers;
} Network;

enum Objective { LIKELIHOOD, REWARD, GOAL, COST };

/* In the order of expressions.py's OPERATIONS, and then its two ways to load a value. */
enum Operation {
  ADD, SUBTRACT, MULTIPLY, DIVIDE, REMAINDER, POW, MINIMUM, MAXIMUM,
  LESS, LESS_EQUAL, EQUAL, WHERE, ATAN2,
  ABS, COS, EXP, LOG, SIN, SQRT, TAN, TANH,
  CLEARANCE, PROJECT, PATH_DISTANCE, PATH_REMAINING,
  SIGNAL, SCALAR
};

/* The model and the settings. The names and shapes are those of ../../program.py. */
typedef struct {
  int states, actions, bins, memory, commands, context_size, widest, has_reward, has_ends;
  int objective, beam_width, protected, shown_every, delay_steps, steps, stop_ticks;
  int modes, source_count, dependent_count, obstacle_dimensions, path_dimensions;
  int instruction_count, cost, margin_count, projection, path_size, segments;
  int path_remaining, path_distance, corner_count, pose_size, headings, grid_size, pool_size, quantile_count;
  int braking_points, braking_ticks;
  Network features, line, residual, jacobian, policy, outcome, error;
  Network heads; /* With no modes, a layer for each action token: its logits, or a relative one's peak. */
  const int *sources, *dependents;
  const int *orders; /* The tokens of each row of `tables`, likeliest first. */
  const int *relative, *step_ticks, *instructions, *margins, *pose;
  const float *pairing, *action_low, *action_high;
  const float *proposal_low, *proposal_high, *neutral, *pool, *effort, *roughness;
  const float *edges, *centres, *tables, *token_inputs, *polygon, *quantiles, *braking;
  double discount, td_lambda, nearness_cost, ticks_after_plan, ending_cost, unlikely_ending;
  double infeasible, per_violation, largest_cost, free_space, later_segment;
  double value_weight, mode_share, error_cost, std_cost, typical_log_std, action_cost, log_std_bound;
  double per_severity, least_log, deepest, headway_ticks, polygon_radius, polygon_reach;
  double pool_share, zero_share, switch_share, log_finest, hottest, cannot_stop, gentle, impact;
} Program;

typedef struct {
  double x, y, yaw, cell, pivot, offset, gain, path_weight, near_path_weight;
} GridFrame;

typedef struct {
  const float *max_change, *action_bounds, *lead_bounds, *committed, *last_action, *last_plan;
  const float *goal, *goal_scale, *obstacles, *moving, *path;
  const double *origin, *cost_now, *cost_scale, *scalars, *bands, *priorities;
  const double *known_circle, *path_origin;
  const GridFrame *grid;
  const float *cost_to_go, *rarity, *far_sight, *trusted_range, *outside_costs, *correction, *window;
  const float *draws; /* The noise, uniform in [0, 1). */
  int obstacle_count, moving_count;
} Request;
