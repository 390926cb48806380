"""The training loop."""

import json
import math
import time
from collections.abc import Callable
from dataclasses import asdict, replace
from itertools import compress, groupby
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from beamplan_ros.data.episodes import Logs
from beamplan_ros.errors import InputError
from beamplan_ros.models.checkpoint import load_model, save_model, with_prefix
from beamplan_ros.models.compact import Compact
from beamplan_ros.models.info import read_tensors, reading_model
from beamplan_ros.models.model import Model
from beamplan_ros.models.policy import MixturePolicy
from beamplan_ros.search.device import without_denormals
from beamplan_ros.training.batches import Transitions
from beamplan_ros.training.distributed import Processes
from beamplan_ros.training.measurement import measure_trained
from beamplan_ros.training.policy_improvement import improve_policy
from beamplan_ros.training.preparation import prepare
from beamplan_ros.training.progress import Progress
from beamplan_ros.training.settings import TrainingSettings, resume_path

WEIGHT_DECAY = 0.1
_VALIDATIONS = 40
_VALIDATION_BATCHES = 8
_WARM_UP_STEPS = 100
_SAVE_EVERY_S = 30.0
_UPDATES_AN_IMPROVEMENT = 16  # So many of imitation, for each update of the policy in its model.
_MOST_IMPROVEMENTS = 1200
_IMPROVEMENT_TIME = 0.2  # Of imitation's.
_IMPROVEMENT_BATCHES = 128  # Of logged steps.


class Training:
    """One run, from logs to the model file `out`."""

    def __init__(
        self,
        logs: Logs,
        out: Path,
        settings: TrainingSettings,
        processes: Processes,
        start: Model | None = None,
    ) -> None:
        """`start` is a model to fine-tune."""
        began = time.monotonic()
        settings = replace(settings, kind=start.info.kind) if start else settings
        settings = settings.for_logs(logs.steps)
        self._out = out
        self._settings = settings
        self._processes = processes
        self.model, self._batches, self._training_rows, self._held_out = prepare(
            logs, settings, start
        )
        self.model.info.training["settings"] = asdict(settings)
        self.model.to(processes.device)
        by_rate = groupby(
            self.model.named_parameters(), lambda it: self.model.learning_rate_of(it[0])
        )
        groups = [{"params": [it for _, it in named], "peak": rate} for rate, named in by_rate]
        self._optimizer = torch.optim.AdamW(
            groups, betas=(0.9, 0.99), weight_decay=WEIGHT_DECAY, fused=True
        )
        self._networks = [
            [weight for name, weight in self.model.named_parameters() if name.startswith(prefixes)]
            for prefixes in self.model.networks
        ]
        self._improves = (
            isinstance(self._batches, Transitions)
            and self._batches.can_fail
            and isinstance(self.model.policy, MixturePolicy)
        )
        self._best: dict[str, Tensor] = {}
        self.progress = Progress(seconds=time.monotonic() - began)

    @classmethod
    def resume(cls, logs: Logs, out: Path, processes: Processes) -> "Training":
        """Pick up the interrupted run that was making `out`, with its own settings."""
        path = resume_path(out)
        if not path.is_file():
            raise InputError(f"There is no '{path}' to resume from. Train without --resume.")
        model = load_model(path)
        record = dict(model.info.training)
        training = cls(logs, out, TrainingSettings(**record["settings"]), processes, model)
        if record["logs"] != training.model.info.training["logs"]:
            raise InputError(f"'{path}' was made from other logs. Resume with the same ones.")
        with reading_model(path):
            training._restore(
                {name: torch.from_numpy(it) for name, it in read_tensors(path).items()}
            )
        return training

    @property
    def ambiguous_commands(self) -> list[str]:
        """Those that are taken as absolute, though the logs would fit a position as well."""
        ambiguous = self._batches.kinds.ambiguous if isinstance(self._batches, Transitions) else ()
        return list(compress(self.model.info.action_names, ambiguous))

    def run(self, keep_going: Callable[[float], bool] = lambda spent: True) -> bool:
        """Train, and return whether the run is complete.

        `keep_going` is told how much of the budget is spent. If it says no, the run is put aside.
        """
        progress, recent = self.progress, []
        began = saved = time.monotonic() - progress.seconds
        spent, stopped = self._share_spent(), 0.0
        while not progress.has_converged:
            if self._processes.rank == 0 and (stopped or time.monotonic() - saved > _SAVE_EVERY_S):
                self._put_aside()
                saved = time.monotonic()
            if stopped:
                return False
            recent.append(self._update(min(spent, 1.0)))
            progress.steps += 1
            progress.seconds = time.monotonic() - began
            before, spent = spent, self._share_spent()
            spent, stopped = self._agree(spent, not keep_going(spent))
            if int(spent * _VALIDATIONS) > int(before * _VALIDATIONS) or spent >= 1:
                self._validate(torch.stack(recent).mean(dim=0), is_last=spent >= 1)
                recent.clear()
        return self._finish(keep_going)

    def _share_spent(self) -> float:
        seconds = self.progress.seconds * (1 + _IMPROVEMENT_TIME * self._improves)
        return self._settings.share_spent(self.progress.steps, seconds)

    def _put_aside(self) -> None:
        """Write a model file that also holds the optimizer's state and the best weights so far."""
        extra = {f"best.{name}": weight for name, weight in self._best.items()}
        for index, state in self._optimizer.state_dict()["state"].items():
            extra |= {f"optimizer.{index}.{name}": tensor for name, tensor in state.items()}
        self.model.info.training["progress"] = json.dumps(asdict(self.progress))
        save_model(self.model, resume_path(self._out), extra)
        del self.model.info.training["progress"]

    def _restore(self, tensors: dict[str, Tensor]) -> None:
        """Take up what `_put_aside` wrote."""
        # Preparing a model to be trained on widens its features' ranges, which this undoes.
        self.model.load_state_dict(with_prefix(tensors, "weights."))
        self._best = with_prefix(tensors, "best.")
        states = {
            index: state
            for index, _ in enumerate(self.model.parameters())
            if (state := with_prefix(tensors, f"optimizer.{index}."))
        }
        self._optimizer.load_state_dict(self._optimizer.state_dict() | {"state": states})
        self.progress = Progress(**json.loads(self.model.info.training.pop("progress")))

    @without_denormals()
    def _update(self, spent: float) -> Tensor:
        model, step = self.model, self.progress.steps
        for group in self._optimizer.param_groups:
            rate = group["peak"] * min((step + 1) / _WARM_UP_STEPS, 1.0)
            group["lr"] = rate * (1 + math.cos(math.pi * spent)) / 2
        # Each step has random numbers of its own, so a resumed run needs no generator's state.
        random = np.random.default_rng([self._settings.seed, self._processes.rank, step])
        losses = self._losses(self._training_rows.draw(random, model.batch_size), random)
        self._optimizer.zero_grad()
        losses.sum().backward()
        self._processes.average([w.grad for w in model.parameters() if w.grad is not None])
        for weights in self._networks:
            torch.nn.utils.clip_grad_norm_(weights, 5.0, foreach=True)
        self._optimizer.step()
        return losses.detach()

    def _losses(self, drawn: np.ndarray, random: np.random.Generator) -> Tensor:
        """Return the losses [5] by LOSS_NAMES, in nats for each token."""
        layout, device = self.model.layout, self._processes.device
        mixed = self.model.trains_in_bf16 and device.type == "cuda"
        mixed = mixed and torch.cuda.is_bf16_supported(including_emulation=False)
        with torch.autocast(device.type, torch.bfloat16, enabled=mixed):
            losses = self.model.losses(self._batches.batch(drawn, random))
        state, action = losses[layout.state_slots].mean(), losses[layout.action_slots].mean()
        return torch.stack([state, action, *losses[layout.reward_slot :]])

    def _agree(self, spent: float, stopped: bool) -> list[float]:
        """Clocks and signals differ between processes, which must all stop at the same step."""
        if self._processes.size == 1:
            return [spent, stopped]
        shared = torch.tensor([spent, stopped], dtype=torch.float64, device=self._processes.device)
        self._processes.average([shared])
        return shared.tolist()

    @torch.no_grad()
    def _validate(self, training_losses: Tensor, is_last: bool) -> None:
        random, progress = np.random.default_rng(0), self.progress
        draws = [
            self._held_out.draw(random, self.model.batch_size) for _ in range(_VALIDATION_BATCHES)
        ]
        losses = torch.stack([self._losses(drawn, random) for drawn in draws]).mean(dim=0)
        self._processes.average([losses, training_losses])
        progress.history.append((progress.steps, training_losses.tolist(), losses.tolist()))
        progress.is_annealed = is_last
        bests = {prefixes: progress.best_of(it) for prefixes, it in self.model.networks.items()}
        progress.best_loss = sum(loss for loss, _ in bests.values())
        progress.best_step = max(step for _, step in bests.values())
        # The networks overfit at different times. What belongs to none of them never changes.
        past_best = tuple(p for it, (_, step) in bests.items() if step < progress.steps for p in it)
        for name, weight in self.model.state_dict().items():
            if not name.startswith(past_best):
                self._best[name] = weight.clone()

    def _finish(self, keep_going: Callable[[float], bool]) -> bool:
        """Return whether the model is complete, and written."""
        if self._processes.rank > 0:
            return True
        model, batches, progress = self.model, self._batches, self.progress
        began = time.monotonic() - progress.seconds
        if self._improves:  # That takes a while, and starts again if it is interrupted.
            self._put_aside()
        model.load_state_dict(self._best)
        if isinstance(model, Compact) and isinstance(batches, Transitions):
            random = np.random.default_rng(0)
            drawn = self._held_out.draw(random, 4 * model.batch_size)
            measure_trained(model, batches.batch(drawn, random), batches.kinds.rates)
            if self._improves and not self._improve(model, batches, keep_going):
                return False
        progress.seconds = time.monotonic() - began
        model.info.training.update(steps=progress.best_step, held_out_loss=progress.best_loss)
        save_model(model, self._out)
        resume_path(self._out).unlink(missing_ok=True)
        return True

    @without_denormals()
    def _improve(
        self, model: Compact, batches: Transitions, keep_going: Callable[[float], bool]
    ) -> bool:
        torch.manual_seed(self._settings.seed)
        random, rows = np.random.default_rng(self._settings.seed), self._training_rows
        count = _IMPROVEMENT_BATCHES * model.batch_size
        imitated = batches.batch(batches.draw_imitated(rows, random, count), random)
        logged = batches.batch(rows.draw(random, count), random)
        updates = min(self.progress.steps // _UPDATES_AN_IMPROVEMENT + 1, _MOST_IMPROVEMENTS)
        return all(keep_going(1.0) for _ in improve_policy(model, imitated, logged, updates))
