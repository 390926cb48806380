"""The search of `compact` in C, on one core, without the GIL. `SearchProgram` is its reference."""

import ctypes
from dataclasses import fields
from typing import Any

import numpy as np
from torch import Tensor

from beamplan_ros.expressions import OPERATIONS
from beamplan_ros.models.compact import HOTTEST, LOG_STD_BOUND, QUANTILES, CompactRollouts
from beamplan_ros.models.model import PROPOSAL_POOL
from beamplan_ros.models.policy import ACTION_WIDTH
from beamplan_ros.models.softmax_policy import SoftmaxDecoder
from beamplan_ros.search import constants
from beamplan_ros.search.backends.layers import Affine, Layers
from beamplan_ros.search.backends.library import (
    Arrays,
    Layer,
    Network,
    check_memory,
    entry_point,
    record,
)
from beamplan_ros.search.costs import scene
from beamplan_ros.search.program import SearchProgram
from beamplan_ros.search.ranking import SHOWN_BEAMS, shown_every
from beamplan_ros.search.request import Request
from beamplan_ros.search.settings import OBJECTIVES

_OPERATIONS = (*OPERATIONS, "signal", "scalar")


_Program = record(
    (ctypes.c_int, "states actions bins memory commands context_size widest has_reward has_ends"),
    (ctypes.c_int, "objective beam_width protected shown_every delay_steps steps stop_ticks"),
    (ctypes.c_int, "modes source_count dependent_count obstacle_dimensions path_dimensions"),
    (ctypes.c_int, "instruction_count cost margin_count projection path_size segments"),
    (ctypes.c_int, "path_remaining path_distance corner_count pose_size headings grid_size"),
    (ctypes.c_int, "pool_size quantile_count braking_points braking_ticks"),
    (Network, "features line residual jacobian policy outcome error heads"),
    (ctypes.c_void_p, "sources dependents orders"),
    (ctypes.c_void_p, "relative step_ticks instructions margins pose"),
    (ctypes.c_void_p, "pairing action_low action_high"),
    (ctypes.c_void_p, "proposal_low proposal_high neutral pool effort roughness"),
    (ctypes.c_void_p, "edges centres tables token_inputs polygon quantiles braking"),
    (ctypes.c_double, "discount td_lambda nearness_cost ticks_after_plan ending_cost"),
    (ctypes.c_double, "unlikely_ending infeasible per_violation largest_cost free_space"),
    (ctypes.c_double, "later_segment value_weight mode_share error_cost std_cost typical_log_std"),
    (ctypes.c_double, "action_cost log_std_bound per_severity least_log deepest"),
    (ctypes.c_double, "headway_ticks polygon_radius polygon_reach"),
    (ctypes.c_double, "pool_share zero_share switch_share log_finest hottest"),
    (ctypes.c_double, "cannot_stop gentle impact"),
)
_Request = record(
    (ctypes.c_void_p, " ".join(field.name for field in fields(Request))),
    (ctypes.c_void_p, "draws"),
    (ctypes.c_int, "obstacle_count moving_count"),
)


class NativeBackend:
    def __init__(self, program: SearchProgram, instruction_set: str) -> None:
        self.name = f"native {instruction_set}"
        self._search = entry_point("search", instruction_set)
        self._program = program
        self._arrays = Arrays()
        rollouts = program.rollouts
        assert isinstance(rollouts, CompactRollouts)
        self._record = _describe(program, rollouts, self._arrays)
        self._flat: np.ndarray = np.zeros(program.requests.fixed_size + rollouts.model.window.size)
        self._rounded: np.ndarray = self._flat.astype(np.float32)
        self._request = program.requests.unpack(self._rounded, self._flat)
        self._pointers = [part.ctypes.data for part in vars(self._request).values()]
        ticks = program.delay_steps + sum(program.step_ticks)
        self._stride = ticks * (program.model.layout.size - 1) + 2

    def __call__(self, request: Tensor, noise: Tensor) -> np.ndarray:
        program = self._program
        if request.shape != self._flat.shape or noise.shape != program.noise_shape:
            raise ValueError("The request or the noise has another shape than the search's.")
        self._flat[:] = request.numpy()
        with np.errstate(over="ignore"):  # A huge limit becomes infinite, as it was meant.
            self._rounded[:] = self._flat
        draws = noise.float().contiguous()
        lists = self._request.obstacles, self._request.moving
        counts = (len(it) and np.count_nonzero(it[:, 0] != scene.NOWHERE) for it in lists)
        given = _Request(*self._pointers, draws.data_ptr(), *counts)
        answer = np.empty((SHOWN_BEAMS, self._stride), np.float32)
        count = self._search(
            ctypes.byref(self._record),
            ctypes.byref(given),
            ctypes.c_void_p(answer.ctypes.data),
            ctypes.c_size_t(self._stride),
        )
        check_memory(count)
        return answer[:count]


def _describe(program: SearchProgram, rollouts: CompactRollouts, arrays: Arrays) -> Any:
    model, settings, limiter = rollouts.model, program.settings, program.limiter
    formula, unbounded = program.formula, np.full(model.layout.action_dim, np.inf)
    low, high = program.wide.bounds if program.wide else (-unbounded, unbounded)
    layout, window, bins = model.layout, model.window, model.info.bins
    states, actions, size = layout.state_dim, layout.action_dim, layout.size
    instructions = [
        [_OPERATIONS.index(operation), *arguments, 0, 0, 0][:5]
        for operation, arguments in (formula.instructions if formula else ())
    ]
    margins, objective = formula.margins if formula else [], program.objective
    places = (
        (formula.cost, formula.first("project"), *formula.path_terms) if formula else [None] * 4
    )
    cost, projection, remaining, distance = (-1 if place is None else place for place in places)
    polygon = np.zeros((0, 2)) if formula is None or formula.polygon is None else formula.polygon
    guide = program.requests.guide
    networks = _networks(rollouts, settings.objective, arrays)
    return _Program(
        states=states,
        actions=actions,
        bins=bins,
        memory=window.memory,
        commands=window.commands,
        context_size=settings.context_size,
        widest=arrays.widest,
        has_reward=model.info.has_reward,
        has_ends=model.profile.has_ends,
        objective=OBJECTIVES.index(settings.objective),
        beam_width=settings.beam_width,
        protected=program.protected,
        shown_every=shown_every(settings.beam_width),
        delay_steps=program.delay_steps,
        steps=len(program.step_ticks),
        stop_ticks=program.stop_ticks,
        braking=None if program.braking is None else arrays(program.braking, states),
        braking_points=constants.BRAKING_POINTS,
        braking_ticks=program.braking_ticks,
        cannot_stop=constants.CANNOT_STOP,
        gentle=constants.GENTLE,
        impact=constants.IMPACT,
        instruction_count=len(instructions),
        cost=cost,
        margin_count=len(margins),
        projection=projection,
        path_size=scene.section_size(settings.horizon),
        segments=scene.SEGMENTS,
        obstacle_dimensions=settings.dimensions("clearance", model.info),
        path_dimensions=settings.dimensions("project", model.info),
        path_remaining=remaining,
        path_distance=distance,
        corner_count=len(polygon),
        pose_size=len(guide.pose),
        headings=guide.shape[0],
        grid_size=guide.shape[1],
        pose=arrays(guide.pose, len(guide.pose), dtype=np.int32),
        polygon=arrays(polygon, len(polygon), 2),
        polygon_radius=np.hypot(*polygon.T).max(initial=0),
        polygon_reach=constants.POLYGON_REACH,
        headway_ticks=program.headway_ticks,
        **networks,
        relative=arrays(model.profile.relative, actions, dtype=np.int32),
        step_ticks=arrays(program.step_ticks, len(program.step_ticks), dtype=np.int32),
        instructions=arrays(instructions, len(instructions), 5, dtype=np.int32),
        margins=arrays(margins, len(margins), dtype=np.int32),
        pairing=arrays(limiter.pairing, states, actions),
        action_low=arrays(limiter.low, actions),
        action_high=arrays(limiter.high, actions),
        proposal_low=arrays(low, actions),
        proposal_high=arrays(high, actions),
        neutral=arrays(model.neutral, actions),
        pool=arrays(model.logged_actions, PROPOSAL_POOL, actions),
        pool_size=PROPOSAL_POOL,
        pool_share=constants.POOL_SHARE,
        zero_share=constants.ZERO_SHARE,
        switch_share=constants.SWITCH_SHARE,
        log_finest=constants.LOG_FINEST,
        effort=arrays(getattr(objective, "effort", np.zeros(actions)), actions),
        roughness=arrays(getattr(objective, "roughness", np.zeros(actions)), actions),
        edges=arrays(model.tokenizer.edges, size, bins - 1),
        centres=arrays(model.centres, size, bins),
        tables=arrays(rollouts.tables, size, bins, bins),
        orders=arrays(rollouts.tables.abs().argsort(stable=True), size, bins, bins, dtype=np.int32),
        quantiles=arrays(rollouts.quantiles, QUANTILES),
        quantile_count=QUANTILES,
        hottest=HOTTEST,
        discount=model.info.discount,
        value_weight=model.profile.value_weight,
        mode_share=model.mode_share,
        action_cost=program.caution.action,
        error_cost=program.caution.error,
        std_cost=program.caution.std,
        log_std_bound=LOG_STD_BOUND,
        typical_log_std=model.profile.typical_log_std,
        td_lambda=objective.td_lambda,
        nearness_cost=objective.nearness_cost,
        ticks_after_plan=constants.TICKS_AFTER_PLAN,
        ending_cost=constants.ENDING_COST,
        unlikely_ending=constants.UNLIKELY_ENDING,
        infeasible=constants.INFEASIBLE,
        per_violation=constants.PER_VIOLATION,
        per_severity=constants.PER_SEVERITY,
        least_log=constants.LEAST_LOG,
        deepest=constants.DEEPEST,
        largest_cost=constants.LARGEST_COST,
        free_space=scene.FREE_SPACE,
        later_segment=scene.LATER_SEGMENT,
    )


def _networks(rollouts: CompactRollouts, objective: str, arrays: Arrays) -> dict[str, Any]:
    model, layout = rollouts.model, rollouts.model.layout
    layers, inputs = Layers(model), model.window.size + layout.action_dim
    policy = layers.policy_tokens if objective == "likelihood" else layers.policy_normal
    sources, dependents = model.profile.sources, model.profile.dependents
    found = {
        "features": arrays.network(inputs, layers.features, inputs),
        "line": arrays.network(inputs, layers.line, 3 * layout.state_dim),
        "residual": arrays.network(inputs, layers.residual, layout.state_dim),
        "policy": arrays.network(model.window.observed, policy, len(policy[-1].bias)),
        "outcome": arrays.network(inputs, layers.outcome, 3),
        "error": arrays.network(inputs, layers.error, 1) if layers.error else Network(),
        "modes": model.info.architecture.get("modes", 0),
    }
    if dependents:
        size = len(dependents) * len(sources)
        found |= {
            "jacobian": arrays.network(layout.state_dim, layers.jacobian, size),
            "source_count": len(sources),
            "dependent_count": len(dependents),
            "sources": arrays(sources, len(sources), dtype=np.int32),
            "dependents": arrays(dependents, len(dependents), dtype=np.int32),
        }
    if isinstance(decoder := rollouts.actions, SoftmaxDecoder):
        heads = [arrays.layer(ACTION_WIDTH, Affine.of(*head)) for head in decoder.layers]
        found["heads"] = Network(len(heads), (Layer * len(heads))(*heads))
        found["token_inputs"] = arrays(decoder.token_inputs, *decoder.token_inputs.shape)
    return found
