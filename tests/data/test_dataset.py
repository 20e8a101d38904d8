"""Loading a run's data, and loading it again by the stored schema."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from PIL import Image, ImageDraw
from support import blob_pictures

import kerasmlp
from kerasmlp.data import arrays, sources
from kerasmlp.data.dataset import Given, load, load_stored
from kerasmlp.data.earlier import Earlier
from kerasmlp.data.pictures import pixels, reading
from kerasmlp.data.tables import dates, kinds, layout, loading, numbers
from kerasmlp.errors import UserError
from kerasmlp.settings.config import IN_MEMORY, Config

STORED_RUNS = Path(__file__).parents[1] / "stored_runs"
GUESSES = [
    (sources, "read_training"),
    (loading, "infer_task"),
    (arrays, "infer_task"),
    (arrays, "_are_pixels"),
    (reading, "infer_task"),
    (pixels, "choose_shape"),
    (pixels, "measure_range"),
    (kinds, "_mostly"),
]


def orders(count=120, seed=0):
    random = np.random.default_rng(seed)
    days = pd.Timestamp("2021-01-01") + pd.to_timedelta(random.integers(0, 700, count), "D")
    return pd.DataFrame(
        {
            "row": np.arange(count) + 1,
            "amount": random.integers(1000, 90_000, count) / 8,
            "mass": [f"{mass} kg" for mass in random.integers(1, 500, count)],
            "store_id": random.integers(0, 12, count),
            "colour": random.choice(["red", "green", "blue", ""], count),
            "day": days.strftime("%d/%m/%y"),
            "weight": random.integers(1, 4, count),
            "price": [None if row % 17 == 3 else price for row, price in enumerate(random.normal(size=count))],
            "outcome": random.choice(["kept", "returned", "NA"], count),
        }
    )


def write_pictures(folder, count=24, seed=0):
    """Write rings and crosses. One in 24 is off centre, so that reading it as new data would redraw it."""
    random, files = np.random.default_rng(seed), []
    for index in range(count):
        picture, name = Image.new("L", (28, 28)), ("ring", "cross")[index % 2]
        draw, level = ImageDraw.Draw(picture), int(random.integers(200, 256))
        if index % 24 == 0:
            draw.ellipse((1, 1, 12, 12), outline=level, width=2)
        elif name == "ring":
            draw.ellipse((4, 4, 23, 23), outline=level, width=2)
        else:
            draw.line((4, 4, 23, 23), level, 2)
            draw.line((4, 23, 23, 4), level, 2)
        files.append(folder / name / f"{index}.png")
        files[-1].parent.mkdir(parents=True, exist_ok=True)
        picture.save(files[-1])
    return files


def fitted(schema):
    columns = tuple(replace(column, levels=("red",), low=-9000.0, high=-8000.0) for column in schema.columns)
    return replace(schema, columns=columns)


def assert_same(again, trained):
    assert again.fingerprint == trained.fingerprint
    np.testing.assert_array_equal(again.hashes, trained.hashes)
    for name in ("targets", "weights", "groups", "time", "source_rows"):
        np.testing.assert_array_equal(getattr(again.rows, name), getattr(trained.rows, name), strict=True)
    for name in ("train", "validation", "test"):
        assert len(getattr(again, name)) == len(getattr(trained, name))


@pytest.fixture
def reload(monkeypatch):
    """Load as training does, take the guesses away, and check that `load_stored` gives the same rows."""

    def check(config, given=None, earlier=None, guesses=()):
        trained = load(config, given, earlier)
        schema = earlier.schema if earlier else fitted(trained.schema)
        with monkeypatch.context() as patch:
            for module, name in (*GUESSES, *guesses):
                patch.setattr(module, name, lambda *_, name=name: pytest.fail(f"{name} guesses again."))
            again = load_stored(config, schema, trained.splits, given, trained.findings)
        assert again.schema == again.test.schema == schema
        assert_same(again, trained)
        return trained

    return check


def as_earlier(dataset):
    return Earlier(fitted(dataset.schema), dataset.trained_on)


@pytest.mark.parametrize(
    "settings",
    [
        {"target": "price"},
        {"target": "mass", "task": "regression"},
        {"target": "outcome"},
        {"target": "outcome", "categorical": "outcome"},
        {"target": "-2", "weights": "weight", "group": "store_id", "ignore": "colour"},
        {"target": "price", "time": "day"},
        {"target": "price", "time": "day", "categorical": "day"},
    ],
)
def test_a_table_is_read_again_with_no_guess(tmp_path, reload, settings):
    path = tmp_path / "orders.csv"
    path.write_text("Orders of the year\n\n" + orders().to_csv(sep=";", decimal=",", index=False) + ";" * 8 + "\n")
    guesses = [(numbers, "_shown_decimal"), (dates, "_infer_order_and_century"), (layout, "_is_header")]
    reload(Config(train_data=path, **settings), guesses=guesses)


def test_a_table_with_no_header_keeps_its_first_row(tmp_path, reload):
    orders().to_csv(tmp_path / "orders.csv", header=False, index=False)
    reload(Config(train_data=tmp_path / "orders.csv", target="-1"), guesses=[(layout, "_is_header")])


def test_a_changed_guess_changes_new_runs_and_not_stored_ones(monkeypatch):
    config, given = Config(train_data=IN_MEMORY, target="price"), Given(orders())
    trained = load(config, given)
    monkeypatch.setattr(kinds, "_are_codes", lambda *_: False)
    monkeypatch.setattr(kinds, "_counts_rows", lambda *_: False)
    assert load(config, given).fingerprint != trained.fingerprint
    assert_same(load_stored(config, trained.schema, trained.splits, given), trained)


def test_validation_and_test_tables_are_read_as_in_training(tmp_path, reload):
    for seed, name in enumerate(("train", "validation", "test")):
        table = orders(seed=seed)
        if name == "train":
            # The other files' two-digit years would fall in another century by the fitted range of these.
            table["day"] = pd.to_datetime(table.day, format="%d/%m/%y")
        table.to_csv(tmp_path / name, index=False)
    paths = {f"{name}_data": tmp_path / name for name in ("train", "validation", "test")}
    reload(Config(**paths, target="price", weights="weight", group="store_id"))


@pytest.mark.parametrize(
    "source",
    [
        (orders().drop(columns="outcome"), orders().outcome),
        (orders().drop(columns="price").to_numpy(), orders().price.to_numpy()),
        (np.random.default_rng(0).normal(size=60), np.arange(60) % 2),
        (blob_pictures(60)[0].astype(float), np.eye(3)[np.arange(60) % 3]),
        (scipy.sparse.random(60, 9, 0.5, random_state=0), np.arange(60) / 7),
    ],
)
def test_pairs_from_python_are_read_again(reload, source):
    reload(Config(train_data=IN_MEMORY), Given(source))
    reload(Config(train_data=IN_MEMORY, validation_data=IN_MEMORY, test_data=IN_MEMORY), Given(source, source, source))


def test_an_npz_file_keeps_its_own_test_pair_also_after_an_earlier_run(tmp_path, reload):
    x, y = blob_pictures(120)
    np.savez(tmp_path / "a.npz", x_train=x[:60], y_train=y[:60], x_test=x[90:], y_test=y[90:])
    np.savez(tmp_path / "b.npz", x_train=x[30:90], y_train=y[30:90], x_test=x[50:], y_test=y[50:])
    trained = reload(Config(train_data=tmp_path / "a.npz"))
    assert len(trained.test) == 30
    assert len(reload(Config(train_data=tmp_path / "b.npz"), earlier=as_earlier(trained)).test_to_score.rows) == 30


def test_picture_folders_are_read_again_and_only_new_pictures_are_redrawn(tmp_path, reload):
    files = write_pictures(tmp_path / "train")
    write_pictures(tmp_path / "test", seed=1)
    trained = reload(Config(train_data=tmp_path / "train", test_data=tmp_path / "test"))
    assert trained.schema.strokes
    reload(Config(train_data=tmp_path / "train", picture_size=12))
    reload(Config(train_data=IN_MEMORY), Given((files, np.arange(24) / 3)))
    reload(Config(train_data=tmp_path / "test"), earlier=as_earlier(trained))


@pytest.mark.parametrize("target", ["label", "size"])
def test_a_list_of_pictures_is_read_again(tmp_path, reload, target):
    files = [file.relative_to(tmp_path) for file in write_pictures(tmp_path, 48)]
    table = pd.DataFrame({"thumbnail": files[::-1], "file": files, "weight": np.arange(48) % 3 + 1})
    table[target] = [None, *(np.arange(47) / 3 if target == "size" else (file.parent.name for file in files[1:]))]
    table.to_csv(tmp_path / "list.csv", index=False)
    trained = reload(Config(train_data=tmp_path / "list.csv", target=target, weights="weight", ignore="0"))
    assert (trained.schema.source, len(trained.rows)) == ("pictures", 47)


def test_a_table_is_read_again_after_an_earlier_run(tmp_path, reload):
    config = Config(train_data=IN_MEMORY, target="price", weights="weight")
    earlier = as_earlier(load(config, Given(orders())))
    pd.concat([orders(), orders(seed=1)]).iloc[:, ::-1].to_csv(tmp_path / "more.csv", sep="\t", index=False)
    pd.concat([orders(), orders(20, seed=2)]).to_csv(tmp_path / "test.csv", index=False)
    trained = reload(replace(config, train_data=tmp_path / "more.csv", test_data=tmp_path / "test.csv"), None, earlier)
    assert len(trained.test_to_score.rows) == orders(20, seed=2).price.count()


@pytest.mark.parametrize("changed", [orders()[1:], orders(130), orders().drop(columns="amount")])
def test_changed_data_is_refused(changed):
    config = Config(train_data=IN_MEMORY, target="price")
    trained = load(config, Given(orders()))
    with pytest.raises(UserError, match="data has changed"):
        load_stored(config, trained.schema, trained.splits, Given(changed))


@pytest.mark.parametrize("name", ["format_2_ensemble", "format_2_pictures"])
def test_released_runs_get_their_fingerprint(monkeypatch, name):
    monkeypatch.chdir(STORED_RUNS)
    run = kerasmlp.load(name)
    dataset = load_stored(run.config, run.schema, run.folder.read_splits())
    assert dataset.fingerprint == json.loads(Path(name, "data.json").read_text())["fingerprint"]


def test_sample_weights_follow_their_source_rows(reload):
    table, weights = orders(), np.arange(1.0, 121)
    config = Config(train_data=IN_MEMORY, validation_data=IN_MEMORY, target="price", weights="weight")
    trained = reload(config, Given(table, table[:3], sample_weight=weights))
    expected = [*(table.weight * weights)[table.price.notna()], *table.weight[:3]]
    assert trained.rows.read_weights().tolist() == expected


@pytest.mark.parametrize("weights", [np.ones(59), np.ones(61), np.ones((60, 1)), -np.ones(60), np.full(60, np.nan)])
def test_unusable_sample_weights_are_refused(weights):
    with pytest.raises(UserError, match="sample_weight"):
        load(Config(train_data=IN_MEMORY), Given(blob_pictures(60), sample_weight=weights))
