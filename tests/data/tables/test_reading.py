"""The same table, saved in many ways, must give the same matrix in training and at prediction."""

import csv
import gzip
import io
import os
import re
import subprocess
import sys
import tempfile

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from table_support import cells, load, predict

from kerasmlp.data import sources
from kerasmlp.data.tables import text_files
from kerasmlp.errors import UserError
from kerasmlp.settings.config import Reading

AREAS = [np.nan if i == 7 else 30.5 + i * 37 % 101 for i in range(40)]
ROOMS = [2.5 if i == 39 else 1 + i % 5 for i in range(40)]
ZIPS, GARDENS = ("01067", "04109", "10115"), ("Big, shady", "Café", "None", "Small")
PRICES = [100.25 + i * 13 % 47 for i in range(40)]
MATRIX = [[None if i == 7 else AREAS[i], ROOMS[i], ZIPS[i % 3], GARDENS[i % 4]] for i in range(40)]
FRAME = pd.DataFrame(
    {"area": AREAS, "rooms": ROOMS, "zip": (ZIPS * 14)[:40], "garden": GARDENS * 10, "price": PRICES},
)
CLEAN = FRAME.to_csv(index=False, lineterminator="\n")
LINES = CLEAN.splitlines(keepends=True)
FORMS = {
    "clean": CLEAN,
    "european": "\ufeff" + FRAME.to_csv(index=False, sep=";", decimal=",", lineterminator="\r\n"),
    "spaces and markers": re.sub(r",(?! )", ", ", FRAME.to_csv(index=False, na_rep="?")),
    "runs of spaces": re.sub(r",(?! )", "   ", FRAME.to_csv(index=False, na_rep="NA")),
    "title and empty rows": "Flats,,,,\n\n,,,,\n" + CLEAN + ",,,,\n,,,,\n",
    "export details": "Exported,2024-01-31\nBy,someone\n" + CLEAN,
    "blank line of spaces": "".join([*LINES[:5], "  \n", *LINES[5:]]),
    "upper-case tabs": FRAME.rename(columns=lambda name: f"{name.upper()} ").to_csv(index=False, sep="\t"),
    "no header": "".join(LINES[1:]),
    "trailing delimiters": CLEAN.replace("\n", ",\n"),
    "no header and trailing delimiters": "".join(LINES[1:]).replace("\n", ",\n"),
    "old line ends": CLEAN.replace("\n", "\r"),
    "mixed line ends": CLEAN.replace("\n", "\r\n", 9),
    "padded quotes": CLEAN.replace('"Big, shady"', '  "Big, shady" '),
    "partly quoted cells": CLEAN.replace("garden", '"gar"den').replace("Small", '"Sm"all'),
    "decomposed accents": CLEAN.replace("é", "e\u0301", 3),
    "JSON Lines": FRAME.to_json(orient="records", lines=True),
    "JSON records": FRAME.to_json(orient="records", indent=1),
    "currency": FRAME.assign(price=[f"${price}" for price in PRICES]).to_csv(index=False),
}


def assert_is_the_table(source, **reading):
    rows = load(source, **reading)
    assert (cells(rows), rows.targets.tolist()) == (MATRIX, PRICES)
    assert rows.values.dtype == np.float64 and rows.values.flags.c_contiguous
    schema = load(FRAME).schema
    assert predict(source, schema, **reading) == MATRIX
    assert sources.read_labelled(source, schema, Reading(**reading)).targets.tolist() == PRICES


@pytest.fixture
def save(tmp_path):
    def save(content, name="table.csv"):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return tmp_path / name

    return save


@pytest.mark.parametrize("form", FORMS)
def test_each_form_is_the_same_table(save, form):
    assert_is_the_table(save(FORMS[form]))


def test_other_containers_are_the_same_table(save):
    save("x,y\n1,2\n", "a1.csv")
    assert_is_the_table(save(CLEAN, "a[1]*'.csv"))
    assert_is_the_table(save(gzip.compress(CLEAN.encode()), "table.csv.gz"))
    assert_is_the_table(save(CLEAN.encode("cp1252")), encoding="cp1252")
    assert_is_the_table(save(CLEAN.encode("utf-16")), encoding="utf-16")
    assert_is_the_table(save(FRAME.set_index(np.arange(40) ** 2).to_parquet(), "table.parquet"))
    assert_is_the_table(FRAME.astype({"garden": "category", "area": "Float64", "rooms": object}))
    assert_is_the_table(save(CLEAN, os.fsdecode(b"caf\xe9.csv")))
    assert_is_the_table(FRAME.to_numpy())


IN_MEMORY = {
    "polars": lambda frame: pl.from_pandas(frame).with_columns(pl.col("garden").cast(pl.Categorical)),
    "arrow": pa.Table.from_pandas,
    "dict of lists": lambda frame: frame.to_dict("list"),
    "dict of series": lambda frame: frame.to_dict("series"),
    "records": lambda frame: frame.to_dict("records"),
    "named tuples": lambda frame: list(frame.itertuples(index=False)),
    "structured array": lambda frame: frame.to_records(index=False),
}


@pytest.mark.parametrize("maker", IN_MEMORY)
def test_tables_in_memory_match_by_name(maker):
    assert_is_the_table(IN_MEMORY[maker](FRAME))
    assert predict(IN_MEMORY[maker](FRAME[FRAME.columns[::-1]]), load(FRAME).schema) == MATRIX


def test_one_row_or_one_column_may_come_alone():
    row = FRAME.iloc[3][::-1]
    assert predict(row, load(FRAME).schema) == predict(row.to_dict(), load(FRAME).schema) == [MATRIX[3]]
    schema = load((FRAME.garden, FRAME.price), target=None).schema
    for column in (FRAME.garden, pl.from_pandas(FRAME.garden), list(FRAME.garden)):
        assert predict(column, schema) == [row[3:] for row in MATRIX]


def test_a_folder_of_parquet_parts_is_one_table(tmp_path):
    (tmp_path / "parts/_temporary").mkdir(parents=True)
    FRAME.to_parquet(tmp_path / "parts/_temporary/0.parquet")
    FRAME[:20].astype({"rooms": int}).to_parquet(tmp_path / "parts/0.parquet")
    FRAME[20:][FRAME.columns[::-1]].to_parquet(tmp_path / "parts/1.parquet")
    assert_is_the_table(tmp_path / "parts")
    FRAME.to_parquet(tmp_path / "by", partition_cols=["garden", "zip"])
    read = predict(tmp_path / "by", load(FRAME).schema)
    assert sorted(map(str, read)) == sorted(str([a, float(b), c, d]) for a, b, c, d in MATRIX)
    FRAME[["area"]].to_parquet(tmp_path / "parts/2.parquet")
    with pytest.raises(UserError, match="not parts of one table"):
        load(tmp_path / "parts")


def test_a_sheet_of_a_workbook_is_read_with_its_own_types(tmp_path):
    path = tmp_path / "book.xlsx"
    with pd.ExcelWriter(path) as book:
        FRAME.to_excel(book, sheet_name="flats", index=False, startrow=2, startcol=1)
        book.sheets["flats"]["B1"] = "Flats"
        pd.DataFrame({"x": [1.234, 2.5], "day": pd.to_datetime([1, 3], unit="D"), "y": [1, 0]}).to_excel(
            book, sheet_name="b", index=False
        )
    assert_is_the_table(path)
    other = load(path, sheet="b", decimal="comma")
    assert (cells(other), other.schema.classes) == ([[1.234, 1], [2.5, 3]], (0, 1))
    with pytest.raises(UserError, match="no sheet 'c'.*flats, b"):
        load(path, sheet="c")


def test_json_lines_may_lack_keys(save):
    path = save('{"y": 1, "a": 2}\n\n{"b": "x", "y": 0}\n{"a": 0.5, "y": 1, "b": null}\n', "t.txt")
    assert cells(load(path, target="y")) == [[2, ""], [None, "x"], [0.5, ""]]


def test_a_list_of_pictures_is_read_from_beside_the_list(save, tmp_path):
    for shade in range(12):
        Image.new("L", (4, 4), 20 * shade).save(tmp_path / f"{shade}.png")
    lines = [f"{shade},{shade}.png,{'light' if shade > 8 else 'dark'}\n" for shade in range(12)]
    rows = load(path := save("id,file,label\n" + "".join(lines)))
    assert (rows.schema.classes, rows.targets.tolist()) == (("dark", "light"), [0] * 9 + [1] * 3)
    assert rows.values.reshape(12, -1)[:, 0].tolist() == list(range(0, 240, 20))
    assert sources.read_labelled(path, rows.schema, Reading()).targets.tolist() == rows.targets.tolist()
    [chunk] = sources.read_inputs(save("3.png\n1.png\n"), rows.schema, Reading())
    assert (chunk.kept["file"].to_pylist(), chunk.values.reshape(2, -1)[:, 0].tolist()) == (
        ["3.png", "1.png"],
        [60, 20],
    )
    with pytest.raises(UserError, match="line 3.*'gone.png'.*no such file"):
        list(sources.read_inputs(save("file\n1.png\ngone.png\n"), rows.schema, Reading()))


@pytest.mark.parametrize("name", ["t?.x", "t*.x", "t[1].x", "column0=7/area=7/t.x"])
@pytest.mark.parametrize("write", ["to_csv", "to_parquet"])
def test_a_path_means_nothing_but_one_file(tmp_path, name, write):
    (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
    getattr(FRAME[:9], write)(tmp_path / "t1.x", index=False)
    getattr(FRAME, write)(tmp_path / name, index=False)
    assert_is_the_table(tmp_path / name)


def test_reading_needs_no_temporary_folder_and_takes_long_rows(save, tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "absent"))
    assert_is_the_table(save(FORMS["title and empty rows"]))
    long = "word\n" * 600_000 + "end"
    assert predict(save(CLEAN.replace("Small", f'"{long}"', 1)), load(FRAME).schema)[3][3] == long


def test_reading_a_file_imports_neither_pandas_nor_pillow(save):
    path = save("day,x,kind,y\n13/01/2024,NA,a,1\n,,,\n14/01/2024,$2,b,0\n")
    script = f"""
import sys
from kerasmlp.data import sources
from kerasmlp.settings.config import Config
config = Config(train_data={str(path)!r}, target="y")
list(sources.read_inputs(config.train_data, sources.read_training(config.train_data, config)[0].schema, config))
assert not {{"pandas", "PIL", "tensorflow"}} & set(sys.modules)
"""
    assert subprocess.run([sys.executable, "-c", script], timeout=120).returncode == 0


def test_parquet_keeps_names_and_the_unit_of_durations(save):
    frame = pd.DataFrame({"t": pd.to_timedelta([90, 30, 45], unit="s"), "T": [5, 1, 9], "y": [0, 1, 0]})
    data = load(save(frame.to_parquet(), "table.parquet"))
    assert data.schema.file_columns == ("t", "T", "y")
    assert cells(data) == [[90, 5], [30, 1], [45, 9]]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN + "Exported 40 rows\n", "line 42"),
        ("".join([*LINES[:12], LINES[12].strip() + ",extra\n", *LINES[13:]]), "line 13: expected 5 cells"),
        (
            "".join(["Title\n\n", *LINES[:5], "12O.5,1,01067,Small,9\n", *LINES[5:]]),
            "line 8: column 'area' holds '12O.5'",
        ),
        (CLEAN.replace("30.5", "inf", 1), "line 2.*infinite"),
        (CLEAN.replace("100.25", '"100.25', 1).replace('"Big, shady"', "Big"), "line 2: a quote is not closed"),
        (CLEAN.replace("113.25", '"113.25', 1).replace('"Big, shady"', "Big"), "line 3: a quote is not closed"),
        (CLEAN.replace("113.25", '"113.25', 1), "line 3: a quote is not closed"),
        (CLEAN + '1,1,01067,"two\nlines",9\n1,1,01067,Small,9,\n', "line 44: expected 5 cells"),
        (CLEAN.replace("rooms", "area"), "duplicate column names"),
        (CLEAN.encode("cp1252"), "--encoding"),
        ("".join(["50,2\n", *LINES[1:]]), "line 1: expected 5 cells"),
        (b"", "is empty"),
        (LINES[0], "no rows"),
        (FRAME.to_json(), "nested JSON"),
        ('{"area": 1}\n{"area": \n', "line 2: expected JSON"),
        ("<?xml version='1.0'?>\n<a>1,2</a>\n", "XML"),
        (b"SQLite format 3\0\1\1", "not utf-8 text"),
        (b"PK\x03\x04\x14\x00", "workbook"),
        (b"PAR1 cut short", "Cannot read"),
    ],
)
def test_faults_are_named_in_training_and_at_prediction(save, content, message):
    with pytest.raises(UserError, match=message):
        load(save(content))
    with pytest.raises(UserError, match=message):
        predict(save(content), load(FRAME).schema)


@given(
    st.lists(st.lists(st.text('ab ,"\n', max_size=5).map("<{}>".format), min_size=2, max_size=2), min_size=1),
    st.integers(1, 40),
)
def test_cells_are_kept_as_typed_wherever_blocks_end(tmp_path_factory, rows, block):
    rows = [[str(n), *row] for n, row in enumerate([["NA", " 007 "]] * 200 + rows)]
    csv.writer(text := io.StringIO()).writerows([["x", "a", "b"], *rows])
    (path := tmp_path_factory.mktemp("t") / "t.csv").write_text(text.getvalue(), newline="")
    schema = load({"x": [5, 1, 9], "y": [0, 1, 0]}).schema
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(text_files, "BLOCK_CHARACTERS", block)
        patch.setattr(text_files, "CHARACTERS_PER_COLUMN", 0)
        chunks = list(sources.read_inputs(path, schema, Reading(), ["X", "a", "b"]))
    kept = [list(row) for chunk in chunks for row in zip(*(c.to_pylist() for c in chunk.kept.values()), strict=True)]
    assert kept == rows
    assert np.concatenate([chunk.values[:, 0] for chunk in chunks]).tolist() == list(range(len(rows)))


def test_line_numbers_hold_in_a_long_file_that_turns_irregular(save):
    lines = [f"{i},{i % 7},{'x' * 200}\n" for i in range(50_000)]
    lines.insert(45_000, " \n")
    with pytest.raises(UserError, match="line 50003: column 'a'"):
        predict(save("a,b,c\n" + "".join(lines) + "oops,1,x\n"), load({"a": [5, 1, 9], "y": [0, 1, 0]}).schema)


@pytest.mark.parametrize("missing", ['""', "", "NA"])
def test_a_row_whose_only_cell_is_missing_is_a_row(save, missing):
    schema = load({"x": [5, 1, 9], "y": [0, 1, 0]}).schema
    assert predict(save(f'x\n{missing}\n1.5\n{missing}\n""\n\n\n'), schema) == [[None], [1.5], [None], [None]]


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ("kind,1,2,3,4\nT,2,8,3,5\nI,5,1,3,7\n", ("kind", "1", "2", "3", "4")),
        ("0,1,2\n0.5,7,1\n0.7,3,0\n", ("0", "1", "2")),
        ("sky,play\nsun,yes\nrain,no\nsun,yes\n", ("sky", "play")),
        ("sun,yes\nrain,no\nsun,yes\n", ("column0", "column1")),
        ("0,0,0\n0,1,1\n1,0,1\n1,1,0\n", ("column0", "column1", "column2")),
        (",a,y\n0,5,1\n1,3,0\n", ("column0", "a", "y")),
    ],
)
def test_the_header_is_told_from_a_first_row(save, text, names):
    assert load(save(text), target="1").schema.file_columns == names


def test_columns_match_by_name_or_else_by_position(save):
    schema = load(FRAME).schema
    assert predict(FRAME[["garden", "zip", "rooms", "area"]].assign(extra="?"), schema) == MATRIX
    assert predict(FRAME.to_numpy()[:, :4], schema) == MATRIX
    assert predict(save("50,2,4109,SMALL\n"), schema) == [[50, 2, "4109", "SMALL"]]
    with pytest.raises(UserError, match="no column 'rooms'.*Did you mean 'room'"):
        predict(FRAME.rename(columns={"rooms": "room"}), schema)
    with pytest.raises(UserError, match="expects 4 or 5"):
        predict(np.zeros((2, 3)), schema)
    with pytest.raises(UserError, match="--keep names 'prise'.*'price'"):
        next(sources.read_inputs(FRAME, schema, Reading(), ["prise"]))
