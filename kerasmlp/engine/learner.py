"""One network in training: its state on the device, an epoch at a time, and its best weights."""

import math
import time
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property

import numpy as np

from kerasmlp.engine.cluster import Cluster
from kerasmlp.engine.feed import Feed
from kerasmlp.engine.optimizers import Tensors, factors, schedule
from kerasmlp.engine.packing import Packing
from kerasmlp.engine.plan import Job
from kerasmlp.engine.step import PADDING, Step, transposed_output
from kerasmlp.errors import Diverged, UserError
from kerasmlp.predictor import blending, directions
from kerasmlp.predictor.backend import Arrays
from kerasmlp.predictor.encoders.base import rounded_up
from kerasmlp.predictor.network import Member
from kerasmlp.predictor.predictor import Predictor, under
from kerasmlp.runs.checkpoints import Progress, Row
from kerasmlp.settings.hyperparameters import STEP_SCALARS

# A step's fixed cost, and an optimizer's cost for each weight, in multiply-adds.
STEP_OVERHEAD, UPDATE_COST = 10**7, 200
# As a share of the first epoch's loss.
EXACT = 0.01


def epoch_order(seed: int, epoch: int, rows: int) -> np.ndarray:
    return np.random.default_rng([seed, 3, epoch]).permutation(rows)


class Learner:
    """Trains from `progress` on, and keeps it up to date."""

    def __init__(self, job: Job, feed: Feed, cluster: Cluster, progress: Progress) -> None:
        self.job, self.feed, self.cluster, self.progress = job, feed, cluster, progress
        self.plan, self.network, self.head = feed.plan, job.network, feed.plan.model.head
        self.first = self.plan.member(job)
        weights = transposed_output(self.first.weights)
        self.packing = Packing.of(weights)
        self.step = Step(job.network.structure, tuple(map(type, self.plan.model.kinds)), type(self.head), self.packing)
        self.loop = cluster.loop(self.step)
        self.steps = job.network.epochs * job.steps_per_epoch
        # The time of this epoch's calls so far.
        self.seconds = self.plan.projection.seconds if self.plan.projection and not progress.history else 0.0
        # Of this epoch. The host counts them too, since asking a GPU means waiting for it.
        self.rows_done = int(progress.state.get("step", 0)) % job.steps_per_epoch * job.batch_size
        if not self.is_done:
            scalars = {name: getattr(job.network, name) for name in STEP_SCALARS}
            scalars |= {f"{key}/{name}": value for name in weights for key, value in factors(job.network, name).items()}
            constants = self.packing.pack({name: np.array(value, np.float32) for name, value in scalars.items()})
            self.constants = self.loop.place(self.first.constants | constants | {"seed": np.array(job.seed, np.int64)})
            state = _checked(progress.state, self.step.first_state(weights), job)
            self.state = self.loop.place(self.packing.pack(state))

    @property
    def epochs(self) -> int:
        return len(self.progress.history)

    @property
    def is_done(self) -> bool:
        history, best_epoch = self.progress.history, self.progress.best_epoch
        if self.epochs >= self.network.epochs:
            return True
        if self.epochs - best_epoch < (self.network.patience or math.inf):
            return False
        # A fold that is fitted almost exactly has no noise to overfit: it only waits for the rate to fall.
        is_exact = self.plan.splits.count > 1 and judged(history[best_epoch - 1]) < EXACT * history[0]["loss"]
        return not is_exact

    @cached_property
    def steps_per_call(self) -> int:
        """A whole epoch, unless that would keep a signal waiting or its rows would not fit on the device."""
        network, widths, rows = self.network, self.first.widths, self.job.batch_size
        passes = 3 + 2 * bool(network.adversarial)
        work = STEP_OVERHEAD + UPDATE_COST * (
            sum(map(np.size, self.first.weights.values())) + rows * self.plan.row_bytes
        )
        for inputs, units in zip(widths, widths[1:], strict=False):
            side = min(inputs, units) * (network.optimizer == "muon")
            work += inputs * units * (passes * rows + 2 * side) + 9 * side**3
        most = max(1, min(self.cluster.work_per_call // work, self.cluster.most_steps, self.feed.most_rows // rows))
        # Calls of equal length, since a GPU pays for the spare steps of a short one.
        # A CPU does not, so there all jobs take one length and share a compilation.
        epoch_rows = len(self.plan.splits.trained if self.cluster.is_one_cpu else self.job.train)
        steps = rounded_up(math.ceil(epoch_rows / rows), 8)
        return math.ceil(steps / math.ceil(steps / most))

    def compile(self) -> None:
        """Take a step and drop its result, so that no epoch's time includes compilation."""
        self._call(self.job.train[:1])["step"].numpy()

    def run_epoch(self, should_stop: Callable[[], int]) -> None:
        """Finish the next epoch, or as much of it as comes before a request to stop."""
        job, size = self.job, self.steps_per_call * self.job.batch_size
        order = job.train[epoch_order(job.seed, self.epochs + 1, len(job.train))]
        for first in range(self.rows_done, len(order), size):
            if should_stop():
                return
            started = time.perf_counter()
            self.state = self._call(order[first : first + size])
            sums, self.rows_done = self.state["sums"].numpy(), first + size
            self.seconds += time.perf_counter() - started
        self.state |= self.loop.place({"sums": np.zeros_like(sums)})
        self.rows_done = 0
        self._record(*(sums[:2] / (sums[2] or 1)).tolist())

    def snapshot(self) -> Progress:
        state = {} if self.is_done else {name: np.asarray(tensor.numpy()) for name, tensor in self.state.items()}
        return replace(self.progress, state=self.packing.unpack(state))

    def member(self, weights: Arrays | None = None) -> Member:
        """The network as the model keeps it, by default at its best epoch."""
        constants = self.first.constants
        kept = {k: v for k, v in constants.items() if not k.startswith((*directions.FOLDED, "error/"))}
        weights = directions.multiplied_back(weights or self.progress.best, constants)
        return replace(self.first, weights=weights, constants=kept, share=1.0)

    def weights(self) -> Arrays:
        """The weights that the model would get now: the moving average, where one is kept."""
        if self.is_done and not hasattr(self, "state"):
            return self.progress.best
        tensors: Tensors = under("average" if self.network.averaging else "weights", self.state)
        return transposed_output(self.packing.unpack({name: tensor.numpy() for name, tensor in tensors.items()}))

    def validation_raw(self, weights: Arrays | None = None) -> np.ndarray:
        """Raw outputs on the sample of validation rows, by default at the best epoch."""
        weights = weights or self.progress.best
        # Projected pictures meet the first layer as it was learned.
        member = replace(self.first, weights=weights) if self.plan.directions else self.member(weights)
        model: Predictor = replace(self.plan.model, members=(member,))
        return np.concatenate(
            [model.raw(inputs) for inputs in self.feed.validation(self.job, model.rows_per_chunk).chunks]
        )

    def _call(self, positions: np.ndarray) -> dict:
        size = self.job.batch_size
        data, rows = self.feed.take(positions, self.steps_per_call * size, self.loop)
        batches = np.pad(rows, (0, -len(rows) % size), constant_values=PADDING).reshape(-1, size)
        first = self.epochs * self.job.steps_per_epoch + self.rows_done // size
        rates = schedule(self.network, np.arange(first, first + self.steps_per_call), self.steps).astype(np.float32)
        constants = self.constants | self.loop.place({"schedule": rates, "first_step": np.array(first, np.int64)})
        return self.loop(self.state, constants, data, batches, self.steps_per_call)

    def _record(self, loss: float, hits: float) -> None:
        progress, network, epoch, weights = self.progress, self.network, self.epochs + 1, self.weights()
        row = {"epoch": epoch, "seconds": self.seconds, **self.head.epoch_scores(loss, hits)}
        # Every worker takes the chief's validation scores, so that all of them stop at the same epoch.
        row |= self.cluster.exchange(self._validate(weights) if self.cluster.is_chief else None)[0]
        row["learning_rate"] = schedule(network, np.array([epoch * self.job.steps_per_epoch - 1]), self.steps).item(0)
        if not all(np.isfinite(values).all() for values in [np.array(list(row.values())), *weights.values()]):
            raise Diverged(
                f"Training diverged in epoch {epoch}: the loss or the weights became NaN or infinite. Start a new run "
                f"with a --learning_rate well below {network.learning_rate:g}."
            )
        if (
            not network.patience
            or not progress.history
            or judged(row) < judged(progress.history[progress.best_epoch - 1])
        ):
            progress.best_epoch, progress.best = epoch, weights
        progress.history.append(row)
        self.seconds = 0.0

    def _validate(self, weights: Arrays) -> Row:
        if not len(self.job.validation):
            return {}
        with np.errstate(all="ignore"):
            raw, (_, targets, row_weights) = self.validation_raw(weights), self.feed.validation(self.job)
            scores = self.head.quick_scores(self.head.link(raw), targets, row_weights)
            if self.network.patience and self.plan.model.schema.classes:
                scores["calibrated_loss"] = blending.calibrated_loss(self.head, raw, targets, row_weights)
        return {f"val_{name}": value for name, value in scores.items()}


def judged(row: Row) -> float:
    """The loss by which epochs are compared."""
    return row.get("val_calibrated_loss", row["val_loss"])


def _checked(stored: Arrays, first: Arrays, job: Job) -> Arrays:
    for name in sorted({*stored, *first}) if stored else ():
        shapes = [str(state[name].shape) if name in state else "absent" for state in (stored, first)]
        if shapes[0] != shapes[1]:
            raise UserError(
                f"The checkpoint does not fit this run: {name} of {job.name} is {shapes[0]} there and {shapes[1]} "
                "here. Choose a new --model_dir."
            )
    return stored or first
