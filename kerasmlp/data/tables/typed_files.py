"""Files whose cells have types of their own: Parquet, JSON Lines and workbooks."""

import json
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from itertools import chain, islice
from pathlib import Path
from typing import Any, TextIO
from urllib.parse import unquote

import numpy as np
import pyarrow as pa

from kerasmlp import console
from kerasmlp.data.tables.cells import from_texts, from_values, simplify, spell
from kerasmlp.data.tables.layout import TITLE_ROWS, Expected, Row, find_top
from kerasmlp.data.tables.table import Table, column_names, piece_rows
from kerasmlp.errors import UserError, listing
from kerasmlp.settings.config import Reading

Opener = Callable[[], AbstractContextManager[TextIO]]


def read_parquet(path: Path, reading: Reading) -> Iterator[Table]:
    """Read a file, or a folder's parts in the order of their names. A subfolder called year=2024 adds a column."""
    import pyarrow.parquet  # Slow to import, and most tables are text.

    found = sorted(path.rglob("*.parquet")) if path.is_dir() else [path]
    # Writers keep unfinished parts under names that start with _ or a dot.
    parts = [part for part in found if part.is_file() and all(n[0] not in "._" for n in part.relative_to(path).parts)]
    schemas = []
    for part in parts:
        with part.open("rb") as file:
            schemas.append(pyarrow.parquet.read_schema(file))
        if odd := {*schemas[0].names} ^ {*schemas[-1].names}:
            raise UserError(f"{part} and {parts[0]} are not parts of one table: only one has {listing(sorted(odd))}.")
    if not parts:
        return
    # pandas stores a DataFrame's index as a last column, where it would take the place of --target=-1.
    schema = pa.unify_schemas(schemas, promote_options="permissive") if parts[1:] else schemas[0]
    fields = [field for field in schema if not field.name.startswith("__index_level_")]
    keys = [dict(unquote(n).split("=", 1) for n in part.relative_to(path).parts[:-1] if "=" in n) for part in parts]
    added = [key for key in dict.fromkeys(chain(*keys)) if key not in schema.names]
    names = column_names([*(field.name for field in fields), *added])
    for part, values in zip(parts, keys, strict=True):
        with part.open("rb") as file:
            for batch in pyarrow.parquet.ParquetFile(file).iter_batches(piece_rows(len(names))):
                cells = dict(zip(batch.schema.names, batch.columns, strict=True))
                columns = [simplify(cells[field.name].cast(field.type)) for field in fields]
                texts = [values.get(key, "").replace("__HIVE_DEFAULT_PARTITION__", "") for key in added]
                yield Table(str(path), names, reading, columns + [from_texts([text] * len(batch)) for text in texts])


def read_json(opened: Opener, title: str, reading: Reading) -> Iterator[Table]:
    """Read one object a line, or a list of objects. A first pass finds every key, since any row may lack some."""
    types: dict[str, set[type]] = {}
    for _, record in _records(opened, title):
        for key, value in record.items():
            types.setdefault(key, set()).add(type(value))
    if all(kinds <= {dict, list} for kinds in types.values()):
        raise UserError(f"{title} is nested JSON. Save it as JSON Lines, with one flat object a row.")
    records = _records(opened, title)
    while chunk := list(islice(records, piece_rows(len(types)))):
        columns = [from_values([record.get(key) for _, record in chunk], kinds) for key, kinds in types.items()]
        places = np.array([line for line, _ in chunk])
        yield Table(title, column_names(list(types)), reading, columns, places, "record")


def _records(opened: Opener, title: str) -> Iterator[tuple[int, dict[str, Any]]]:
    with opened() as text:
        first, number = text.readline().removeprefix("\ufeff"), 0
        is_list = first.lstrip().startswith("[")
        try:
            items = json.loads(first + text.read()) if is_list else chain([first], text)
            for number, item in enumerate(items, 1):
                if is_list or item.strip():
                    if not isinstance(record := item if is_list else json.loads(item), dict):
                        raise UserError(f"{title}, record {number}: expected a JSON object of names and values.")
                    yield number, record
        except json.JSONDecodeError as error:
            line = number or error.lineno
            raise UserError(f"{title}, line {line}: expected JSON with one object a row ({error.msg}).") from None


def read_workbook(path: Path, reading: Reading, expected: Expected) -> Table:
    import python_calamine as calamine

    try:
        with path.open("rb") as file, calamine.CalamineWorkbook.from_filelike(file) as book:
            shown = [sheet.name for sheet in book.sheets_metadata if sheet.visible == calamine.SheetVisibleEnum.Visible]
            name = reading.sheet or (shown or book.sheet_names)[0]
            if name not in book.sheet_names:
                raise UserError(f"{path} has no sheet {name!r}. --sheet takes one of {listing(book.sheet_names, 30)}.")
            grid = book.get_sheet_by_name(name, load_merged_cells=False).to_python(skip_empty_area=False)
    except calamine.CalamineError as error:
        raise UserError(f"Cannot read {path} as a workbook ({error}). If it is a zip archive, unpack it.") from None
    if shown[1:] and not reading.sheet:
        console.note(f"{path}: reading sheet {name!r}; --sheet takes one of {listing(shown)}.")
    title = f"{path} (sheet {name})"
    used = [index for index, cells in enumerate(zip(*grid, strict=True)) if any(cell != "" for cell in cells)]
    rows = {number: [_sheet_cell(row[index]) for index in used] for number, row in enumerate(grid, 1)}
    filled = [number for number, row in rows.items() if any(cell is not None for cell in row)]
    if not filled:
        raise UserError(f"{title} is empty.")
    sample = [
        Row(number, number, [spell(cell).strip() for cell in rows[number]]) for number in filled[: 2 * TITLE_ROWS]
    ]
    top, has_header = find_top(sample, len(used), expected, reading.header)
    places = filled[top + has_header :] if used[1:] else list(range(filled[top] + has_header, filled[-1] + 1))
    columns = [from_values(cells) for cells in zip(*(rows[number] for number in places), strict=True)]
    names = column_names(sample[top].cells if has_header else [""] * len(used))
    return Table(title, names, reading, columns, np.array(places), has_header=has_header, skipped_lines=top)


def _sheet_cell(cell: Any) -> Any:
    """A sheet stores every number as a float, and an empty cell as text."""
    return (
        None
        if cell == ""
        else int(cell)
        if isinstance(cell, float) and cell.is_integer() and abs(cell) < 2**53
        else cell
    )
