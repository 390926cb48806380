"""A formula evaluated on all beams at once, in shapes that the settings alone decide."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from beamplan_ros.expressions import OPERATIONS, Formula
from beamplan_ros.search.constants import DEEPEST, LARGEST_COST
from beamplan_ros.search.costs.scene import FREE_SPACE, LATER_SEGMENT, SEGMENTS
from beamplan_ros.search.request import Request

_TORCH: dict[str, Any] = {
    **{name: getattr(torch, name, None) for name in OPERATIONS},
    "less": lambda left, right: (left < right).double(),
    "less_equal": lambda left, right: (left <= right).double(),
    "equal": lambda left, right: (left == right).double(),
    "where": lambda test, body, orelse: body.where(test != 0, orelse),
}


class Evaluation(NamedTuple):
    costs: Tensor  # [ticks, rows], scaled to typical steps.
    nearness: Tensor  # [ticks, rows]: the squared share of each constraint's band that is entered.
    # [rows, 2], summed over the ticks: the violation, and its severity. That is the eighth power of
    # the depth times the priority, so that waiting at a wall is better than passing through it.
    violation: Tensor
    progress: Tensor  # [rows]: the index of the path's segment at the last tick.


class Evaluator:
    """Works in float64, since an expression may hold a map's coordinates or a large constant."""

    def __init__(self, formula: Formula, request: Request[Tensor]) -> None:
        self._formula = formula
        self._request = request
        self._scalars = request.scalars.unbind()

    def __call__(
        self, states: list[Tensor], commands: list[Tensor], progress: Tensor
    ) -> Evaluation:
        """For each tick, the states [rows, N] and the commands [rows, M] that led to them."""
        formula, request = self._formula, self._request
        parts = torch.stack(states).double() + request.origin, torch.stack(commands).double()
        signals = torch.cat(parts, dim=2)
        signals = signals.permute(2, 0, 1).contiguous()
        zeros = torch.zeros_like(signals[0])
        scene: dict[str, Any] = {
            "clearance": lambda x, y: self._clearance(x + zeros, y + zeros),
            "project": lambda x, y: self._project(x + zeros, y + zeros, progress),
            "path_distance": self._path_distance,
            "path_remaining": lambda x, y, place: self._on_path(place)[..., 2],
        }
        results = formula.evaluate(signals, self._scalars, _TORCH | scene)

        costs = nearness = violations = severities = zeros
        if formula.cost is not None:
            costs = (results[formula.cost] - request.cost_now) * request.cost_scale + zeros
            # A cost that is not finite counts as a violation, so it never wins.
            violations = (~costs.isfinite()).double()
            costs = costs.nan_to_num(0, 0, 0).clamp(-LARGEST_COST, LARGEST_COST)
        constraints = zip(formula.margins, request.bands, request.priorities, strict=True)
        for place, band, priority in constraints:
            margin = results[place].nan_to_num(-LARGEST_COST)
            depth = (-margin).clamp(0, LARGEST_COST)
            violations = violations + depth
            in_bands = (depth / band.where(band > 0, 1)).clamp(max=DEEPEST)
            severities = severities + (priority * in_bands) ** 8
            nearness = nearness + ((band - margin.relu()).relu() / band.clamp(min=1e-20)).square()
        if (projection := formula.first("project")) is not None:
            progress = results[projection][-1].long()
        violation = torch.stack([violations.sum(dim=0), severities.sum(dim=0)], dim=1)
        return Evaluation(costs.float(), nearness.float(), violation, progress)

    def _clearance(self, x: Tensor, y: Tensor) -> Tensor:
        circle, obstacles = self._request.known_circle, self._request.obstacles
        points = (torch.stack([x, y], dim=2).flatten(0, 1) - circle[:2]).float()
        own = points.square().sum(dim=1)
        squares = torch.addmm(obstacles.square().sum(dim=1), points, obstacles.T, alpha=-2)
        nearest = (squares.amin(dim=1) + own).relu().sqrt()
        return (
            nearest.double()
            .minimum((circle[2] - own.sqrt().double()).clamp(0, FREE_SPACE))
            .view_as(x)
        )

    def _project(self, x: Tensor, y: Tensor, progress: Tensor) -> Tensor:
        """Return the nearest place on the path, as a point's index and a share of its segment."""
        path, order = self._request.path, torch.arange(SEGMENTS, device=x.device)
        first = (progress - 1).clamp(0, len(path) - SEGMENTS - 1)
        starts, ends = (path[first[:, None] + order + ahead, :2] for ahead in (0, 1))
        points = torch.stack([x, y], dim=2) - self._request.path_origin[:2]
        spans = ends - starts
        offsets = points.float().nan_to_num(0, 0, 0)[:, :, None] - starts
        shares = (offsets * spans).sum(dim=3) / spans.square().sum(dim=2).clamp(min=1e-18)
        shares = shares.clamp(0, 1)  # [ticks, rows, SEGMENTS]
        squares = (offsets - shares[..., None] * spans).square().sum(dim=3)
        nearest = (squares * (1 + LATER_SEGMENT * order)).argmin(dim=2, keepdim=True)
        return first + (nearest + shares.gather(2, nearest).nan_to_num(0))[..., 0]

    def _on_path(self, place: Tensor) -> Tensor:
        path = self._request.path
        index = place.long().clamp(max=len(path) - 2)
        point = path[index].lerp(path[index + 1], (place - index)[..., None])
        return point.double() + self._request.path_origin

    def _path_distance(self, x: Tensor, y: Tensor, place: Tensor) -> Tensor:
        nearest = self._on_path(place)
        return ((x - nearest[..., 0]).square() + (y - nearest[..., 1]).square()).sqrt()
