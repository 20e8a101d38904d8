"""A network with everything that trains it, one epoch at a time."""

import math
import time

import numpy as np

from kerasmlp.data.dataset import Dataset
from kerasmlp.data.encoding import Encoding
from kerasmlp.engine.checkpoints import Progress
from kerasmlp.engine.cluster import Cluster
from kerasmlp.engine.encoders import build_encoder
from kerasmlp.engine.heads import Head
from kerasmlp.engine.inference import Forward
from kerasmlp.engine.loop import Loop, epoch_order
from kerasmlp.engine.networks import build_mlp
from kerasmlp.engine.optimizers import Schedule, build_optimizer
from kerasmlp.engine.step import Step
from kerasmlp.engine.weights import Weights, fit_whitening
from kerasmlp.settings.config import Config
from kerasmlp.errors import Diverged
from kerasmlp.model.probabilities import fit_temperature
from kerasmlp.model.scores import quick_scores


class Trainer:
    """Trains from `progress` on, and keeps it up to date. `config` must be resolved."""

    def __init__(self, config: Config, dataset: Dataset, encoding: Encoding, cluster: Cluster, progress: Progress):
        assert config.epochs and config.batch_size and config.schedule and config.learning_rate
        self.config, self.dataset, self.cluster, self.progress = config, dataset, cluster, progress
        self.epochs = config.epochs
        schema, train = dataset.schema, dataset.train
        pictures = schema.source == "pictures"
        hidden, dropout = config.hidden or (), config.dropout or 0.0
        batch_size = min(config.batch_size, len(train))
        self.steps_an_epoch = math.ceil(len(train) / batch_size)
        total_steps = self.epochs * self.steps_an_epoch

        encoder = build_encoder(encoding, math.prod(schema.input_shape))
        # Pictures do best when what is learned soon outweighs the first weights; tables, with larger ones.
        variance = 1 / 3 if pictures else 2.0
        architecture = (schema.input_shape, schema.outputs, hidden, config.activation, dropout)
        self.network = build_mlp(*architecture, encoder=encoder, initial_variance=variance, seed=config.seed)
        self.forward = Forward(self.network, train.features.dtype.name)
        self.head = Head.fit(schema.task, train.read_targets(), config.label_smoothing or 0.0)
        self.schedule = Schedule(config.schedule, config.learning_rate, total_steps)
        whitening = None if pictures or hidden else fit_whitening(self.network, train)
        with cluster.strategy.scope():
            weights = Weights(self.network, dropout, config.precision, whitening)
            optimizer = build_optimizer(config, self.schedule, pictures)
            self.step = Step(self.network, weights, self.head, optimizer, config, total_steps)
        for variable, value in zip(self.step.variables, progress.variables, strict=False):
            variable.assign(value)
        self.loop = Loop(self.step, cluster, train, batch_size, config.slab_mb * 10**6)

    @property
    def is_done(self) -> bool:
        waited = self.progress.epochs - self.progress.best_epoch
        return self.progress.epochs >= self.epochs or waited >= (self.config.patience or math.inf)

    def run_epoch(self) -> dict[str, float]:
        """Train for one epoch, leave its weights in `network`, and return its row of the history."""
        epoch, rows = self.progress.epochs + 1, len(self.dataset.train)
        started = time.perf_counter()
        sums = self.loop.run_epoch(epoch_order(self.config.seed, epoch, rows))
        seconds = time.perf_counter() - started
        weights = self.step.network_weights()
        self.set_weights(weights)
        # Every worker takes the chief's validation scores, so that all of them stop at the same epoch.
        reports = self.cluster.exchange((sums.tolist(), self._validate() if self.cluster.is_chief else {}))
        loss, hits = np.sum([worker_sums for worker_sums, _ in reports], axis=0) / rows
        row = {"epoch": epoch, "seconds": seconds, **self.head.mean_scores(float(loss), float(hits)), **reports[0][1]}
        row["learning_rate"] = float(self.schedule(epoch * self.steps_an_epoch - 1))
        if not all(np.isfinite(values).all() for values in [np.array(list(row.values())), *weights]):
            raise Diverged(
                f"Training diverged in epoch {epoch}: the loss or the weights became NaN or infinite. Start a new run "
                f"with a --learning_rate well below {self.config.learning_rate:g}."
            )
        self._record(row, weights)
        return row

    def set_weights(self, weights: list[np.ndarray]) -> None:
        for variable, value in zip(self.network.trainable_variables, weights, strict=True):
            variable.assign(value)

    def snapshot(self) -> Progress:
        self.progress.variables = [np.asarray(variable.numpy()) for variable in self.step.variables]
        return self.progress

    def _validate(self) -> dict[str, float]:
        validation = self.dataset.validation
        if not validation:
            return {}
        outputs, targets, task = self.forward(validation.chunks()), validation.read_targets(), self.head.task
        with np.errstate(all="ignore"):
            scores = quick_scores(outputs, targets, task)
            if self.config.patience and task != "regression":
                # Overconfidence raises the loss while a model still improves, and calibration will remove it anyway.
                calibrated = outputs / fit_temperature(outputs, targets)
                scores["calibrated_loss"] = quick_scores(calibrated, targets, task)["loss"]
        return {f"val_{name}": value for name, value in scores.items()}

    def _record(self, row: dict[str, float], weights: list[np.ndarray]) -> None:
        progress = self.progress
        progress.history.append(row)
        best = progress.history[progress.best_epoch - 1]
        loss = "val_calibrated_loss" if "val_calibrated_loss" in row else "val_loss"
        if not self.config.patience or best is row or row[loss] < best[loss]:
            progress.best_epoch, progress.best_weights = progress.epochs, weights
