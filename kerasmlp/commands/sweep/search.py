"""Train on one copy of the data with many settings, and keep the best run.

Trials are ranked by their calibrated loss on the validation rows, which for an ensemble is out of fold. Unlike
accuracy, it rarely ties, and it tells a better model from a luckier one with fewer rows.
"""

import shlex
import signal
import time
from contextlib import closing
from dataclasses import dataclass, replace

from kerasmlp.commands import preparation
from kerasmlp.commands.sweep.folder import SweepFolder, Trial, ranked
from kerasmlp.commands.sweep.proposals import propose
from kerasmlp.commands.sweep.trial_process import TrialProcess, train_trial
from kerasmlp.console import format_table, note
from kerasmlp.data.dataset import Dataset
from kerasmlp.errors import Interrupted, RunError, UserError
from kerasmlp.predictor.heads import LOG_LINK_HEADS
from kerasmlp.predictor.summary import NAMES, format_result, format_score, headline
from kerasmlp.runs.config_file import FINGERPRINT, identity
from kerasmlp.settings.config import Config
from kerasmlp.settings.defaults import VALIDATION_SPLIT, count_folds, resolve
from kerasmlp.settings.search_space import Space, SweepOptions, default_space, parse_space, spelled, variants, varied
from kerasmlp.settings.spec import as_text
from kerasmlp.signals import deferred_signals

MAX_ROWS = 20


def sweep(options: SweepOptions) -> str:
    """Run the trials that the budget has left, and return the ranking and the winner's scores."""
    if options.uses_workers:
        raise UserError("A sweep runs on one machine. Unset TF_CONFIG, or give --distribution_strategy=one_device.")
    folder = SweepFolder(options.model_dir) if options.model_dir else None
    space = parse_space(options.search or (folder.read_search() if folder else ()))
    config, dataset = _load(replace(options.training(), model_dir=folder.any_run() if folder else None), space)
    first = preparation.define(config, dataset)
    space = space or default_space(config, first.data.recipe, first.is_compiled)
    recipes = [first.data.recipe, *(resolve(variant, first.shape) for variant in variants(config, space))]
    if len({LOG_LINK_HEADS.get(recipe.presets[0].loss) for recipe in recipes}) > 1:
        raise UserError("A deviance cannot be ranked against another loss. Give --loss one value, in a sweep for each.")
    # An ensemble's presets may each have a value of their own.
    defaults = {name: "default" if (value := getattr(first.config, name)) is None else as_text(value) for name in space}
    search = Search(options, config, space, defaults, dataset, folder or SweepFolder.new("sweep"))
    # Locking writes into the folder, so first make sure that it is ours and that there is work to do.
    trials, best = search.folder.read_trials(search.identity, dataset), search.folder.best
    if search.next_values(trials) is not None or not search.is_published(trials):
        note(
            "\n".join(
                [*dataset.schema.data_summary, f"Searching {spelled(space)}", f"Sweep folder: {search.folder.path}"]
            )
        )
        trials = search.run()
    if not options.is_spent(len(trials), sum(trial.seconds for trial in trials)):
        note("Every combination has been tried.")
    repeat = f"Repeat it with: kerasmlp train --flagfile={shlex.quote(str(best.config_file))}"
    return f"{_ranking(trials)}\n\n{format_result(best.read_metrics(), repeat, f'Run folder: {best.path}')}"


def _load(config: Config, space: Space) -> tuple[Config, Dataset]:
    """Split the data so that every trial has the same validation rows, and would get them from `train` too."""
    config, dataset = preparation.read_data(config)
    rows = len(dataset.rows) - len(dataset.splits.test)
    schema, configs = dataset.schema, [config, *variants(config, space)]
    if len({count_folds(each, schema.source, rows, schema.width) for each in configs}) > 1:
        note(f"The trials' folds would differ, so all of them get --validation_split={VALIDATION_SPLIT}.")
        config, dataset = preparation.read_data(replace(config, validation_split=VALIDATION_SPLIT))
    if not dataset.validation:
        raise UserError("A sweep chooses on validation rows, and there are too few rows to hold any out.")
    return replace(config, model_dir=None), dataset


@dataclass(frozen=True)
class Search:
    options: SweepOptions
    config: Config
    space: Space
    # The first trial's values.
    defaults: dict[str, str]
    dataset: Dataset
    folder: SweepFolder

    @property
    def identity(self) -> dict[str, str]:
        return identity(self.config) | {FINGERPRINT: self.dataset.fingerprint, "--search": spelled(self.space)}

    def next_values(self, trials: list[Trial]) -> dict[str, str] | None:
        if self.options.is_spent(len(trials), sum(trial.seconds for trial in trials)):
            return None
        return propose(self.space, trials, self.config.seed) if trials else self.defaults

    def is_published(self, trials: list[Trial]) -> bool:
        best, leader = self.folder.best, self.folder.of_trial(ranked(trials)[0].number)
        is_scored = best.is_finished and (best.read_metrics()["test"] or not self.dataset.test)
        return bool(is_scored) and not leader.path.exists()

    def run(self) -> list[Trial]:
        folder = self.folder
        with folder.lock(), deferred_signals() as signals, closing(TrialProcess(self.dataset, signals)) as process:
            if trials := folder.read_trials(self.identity, self.dataset):
                note(f"Resuming after trial {len(trials)}.")
            try:
                while True:
                    folder.write_trials(self.identity, trials)
                    if trials:
                        folder.discard_beaten_models(trials)
                    if signals:
                        raise KeyboardInterrupt
                    if (values := self.next_values(trials)) is None:
                        break
                    trials.append(self._train(process, len(trials) + 1, values))
                    note(_progress(trials))
                if not self.is_published(trials):
                    self._publish(process, ranked(trials)[0])
            except KeyboardInterrupt:
                number = next(iter(signals), signal.SIGTERM)
                raise Interrupted("Stopped, with the sweep saved.", number, str(folder.path)) from None
        return trials

    def _publish(self, process: TrialProcess, winner: Trial) -> None:
        """Finish the winner again from its last checkpoint, now with the test rows, and move it to `best`."""
        if winner.failure:
            raise RunError(f"No trial finished. In the first: {winner.failure}")
        best, folder = self.folder.best, self.folder.of_trial(winner.number)
        if not folder.path.exists() and best.path.exists():
            best.path.rename(folder.path)
        elif not folder.path.exists():
            note(f"{best.path} has been taken away, so trial {winner.number} trains again.")
        folder.metrics_file.unlink(missing_ok=True)
        if failure := self._train(process, winner.number, winner.values, has_won=True).failure:
            raise RunError(f"Trial {winner.number} won, but could not be finished: {failure}.")
        folder.path.rename(best.path)

    def _train(self, process: TrialProcess, number: int, values: dict[str, str], has_won: bool = False) -> Trial:
        started, folder = time.monotonic(), self.folder.of_trial(number)
        try:
            config = varied(self.config, (values if number > 1 else {}) | {"model_dir": str(folder.path)})
        except UserError as conflict:
            return Trial(number, values, 0.0, {}, str(conflict))
        failure = process.run(train_trial, config, has_won)
        validation = {} if failure else folder.read_metrics()["validation"]
        scores = {name: validation[name] for name in ("loss", headline(validation), "accuracy") if name in validation}
        return Trial(number, values, time.monotonic() - started, scores, failure)


def _progress(trials: list[Trial]) -> str:
    trial = trials[-1]
    values = " ".join(f"{name}={value}" for name, value in trial.values.items())
    scores = "  ".join(f"val_{name} {format_score(name, value)}" for name, value in trial.scores.items())
    lead = "  (best so far)" if trial.scores and trial is ranked(trials)[0] else ""
    return f"trial {trial.number}  {trial.seconds:.1f} s  {values}  {scores or trial.failure}{lead}"


def _ranking(trials: list[Trial]) -> str:
    """The best trials, and the first wherever it came, since it shows what the search gained."""
    names, figures = list(trials[0].values), list(ranked(trials)[0].scores)
    rows = [["rank", "trial", *names, *(NAMES.get(name, "validation loss") for name in figures)]]
    for rank, trial in enumerate(ranked(trials), 1):
        if rank <= MAX_ROWS or trial.number == 1:
            scores = [format_score(name, trial.scores.get(name)) for name in figures]
            values = [trial.values[name] for name in names]
            rows.append(["failed" if trial.failure else str(rank), str(trial.number), *values, *scores])
    return format_table(rows)
