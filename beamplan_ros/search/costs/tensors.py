"""A formula evaluated on all beams at once, in shapes that the settings alone decide."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from beamplan_ros.models.window import WindowLayout
from beamplan_ros.search.costs.formula import OPERATIONS, Formula
from beamplan_ros.search.costs.scene import FREE_SPACE, LATER_SEGMENT, SEGMENTS
from beamplan_ros.search.request import Request

LARGEST_COST = 1e7  # For a tick, once scaled; also the violation of a margin that is NaN.
_TORCH: dict[str, Any] = {
    **{name: getattr(torch, name, None) for name in OPERATIONS},
    "less": lambda left, right: (left < right).float(),
    "less_equal": lambda left, right: (left <= right).float(),
    "equal": lambda left, right: (left == right).float(),
    "where": lambda test, body, orelse: body.where(test != 0, orelse),
}


class Evaluation(NamedTuple):
    costs: Tensor  # [ticks, rows], scaled to ticks of usual travel.
    nearness: Tensor  # [ticks, rows]: the squared share of each constraint's band that is entered.
    violation: Tensor  # [rows], summed over the ticks.
    progress: Tensor  # [rows]: the index of the path's segment at the last tick.


class Evaluator:
    def __init__(self, formula: Formula, layout: WindowLayout, request: Request[Tensor]) -> None:
        self._formula, self._layout, self._request = formula, layout, request
        self._scalars = request.scalars.unbind()

    def __call__(self, windows: Tensor, progress: Tensor) -> Evaluation:
        """windows: [ticks, rows, W], each with a command and the state that it led to."""
        formula, request, layout = self._formula, self._request, self._layout
        signals = torch.cat([layout.state(windows), layout.last_command(windows)], dim=2)
        signals = signals.permute(2, 0, 1).contiguous()
        zeros = torch.zeros_like(signals[0])
        scene: dict[str, Any] = {
            "clearance": lambda x, y: self._clearance(x + zeros, y + zeros),
            "project": lambda x, y: self._project(x + zeros, y + zeros, progress),
            "path_distance": self._path_distance,
            "path_remaining": lambda x, y, place: self._on_path(place)[..., 2],
        }
        results = formula.evaluate(signals, self._scalars, _TORCH | scene)

        costs = nearness = violations = zeros
        if formula.cost is not None:
            costs = results[formula.cost] * request.cost_scale + zeros
            # A cost that is not finite counts as a violation, so it never wins.
            violations = (~costs.isfinite()).float()
            costs = costs.nan_to_num(0, 0, 0).clamp(-LARGEST_COST, LARGEST_COST)
        for place, band in zip(formula.margins, request.bands, strict=True):
            margin = results[place].nan_to_num(-LARGEST_COST).clamp(-LARGEST_COST, LARGEST_COST)
            violations = violations + (-margin).relu()
            nearness = nearness + ((band - margin.relu()).relu() / band.clamp(min=1e-20)).square()
        if (projection := formula.first("project")) is not None:
            progress = results[projection][-1].long()
        return Evaluation(costs, nearness, violations.sum(dim=0), progress)

    def _clearance(self, x: Tensor, y: Tensor) -> Tensor:
        circle, obstacles = self._request.known_circle, self._request.obstacles
        points = torch.stack([x, y], dim=2).flatten(0, 1) - circle[:2]
        own = points.square().sum(dim=1)
        squares = torch.addmm(obstacles.square().sum(dim=1), points, obstacles.T, alpha=-2)
        nearest = (squares.amin(dim=1) + own).relu().sqrt()
        return nearest.minimum((circle[2] - own.sqrt()).clamp(0, FREE_SPACE)).view_as(x)

    def _project(self, x: Tensor, y: Tensor, progress: Tensor) -> Tensor:
        """Return the nearest place on the path, as a point's index and a share of its segment."""
        path, order = self._request.path, torch.arange(SEGMENTS, device=x.device)
        first = (progress - 1).clamp(0, len(path) - SEGMENTS - 1)
        starts, ends = (path[first[:, None] + order + ahead, :2] for ahead in (0, 1))
        spans, offsets = (
            ends - starts,
            torch.stack([x, y], dim=2).nan_to_num(0, 0, 0)[:, :, None] - starts,
        )
        shares = (offsets * spans).sum(dim=3) / spans.square().sum(dim=2).clamp(min=1e-18)
        shares = shares.clamp(0, 1)  # [ticks, rows, SEGMENTS]
        squares = (offsets - shares[..., None] * spans).square().sum(dim=3)
        nearest = (squares * (1 + LATER_SEGMENT * order)).argmin(dim=2, keepdim=True)
        return first + (nearest + shares.gather(2, nearest).nan_to_num(0))[..., 0]

    def _on_path(self, place: Tensor) -> Tensor:
        path = self._request.path
        index = place.long().clamp(max=len(path) - 2)
        return path[index].lerp(path[index + 1], (place - index)[..., None])

    def _path_distance(self, x: Tensor, y: Tensor, place: Tensor) -> Tensor:
        nearest = self._on_path(place)
        return ((x - nearest[..., 0]).square() + (y - nearest[..., 1]).square()).sqrt()
