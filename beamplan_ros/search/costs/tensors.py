"""A formula evaluated on all beams at once, in shapes that the settings alone decide."""

import math
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from beamplan_ros.expressions import OPERATIONS, Formula
from beamplan_ros.search.constants import DEEPEST, GENTLE, IMPACT, LARGEST_COST, POLYGON_REACH
from beamplan_ros.search.costs.scene import FREE_SPACE, LATER_SEGMENT, SEGMENTS
from beamplan_ros.search.navigation.footprint import signed_distance
from beamplan_ros.search.request import GridFrame, Request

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
    # the depth times the priority, so that waiting at a wall is better than passing through it,
    # and of the speed into an obstacle, so that braking is too.
    violation: Tensor
    progress: Tensor  # [rows]: the index of the path's segment at the last tick.
    along_path: Tensor  # [rows], at that tick: the distance that the cost-to-go is compared with.
    overlap: Tensor  # [rows], at that tick: the deepest violation of a clearance, in bands.


class Evaluator:
    """Works in float64, since an expression may hold a map's coordinates or a large constant."""

    def __init__(self, formula: Formula, request: Request[Tensor], headway_ticks: float) -> None:
        self._headway_ticks = headway_ticks
        self._formula = formula
        self._request = request
        self._scalars = request.scalars.unbind()

    def __call__(
        self,
        states: list[Tensor],
        commands: list[Tensor],
        progress: Tensor,
        first_tick: int,
        overlap: Tensor | None = None,
    ) -> Evaluation:
        """For each tick, the states [rows, N] and the commands [rows, M] that led to them.

        The first of them is `first_tick` ticks after the measured state. `overlap` [rows] is that
        of the tick before, if it is known.
        """
        formula, request = self._formula, self._request
        parts = torch.stack(states).double() + request.origin, torch.stack(commands).double()
        signals = torch.cat(parts, dim=2)
        signals = signals.permute(2, 0, 1).contiguous()
        zeros = torch.zeros_like(signals[0])
        scene: dict[str, Any] = {
            "clearance": lambda *pose: self._clearance(first_tick, *(it + zeros for it in pose)),
            "project": lambda *point: self._project([it + zeros for it in point], progress),
            "path_distance": self._path_distance,
            "path_remaining": lambda x, y, place, *z: self._on_path(place)[..., -1],
        }
        results = formula.evaluate(signals, self._scalars, _TORCH | scene)

        costs = nearness = violations = severities = overlaps = zeros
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
            overlaps = overlaps.maximum(in_bands * (priority == 1))
            nearness = nearness + ((band - margin.relu()).relu() / band.clamp(min=1e-20)).square()
        if formula.margins:
            before = overlaps[0] if overlap is None else overlap
            speeds = overlaps - torch.cat([before[None], overlaps[:-1]])
            severities = severities + (IMPACT * (speeds - GENTLE).relu()) ** 8
        if (projection := formula.first("project")) is not None:
            progress = results[projection][-1].long()
        violation = torch.stack([violations.sum(dim=0), severities.sum(dim=0)], dim=1)
        remaining, distance = (0.0 if it is None else results[it][-1] for it in formula.path_terms)
        grid = GridFrame(*request.grid)
        along_path = remaining + grid.path_weight * distance
        along_path = along_path - grid.near_path_weight * grid.cell.clamp(max=distance)
        return Evaluation(
            costs.float(), nearness.float(), violation, progress, along_path, overlaps[-1]
        )

    def _clearance(self, first_tick: int, *pose: Tensor) -> Tensor:
        """Of a point [ticks, rows]; with a heading after it, of the polygon, to POLYGON_REACH."""
        request, polygon = self._request, self._formula.polygon
        circle, obstacles = request.known_circle, request.obstacles
        size = obstacles.shape[1]
        x, heading = pose[0], pose[size] if len(pose) > size else None
        points = (torch.stack(pose[:size], dim=2) - circle[:-1]).float()
        own = points.square().sum(dim=2)
        known = (circle[-1] - own.sqrt().double()).clamp(0, FREE_SPACE)
        if size == 3:
            return _squared_distance(points, own, obstacles).sqrt().double().minimum(known)

        # A moving obstacle is where it comes nearest, of the places that it has lately passed.
        starts, velocities = request.moving[:, :2] - points[:, :, None], request.moving[:, 2:]
        now = torch.arange(first_tick, first_tick + len(x), device=x.device).float()[:, None, None]
        ticks = -(starts * velocities).sum(dim=3) / velocities.square().sum(dim=1).clamp(min=1e-18)
        moving = (
            starts + ticks.clamp((now - self._headway_ticks).relu(), now)[..., None] * velocities
        )

        if heading is None or polygon is None:
            least = _squared_distance(points, own, obstacles)
            return (
                least.minimum(moving.square().sum(dim=3).amin(dim=2)).sqrt().double().minimum(known)
            )
        dx, dy = torch.cat([obstacles - points[:, :, None], moving], dim=2).unbind(dim=3)
        cos, sin = (it(heading).float()[..., None] for it in (torch.cos, torch.sin))
        gaps = signed_distance(polygon.tolist(), dx * cos + dy * sin, dy * cos - dx * sin)
        known = (known - float(np.hypot(*polygon.T).max())).clamp(max=POLYGON_REACH)
        return gaps.amin(dim=2).double().minimum(known)

    def _project(self, point: list[Tensor], progress: Tensor) -> Tensor:
        """Return the nearest place on the path, as a point's index and a share of its segment."""
        path, order = self._request.path, torch.arange(SEGMENTS, device=progress.device)
        first = (progress - 1).clamp(0, len(path) - SEGMENTS - 1)
        starts, ends = (path[first[:, None] + order + ahead, :-1] for ahead in (0, 1))
        points = torch.stack(point, dim=2) - self._request.path_origin[:-1]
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

    def _path_distance(self, x: Tensor, y: Tensor, place: Tensor, *z: Tensor) -> Tensor:
        pairs = zip((x, y, *z), self._on_path(place).unbind(dim=-1), strict=False)
        return torch.stack([(own - nearest).square() for own, nearest in pairs]).sum(dim=0).sqrt()


def _squared_distance(points: Tensor, own: Tensor, obstacles: Tensor) -> Tensor:
    """Return the squared distance to the nearest obstacle. `own` is that of `points` from 0."""
    squares = torch.addmm(
        obstacles.square().sum(dim=1), points.flatten(0, 1), obstacles.T, alpha=-2
    )
    return (squares.amin(dim=1).view_as(own) + own).relu()


def cost_to_go(request: Request[Tensor], poses: Tensor) -> Tensor:
    """Interpolate it [rows] at poses [rows, 2 to 4]. Beyond the grid, it is as at its edge."""
    grid, table = GridFrame(*request.grid), request.cost_to_go
    headings, size, _ = table.shape
    x, y, *heading = poses.double().nan_to_num(0, 0, 0).unbind(dim=1)
    angle = heading[1].atan2(heading[0]) if len(heading) == 2 else sum(heading, x * 0)
    cos, sin = grid.yaw.cos(), grid.yaw.sin()
    dx = (x - grid.pivot * (angle.cos() - cos) - grid.x) / grid.cell
    dy = (y - grid.pivot * (angle.sin() - sin) - grid.y) / grid.cell
    turned = ((angle - grid.yaw) / math.tau).remainder(1) * headings
    places = (
        turned,
        (dx * cos + dy * sin).clamp(0, size - 1),
        (dy * cos - dx * sin).clamp(0, size - 1),
    )
    h, i, j = (
        it.long().clamp(max=most)
        for it, most in zip(places, (headings - 1, size - 2, size - 2), strict=True)
    )
    two = torch.arange(2, device=x.device)
    values = table[
        (h + two[:, None, None, None]) % headings, i + two[:, None, None], j + two[:, None]
    ]
    for place, index in zip(places, (h, i, j), strict=True):
        values = values[0].lerp(values[1], (place - index).float())
    return values + grid.offset
