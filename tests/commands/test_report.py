"""The HTML report: its figures against independent answers, its sentences, and the page in a browser."""

import html
import importlib.util
import json
import re
import shutil
import subprocess
import sys

import matplotlib
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit, softmax
from scipy.stats import binomtest, ttest_1samp
from sklearn import metrics
from sklearn.calibration import calibration_curve
from support import PENGUINS, blob_pictures

import kerasmlp
from kerasmlp.commands.report import measures
from kerasmlp.commands.report.diagnosis import diagnose
from kerasmlp.data.pictures import tfds
from kerasmlp.main import main
from kerasmlp.predictor.heads import Binary, Multiclass, Regression
from kerasmlp.settings.config import Config

ODD_LABELS = ["<script>document.title = 'ran'</script>", "$x_$", "猫と犬", "مرحبا", '"><img src=x>', "{{ 1 + 1 }}"]
ALWAYS = {"score", "curves", "layers", "data"}
QUIET_BROWSER = ["--disable-quic", "--no-first-run", "--disable-background-networking", "--disable-component-update"]


def report(model_dir, folder, *flags):
    """Write a report, and return the HTML of each section by its id."""
    assert main(["report", f"--model_dir={model_dir}", f"--output={folder / 'report.html'}", *flags]) == 0
    page = (folder / "report.html").read_text(encoding="utf-8")
    return dict(re.findall(r'<section id="(\w+)">(.*?)</section>', page, re.DOTALL))


def cells(section):
    return [html.unescape(cell) for cell in re.findall(r"<td[^>]*>([^<]+)</td>", section)]


def edited_copy(run, folder, **settings):
    """A copy of `run` whose stored settings name other data."""
    copy = shutil.copytree(run.model_dir, folder / "run")
    with (copy / "config.flags").open("a") as flags:
        flags.writelines(f"--{name}={value}\n" for name, value in settings.items())
    return copy


@pytest.fixture(scope="module")
def odd_run(tmp_path_factory):
    """One epoch on 100 classes and 150 columns, some with awkward names, and with no test rows."""
    folder = tmp_path_factory.mktemp("odd")
    labels = np.array([*ODD_LABELS, "long" * 60, *(f"class {number}" for number in range(93))])[np.arange(1000) % 100]
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(1000, 150))).add_prefix("<i>$c_$")
    table.assign(label=labels).to_parquet(folder / "odd.parquet")
    settings = {"hidden": [8], "optimizer": "adam", "epochs": 1, "test_split": 0}
    return kerasmlp.train(folder / "odd.parquet", "label", model_dir=folder / "run", **settings)


def test_pictures_get_scores_mistakes_and_weights(picture_run, tmp_path, capsys):
    run = shutil.copytree(picture_run.model_dir, tmp_path / "run")
    settings = dict(matplotlib.rcParams.copy().find_all("^(?!backend)"))
    assert main(["report", f"--model_dir={run}"]) == 0
    assert capsys.readouterr().out == f"Report: {run / 'report.html'}\n"
    assert dict(matplotlib.rcParams.copy().find_all("^(?!backend)")) == settings

    pictures, labels = blob_pictures(60, seed=1)
    labels[0] = 2
    np.savez(tmp_path / "new.npz", x=pictures, y=labels)
    sections = report(run, tmp_path, f"--test_data={tmp_path / 'new.npz'}")
    assert set(sections) == ALWAYS | {"classes", "calibration", "mistakes", "weights"}
    predicted = picture_run.predict(pictures)
    shares = picture_run.predict_proba(pictures)
    interval = binomtest(int((predicted == labels).sum()), 60).proportion_ci(method="wilson")
    assert f"{interval.low:.2%} to {interval.high:.2%}" in sections["score"]
    assert cells(sections["classes"])[:9] == list(map(str, metrics.confusion_matrix(labels, predicted).ravel()))
    worst = [row for row in np.argsort(shares[np.arange(60), labels]) if predicted[row] != labels[row]][:20]
    shown = re.findall(r"<bdi>(\d)</bdi> → <b>(\d)</b>", sections["mistakes"])
    assert shown == [(str(labels[row]), str(predicted[row])) for row in worst] != []


def test_binary_threshold_comes_from_validation_rows(binary_run, tmp_path):
    sections = report(binary_run.model_dir, tmp_path)
    assert set(sections) == ALWAYS | {"classes", "thresholds", "calibration", "importance"}
    held_out = binary_run.folder.read_held_out()
    shares = held_out["validation"].confidence[:, 0]
    targets = held_out["validation"].targets
    threshold = float(re.search(r"--threshold=f1</code>, which takes ([\d.]+)", sections["thresholds"])[1])
    precision, recall, _ = metrics.precision_recall_curve(targets, shares)
    best = (2 * precision * recall / np.maximum(precision + recall, 1e-9)).max()
    assert metrics.f1_score(targets, shares >= threshold) == pytest.approx(best)
    test = held_out["test"]
    assert f"{metrics.f1_score(test.targets, test.confidence[:, 0] >= threshold):.2%}" in cells(sections["thresholds"])
    spread = np.std([fold["accuracy"] for fold in binary_run.metrics["validation"]["folds"]], ddof=1)
    assert f"± {spread:.2%} over 5 folds" in sections["score"]
    assert "no better than guessing" not in sections["score"]


def test_weights_groups_and_imbalance_hold_when_the_data_is_gone(tmp_path):
    random = np.random.default_rng(0)
    table = pd.DataFrame({"who": [f"Private{row // 20}" for row in range(600)], "w": random.integers(1, 4, 600)})
    table = table.assign(kind=random.choice(["Secret", "SECRET"], 600), x=random.normal(size=600))
    data = tmp_path / "t.csv"
    table.assign(y=np.where(random.random(600) < 0.15, "bad", "good")).to_csv(data, index=False)
    run = kerasmlp.train(data, "y", model="linear", epochs=20, group="who", weights="w", model_dir=tmp_path / "run")
    with_data = report(run.model_dir, tmp_path)
    test = run.reload_dataset().test
    assert "differ only in case" in with_data["data"]
    assert not re.search("private|secret", re.sub('src="[^"]*"', "", "".join(with_data.values())), re.IGNORECASE)
    rows = pd.read_csv(data).iloc[test.read_source_rows()]
    data.unlink()
    without_data = report(run.model_dir, tmp_path)
    score = without_data["score"]
    assert score == with_data["score"]
    precision = metrics.average_precision_score(rows.y == "bad", run.predict_proba(rows)[:, 1], sample_weight=rows.w)
    assert f'Test average precision</h2>\n<p class="headline">{precision:.4f}' in score
    assert f"in {rows.who.nunique()} groups by <b>who</b>" in score
    assert "no better than guessing" in score
    matrix = metrics.confusion_matrix(rows.y, run.predict(rows), labels=run.classes, sample_weight=rows.w)
    assert cells(without_data["classes"])[:4] == list(map(str, matrix.ravel()))


def test_the_second_score_comes_first_and_tensorflow_is_not_imported(regression_run, tmp_path):
    run = edited_copy(regression_run, tmp_path, train_data="gone.csv")
    transfer = [{"column": "sold <on>", "by": "time", "rmse": 1234.0}]
    (run / "metrics.json").write_text(json.dumps(regression_run.metrics | {"transfer": transfer}))
    program = (
        "import sys; sys.modules['tensorflow'] = None; from kerasmlp.main import main; sys.exit(main(sys.argv[1:]))"
    )
    subprocess.run([sys.executable, "-c", program, "report", f"--model_dir={run}"], check=True, timeout=120)
    first = (run / "report.html").read_text(encoding="utf-8").split("</section>")[0]
    assert re.findall(r'class="headline[^>]*>([^<]+)', first) == [
        f"{regression_run.metrics['validation']['rmse']:.4g}",
        "1234",
    ]
    assert "<code>'--time=sold <on>'</code>" in html.unescape(first)
    assert "<on>" not in first


def test_regression_shows_residuals_the_data_summary_and_caveats(regression_run, tmp_path):
    run = edited_copy(regression_run, tmp_path)
    (run / "metrics.json").write_text(json.dumps(regression_run.metrics | {"caveats": ["A leak."]}))
    sections = report(run, tmp_path)
    rows = pd.read_csv(PENGUINS).iloc[regression_run.reload_dataset().test.read_source_rows()]
    assert (
        f"<b>{rows.body_mass_g.between(*regression_run.predict_interval(rows).T).mean():.1%}" in sections["residuals"]
    )
    assert set(sections) == ALWAYS | {"residuals", "importance"}
    assert "A leak." in sections["score"]
    assert "guessing the mean" in sections["score"]
    assert "Read 344 rows" in sections["data"]
    assert set(cells(sections["importance"])[::2]) == {column.name for column in regression_run.schema.columns}


@pytest.mark.parametrize(("data", "reason"), [("gone.csv", "is gone"), ("<in memory>", "from Python")])
def test_without_the_data_the_report_says_what_is_missing(binary_run, tmp_path, data, reason):
    run = edited_copy(binary_run, tmp_path, train_data=data)
    sections = report(run, tmp_path)
    assert set(sections) == ALWAYS | {"classes", "thresholds", "calibration", "missing"}
    assert reason in sections["missing"]
    assert "--test_data" in sections["missing"]


def test_a_tfds_set_that_is_gone_is_not_downloaded(picture_run, tmp_path, monkeypatch):
    monkeypatch.setattr(tfds, "read_training", lambda config: pytest.fail("This would download the set."))
    run = edited_copy(picture_run, tmp_path, dataset="fashion_mnist", data_dir=tmp_path / "gone")
    (run / "config.flags").write_text(re.sub("--train_data=.*\n", "", (run / "config.flags").read_text()))
    assert "--data_dir" in report(run, tmp_path)["missing"]


def test_a_run_with_no_held_out_rows(tmp_path):
    settings = {"model": "linear", "epochs": 1, "validation_split": 0, "test_split": 0}
    run = kerasmlp.train(PENGUINS, "sex", model_dir=tmp_path / "run", **settings)
    sections = report(run.model_dir, tmp_path)
    assert set(sections) == ALWAYS
    assert "No rows were held out" in sections["score"]

    pd.read_csv(PENGUINS).head(1).to_csv(tmp_path / "one.csv", index=False)
    sections = report(run.model_dir, tmp_path, f"--test_data={tmp_path / 'one.csv'}")
    assert "on 1 example." in sections["score"]
    assert "takes validation rows" in sections["thresholds"]
    assert "not scaled" in sections["calibration"]


@pytest.mark.parametrize("name", ["run/metrics.json", "run/model.keras", "data.html", "link.html"])
def test_the_run_and_the_data_are_never_replaced(binary_run, tmp_path, capsys, name):
    data = shutil.copy(PENGUINS, tmp_path / "data.html")
    (tmp_path / "link.html").symlink_to(data)
    run = edited_copy(binary_run, tmp_path, train_data=data)
    before = (tmp_path / name).read_bytes()
    assert main(["report", f"--model_dir={run}", f"--output={tmp_path / name}"]) == 2
    assert "--output" in capsys.readouterr().err
    assert (tmp_path / name).read_bytes() == before


def test_a_missing_extra_gets_the_install_command(binary_run, monkeypatch, capsys):
    find_spec = importlib.util.find_spec
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None if name == "jinja2" else find_spec(name))
    assert main(["report", f"--model_dir={binary_run.model_dir}"]) == 2
    assert "pip install '.[report]'" in capsys.readouterr().err


@pytest.mark.skipif(not shutil.which("chromium"), reason="There is no chromium on PATH to open the report in.")
def test_in_a_browser_labels_show_as_typed_and_nothing_is_fetched(odd_run, tmp_path):
    from playwright.sync_api import sync_playwright

    assert "no test score" in report(odd_run.model_dir, tmp_path)["score"]
    address = (tmp_path / "report.html").as_uri()
    requests = []
    messages = []
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=QUIET_BROWSER)
        page = browser.new_page(viewport={"width": 1100, "height": 800}, offline=True)
        page.on("request", lambda request: requests.append(request.url))
        page.on("console", lambda message: messages.append(message.text))
        page.goto(address)
        assert [url for url in requests if not url.startswith("data:")] == [address]
        assert messages == []
        assert set(page.locator("#classes td.text").all_inner_texts()) >= {*ODD_LABELS, "class 92"}
        columns = page.locator("#importance td.text").all_inner_texts()
        assert [name[:7] for name in columns] == ["<i>$c_$"] * 20
        assert page.locator("script, i").count() == 0
        assert page.evaluate("[...document.images].map(image => image.naturalWidth > 0)") == [True] * 4
        for width in (1100, 400):
            page.set_viewport_size({"width": width, "height": 800})
            assert page.evaluate("document.documentElement.scrollWidth") <= width
        browser.close()


@given(st.integers(1, 10**4), st.floats(0, 1))
def test_accuracy_interval_is_wilsons(rows, share):
    right = round(share * rows)
    expected = binomtest(right, rows).proportion_ci(method="wilson")
    outcomes = Binary((0.0,)).outcomes(np.ones((rows, 1)), (np.arange(rows) < right).astype(int), np.ones(rows))
    assert measures.confidence_interval("accuracy", outcomes, None) == pytest.approx(tuple(expected), abs=1e-6)


def grouped_outcomes(name, random, groups, size):
    """Outcomes of rows in groups that differ in how hard they are, and each row's group."""
    clusters = np.repeat(np.arange(groups), size)
    group_effect = random.normal(size=groups)[clusters]
    noise = random.normal(size=len(clusters))
    weights = random.integers(1, 4, len(clusters)).astype(float)
    if name == "rmse":
        errors = 0.5 * group_effect + noise
        return Regression((0.0,)).outcomes(errors[:, None], np.zeros(len(noise)), weights), clusters
    targets = (random.random(len(noise)) < 0.2).astype(int)
    logits = (targets - 0.5) * (1.5 + group_effect) + noise
    return Binary((0.0,)).outcomes(logits[:, None], targets, weights), clusters


@pytest.mark.parametrize("name", ["accuracy", "rmse", "average_precision"])
def test_intervals_cover_the_truth_about_95_times_in_100_only_if_they_know_the_groups(name):
    random = np.random.default_rng(0)
    everyone = grouped_outcomes(name, random, 200_000, 1)[0]
    truth = getattr(everyone, name, None) or metrics.average_precision_score(everyone.targets, everyone.ranking)

    def coverage(groups, size, knows_groups):
        samples = (grouped_outcomes(name, random, groups, size) for _ in range(150))
        bounds = [
            measures.confidence_interval(name, rows, clusters if knows_groups else None) for rows, clusters in samples
        ]
        return np.mean([low < truth < high for low, high in bounds])

    assert 0.89 < coverage(300, 1, False) < 0.99
    assert 0.89 < coverage(15, 60, True) < 0.99
    assert coverage(15, 60, False) < 0.8


@given(st.integers(3, 50))
def test_few_groups_get_students_interval(groups):
    outcomes, clusters = grouped_outcomes("rmse", np.random.default_rng(0), groups, 5)
    outcomes.weights[:] = 1
    outcomes.losses[:] += 20 * clusters
    expected = ttest_1samp(outcomes.losses.reshape(groups, 5).mean(axis=1), 0).confidence_interval()
    low, high = measures.confidence_interval("rmse", outcomes, clusters)
    assert np.log(high / low) * 2 * outcomes.loss == pytest.approx(expected.high - expected.low, rel=0.01)


@given(st.integers(0, 1000), st.sampled_from([1, 5]), st.floats(0.2, 5))
def test_reliability_matches_scikit_learn(seed, outputs, scale):
    random = np.random.default_rng(seed)
    logits = random.normal(0, 2, (200, outputs))
    targets = random.integers(max(2, outputs), size=200)
    if outputs == 1:
        claimed = expit(logits[:, 0] * scale)
        came_true = targets
    else:
        claimed = softmax(logits * scale, axis=1).max(axis=1)
        came_true = logits.argmax(axis=1) == targets
    head = (Binary if outputs == 1 else Multiclass)((0.0,) * outputs, 1 / scale)
    found = measures.reliability(head.outcomes(logits, targets, np.ones(200)), None, outputs == 1, calibrated=False)
    np.testing.assert_allclose([found.frequency, found.probability], calibration_curve(came_true, claimed, n_bins=10))
    bins = np.digitize(claimed, np.arange(1, 10) / 10)
    assert found.expected_calibration_error == pytest.approx(np.abs(np.bincount(bins, claimed - came_true)).sum() / 200)


@pytest.mark.parametrize(
    ("training", "validation", "baseline", "rows", "kept", "words", "warns"),
    [
        ([0.654, 0.164, 0.129, 0.112, 0.104], [0.214, 0.163, 0.158, 0.150, 0.152], 2.3, 6000, 5, "no clear", False),
        ([0.667, 0.362, 0.321, 0.303, 0.291], [0.403, 0.339, 0.316, 0.304, 0.299], 2.3, 6000, 5, "no clear", False),
        ([0.1, 0.01, 0.005, 0.001], [0.1, 0.002, 0.008, 0.009], 1.1, 500, 4, "no clear", False),
        ([0.5, 0.4, 0.35, 0.3], [0.5, 0.42, 0.41, 0.6], 0.69, 30, 3, "no clear", False),
        ([0.27, 0.16, 0.07, 0.02], [0.44, 0.19, 0.32, 0.63], 0.36, 362, 2, "kept the weights of epoch 2", False),
        ([0.27, 0.16, 0.07, 0.02], [0.44, 0.19, 0.32, 0.63], 0.36, 362, 4, "overfits after epoch 2", True),
        ([1.78, 0.29, 0.11, 0.05], [5.5, 4.0, 3.4, 3.3], 5.7, 240, 4, "overfits:", True),
        ([2.26, 1.18, 0.584, 0.484], [2.06, 0.689, 0.516, 0.457], 2.3, 6000, 4, "not finished", True),
        ([2.28, 2.24, 2.2, 2.16], [2.26, 2.22, 2.18, 2.14], 2.3, 6000, 4, "not finished", True),
        ([0.7, 0.69, 0.69], [0.7, 0.7, 0.7], 0.69, 500, 3, "trivial guess", True),
        ([0.7], [0.5], 0.69, 500, 1, "3 epochs", False),
    ],
)
def test_what_the_curves_say(training, validation, baseline, rows, kept, words, warns):
    history = [{"loss": loss, "val_loss": val_loss} for loss, val_loss in zip(training, validation, strict=True)]
    scores = {"examples": rows, "loss": validation[kept - 1], "baseline": {"loss": baseline}}
    config = Config(patience=int(kept < len(history)))
    sentence, warned = diagnose({"history": history, "validation": scores, "best_epoch": kept}, config)
    assert words in sentence
    assert warned == warns


def test_a_run_that_kept_its_best_epochs_is_not_told_to():
    history = [{"loss": loss, "val_loss": val} for loss, val in [(0.3, 0.4), (0.2, 0.2), (0.1, 0.3), (0.0, 0.6)]]
    scores = {"examples": 400, "loss": 0.2, "baseline": {"loss": 0.36}}
    figures = {"history": history, "validation": scores, "members": [{"best_epoch": 1}, {"best_epoch": 3}]}
    sentence, warned = diagnose(figures, Config(patience=5))
    assert ("--patience" in sentence, "from 1 to 3" in sentence, warned) == (False, True, False)
