"""The Keras callback that writes a run's TensorBoard files.

`keras.callbacks.TensorBoard` follows one model through one fit. A run may have several models side by side and may be
resumed, and its curves must hold each epoch once. Samples are small and inspections few, so this costs little.
"""

import math
import threading
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, closing
from dataclasses import replace
from pathlib import Path
from typing import Any

import keras
import numpy as np

from kerasmlp.network.context import NetworkInTraining
from kerasmlp.network.data import TrainingData
from kerasmlp.predictor import views
from kerasmlp.predictor.member import Member
from kerasmlp.runs.checkpoints import History, NetworkState, States, epochs_completed, mean_history
from kerasmlp.runs.results import Results
from kerasmlp.settings.config import Config
from kerasmlp.tensorboard import drawings, final, summaries
from kerasmlp.tensorboard.health import health
from kerasmlp.tensorboard.summaries import histogram, image, scalar

INSPECTIONS = 6
SAMPLE_ROWS = 256
MAX_UNITS = 18
MAX_TEMPLATES = 100


class RunSummaries:
    """Writes `train/` and `validation/` in the folder `run`, going on from a checkpoint's `states`.

    The curves are the mean over the presets, and get an epoch once all have been through it. The inspections of
    weights and gradients are of the first preset.
    """

    def __init__(self, run: Path, config: Config, data: TrainingData, states: States) -> None:
        self.run = run
        self.data = data
        self.is_profiled = config.profile
        self.states = {each.preset: states.get(each.preset, NetworkState()) for each in data.recipe.presets}
        self.inspected_preset = data.recipe.presets[0].preset
        self.written_epochs = epochs_completed(states, data.recipe)
        inspected_epochs = len(self.states[self.inspected_preset].history)
        self.lock = threading.Lock()
        self.files = ExitStack()
        self.train, self.validation = (
            self.files.enter_context(closing(summaries.reopen(run / name, self.written_epochs, inspected_epochs)))
            for name in ("train", "validation")
        )
        # All but the curves is worked out in this thread, while the next epoch runs.
        self.thread = ThreadPoolExecutor(1)
        self.jobs: list[Future] = []
        summaries.write_hparams(run, config, {})
        if not inspected_epochs:
            self.train.write(0, [summaries.settings_table(config)])

    def callback(self, network: NetworkInTraining) -> keras.callbacks.Callback:
        return TensorBoard(self, network)

    def update_curves(self, preset: str, history: History, is_finished: bool) -> None:
        with self.lock:
            self.states[preset] = NetworkState(list(history), best_epoch=len(history) if is_finished else 0)
            epochs = epochs_completed(self.states, self.data.recipe)
            if epochs > self.written_epochs:
                histories = [state.history for state in self.states.values()]
                for row in mean_history(histories, first_epoch=self.written_epochs + 1)[: epochs - self.written_epochs]:
                    self._write_row(row)
                self.written_epochs = epochs

    def inspect(self, epoch: int, member: Member) -> None:
        self.jobs.append(self.thread.submit(self._inspect, epoch, member))

    def finish(self, results: Results) -> None:
        self.jobs.append(self.thread.submit(final.write_final, self.run, self.data, results))

    def close(self) -> None:
        with self.files, self.thread:
            for job in self.jobs:
                job.result()

    def _write_row(self, row: dict[str, float]) -> None:
        """The tags are those that Keras uses."""
        epoch = int(row["epoch"])
        row = row | {"examples_per_second": len(self.data.trained_positions) / row["seconds"]}
        training = {name: value for name, value in row.items() if name != "epoch" and not name.startswith("val_")}
        validation = {name.removeprefix("val_"): value for name, value in row.items() if name.startswith("val_")}
        for file, figures in ((self.train, training), (self.validation, validation)):
            file.write(epoch, [scalar(f"{summaries.CURVE}{name}", value) for name, value in figures.items()])

    def _inspect(self, epoch: int, member: Member) -> None:
        predictor = replace(self.data.predictor, members=(member,))
        if epoch == 1:
            self.train.write_event(graph_def=summaries.graph(member).SerializeToString())
        values = [histogram(name, weights) for name, weights in member.weights.items()]
        if predictor.is_dense:
            rows = self.data.rows[self.data.splits.train(member.fold)].sample(
                min(SAMPLE_ROWS, predictor.rows_per_chunk)
            )
            values += [scalar(name, value) for name, value in health(predictor, rows).items()]
        if predictor.is_dense and predictor.schema.has_pictures:
            captions: list[list[str]] = [[]] * min(MAX_UNITS, member.widths[1])
            if len(member.kernels) == 1:
                # The linear model has a template for each class, and a binary one only the positive class's.
                names = final.drawable_names(predictor.schema.classes)[-predictor.head.width :] or ["output"]
                captions = [[name] for name in names[:MAX_TEMPLATES]]
            units = views.weight_pictures(predictor, np.arange(len(captions)))
            values.append(image("first_layer_weights", drawings.contact_sheet(units, captions)))
        self.train.write(epoch, values)


class TensorBoard(keras.callbacks.Callback):
    """Reports one network to the run's `RunSummaries`."""

    def __init__(self, run: RunSummaries, network: NetworkInTraining) -> None:
        super().__init__()
        self.run = run
        self.network = network
        self.is_inspected = network.name == run.inspected_preset
        self.trace = ExitStack()

    def on_train_begin(self, logs: Any = None) -> None:
        if self.run.is_profiled and self.is_inspected:
            # The run's files close the trace too, in case the epoch never ends.
            self.run.files.enter_context(self.trace)
            self.trace.enter_context(summaries.tracing(self.run.run / "profile"))

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        self.trace.close()
        self.run.update_curves(self.network.name, self.network.history, is_finished=False)
        number, epochs = epoch + 1, self.params["epochs"]
        if self.is_inspected and (number in (1, epochs) or number % math.ceil(epochs / INSPECTIONS) == 0):
            self.run.inspect(number, self.network.current_members()[0])

    def on_train_end(self, logs: Any = None) -> None:
        self.run.update_curves(self.network.name, self.network.history, is_finished=True)
