"""Format 2's search as a function from one flat tensor to another, which can be recorded."""

from functools import partial

import numpy as np
import torch
from torch import Tensor

from beamplan_ros.models.compact import Compact
from beamplan_ros.models.compact_decoder import CompactDecoder, Heads
from beamplan_ros.search.beam import likeliest_sequences
from beamplan_ros.search.limiter import Limiter
from beamplan_ros.search.objectives import GoalObjective, Objective, RewardObjective
from beamplan_ros.search.plan import ActionRange, Plan, Situation, goal_vector
from beamplan_ros.search.proposals import LikelyProposals, Proposer, WideProposals
from beamplan_ros.search.ranking import spread_of_rows
from beamplan_ros.search.rollout import Beams, Rollout, best_rollouts
from beamplan_ros.search.settings import SearchSettings

# In ticks of travel. A further goal is aimed at from here, or float32 would lose the differences.
_FURTHEST_GOAL = 1000.0
LARGEST = 1e15  # No robot's signal comes near this, and beyond it float32 would overflow.


def window_of(model: Compact, situation: Situation, context_size: int) -> np.ndarray:
    """Return the window [W] that ends on the measured state."""
    layout, state = model.window, situation.state
    history = [*situation.history][::-1][: min(context_size - 1, layout.past)]
    held = situation.last_command
    if held is None:
        held = model.profile.paired_command(state).clip(
            model.info.action_min, model.info.action_max
        )
    absent = layout.past - len(history)
    states = [state, *(it.state for it in history), *[state] * absent]
    commands = [*(it.action for it in history), *[held] * absent]
    past_states, past_commands = (np.clip([it], -LARGEST, LARGEST) for it in (states, commands))
    return layout.build(past_states, past_commands, np.array([len(history)]))[0]


class SearchProgram:
    """Never reads a value back from the device, and has shapes that the settings alone decide."""

    one_shape = True

    def __init__(
        self,
        model: Compact,
        settings: SearchSettings,
        action_range: ActionRange | None,
        delay_steps: int,
    ) -> None:
        self._model, self._settings, self._delay_steps = model, settings, delay_steps
        self._heads = Heads(model)
        info, action_dim = model.info, model.layout.action_dim
        low, high = np.array(action_range or (info.action_min, info.action_max), float)
        self._range, self._limiter = (low, high), Limiter(model, (low, high))
        self._stride = stride = settings.stride_for(info)
        # The committed ticks are no longer open, so the step in which they end is shorter.
        ends = [end for end in range(0, settings.horizon * stride + 1, stride) if end > delay_steps]
        self._step_ticks: list[int] = np.diff([delay_steps, *ends]).tolist()
        wide = settings.objective == "goal"
        per_row = WideProposals.noise_per_row(action_dim) if wide else action_dim
        self.noise_shape = (len(ends), per_row, 2 * settings.beam_width)

    def request(self, situation: Situation) -> Tensor:
        """Return the situation as the one tensor that the program reads."""
        model, action_dim = self._model, self._model.layout.action_dim
        window = self._window(situation)
        committed = np.reshape(situation.committed, (self._delay_steps, action_dim))
        held = window[model.window.observed :].reshape(-1, action_dim)
        rest_of_plan = np.reshape(situation.last_plan, (-1, action_dim))[self._delay_steps :]
        commands = np.vstack([held[:2][-1], held[0], committed, rest_of_plan])
        moves = (commands[1:] - commands[:-1] * model.profile.relative)[self._delay_steps :]
        # The last plan's moves, averaged over the steps as they fall now; its last move goes on.
        ticks = np.minimum(np.arange(1, sum(self._step_ticks) + 1), len(moves) - 1)
        starts = np.cumsum([0, *self._step_ticks[:-1]])
        last_plan = np.add.reduceat(moves[ticks], starts) / np.array(self._step_ticks)[:, None]
        max_change = np.inf if situation.max_change is None else situation.max_change
        parts = [window, *self._aim(situation), np.full(action_dim, max_change), committed.ravel()]
        with np.errstate(over="ignore"):  # A huge limit becomes infinite, as it was meant.
            flat = np.concatenate([*parts, moves[0], last_plan.ravel()], dtype=np.float32)
        return torch.from_numpy(flat)

    def start_of(self, situation: Situation) -> Tensor:
        return torch.from_numpy(self._window(situation))

    def started_decoder(self, start: Tensor, max_rows: int) -> CompactDecoder:
        """Return the fast decoder from a window [W] on, with no limits on its commands."""
        model = self._model
        return CompactDecoder(
            model, self._heads, start, model.commands, self._settings.context_size
        )

    def __call__(self, request: Tensor, noise: Tensor) -> Tensor:
        """Map a request to some of the beams [shown, ticks * (N + M + 1) + 1], best first.

        A beam holds each tick's state, command and reward, and then a score.
        noise: `noise_shape`, uniform in [0, 1).
        """
        model, settings = self._model, self._settings
        states, actions = model.layout.state_dim, model.layout.action_dim
        sizes = [model.window.size, states, states, actions, self._delay_steps * actions]
        window, goal, scale, max_change, committed, moves = request.split(
            [*sizes, len(request) - sum(sizes)]
        )
        rollout = Rollout(
            model, partial(self._limiter, max_change=max_change), settings.context_size
        )
        known, moves = [window[None]], moves.view(-1, actions)
        for command in committed.view(-1, 1, actions) if self._delay_steps else ():
            known.append(rollout.tick(known[-1], command))

        if settings.objective == "likelihood":
            beams = self._by_likelihood(rollout, known[-1])
        else:
            proposer: Proposer
            objective: Objective
            if settings.objective == "goal":
                proposer = WideProposals(model, moves[1:], noise)
                smoothness = 1.0 if settings.smoothness is None else settings.smoothness
                objective = GoalObjective(model, goal, scale, smoothness)
            else:
                proposer = LikelyProposals(model, noise)
                objective = RewardObjective(model)
            start = known[-1], moves[:1]
            beams = best_rollouts(
                rollout, proposer, objective, start, self._step_ticks, settings.beam_width
            )
        windows = torch.cat([torch.stack(known).expand(-1, len(beams.scores), -1), beams.windows])
        return torch.cat([self._ticks(windows.transpose(0, 1)), beams.scores[:, None]], dim=1)

    def read(self, live: np.ndarray, situation: Situation) -> Plan:
        """Return the plan in the answer's live rows."""
        layout, stride = self._model.layout, self._stride
        ticks = live[:, :-1].reshape(len(live), -1, layout.size - 1).astype(float)
        states, commands = ticks[:, ::stride, layout.state_slots], ticks[0, :, layout.action_slots]
        # What is known exactly is reported exactly, rather than as float32.
        states[:, 0] = situation.state
        commands = commands.clip(*self._range)
        commands[: self._delay_steps] = np.reshape(situation.committed, (-1, layout.action_dim))
        rewards = ticks[0, :, -1].reshape(-1, stride).sum(axis=1)
        return Plan(states[0], commands[::stride], rewards, float(live[0, -1]), states, commands)

    def surprise(self, situation: Situation) -> float:
        """Return the mean negative log-probability of the state's tokens, after its history."""
        model, (*earlier, last) = self._model, situation.history
        window, command = (
            torch.tensor(it[None], dtype=torch.float32, device=model.device)
            for it in (self._window(Situation(last.state, earlier)), last.action)
        )
        tokens = model.tokenizer.encode(situation.state - last.state, model.layout.state_slots)
        changes = model.dynamics(window, command)
        log_probs = model.dynamics.bins.log_prob(changes, torch.tensor(tokens, device=model.device))
        return -float(log_probs.mean())

    def _window(self, situation: Situation) -> np.ndarray:
        return window_of(self._model, situation, self._settings.context_size)

    def _aim(self, situation: Situation) -> tuple[np.ndarray, np.ndarray]:
        """Return the goal [N], and the factors [N] that make its distance one in ticks."""
        state = situation.state
        if self._settings.objective != "goal":
            return np.zeros(len(state)), np.zeros(len(state))
        offset = goal_vector(situation.goal, len(state)) - state
        named, offset = ~np.isnan(offset), np.nan_to_num(offset).clip(-1e100, 1e100)
        scale = named / np.linalg.norm(named * self._model.profile.usual_travel)
        offset /= max(np.linalg.norm(offset * scale) / _FURTHEST_GOAL, 1)
        return (state + offset).clip(-LARGEST, LARGEST), scale

    def _by_likelihood(self, rollout: Rollout, window: Tensor) -> Beams:
        model, layout, steps = self._model, self._model.layout, len(self._step_ticks)
        decoder = CompactDecoder(model, self._heads, window[0], *rollout[1:])
        length = steps * layout.size - layout.state_dim
        made, scores = likeliest_sequences(decoder, length, self._settings.beam_width, {})
        shown = spread_of_rows(len(scores))
        # The last action has no state after it, and none is shown.
        tokens = torch.nn.functional.pad(made[shown], (layout.state_dim, layout.size))
        path, tokens = [window.expand(len(tokens), -1)], tokens.unflatten(1, (-1, layout.size))
        for step in range(steps):
            commands = rollout.actuator(
                path[-1], model.decode(tokens[:, step], layout.action_slots)
            )
            changes = model.decode(tokens[:, step + 1], layout.state_slots)
            path.append(model.window.slide(path[-1], commands, changes, rollout.context_size))
        return Beams(torch.stack(path[1:]), scores[shown])

    def _ticks(self, windows: Tensor) -> Tensor:
        """Map windows [shown, ticks + 1, W] to each tick's state, command and reward, flattened."""
        model = self._model
        before = windows[:, :-1].flatten(0, 1)
        commands = model.window.last_command(windows[:, 1:]).flatten(0, 1)
        rewards = before.new_zeros(len(before))
        if model.info.has_reward:
            rewards = model.outcome(before, commands)[:, 0]
        ticks = torch.column_stack([model.window.state(before), commands, rewards])
        return ticks.view(len(windows), -1)
