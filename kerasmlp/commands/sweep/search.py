"""Train on one copy of the data with many settings, and keep the best run.

Trials are ranked by their calibrated loss on the validation rows. Unlike accuracy, it rarely ties, and it tells a
better model from a luckier one with fewer rows.
"""

import shlex
import signal
import time
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass

from kerasmlp.data import sources
from kerasmlp.data.dataset import Dataset
from kerasmlp.settings.config import Config
from kerasmlp.console import format_table, note
from kerasmlp.settings.defaults import resolve
from kerasmlp.errors import Interrupted, RunError, UserError
from kerasmlp.engine.interruption import deferred_signals
from kerasmlp.runs.folder import RunFolder, identity
from kerasmlp.model.scores import NAMES, format_score, format_scores, headline
from kerasmlp.settings.search_space import Space, SweepOptions, default_space, parse_space, spelled, variants, varied
from kerasmlp.settings.spec import as_text
from kerasmlp.commands.sweep.folder import SweepFolder, Trial, ranked
from kerasmlp.commands.sweep.proposals import propose
from kerasmlp.commands.sweep.trial_process import TrialProcess, score_test, train

MOST_ROWS = 20


def sweep(options: SweepOptions, start_tensorflow: Callable[[], None]) -> str:
    """Run the trials that the budget has left, and return the ranking and the winner's scores."""
    if options.uses_workers:
        raise UserError("A sweep runs on one machine. Unset TF_CONFIG, or give --distribution_strategy=one_device.")
    config = sources.with_absolute_paths(options.training())
    dataset = sources.load(config)
    if not dataset.validation:
        raise UserError("A sweep chooses on validation rows, and there are too few rows to hold any out.")
    defaults = _resolved(config, dataset)
    space = parse_space(options.search) or default_space(config, defaults)
    for variant in variants(config, space):
        _resolved(variant, dataset)
    definition = identity(config, dataset.fingerprint) | {"--search": spelled(space)}
    folder = SweepFolder(config.model_dir) if config.model_dir else SweepFolder.new("sweep")
    # Locking writes into the folder, so first make sure that it is ours.
    folder.read_trials(definition)
    with (
        folder.lock(),
        deferred_signals() as signals,
        closing(TrialProcess(dataset, start_tensorflow, signals)) as process,
    ):
        note("\n".join([*dataset.schema.account, f"Searching {spelled(space)}", f"Sweep folder: {folder.path}"]))
        search = Search(config, space, dataset, folder, process)
        try:
            trials = search.run_trials(definition, options)
            search.publish(ranked(trials)[0])
        except KeyboardInterrupt:
            number = next(iter(signals), signal.SIGTERM)
            raise Interrupted("Stopped, with the sweep saved.", number, str(folder.path)) from None
    return f"{_ranking(trials, headline(dataset.schema.task))}\n\n{_verdict(folder.best)}"


@dataclass(frozen=True)
class Search:
    config: Config
    space: Space
    dataset: Dataset
    folder: SweepFolder
    process: TrialProcess

    def run_trials(self, definition: dict[str, str], options: SweepOptions) -> list[Trial]:
        if trials := self.folder.read_trials(definition):
            note(f"Resuming after trial {len(trials)}.")
        while True:
            self.folder.write_trials(definition, trials)
            if trials:
                self.folder.discard_beaten_models(trials)
            if options.is_spent(len(trials), sum(trial.seconds for trial in trials)):
                return trials
            if self.process.signals:
                raise KeyboardInterrupt
            values = propose(self.space, trials, self.config.seed) if trials else {}
            if values is None:
                note("Every combination has been tried.")
                return trials
            trials.append(self._run_trial(len(trials) + 1, values))
            note(_progress(trials))

    def publish(self, winner: Trial) -> None:
        """Move the winner to `best`, and score it on the test rows, which no trial has seen."""
        if winner.failure:
            raise RunError(f"No trial finished. In the first: {winner.failure}")
        best, folder = self.folder.best, self.folder.of_trial(winner.number)
        if not best.path.exists():
            if not folder.is_finished:
                note(f"{best.path} has been taken away, so trial {winner.number} trains again.")
                self._run_trial(winner.number, winner.values if winner.number > 1 else {})
            folder.path.rename(best.path)
        if self.dataset.test and not best.read_metrics()["test"]:
            self.process.run(score_test, best.read_config())

    def _run_trial(self, number: int, values: dict[str, str]) -> Trial:
        """Train with `values`. With none, train with the defaults, and record what they are."""
        started, folder = time.monotonic(), self.folder.of_trial(number)
        try:
            config = varied(self.config, values | {"model_dir": str(folder.path)})
        except UserError as conflict:
            return Trial(number, values, 0.0, {}, str(conflict))
        failure = self.process.run(train, config)
        names = () if failure else ("loss", headline(self.dataset.schema.task))
        scores = {name: folder.read_metrics()["validation"][name] for name in names}
        values = values or {name: as_text(getattr(_resolved(config, self.dataset), name)) for name in self.space}
        return Trial(number, values, time.monotonic() - started, scores, failure)


def _resolved(config: Config, dataset: Dataset) -> Config:
    return resolve(config, dataset.schema, len(dataset.train), len(dataset.validation))


def _progress(trials: list[Trial]) -> str:
    trial = trials[-1]
    values = " ".join(f"{name}={value}" for name, value in trial.values.items())
    scores = "  ".join(f"val_{name} {format_score(name, value)}" for name, value in trial.scores.items())
    lead = "  (best so far)" if trial.scores and trial is ranked(trials)[0] else ""
    return f"trial {trial.number}  {trial.seconds:.1f} s  {values}  {scores or trial.failure}{lead}"


def _ranking(trials: list[Trial], score: str) -> str:
    """The best trials, and the first wherever it came, since it shows what the search gained."""
    names = list(trials[0].values)
    rows = [["rank", "trial", *names, "validation loss", NAMES[score]]]
    for rank, trial in enumerate(ranked(trials), 1):
        if rank <= MOST_ROWS or trial.number == 1:
            scores = [format_score(name, trial.scores.get(name)) for name in ("loss", score)]
            values = [trial.values[name] for name in names]
            rows.append(["failed" if trial.failure else str(rank), str(trial.number), *values, *scores])
    return format_table(rows)


def _verdict(best: RunFolder) -> str:
    metrics = best.read_metrics()
    split = "test" if metrics["test"] else "validation"
    repeat = f"Repeat it with: kerasmlp train --flagfile={shlex.quote(str(best.config_file))}"
    return "\n".join(
        [format_scores(split.title(), metrics[split]), *metrics["caveats"], repeat, f"Run folder: {best.path}"]
    )
