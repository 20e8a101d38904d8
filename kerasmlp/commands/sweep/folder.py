"""The folder that holds a sweep: the record of its trials, a run folder for each, and the winner's as `best`."""

import shutil
from dataclasses import dataclass
from pathlib import Path

from kerasmlp.data.dataset import Dataset
from kerasmlp.errors import UserError
from kerasmlp.runs.config_file import differences
from kerasmlp.runs.folder import Folder, RunFolder
from kerasmlp.runs.opening import read_sweep_identity
from kerasmlp.runs.records import read_json, same_names, to_fields, to_record, write_json

TRIAL_KEYS = same_names("number", "values", "seconds", "scores", "failure")


@dataclass(frozen=True)
class Trial:
    number: int
    # The searched flags' values, as they are written after --name=.
    values: dict[str, str]
    seconds: float
    # The loss and the headline score on the validation rows, or else why there are none.
    scores: dict[str, float]
    failure: str = ""

    @property
    def loss(self) -> float:
        return self.scores.get("loss", float("inf"))


def ranked(trials: list[Trial]) -> list[Trial]:
    """Best first. Of equals, the earlier trial wins."""
    return sorted(trials, key=lambda trial: trial.loss)


class SweepFolder(Folder):
    """Every step here can be repeated, so a sweep that is killed between two of them loses nothing."""

    def __init__(self, path: str | Path) -> None:
        super().__init__(path)
        self.record_file = self.path / "sweep.json"
        self.best = RunFolder(self.path / "best")

    def any_run(self) -> str | None:
        """The folder of some trial, whose data all the others share."""
        return next((str(path.parent) for path in self.path.glob("**/data.json") if self.record_file.is_file()), None)

    def read_search(self) -> list[str]:
        """The space that the sweep began with, whatever the defaults are today."""
        return read_json(self.record_file)["identity"]["--search"].split() if self.record_file.is_file() else []

    def read_trials(self, identity: dict[str, str], dataset: Dataset) -> list[Trial]:
        """Pass only if the folder is new, empty, or holds this very sweep."""
        if not self.record_file.is_file():
            if self.holds_other_files:
                raise UserError(f"{self.path} is in use and holds no sweep. Give --model_dir a new or empty folder.")
            return []
        record = read_json(self.record_file)
        stored = read_sweep_identity(record, identity, dataset, has_runs=bool(self.any_run()))
        if changed := differences(identity, stored):
            raise UserError(f"{self.path} already holds another sweep: {changed}. Choose a new --model_dir.")
        return [Trial(**to_fields(trial, TRIAL_KEYS)) for trial in record["trials"]]

    def write_trials(self, identity: dict[str, str], trials: list[Trial]) -> None:
        records = [to_record(trial, TRIAL_KEYS) for trial in trials]
        write_json(self.record_file, {"identity": identity, "trials": records})

    def of_trial(self, number: int) -> RunFolder:
        return RunFolder(self.path / "trials" / f"{number:03d}")

    def discard_beaten_models(self, trials: list[Trial]) -> None:
        """Leave the trials that are not the best with their flags, scores and events alone."""
        leader, *beaten = ranked(trials)
        # `best` is a beaten trial's folder if a larger budget has found a new leader.
        displaced = self.best.path.exists() and self.of_trial(leader.number).path.exists()
        for trial in beaten:
            folder = self.of_trial(trial.number)
            if displaced and trial.scores and not folder.path.exists():
                self.best.path.rename(folder.path)
                displaced = False
            shutil.rmtree(folder.checkpoints, ignore_errors=True)
            projected = [path for path in folder.path.glob("validation/*") if "tfevents" not in path.name]
            for path in (*folder.path.glob("*.npz"), *folder.path.glob("*.keras"), *projected):
                path.unlink(missing_ok=True)
