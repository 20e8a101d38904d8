"""Under --time the saved model has learned the latest rows, and training on from a run learns what is new."""

import signal

import keras
import numpy as np
import pandas as pd
import pytest

import kerasmlp
from kerasmlp.errors import Interrupted
from kerasmlp.main import main

QUICK = {"effort": "low", "hidden": [32, 32]}


def sales(step_at, days=1060):
    """A lasting step of 40, under noise of 3."""
    random = np.random.default_rng(0)
    frame = pd.DataFrame({"day": pd.date_range("2021-01-01", periods=days), "promo": random.integers(0, 2, days)})
    return frame.assign(y=100 + 10 * frame["promo"] + 40 * (frame.index >= step_at) + 3 * random.normal(size=days))


@pytest.fixture(scope="module")
def stepped(tmp_path_factory):
    folder = tmp_path_factory.mktemp("stepped")
    sales(900)[:1000].to_csv(folder / "sales.csv", index=False)
    return kerasmlp.train(folder / "sales.csv", "y", time="day", model_dir=folder / "run", **QUICK)


def test_the_score_is_from_before_the_saved_model_learned_the_latest_rows(stepped):
    # Half of the test rows come after the step, which the scored model could not know of.
    assert stepped.metrics["test"]["rmse"] == pytest.approx(40 * 0.5**0.5, rel=0.1)
    assert stepped.evaluate()["rmse"] == pytest.approx(stepped.metrics["test"]["rmse"])
    assert stepped.evaluate(sales(900)[1000:1030])["rmse"] < 4.5
    assert stepped.evaluate(sales(900)[800:1000])["is_training_score"]
    assert main(["report", f"--model_dir={stepped.model_dir}"]) == 0
    assert "The saved model has learned them too" in (stepped.model_dir / "report.html").read_text()


def test_rows_given_as_test_data_are_never_trained_on(tmp_path):
    frame = sales(800)
    run = kerasmlp.train(frame[:800], "y", test_data=frame[800:1000], time="day", model_dir=tmp_path, **QUICK)
    assert run.evaluate(frame[1000:])["rmse"] > 35 and not run.folder.is_refitted


def test_a_run_that_is_stopped_in_its_refit_ends_the_same(tmp_path):
    class StopInSecondFit(keras.callbacks.Callback):
        fits = 0

        def on_epoch_end(self, epoch, logs=None):
            self.fits += epoch == 0
            if (self.fits, epoch) == (2, 1):
                signal.raise_signal(signal.SIGTERM)

    def train(name, callbacks=()):
        settings = {"time": "day", "effort": "low", "hidden": [8], "epochs": 4, "callbacks": callbacks}
        return kerasmlp.train(sales(200, 300), "y", model_dir=tmp_path / name, **settings)

    handler = signal.signal(signal.SIGTERM, lambda *_: None)
    try:
        with pytest.raises(Interrupted):
            train("stopped", [StopInSecondFit()])
    finally:
        signal.signal(signal.SIGTERM, handler)
    np.testing.assert_array_equal(train("stopped").predict(sales(0)), train("whole").predict(sales(0)))


@pytest.mark.parametrize("start", [0, 1000])
def test_training_on_learns_a_new_month_alone_or_with_its_history(stepped, start, tmp_path):
    frame = sales(900)
    frame.loc[1000:, "y"] -= 25
    run = kerasmlp.train(frame[start:1030], init_from=stepped, model_dir=tmp_path)
    assert run.evaluate(frame[1030:])["rmse"] < 5


def test_intervals_cover_the_later_rows_of_random_walks_and_widen_with_time():
    covered, widths, growth = [], [], []
    for seed in range(8):
        random = np.random.default_rng(seed)
        frame = pd.DataFrame({"day": np.arange(600.0), "x": random.normal(size=600)})
        walk = np.cumsum(random.normal(size=600)) + frame["x"]
        model = kerasmlp.MLPRegressor(time="day", **QUICK).fit(frame[:500], walk[:500])
        lower, upper = model.predict_interval(frame[500:], 0.9).T
        covered.append(np.mean((lower <= walk[500:]) & (walk[500:] <= upper)))
        widths.append((upper - lower).mean())
        growth.append((upper - lower)[-20:].mean() / (upper - lower)[:20].mean())
    # Eight walks are too few to bound the coverage from above, so the width is held against that of the true interval.
    true_width = 2 * 1.645 * np.sqrt(np.arange(1, 101)).mean()
    assert np.mean(covered) > 0.8 and np.mean(widths) < 2 * true_width and np.median(growth) > 1.2


def stores(count, rows, seed):
    random = np.random.default_rng(seed)
    store, x = random.integers(0, count, rows), random.normal(size=rows)
    level = np.random.default_rng(0).normal(100, 10, 100)[store]
    return pd.DataFrame({"store": [f"s{n}" for n in store], "x": x, "y": level + 3 * x + random.normal(size=rows)})


@pytest.mark.parametrize(("known", "in_all"), [(6, 10), (30, 45)])
def test_training_on_learns_new_levels(known, in_all, tmp_path):
    first = kerasmlp.train(stores(known, 900, 1), "y", model_dir=tmp_path / "first", **QUICK)
    more = kerasmlp.train(stores(in_all, 1200, 2), init_from=first, model_dir=tmp_path / "more")
    new = stores(in_all, 500, 3)
    assert first.evaluate(new)["r2"] < 0.85 and more.evaluate(new)["r2"] > 0.96
    inputs = {"store": new["store"].to_numpy(), "x": new["x"].to_numpy(np.float32)}
    np.testing.assert_allclose(more.model.predict_on_batch(inputs)[:, 0], more.predict(new), rtol=1e-4)


def test_training_on_learns_targets_below_zero_and_is_refused_in_the_folder_of_another_start(tmp_path):
    x = np.random.default_rng(0).normal(size=(900, 1))
    positive = kerasmlp.train(x, np.exp(x[:, 0]), model_dir=tmp_path / "positive", **QUICK)
    assert positive.predictor.head.activation == "softplus"
    more = kerasmlp.train(x, np.exp(x[:, 0]) - 2, init_from=positive, model_dir=tmp_path / "more")
    assert more.predict(np.array([[-1.0]]))[0] == pytest.approx(np.exp(-1) - 2, abs=0.2)
    other = kerasmlp.train(x, np.exp(-x[:, 0]), model_dir=tmp_path / "other", **QUICK)
    with pytest.raises(kerasmlp.UserError, match="--init_from"):
        kerasmlp.train(x, np.exp(x[:, 0]) - 2, init_from=other, model_dir=tmp_path / "more")
