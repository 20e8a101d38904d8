"""Format 2. Each member was trained as a network of its own, and splits.npz said less about the rows."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from kerasmlp.data.dataset import Dataset, Given
from kerasmlp.data.hashes import row_hashes
from kerasmlp.data.structure import find_structure
from kerasmlp.data.trained_on import TrainedOn
from kerasmlp.errors import UserError
from kerasmlp.predictor.encoders.bins import PiecewiseLinearBins
from kerasmlp.predictor.encoders.number_transform import CalendarCycles, NumberTransform
from kerasmlp.predictor.member import Member
from kerasmlp.predictor.ops import Arrays
from kerasmlp.predictor.predictor import Predictor
from kerasmlp.runs import checkpoints
from kerasmlp.runs.checkpoints import History, NetworkState, States, mean_history
from kerasmlp.runs.folder import RunFolder
from kerasmlp.runs.records import as_array, from_array, prefixed, under
from kerasmlp.settings.config import Config
from kerasmlp.settings.hyperparameters import Recipe

SLOTS = ("weights", "momentum", "velocity", "average")


class Format2Folder(RunFolder):
    def read_splits_arrays(self) -> Arrays:
        arrays = super().read_splits_arrays()
        if "record" in arrays:
            # Training has begun to convert this folder.
            return arrays
        folds, hashes = arrays["folds"], arrays["hashes"]
        _, copy_of, copies = np.unique(hashes, return_inverse=True, return_counts=True)
        has_own_validation = False
        # A damaged config.flags is mended from these very splits.
        with suppress(UserError):
            has_own_validation = bool(self.read_config().validation_data)
        source = slice(len(folds) - np.count_nonzero(folds == 0) if has_own_validation else len(folds))
        # Equal rows were put on different sides only where they were to be expected.
        sides = len(np.unique(np.column_stack([copy_of, folds])[source], axis=0))
        is_expected = sides > len(np.unique(copy_of[source]))
        record: dict[str, Any] = {
            "validation_data_rows": len(folds) - source.stop,
            "is_validation_trained_on": False,
            "chance_of_repeat": float(np.mean(copies[copy_of] > 1)) if is_expected else 0.0,
            "earlier_chance_of_repeat": 0.0,
            "structures": [],
            "loss": "squared_error",
        }
        return arrays | {"record": as_array(record)}

    def read_dataset(self, config: Config, given: Given | None = None) -> Dataset:
        dataset = super().read_dataset(config, given)
        test, findings = dataset.own_test, dataset.findings
        if test:
            # The stored outcomes lack the test rows that an ancestor had trained on.
            test = test[np.flatnonzero(~np.isin(row_hashes(test), findings.ancestors.rows.hashes))]
        return replace(dataset, own_test=test, findings=findings._replace(structures=find_structure(dataset.rows)))

    def read_trained_on(self) -> TrainedOn:
        """The groups were not stored, so they are known only while the run's data is in place."""
        if self.read_definition().schema.group:
            with suppress(UserError, OSError):
                if self.was_trained_on(dataset := self.read_dataset(self.read_config())):
                    return dataset.trained_on
        return super().read_trained_on()

    def read_recipe_to_resume(self) -> Recipe:
        """The recipe, less the presets that were dropped after a trial on the first fold."""
        recipe = super().read_recipe_to_resume()
        if self.read_definition().schema.task == "regression":
            recipe = replace(recipe, presets=tuple(replace(each, loss="squared_error") for each in recipe.presets))
        names = checkpoints.read_checkpoint(self.checkpoints, _empty_states)
        kept = tuple(preset for preset in recipe.presets if f"{preset.preset}_2" in names)
        return replace(recipe, presets=kept) if kept else recipe

    def read_model_to_train_on(self) -> Predictor:
        predictor = self.read_model()
        members: list[Member] = []
        for preset in dict.fromkeys(member.preset for member in predictor.members):
            members += _with_one_shape([member for member in predictor.members if member.preset == preset])
        return replace(predictor, members=tuple(members))


def convert_checkpoint(arrays: Arrays, recipe: Recipe, folds: int) -> States:
    """Stack each preset's members into one network. One whose folds had not all begun starts afresh."""
    stored = from_array(arrays["record"])["networks"]
    groups = {preset.preset: [f"{preset.preset}_{fold + 1}" for fold in range(folds)] for preset in recipe.presets}
    states = {}
    for network, names in groups.items():
        if not names or not all(name in stored and stored[name][0] for name in names):
            continue
        best = [under(f"{name}/best", arrays) for name in names]
        if len({repr({key: array.shape for key, array in member.items()}) for member in best}) == 1:
            histories, best_epochs = zip(*(stored[name] for name in names), strict=True)
            variables = [under(f"{name}/state", arrays) for name in names]
            states[network] = _stacked_state(histories, best_epochs, best, variables)
    return states


def _stacked_state(
    histories: Sequence[History], best_epochs: Sequence[int], best: list[Arrays], variables: list[Arrays]
) -> NetworkState:
    """A member that had finished kept no variables, and trains on from its best weights beside the others."""
    history = mean_history(histories)
    unfinished = [index for index, member in enumerate(variables) if member]
    if not unfinished:
        return NetworkState(history, round(np.mean(best_epochs)), _stacked(best))
    keys = [key for key in variables[unfinished[0]] if key.startswith(SLOTS)]
    completed = []
    for member, member_best in zip(variables, best, strict=True):
        if member:
            # The output kernel was stored transposed.
            completed.append({key: member[key].T if key.endswith("output/kernel") else member[key] for key in keys})
        else:
            zeros = {name: np.zeros_like(array) for name, array in member_best.items()}
            filled = prefixed("weights", member_best) | prefixed("average", member_best)
            filled |= prefixed("momentum", zeros) | prefixed("velocity", zeros)
            completed.append({key: filled[key] for key in keys})
    epochs = min(len(histories[index]) for index in unfinished)
    return NetworkState(history[:epochs], best_weights=_stacked(best), variables=_stacked(completed))


def _stacked(of_members: Sequence[Arrays]) -> Arrays:
    return {name: np.stack([member[name] for member in of_members]) for name in of_members[0]}


def _empty_states(arrays: Arrays) -> States:
    return dict.fromkeys(from_array(arrays["record"])["networks"], NetworkState())


def _with_one_shape(members: list[Member]) -> list[Member]:
    """Members could differ in their bins and cycles. Give each all that any has, with weights of 0 for the new ones."""
    numbers = [member.transforms[0] for member in members if isinstance(member.transforms[0], NumberTransform)]
    if not numbers:
        return members
    bins = max(len(each.bins.columns) if each.bins else 0 for each in numbers)
    all_cycles = sorted({cycle for each in numbers for cycle in _cycles(each)}, key=lambda cycle: (cycle[0], -cycle[1]))
    columns, turns_per_day = np.array(all_cycles).reshape(-1, 2).T
    cycles = CalendarCycles(columns.astype(np.int32), turns_per_day.astype(np.float32)) if all_cycles else None
    widened = []
    for member, old in zip(members, numbers, strict=True):
        new = replace(old, bins=PiecewiseLinearBins.padded(old.bins, bins), cycles=cycles)
        kernel = next(iter(member.kernels.values()))
        sines = [new.end_of_bins + all_cycles.index(cycle) for cycle in _cycles(old)]
        places = [*range(old.end_of_bins), *sines, *(place + len(all_cycles) for place in sines)]
        end_of_cycles = new.end_of_bins + 2 * len(all_cycles)
        later_features = len(kernel) - len(places)
        wide = np.zeros((end_of_cycles + later_features, kernel.shape[1]), np.float32)
        wide[[*places, *range(end_of_cycles, len(wide))]] = kernel
        member = replace(member, transforms=(new, *member.transforms[1:]))
        widened.append(member.with_weights(member.weights | {f"{next(iter(member.kernels))}/kernel": wide}))
    return widened


def _cycles(transform: NumberTransform) -> list[tuple[int, float]]:
    cycles = transform.cycles
    return list(zip(cycles.columns.tolist(), cycles.turns_per_day.tolist(), strict=True)) if cycles else []
