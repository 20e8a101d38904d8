"""Choosing a training table's target and columns, splitting it, and naming giveaways."""

import numpy as np
import pandas as pd
import pytest

from kerasmlp.data import tables
from kerasmlp.data.tables import opening
from kerasmlp.settings.config import Config
from kerasmlp.errors import UserError


@pytest.fixture
def frame():
    random = np.random.default_rng(0)
    numbers = {name: random.integers(0, 500, 300) for name in "abc"}
    return pd.DataFrame(
        numbers | {"colour": random.choice(["red", "green", "blue"], 300), "y": random.normal(size=300)}
    )


def load(source, test=None, labels=None, **settings):
    return tables.load(source, test, Config(**{"train_data": "table", "target": "y"} | settings), labels)


def kinds(data):
    return {column.name: column.kind for column in data.schema.columns}


def test_useless_columns_are_left_out_and_named(frame):
    rows = np.arange(300)
    useless = {
        "n": (rows + 1, "row number"),
        "customer_id": (rows * 7919 % 10007, "identifier"),
        "ticket": ([f"T-{i}" for i in rows], "identifier"),
        "remark": ([f"it was said {i % 60} times" for i in rows], "free text"),
        "country": ("UK", "constant"),
        "blank": (None, "empty"),
    }
    wide = frame.assign(**{name: values for name, (values, _) in useless.items()})
    data = load(wide, ignore="C")
    assert list(kinds(data)) == ["a", "b", "colour"]
    for name, (_, why) in useless.items():
        assert any(line.startswith(f"Left out ({why}") and name in line for line in data.schema.account)
    assert {"n": "number", "ticket": "category"}.items() <= kinds(load(wide, numeric="n", categorical="ticket")).items()


def test_kinds_follow_what_the_values_mean(frame):
    more = {
        "store_id": frame.a % 5,
        "grade": pd.Categorical(frame.a % 3),
        "children": np.array(["0", "1", "2", "3+"])[frame.b % 4],
        "member": frame.a > 99,
        "weight": [f"{a} kg" for a in frame.a],
        "day": pd.to_datetime(frame.a, unit="D"),
    }
    data = load(frame.assign(**more))
    assert list(kinds(data).values())[4:] == ["category"] * 4 + ["number", "date"]
    assert data.train.features[:, -2:].tolist() == frame[["a", "a"]].to_numpy().tolist()


def test_a_curve_keeps_its_only_column_and_four_rows_load():
    assert kinds(load(pd.DataFrame({"x": np.arange(1, 101), "y": np.sqrt(np.arange(100))}))) == {"x": "number"}
    xor = load(
        pd.DataFrame({"a": [0, 0, 1, 1], "b": [0, 1, 0, 1], "y": [0, 1, 1, 0]}), validation_split=0, test_split=0
    )
    assert (xor.train.read_features().tolist(), xor.schema.classes) == ([[0, 0], [0, 1], [1, 0], [1, 1]], (0, 1))


def test_levels_and_ranges_come_from_training_rows_and_levels_are_bounded(frame):
    data = load(frame.assign(town=[f"t{i % 140}" for i in range(300)]), test_split=0.6)
    a, town = data.schema.columns[0], data.schema.columns[-1]
    assert (a.low, a.high) == (frame.a[data.train.rows].min(), frame.a[data.train.rows].max())
    assert set(town.levels) == {f"t{i % 140}" for i in data.train.rows}
    many = load(pd.DataFrame({"town": [f"t{i % 400}" for i in range(2000)] + ["zz"] * 50, "y": np.arange(2050) / 2}))
    assert (len(many.schema.columns[0].levels), many.schema.columns[0].levels[-1]) == (256, "zz")


def test_duplicates_stay_on_one_side_unless_they_are_unavoidable(frame):
    data = load(pd.concat([frame] * 3).assign(id=np.arange(900)))
    assert set(data.train.rows % 300).isdisjoint({*data.test.rows % 300, *data.validation.rows % 300})
    xor = load(pd.DataFrame({"a": [0, 0, 1, 1] * 50, "b": [0, 1, 0, 1] * 50, "y": [0, 1, 1, 0] * 50}))
    assert (set(xor.train.rows % 4), len(xor.test)) == ({0, 1, 2, 3}, 40)


def test_labels_stay_as_written_and_rows_without_one_are_counted(tmp_path):
    path = tmp_path / "table.csv"
    path.write_text("x,y\n1.5,01\n2.5,\n3.5,02\n4.5,NA\n5.5,10\n")
    data = load(path, test=path, validation_split=0)
    assert data.schema.classes == ("01", "02", "10")
    assert "Rows left out for having no target: 2." in data.schema.account
    assert (data.test.read_features().tolist(), data.test.read_targets().tolist()) == ([[1.5], [3.5], [5.5]], [0, 1, 2])
    assert load(path, categorical="y").schema.classes == ("01", "02", "10", "NA")


def test_labels_may_come_apart_from_the_frame(frame):
    features, labels = frame.drop(columns="y"), (frame.y > 0).to_numpy()
    data = load(features, (features[:9], labels[:9]), labels, target=None)
    assert (data.schema.classes, data.test.read_targets().tolist()) == ((False, True), labels[:9].tolist())
    with pytest.raises(UserError, match="300 rows, but the labels"):
        load(features, None, labels[:9], target=None)


def test_look_alike_spellings_are_named(frame):
    data = load(frame.assign(colour=["RED", *frame.colour[1:]], y=["yes.", *["no", "yes"] * 149, "no"]))
    account = "\n".join(data.schema.account)
    assert "colour ('RED', 'red')" in account and "'yes', 'yes.'" in account


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"target": None}, "--target. Its columns are a, b, c, colour, y"),
        ({"target": "color"}, "Did you mean 'colour'"),
        ({"target": "9"}, "no such column"),
        ({"ignore": "y"}, "is the target"),
        ({"ignore": "a,b,c,colour"}, "no column to learn from"),
        ({"numeric": "colour"}, "row 1: column 'colour'"),
        ({"target": "colour", "task": "binary"}, "needs two classes"),
    ],
)
def test_mistaken_settings_are_explained(frame, settings, message):
    with pytest.raises(UserError, match=message):
        load(frame, **settings)


def test_totals_and_oversized_tables_are_refused(frame, monkeypatch):
    with pytest.raises(UserError, match="row 300.*totals"):
        load(frame[["colour", "y"]].assign(colour=[*frame.colour[1:], "Total"]))
    monkeypatch.setattr(opening, "MAX_ROWS", 299)
    with pytest.raises(UserError, match="limit of 299 rows"):
        load(frame)


@pytest.mark.parametrize(
    ("target", "named"),
    [
        (lambda f: f.a - f.c, "a,c"),
        (lambda f: np.log1p(f.b), "b"),
        (lambda f: f.colour.map({"red": "stop", "green": "go", "blue": "go"}), "colour"),
        (lambda f: f.a + f.b + 3 * f.y, None),
        (lambda f: f.a > 250, None),
        (lambda f: f.y > 2.3, None),
    ],
)
def test_columns_that_reproduce_the_target_are_named(frame, target, named):
    caveats = load(frame.assign(y=target(frame))).schema.caveats
    assert [caveat.split("--ignore=")[1] for caveat in caveats] == ([f"{named}."] if named else [])


def test_small_tables_copies_and_plain_formulas_raise_no_alarm(frame):
    for table in (frame.assign(y=frame.a - frame.c)[:20], pd.concat([frame] * 8), frame[["a"]].assign(y=frame.a * 2)):
        assert load(table).schema.caveats == ()


def test_the_account_of_a_wide_table_is_short():
    data = load(pd.DataFrame(np.random.default_rng(0).normal(size=(60, 1000))), target="-1")
    assert data.train.features.flags.c_contiguous and data.train.features.shape == (60, 999)
    assert len("".join(data.schema.account)) < 400
