"""Finding the columns that flags name, such as --target and --ignore, and refusing flags that conflict."""

from typing import NamedTuple

from kerasmlp.data.tables.roles import ROLES
from kerasmlp.data.tables.table import Table
from kerasmlp.errors import UserError, listing, suggest
from kerasmlp.settings.config import Config

MAX_COLUMNS_IN_MESSAGE = 30
FORCED_KINDS = {"ignore": "ignored", "categorical": "category", "numeric": "number"}


class ColumnFlags(NamedTuple):
    """What the user said about a table's columns.

    Attributes:
        roles: The position of the column that each of --target, --weights, --group and --time names, if given.
        forced_kinds: By position, "ignored", "category" or "number".
    """

    roles: dict[str, int]
    forced_kinds: dict[int, str]


def find_column_flags(table: Table, config: Config, has_labels: bool) -> ColumnFlags:
    """Resolve the flags against the table. `has_labels` says that the targets come apart from it."""
    if has_labels and config.target is not None:
        raise UserError("Give labels or a target column, not both.")
    if not has_labels and config.target is None:
        raise UserError(f"Name the column of {table.title} to predict with --target. {_known_columns(table)}")

    roles: dict[str, int] = {}
    for flag in ("target", *ROLES):
        typed = getattr(config, flag)
        if typed is None:
            continue
        index = _find(table, flag, typed)
        for other_flag, other_index in roles.items():
            if other_index == index:
                raise UserError(f"Give column {typed!r} to only one of --{other_flag} and --{flag}.")
        roles[flag] = index

    forced_kinds: dict[int, str] = {}
    for flag, kind in FORCED_KINDS.items():
        for typed in getattr(config, flag):
            if forced_kinds.setdefault(_find(table, flag, typed), kind) != kind:
                raise UserError(f"Give column {typed!r} to only one of --ignore, --categorical and --numeric.")
    if "target" in roles and forced_kinds.get(roles["target"]) == "ignored":
        raise UserError(f"Column {table.names[roles['target']]!r} is the target, so it cannot be in --ignore.")
    return ColumnFlags(roles, forced_kinds)


def _find(table: Table, flag: str, typed: str) -> int:
    index = table.find_typed(typed)
    if index is None:
        hint = suggest(typed, table.names) or f" {_known_columns(table)}"
        raise UserError(f"--{flag} names {typed!r}, but {table.title} has no such column.{hint}")
    return index


def _known_columns(table: Table) -> str:
    if table.has_header:
        return f"Its columns are {listing(table.names, MAX_COLUMNS_IN_MESSAGE)}."
    last = len(table.names) - 1
    return f"It seems to have no header, so give a position from 0 to {last} or -1, or else --header=yes."
