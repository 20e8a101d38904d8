"""Choosing a training table's target and columns, and naming those that give the target away."""

import shlex

import numpy as np
import pandas as pd
import pytest
from table_support import cells
from table_support import load as load_table

from kerasmlp.data import sources
from kerasmlp.data.tables import opening
from kerasmlp.errors import UserError
from kerasmlp.settings.config import Reading


@pytest.fixture
def frame():
    random = np.random.default_rng(0)
    numbers = {name: random.integers(0, 500, 300) for name in "abc"}
    return pd.DataFrame(
        numbers | {"colour": random.choice(["red", "green", "blue"], 300), "y": random.normal(size=300)}
    )


def load(source, **settings):
    return load_table(source, **{"target": "y"} | settings)


def kinds(data):
    return {column.name: column.kind for column in data.schema.columns}


def test_useless_columns_are_left_out_and_named(frame):
    rows = np.arange(300)
    useless = {
        "n": (rows + 1, "row number"),
        "customer_id": (rows * 7919 % 10007, "identifier"),
        "ticket": ([f"T-{i}" for i in rows], "identifier"),
        "country": ("UK", "constant"),
        "blank": (None, "empty"),
    }
    wide = frame.assign(**{name: values for name, (values, _) in useless.items()})
    data = load(wide, ignore="C")
    assert list(kinds(data)) == ["a", "b", "colour"]
    for name, (_, why) in useless.items():
        assert any(line.startswith(f"Left out ({why}") and name in line for line in data.schema.data_summary)
    assert {"n": "number", "ticket": "category"}.items() <= kinds(load(wide, numeric="n", categorical="ticket")).items()


def test_kinds_follow_what_the_values_mean(frame):
    more = {
        "store_id": frame.a % 5,
        "grade": pd.Categorical(frame.a % 3),
        "children": np.array(["0", "1", "2", "3+"])[frame.b % 4],
        "member": frame.a > 99,
        "weight": [f"{a} kg" for a in frame.a],
        "day": pd.to_datetime(frame.a, unit="D"),
        "packed": pd.to_datetime(frame.a + 19000, unit="D").dt.strftime("%Y%m%d").astype(int),
        "clock": [f"{a % 12 + 1}:30 PM" for a in frame.a],
        "remark": [f"it was said {a % 60} times" for a in frame.a],
        "title": [f"red hat{n}" for n in range(300)],
        "barcode": 400000000000000000 + frame.a % 12,
        "stamp": 1717200000 + frame.a % 12 * 86400,
        "offset": 4001234500010 + frame.a / 4,
        "slip": ["05", *map(str, frame.a[1:] % 80 + 10)],
        "area": [f"{a % 20:02}" for a in frame.a],
    }
    data = load(frame.assign(**more))
    expected = "category " * 4 + "number date date time text text category number number number category"
    assert list(kinds(data).values())[4:] == expected.split()
    a = frame.a[0]
    assert cells(data)[0][8:] == [
        *(a, a, a + 19000, ((a + 1) % 12 + 12.5) / 24, more["remark"][0], "red hat0", str(more["barcode"][0])),
        *(more["stamp"][0], more["offset"][0], 5, more["area"][0]),
    ]


@pytest.mark.parametrize("column", ["a", "y"])
def test_words_among_numbers_stop_the_run_and_do_not_retype_the_column(frame, column):
    words = ["<0.1", "ND", "tbd", ">100", "ask"] * 10
    with pytest.raises(UserError, match=f"row 251: column '{column}' holds '<0.1'"):
        load(frame.assign(**{column: [*map(str, frame.b[:250]), *words]}))


def test_no_difference_is_lost_and_sentinels_are_read(frame):
    wide = frame.assign(a=1e9 + frame.a / 1000, b=[-3.4e38, 1e300, *frame.b[2:]], y=1e9 + frame.y)
    data = load(wide.astype(str))
    assert (data.values[:, :2].tolist(), data.targets.tolist()) == (wide[["a", "b"]].values.tolist(), wide.y.tolist())


def test_a_curve_keeps_its_only_column_and_four_rows_load():
    assert kinds(load(pd.DataFrame({"x": np.arange(1, 101), "y": np.sqrt(np.arange(100))}))) == {"x": "number"}
    xor = load({"a": [0, 0, 1, 1], "b": [0, 1, 0, 1], "y": [0, 1, 1, 0]})
    assert (cells(xor), xor.schema.classes) == ([[0, 0], [0, 1], [1, 0], [1, 1]], (0, 1))


def test_no_level_is_cut():
    towns = [f"t{i % 400}" for i in range(2000)]
    assert cells(load({"town": towns, "y": np.arange(2000) / 2})) == [[town] for town in towns]


def test_duplicates_are_rows_equal_in_every_column(frame):
    assert "Duplicate rows: 600." in load(pd.concat([frame] * 3)).schema.data_summary
    assert "Duplicate" not in "".join(load(pd.concat([frame] * 3).assign(id=np.arange(900))).schema.data_summary)


def test_weights_and_groups_are_not_features_but_time_is(frame, capsys):
    frame = frame.assign(n=np.arange(300), y=[None, *frame.y[1:]])
    roles = {"weights": "a", "group": "colour", "time": "n"}
    data = load(frame, **roles)
    assert (list(kinds(data)), list(kinds(load(frame, ignore="n", **roles)))) == (["b", "c", "n"], ["b", "c"])
    for rows in (data, sources.read_labelled(frame, data.schema, Reading())):
        assert rows.weights.tolist() == frame.a[1:].tolist()
        assert rows.time.tolist() == rows.source_rows.tolist() == list(range(1, 300))
        assert len(set(zip(rows.groups, frame.colour[1:], strict=True))) == len(set(rows.groups)) == 3
    bare = sources.read_labelled(frame.drop(columns=["a", "colour"]), data.schema, Reading())
    assert (bare.weights, bare.groups) == (None, None) and "no column 'a'" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("flag", "values", "message"),
    [
        ("weights", [1, -1, 1], "row 2: column 'r'.*negative"),
        ("weights", [1, None, 1], "row 2: column 'r'.*every row"),
        ("weights", [1, np.inf, 1], "row 2: column 'r'.*infinite"),
        ("weights", [0, 0, 0], "'r'.*all 0"),
        ("group", ["a", "NA", "b"], "row 2: column 'r'.*every row"),
        ("group", ["a", "a", "a"], "'r', which is constant"),
        ("time", ["2024-01-01", "", "2024-01-02"], "row 2: column 'r'.*every row"),
        ("time", [7, 7, 7], "'r', which is constant"),
        ("time", ["spring", "summer", "autumn"], "column 'r'.*dates or numbers"),
    ],
)
def test_unusable_weights_groups_and_times_are_named(flag, values, message):
    with pytest.raises(UserError, match=message):
        load({"x": [5, 1, 9], "r": values, "y": [0, 1, 0]}, **{flag: "r"})


def test_labels_stay_as_written_and_rows_without_one_are_counted(tmp_path):
    path = tmp_path / "table.csv"
    path.write_text("x,y\n1.5,01\n2.5,\n3.5,02\n4.5,NA\n5.5,10\n")
    data = load(path)
    test = sources.read_labelled(path, data.schema, Reading())
    assert data.schema.classes == ("01", "02", "10")
    assert "Rows left out for having no target: 2." in data.schema.data_summary
    assert (cells(test), test.targets.tolist()) == ([[1.5], [3.5], [5.5]], [0, 1, 2])
    assert load(path, categorical="y").schema.classes == ("01", "02", "10", "NA")


def test_labels_may_come_apart_from_the_frame(frame):
    features, labels = frame.drop(columns="y"), (frame.y > 0).to_numpy()
    schema = load((features, labels), target=None).schema
    test = sources.read_labelled((features[:9], labels[:9]), schema, Reading())
    assert (repr(schema.classes), test.targets.tolist()) == ("(False, True)", labels[:9].tolist())
    nullable = load((features, pd.Series([None, *labels[1:] * 1], dtype="Int64")), target=None)
    assert (repr(nullable.schema.classes), len(nullable)) == ("(0, 1)", 299)
    with pytest.raises(UserError, match="300 rows, but the labels"):
        load((features, labels[:9]), target=None)
    with pytest.raises(UserError, match="reordering"):
        load((features, frame.y.sort_values()), target=None)


def test_look_alike_spellings_are_named(frame):
    data = load(frame.assign(colour=["RED", *frame.colour[1:]], y=["yes.", *["no", "yes"] * 149, "no"]))
    account = "\n".join(data.schema.data_summary)
    assert "colour ('RED', 'red')" in account and "'yes', 'yes.'" in account


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"target": None}, "--target. Its columns are a, b, c, colour, y"),
        ({"target": "color"}, "Did you mean 'colour'"),
        ({"target": "9"}, "no such column"),
        ({"group": "nobody"}, "--group names 'nobody'"),
        ({"time": "y"}, "only one of --target and --time"),
        ({"ignore": "y"}, "is the target"),
        ({"ignore": "a,b,c,colour"}, "no column to learn from"),
        ({"numeric": "colour"}, "row 1: column 'colour'"),
        ({"target": "colour", "task": "binary"}, "needs two classes"),
    ],
)
def test_mistaken_settings_are_explained(frame, settings, message):
    with pytest.raises(UserError, match=message):
        load(frame, **settings)


def test_totals_and_oversized_tables_are_refused(frame, monkeypatch, capsys):
    totalled = frame[["colour", "y"]].assign(colour=[*frame.colour[1:], "Total"])
    with pytest.raises(UserError, match="row 300.*totals"):
        load(totalled)
    with pytest.raises(UserError, match="row 300.*totals"):
        sources.read_labelled(totalled, load(totalled[:-1]).schema, Reading())
    assert len(next(chunks := sources.read_inputs(totalled, load(totalled[:-1]).schema, Reading()))) == 300
    assert not list(chunks) and "totals" in capsys.readouterr().err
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


def test_advice_can_be_pasted_into_a_shell(frame):
    [caveat] = load(frame.assign(y=frame.a * 2).rename(columns={"a": "it's $(date), net"})).schema.caveats
    assert shlex.split(caveat.split("train with ")[1][:-1]) == ['--ignore="it\'s $(date), net"']


def test_small_tables_copies_and_plain_formulas_raise_no_alarm(frame):
    for table in (frame.assign(y=frame.a - frame.c)[:20], pd.concat([frame] * 8), frame[["a"]].assign(y=frame.a * 2)):
        assert load(table).schema.caveats == ()


def test_the_summary_of_a_wide_table_is_short():
    data = load(pd.DataFrame(np.random.default_rng(0).normal(size=(60, 1000))), target="-1")
    assert data.values.shape == (60, 999)
    assert len("".join(data.schema.data_summary)) < 450
