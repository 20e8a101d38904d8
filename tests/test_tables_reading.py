"""The same table, saved in many ways, must give the same matrix in training and at prediction."""

import gzip
import re
import tempfile
from datetime import date

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from kerasmlp.data import tables
from kerasmlp.data.tables.dates import parse_date
from kerasmlp.data.tables.numbers import parse_number
from kerasmlp.settings.config import Config, Reading
from kerasmlp.errors import UserError

AREAS = [np.nan if i == 7 else 30.5 + i * 37 % 101 for i in range(40)]
ROOMS = [2.5 if i == 39 else 1 + i % 5 for i in range(40)]
ZIPS, GARDENS = ("01067", "04109", "10115"), ("Big, shady", "Café", "None", "Small")
PRICES = [100.25 + i * 13 % 47 for i in range(40)]
MATRIX = np.float32([[AREAS[i], ROOMS[i], 1 + i % 3, 1 + i % 4] for i in range(40)])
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
    "currency": FRAME.assign(price=[f"${price}" for price in PRICES]).to_csv(index=False),
}


def load(source, **settings):
    return tables.load(
        source,
        None,
        Config(**{"train_data": "table", "target": "-1", "test_split": 0, "validation_split": 0} | settings),
    )


def predict(source, schema, **reading):
    return np.concatenate([piece.features for piece in tables.read_inputs(source, schema, Reading(**reading))])


def assert_is_the_table(source, **reading):
    data = load(source, **reading)
    np.testing.assert_array_equal(data.train.read_features(), MATRIX)
    assert data.train.read_targets().tolist() == PRICES
    assert [column.levels for column in data.schema.columns] == [(), (), ZIPS, GARDENS]
    np.testing.assert_array_equal(predict(source, load(FRAME).schema, **reading), MATRIX)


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


@pytest.mark.parametrize("name", ["t?.x", "t*.x", "t[1].x", "column0=7/area=7/t.x"])
@pytest.mark.parametrize("write", ["to_csv", "to_parquet"])
def test_a_path_means_nothing_but_one_file(tmp_path, name, write):
    (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
    getattr(FRAME[:9], write)(tmp_path / "t1.x", index=False)
    getattr(FRAME, write)(tmp_path / name, index=False)
    assert_is_the_table(tmp_path / name)


def test_a_tidied_copy_is_not_left_behind(save, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    assert_is_the_table(save(FORMS["title and empty rows"]))
    with pytest.raises(UserError, match="line 42"):
        load(save(CLEAN + "Exported 40 rows\n"))
    assert [path.name for path in tmp_path.iterdir()] == ["table.csv"]


def test_parquet_keeps_names_and_the_unit_of_durations(save):
    frame = pd.DataFrame({"t": pd.to_timedelta([90, 30, 45], unit="s"), "T": [5, 1, 9], "y": [0, 1, 0]})
    data = load(save(frame.to_parquet(), "table.parquet"))
    assert data.schema.file_columns == ("t", "T", "y")
    assert data.train.features.tolist() == [[90, 5], [30, 1], [45, 9]]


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
        (LINES[0], "header but no rows"),
        (b"PK\x03\x04\x14\x00", "workbook"),
        (b"PAR1 cut short", "Cannot read"),
    ],
)
def test_faults_are_named_in_training_and_at_prediction(save, content, message):
    with pytest.raises(UserError, match=message):
        load(save(content))
    with pytest.raises(UserError, match=message):
        predict(save(content), load(FRAME).schema)


def test_no_row_is_lost_or_repeated_when_a_long_file_turns_irregular(save):
    lines = [f"{i},{i % 7},{'x' * 100}\n" for i in range(50_000)]
    lines.insert(45_000, " \n")
    schema = load(pd.DataFrame({"a": [5, 1, 9], "y": [0, 1, 0]})).schema
    pieces = list(tables.read_inputs(save("a,b,c\n" + "".join(lines)), schema, Reading()))
    assert len(pieces) > 2
    assert np.concatenate([piece.features[:, 0] for piece in pieces]).tolist() == list(range(50_000))
    with pytest.raises(UserError, match="line 50003: column 'a'"):
        predict(save("a,b,c\n" + "".join(lines) + "oops,1,x\n"), schema)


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


@pytest.mark.parametrize(
    ("cells", "message", "setting", "first"),
    [
        (("1.234", "2.500"), "'1.234'.*--decimal", {"decimal": "comma"}, 1234),
        (("1,234", "2,500"), "'1,234'.*--decimal", {"decimal": "comma"}, 1.234),
        (("01/02/1970", "03/04/1970"), "'01/02/1970'.*--date_order", {"date_order": "dmy"}, 31),
    ],
)
def test_ambiguous_cells_need_a_flag(save, cells, message, setting, first):
    path = save("x;y\n{};a\n{};b\n".format(*cells))
    with pytest.raises(UserError, match=f"line 2.*{message}"):
        load(path)
    assert load(path, **setting).train.features[0, 0] == np.float32(first)


def test_prediction_keeps_the_date_order_of_training(save):
    schema = load(save("day,y\n13/01/1970,a\n02/01/1970,b\n")).schema
    assert predict(save("day\n01/02/1970\n1970-01-03\n"), schema).tolist() == [[31], [2]]
    assert predict(pd.DataFrame({"day": pd.to_datetime(["1970-01-02 13:00+01:00"])}), schema).tolist() == [[1.5]]
    with pytest.raises(UserError, match="--date_order"):
        predict(save("day\n01/13/1970\n"), schema)


@given(st.integers(-(10**11), 10**11))
def test_spelled_numbers_read_back(cents):
    point = f"{cents / 100:,.2f}"
    comma = point.translate(str.maketrans(",.", ".,"))
    accounts = f"(${point[1:]})" if cents < 0 else f"${point}"
    spellings = [(point, "point"), (accounts, "point"), (comma, "comma"), (comma.replace(".", "\xa0"), "comma")]
    assert {parse_number(*spelling) for spelling in spellings} == {cents / 100}


@given(st.dates(date(1900, 1, 1), date(2100, 1, 1)))
def test_spelled_dates_read_back(day):
    forms = ["%Y-%m-%d", "%Y/%m/%d", "%m/%d/%Y", "%d.%m.%Y", "%d %b %Y", "%B %d, %Y 12:00 AM", "%Y-%m-%d 05:30+0530"]
    assert {parse_date(day.strftime(form), "mdy") for form in forms} == {(day - date(1970, 1, 1)).days}


def test_columns_match_by_name_or_else_by_position(save):
    schema = load(FRAME).schema
    shuffled = FRAME[["garden", "zip", "rooms", "area"]].assign(extra="?", zip=FRAME.zip.astype(int))
    np.testing.assert_array_equal(predict(shuffled, schema), MATRIX)
    np.testing.assert_array_equal(predict(FRAME.to_numpy()[:, :4], schema), MATRIX)
    assert predict(save("50,2,4109,SMALL\n"), schema).tolist() == [[50, 2, 2, 4]]
    with pytest.raises(UserError, match="no column 'rooms'.*Did you mean 'room'"):
        predict(FRAME.rename(columns={"rooms": "room"}), schema)
    with pytest.raises(UserError, match="expects 4 or 5"):
        predict(np.zeros((2, 3)), schema)


def test_one_column_of_decimal_commas_is_not_two_columns(save):
    schema = load(save("x;y\n1,5;a\n2,5;b\n")).schema
    assert predict(save("x\n1,5\n2,25\n3,5\n"), schema).tolist() == [[1.5], [2.25], [3.5]]


def test_surprises_are_counted_in_a_note(save, capsys):
    features = predict(save("area,rooms,zip,garden\n1e9,2,99999,Small\n50,2,00000,Small\n"), load(FRAME).schema)
    assert features[:, 2].tolist() == [0, 0]
    assert re.search(r"unseen.*: 2 in zip\.\n.*far outside.*: 1 in area\.", capsys.readouterr().err)
