"""The search's tuned constants, each with its unit and its reason. Importing this needs no torch.

A *step* here is a value's typical step: how far it moves in a tick, when it moves. Costs are
scaled so that 1 is a distance of one step, for one tick.
"""

import math

# The objectives `goal` and `cost`.
TICKS_AFTER_PLAN = 10  # Ticks for which the last tick's cost counts again, as the terminal value.
EFFORT = 0.4  # The cost of a typical action. With much less, a base keeps turning at its goal.
ROUGHNESS = 0.15  # The cost of a typical change of action, at a smoothness of 1.
ENDING_COST = 100.0  # For each tick after an episode has ended, so that ending never pays.
UNLIKELY_ENDING = 0.05  # A probability. Below it, a predicted ending is noise.
FURTHEST_GOAL = 1000.0  # Steps. A further goal is aimed at from here, for float32's sake.
SAME_UNIT = 2.5  # A ratio of steps. Values that differ by more must be in different units.
STEEPEST_COST = 20.0  # A cost per step. A steeper one is scaled down, or it would outweigh effort.
# A base that rests at its goal stays, though the last millimetres would just pay for a manoeuvre.
RESTING = 0.1  # Of an action's standard deviation.
PULL_AT_REST = 0.25  # What is left of the goal's cost.
LARGEST_COST = 1e7  # For a tick, which keeps a score below INFEASIBLE. Also a NaN's violation.
FAR_MARGIN = 0.5  # Of a value's range in the logs. Further beyond it, the model knows nothing.
OUTSIDE_COST = 5.0  # For each step beyond the logs' range, of a robot that does not come to rest.
PATH_STRIDE = 4  # Ticks. A path or a reference shows the way, so fine steps matter more than reach.
PATH_GROWTH = 1.7  # The power by which those steps lengthen: from 2 ticks to 6, at that stride.
PATH_WEIGHT = 10  # Of the distance from a path, against the length that remains, under `auto`.

# The λ of TD(λ), by which the estimates after each planned step are averaged. Judged by its last
# alone, a plan can put off what must be done; planned again at every tick, it then never does it.
REWARD_LAMBDA = 0.85
# Joints, and a robot on a path or near its goal, need no detour that only pays at the horizon.
# Counting the far steps in full would cut corners, and choose the first action by their luck.
DIRECT_LAMBDA = 0.6
NEAR_GOAL = (1.0, 2.0)  # Planned steps of travel. From the one to the other, λ rises to 1.
# Of its top speed. A slower base on a path looks further ahead: it may first have to manoeuvre.
UNDER_WAY = 0.4

# Wide proposals. Each is a share of them.
POOL_SHARE = 0.4  # Logged actions, which explore. The others refine the beam's last action.
ZERO_SHARE = 0.1  # Of an action's values: exact zeros, with which a robot rests or drives straight.
SWITCH_SHARE = 0.3  # Of planned steps, at which a held action gives way to another.
LOG_FINEST = math.log(
    1 / 30
)  # Of the least factor on an action: fine enough for a last millimetre.

# Constraints.
BAND = 0.5  # Steps by which a plan prefers to stay inside a constraint, against noise.
NEARNESS_COST = 20.0  # For a tick at a constraint's edge: as much as the steepest cost's step.
OVERSHOOT = 2.0  # Steps. Noise takes a robot so far over an edge, and the constraint still holds.
DEEPEST = 1e4  # Bands. A violation counts as no deeper, so that it stays within its priority.
BELOW_CLEARANCE = 1e-8  # The priority of other constraints: DEEPEST times this is negligible.
# Into an obstacle. Judged by depth alone, a robot that cannot stop would hurry through.
GENTLE = 0.5  # Bands a tick. A slower approach is a manoeuvre, or the model's error.
IMPACT = 100.0  # Bands of depth that a faster one counts for, for each band a tick.
POLYGON_REACH = 0.25  # Metres. A footprint's polygon is measured from no obstacle beyond this.
# Taken from a score. Any feasible plan ranks above all others. Those rank by the severity of their
# violation, then by its sum, and last by their score.
INFEASIBLE = 1e12
PER_SEVERITY = 1e12  # For each unit of its logarithm, counted from LEAST_LOG.
PER_VIOLATION = 1e9  # For each unit of its logarithm.
LEAST_LOG = -750.0  # Below the logarithm of any positive float64.

# Braking, as hard as in the logs.
BRAKING_POINTS = 12  # Along its braking distance, at which the constraints are checked.
# Taken from the score of a beam that could not stop in time, for each tick of travel in braking.
# So the slowest of those ranks first, below any that can stop, and above any that is infeasible.
CANNOT_STOP = 1e6

# A base's cost-to-go. Costs in it are distances.
GRID_SIZE = 64  # Nodes along a side. Cells are half the base's radius, or what it drives in a tick.
WIDE_GRID_SIZE = 192  # Of the grid round it, which has no headings. It holds a large room.
HEADINGS = 16
USUAL_RADIUS = 0.2  # Metres. It sizes the cells of a base that avoids nothing.
BRAKING_CELLS = 30  # At most, so that a fast base can stop within the grid.
LONGEST_EDGE = 10  # Cells for one heading. A wider arc is a tighter one and a straight.
DESCENT = 0.8  # Of the top speed. Where the exact cost can fall so fast, it needs no filling up.
SLACK = 1.0  # Cells by which the floor lies below the exact cost, since nodes lie off the path.
AT_GOAL = 1.5  # Cells. So near, a car that cannot reverse is at a goal that has no heading.
OFF_PATH = 0.1  # By so much more a distance counts for each cell off the path,
FAR_OFF_PATH = 10  # up to so many cells.
NEAR_PATH_WEIGHT = 2.0  # Of the distance from a path, up to a cell, where the cost-to-go decides.
PASSABLE = -0.4  # Cells of margin from the constraints. A gap may be wider than its nodes show.
# What a distance counts for at each margin.
WEIGHT_BY_MARGIN = ((-1.0, 300.0), (PASSABLE, 10.0), (0.0, 1.25), (1.5, 1.0))
DOUBLING_BACK = 0.6  # A chord over its arc. A right angle has 0.71, and a U-turn less than this.
PROGRESS_CELLS = 5  # By which it must fall to count as progress. Its rounding is less.
RENEWAL_TICKS = 10  # Between two cost-to-gos. The constraints know each new obstacle at once.

# Motion primitives, and their prices.
HELD_TICKS = (8, 30)  # The least and the most, for a base to get up to speed.
MOVES_ALIKE = 0.25  # Of the top speed: how much a primitive may depend on the heading.
SIDEWAYS = 0.4  # Of the top speed. A base that slides this fast needs no manoeuvre near its goal.
IN_USE = 0.1  # Of an action's largest size. A smaller one is a hand's tremor.
USUAL_SHARE = 0.25  # Of the logs' motion. A sign that is used less often is unusual in itself.
AS_USUAL = 0.3  # A logarithm of a ratio of shares. Left and right differ by as much by chance.
RAREST = 2.0  # Ticks for a tick: the highest price, so that what was never logged stays possible.

# Moving obstacles.
USUAL_TICK_S = 0.1  # For a model that states no time step.
HEADWAY_S = 1.0  # For so long, the place that one has left counts as taken. It may stop there.

# Blind sectors.
CONE = math.radians(25)  # To either side of its travel, a base must see this far. A camera does.
SETTLING_TICKS = 40  # In which speeds die away, even on a loaded base.
SETTLED = 0.4  # Of the most that an action changed a value. If less is left, it is a speed.
PROBING_TICKS = 6  # Longer than any delay that a model can learn.
TRAVELS = 0.2  # Of the furthest that an action takes a base. One that does less only turns it.
