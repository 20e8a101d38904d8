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
from kerasmlp.data.tables.layout import BODY_SAMPLE_ROWS, MAX_TITLE_ROWS, Expected, Row, find_top
from kerasmlp.data.tables.table import Table, column_names, rows_per_chunk
from kerasmlp.errors import UserError, listing
from kerasmlp.settings.config import Reading

# Hive and Spark write this in a folder's name for a missing value.
MISSING_PARTITION = "__HIVE_DEFAULT_PARTITION__"
MAX_SHEETS_IN_MESSAGE = 30

Opener = Callable[[], AbstractContextManager[TextIO]]


def read_parquet(path: Path, reading: Reading) -> Iterator[Table]:
    """Read a file, or a folder's parts in the order of their names. A subfolder called year=2024 adds a column."""
    import pyarrow.parquet  # Slow to import, and most tables are text.

    parts = _parquet_parts(path)
    if not parts:
        return
    schemas = []
    for part in parts:
        with part.open("rb") as file:
            schemas.append(pyarrow.parquet.read_schema(file))
        if odd := set(schemas[0].names) ^ set(schemas[-1].names):
            raise UserError(f"{part} and {parts[0]} are not parts of one table: only one has {listing(sorted(odd))}.")
    schema = pa.unify_schemas(schemas, promote_options="permissive") if len(parts) > 1 else schemas[0]
    # pandas stores a DataFrame's index as a last column, where it would take the place of --target=-1.
    fields = [field for field in schema if not field.name.startswith("__index_level_")]
    partitions = [_partition_values(part.relative_to(path)) for part in parts]
    partition_names = [name for name in dict.fromkeys(chain(*partitions)) if name not in schema.names]
    names = column_names([*(field.name for field in fields), *partition_names])
    for part, partition in zip(parts, partitions, strict=True):
        texts = [partition.get(name, "").replace(MISSING_PARTITION, "") for name in partition_names]
        with part.open("rb") as file:
            for batch in pyarrow.parquet.ParquetFile(file).iter_batches(rows_per_chunk(len(names))):
                cells = dict(zip(batch.schema.names, batch.columns, strict=True))
                columns = [simplify(cells[field.name].cast(field.type)) for field in fields]
                columns += [from_texts([text] * len(batch)) for text in texts]
                yield Table(str(path), names, reading, columns)


def _parquet_parts(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    parts = []
    for part in sorted(path.rglob("*.parquet")):
        # Writers keep unfinished parts under names that start with _ or a dot.
        is_unfinished = any(name.startswith((".", "_")) for name in part.relative_to(path).parts)
        if part.is_file() and not is_unfinished:
            parts.append(part)
    return parts


def _partition_values(part: Path) -> dict[str, str]:
    """Return {"year": "2024"} for year=2024/part.parquet."""
    return dict(unquote(folder).split("=", 1) for folder in part.parts[:-1] if "=" in folder)


def read_json(open_text: Opener, title: str, reading: Reading) -> Iterator[Table]:
    """Read one object a line, or a list of objects. A first pass finds every key, since any row may lack some."""
    types_by_key: dict[str, set[type]] = {}
    for _, record in _records(open_text, title):
        for key, value in record.items():
            types_by_key.setdefault(key, set()).add(type(value))
    if all(types <= {dict, list} for types in types_by_key.values()):
        raise UserError(f"{title} is nested JSON. Save it as JSON Lines, with one flat object a row.")
    names = column_names(list(types_by_key))
    records = _records(open_text, title)
    while chunk := list(islice(records, rows_per_chunk(len(names)))):
        columns = [from_values([record.get(key) for _, record in chunk], types) for key, types in types_by_key.items()]
        places = np.array([number for number, _ in chunk])
        yield Table(title, names, reading, columns, places, "record")


def _records(open_text: Opener, title: str) -> Iterator[tuple[int, dict[str, Any]]]:
    """Yield each object with its number from 1, which in JSON Lines is that of its line."""
    with open_text() as text:
        first_line = text.readline().removeprefix("\ufeff")
        is_list = first_line.lstrip().startswith("[")
        number = 0
        try:
            items = json.loads(first_line + text.read()) if is_list else chain([first_line], text)
            for number, item in enumerate(items, 1):
                if not is_list and not item.strip():
                    continue
                record = item if is_list else json.loads(item)
                if not isinstance(record, dict):
                    raise UserError(f"{title}, record {number}: expected a JSON object of names and values.")
                yield number, record
        except json.JSONDecodeError as error:
            line = number or error.lineno
            raise UserError(f"{title}, line {line}: expected JSON with one object a row ({error.msg}).") from None


def read_workbook(path: Path, reading: Reading, expected: Expected) -> Table:
    """Read the sheet that --sheet names, or else the first visible one, without its empty columns and rows."""
    sheet, grid = _read_sheet(path, reading.sheet)
    title = f"{path} (sheet {sheet})"
    used_columns = [index for index, cells in enumerate(zip(*grid, strict=True)) if any(cell != "" for cell in cells)]
    width = len(used_columns)
    rows = {number: [_sheet_cell(row[index]) for index in used_columns] for number, row in enumerate(grid, 1)}
    filled_rows = [number for number, row in rows.items() if any(cell is not None for cell in row)]
    if not filled_rows:
        raise UserError(f"{title} is empty.")

    sample = [
        Row(number, number, [spell(cell).strip() for cell in rows[number]])
        for number in filled_rows[: MAX_TITLE_ROWS + BODY_SAMPLE_ROWS]
    ]
    top, has_header = find_top(sample, width, expected, reading.header)
    header_rows = 1 if has_header else 0
    if width > 1:
        places = filled_rows[top + header_rows :]
    else:
        # In a single column an empty row is a missing value.
        places = list(range(filled_rows[top] + header_rows, filled_rows[-1] + 1))
    columns = [from_values(cells) for cells in zip(*(rows[number] for number in places), strict=True)]
    names = column_names(sample[top].cells if has_header else [""] * width)
    return Table(title, names, reading, columns, np.array(places), has_header=has_header, skipped_lines=top)


def _read_sheet(path: Path, asked: str) -> tuple[str, list[list[Any]]]:
    """Return the sheet's name, and its cells row by row."""
    import python_calamine as calamine

    try:
        with path.open("rb") as file, calamine.CalamineWorkbook.from_filelike(file) as book:
            shown = [sheet.name for sheet in book.sheets_metadata if sheet.visible == calamine.SheetVisibleEnum.Visible]
            name = asked or (shown or book.sheet_names)[0]
            if name not in book.sheet_names:
                known = listing(book.sheet_names, MAX_SHEETS_IN_MESSAGE)
                raise UserError(f"{path} has no sheet {name!r}. --sheet takes one of {known}.")
            grid = book.get_sheet_by_name(name, load_merged_cells=False).to_python(skip_empty_area=False)
    except calamine.CalamineError as error:
        raise UserError(f"Cannot read {path} as a workbook ({error}). If it is a zip archive, unpack it.") from None
    if len(shown) > 1 and not asked:
        console.note(f"{path}: reading sheet {name!r}; --sheet takes one of {listing(shown)}.")
    return name, grid


def _sheet_cell(cell: Any) -> Any:
    """Undo a sheet's storing of every number as a float, and of an empty cell as text."""
    if cell == "":
        return None
    if isinstance(cell, float) and cell.is_integer() and abs(cell) < 2**53:
        return int(cell)
    return cell
