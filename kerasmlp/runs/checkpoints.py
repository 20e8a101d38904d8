"""Checkpoints: all that resuming needs, for every network of a run, in one checksummed file."""

import copy
import json
import threading
import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from kerasmlp.console import note
from kerasmlp.errors import UserError
from kerasmlp.predictor.ops import Arrays
from kerasmlp.runs.archives import read_arrays, write_arrays
from kerasmlp.runs.records import FORMAT_VERSION, as_array, from_array, prefixed, same_names, to_record, under
from kerasmlp.settings.hyperparameters import Recipe

KEPT_FILES = 2
STATE_KEYS = same_names("history", "best_epoch", "step", "member_epochs", "member_losses")
# A row for each epoch, as in metrics.json.
History = list[dict[str, float]]


@dataclass(frozen=True)
class NetworkState:
    """How far one Keras model has come. The order of the rows follows from the seed and the epoch."""

    history: History = field(default_factory=list)
    # The epoch that did best, counted from 1. It is 0 until the network has finished.
    best_epoch: int = 0
    # The best weights so far, by name, each with a leading axis for the members.
    best_weights: Arrays = field(default_factory=dict)
    # The steps taken in the epoch that follows the history.
    step: int = 0
    # The model's and the optimizer's variables, as `network/variables.py` names them. A finished network keeps none.
    variables: Arrays = field(default_factory=dict)
    # Over several folds: the epoch that each member's best weights are from, and the loss by which it was chosen.
    member_epochs: list[int] = field(default_factory=list)
    member_losses: list[float] = field(default_factory=list)

    @property
    def is_finished(self) -> bool:
        return self.best_epoch > 0


States = dict[str, NetworkState]


class CheckpointStore:
    """The latest state of each of a run's networks, by name. They may train in threads side by side.

    Args:
        states: What an earlier process left.
        folder: Where to write. With None, as for a worker that is not the chief, nothing is written.
    """

    def __init__(self, states: States | None = None, folder: Path | None = None) -> None:
        self.states = dict(states or {})
        self.folder = folder
        self.lock = threading.Lock()
        self.prefix = ""

    def for_refit(self) -> "CheckpointStore":
        """The same store, for the networks of a run's second fit, which have the names of its first."""
        view = copy.copy(self)
        view.prefix = "refit_"
        return view

    @property
    def own_states(self) -> States:
        """The states under the names that `state_of` takes."""
        names = [name for name in self.states if name.startswith(self.prefix)]
        return {name.removeprefix(self.prefix): self.states[name] for name in names}

    def state_of(self, network: str) -> NetworkState:
        return self.states.get(self.prefix + network, NetworkState())

    def put(self, network: str, state: NetworkState) -> None:
        with self.lock:
            self.states[self.prefix + network] = state

    def write(self) -> None:
        if self.folder:
            with self.lock:
                write_checkpoint(self.folder, self.states)


def write_checkpoint(folder: Path, states: States) -> None:
    folder.mkdir(exist_ok=True)
    networks = {name: to_record(state, STATE_KEYS) for name, state in states.items()}
    record = as_array({"format_version": FORMAT_VERSION, "networks": networks})
    path = folder / f"epoch-{sum(len(state.history) for state in states.values()):06d}.npz"
    write_arrays(path, {"record": record} | _arrays(states))
    # A file with a later number is one that resuming passed over, or one that counted its epochs in another way.
    kept = [older for older in newest_first(folder) if older <= path][:KEPT_FILES]
    for stale in set(newest_first(folder)) - set(kept):
        stale.unlink()


def read_checkpoint(folder: Path, convert: Callable[[Arrays], States]) -> States:
    """The states in the newest file that is whole. A file of an earlier format is given to `convert`."""
    for path in newest_first(folder):
        try:
            arrays = read_arrays(path)
        except UserError:
            note(f"{path} is damaged, so the run goes on from before it.")
            continue
        record = from_array(arrays["record"]) if "record" in arrays else {}
        if "format_version" not in record:
            return convert(arrays)
        return {
            name: NetworkState(
                best_weights=under(f"{name}/best", arrays),
                variables=under(f"{name}/state", arrays),
                **{field: stored[key] for key, field in STATE_KEYS.items()},
            )
            for name, stored in record["networks"].items()
        }
    return {}


def newest_first(folder: Path) -> list[Path]:
    return sorted(folder.glob("epoch-*.npz"), reverse=True)


def checksum(states: States) -> str:
    """A short text by which workers can tell that they have restored the same checkpoint."""
    if not states:
        return "none"
    histories = {name: state.history for name, state in states.items()}
    total = zlib.crc32(json.dumps(histories).encode())
    for _, array in sorted(_arrays(states).items()):
        total = zlib.crc32(array.tobytes(), total)
    return f"epoch {sum(map(len, histories.values()))} ({total:08x})"


def epochs_completed(states: States, recipe: Recipe) -> int:
    """How many epochs of the run's history are settled: those that every unfinished preset has been through."""
    presets = [states.get(each.preset, NetworkState()) for each in recipe.presets]
    unfinished = [len(state.history) for state in presets if not state.is_finished]
    return min(unfinished) if unfinished else max(len(state.history) for state in presets)


def mean_history(histories: Sequence[History], first_epoch: int = 1) -> History:
    """Several networks' mean figures. One that has stopped counts with its last epoch's, and adds no time."""
    mean = []
    for epoch in range(first_epoch, max(map(len, histories)) + 1):
        rows = [history[min(epoch, len(history)) - 1] for history in histories]
        names = [name for name in rows[0] if all(name in row for row in rows)]
        figures = {name: sum(row[name] for row in rows) / len(rows) for name in names}
        seconds = sum(row["seconds"] for row in rows if row["epoch"] == epoch)
        mean.append(figures | {"epoch": epoch, "seconds": seconds})
    return mean


def _arrays(states: States) -> Arrays:
    arrays: Arrays = {}
    for name, state in states.items():
        arrays |= prefixed(f"{name}/state", state.variables) | prefixed(f"{name}/best", state.best_weights)
    return arrays
