"""What a real TensorBoard server, on loopback, serves from finished runs."""

import dataclasses
import html
import io
import json
import re
import resource
import shutil
import subprocess
import sys
import time
import urllib.parse
import urllib.request
from collections import Counter

import keras
import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from sklearn.metrics import confusion_matrix
from support import blob_pictures
from tensorboard.plugin_util import markdown_to_safe_html

import kerasmlp
from kerasmlp.commands.train import train
from kerasmlp.errors import RunError
from kerasmlp.runs.folder import RunFolder
from kerasmlp.tensorboard import callback, drawings, summaries
from kerasmlp.tensorboard.health import health

LABELS = ["<script>x</script>", "![a](b) | *c*", "犬\t$x_$"]
PRIVATE = "PrivateLevel"


@pytest.fixture(scope="module")
def logdir(tmp_path_factory, picture_run, regression_run):
    """Runs that have all been moved from where they were trained."""
    logdir, first_home = tmp_path_factory.mktemp("runs"), tmp_path_factory.mktemp("first_home")
    random = np.random.default_rng(0)
    frame = pd.DataFrame({"x": random.normal(size=300), "kind": random.choice([PRIVATE, "b"], 300), "y": LABELS * 100})
    kerasmlp.train(frame, "y", hidden=[8], epochs=2, model_dir=first_home / "labels")
    kerasmlp.train(
        blob_pictures(150), model="linear", epochs=40, validation_split=0, profile=True, model_dir=first_home / "linear"
    )
    for name in ("labels", "linear"):
        shutil.move(first_home / name, logdir)
    for name, run in {"pictures": picture_run, "regression": regression_run}.items():
        shutil.copytree(run.folder.path, logdir / name)
    return logdir


@pytest.fixture(scope="module")
def get(logdir, tmp_path_factory):
    """A function that fetches from the server's data endpoints."""
    # Without TensorFlow, which it does not need, the server starts seconds sooner.
    program = "import sys; sys.modules['tensorflow'] = None; from tensorboard.main import run_main; run_main()"
    flags = [f"--logdir={logdir}", "--host=127.0.0.1", "--port=0", "--load_fast=false", "--reload_interval=0"]
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with subprocess.Popen([sys.executable, "-c", program, *flags], stderr=subprocess.PIPE, text=True) as server:
        try:
            address = next(found[0] for line in server.stderr if (found := re.search(r"http://127\S+/", line)))

            def get(path, **query):
                with opener.open(f"{address}data/{path}?{urllib.parse.urlencode(query)}", timeout=60) as reply:
                    return json.load(reply) if "json" in reply.headers["Content-Type"] else reply.read()

            deadline = time.monotonic() + 60
            while get("plugins_listing")["projector"]["enabled"] is False:
                assert time.monotonic() < deadline, "the projector found no embedding"
                time.sleep(0.1)
            yield get
        finally:
            server.kill()


def series(get, run, tag):
    return {step: value for _, step, value in get("plugin/scalars/scalars", run=run, tag=tag)}


def cells(page):
    rows = re.findall(r"<tr>(.*?)</tr>", page, re.DOTALL)
    return [[html.unescape(cell) for cell in re.findall(r"<t[dh]>([^<]*)</t[dh]>", row)] for row in rows]


def text_table(get, run, tag):
    (entry,) = get("plugin/text/text", run=run, tag=tag)
    return cells(entry["text"])


def last_image(get, run, tag):
    query = dict(urllib.parse.parse_qsl(get("plugin/images/images", run=run, tag=tag)[-1]["query"]))
    return np.asarray(Image.open(io.BytesIO(get("plugin/images/individualImage", **query))))


def steps_by_tag(folder):
    paths = [str(path) for path in folder.glob("*/*tfevents*")]
    steps = {}
    for path in paths:
        for event in map(tf.compat.v1.Event.FromString, tf.data.TFRecordDataset(path).as_numpy_iterator()):
            for tag in [value.tag for value in event.summary.value] + ["graph"] * bool(event.graph_def):
                steps.setdefault((path.split("/")[-2], tag), Counter())[event.step] += 1
    return steps


def test_curves_repeat_the_history(get, logdir):
    metrics = RunFolder(logdir / "pictures").read_metrics()
    for run, tag, name in [
        ("train", "epoch_loss", "loss"),
        ("train", "epoch_learning_rate", "learning_rate"),
        ("validation", "epoch_accuracy", "val_accuracy"),
    ]:
        assert series(get, f"pictures/{run}", tag) == pytest.approx({r["epoch"]: r[name] for r in metrics["history"]})
    speed = {row["epoch"]: metrics["train_examples"] / row["seconds"] for row in metrics["history"]}
    assert series(get, "pictures/train", "epoch_examples_per_second") == pytest.approx(speed)


def test_gradient_norm_and_template_of_softmax_regression(get, logdir):
    folder = RunFolder(logdir / "linear")
    pictures, labels = (side[folder.read_splits().trained] for side in blob_pictures(150))
    model = keras.models.load_model(folder.keras_file)
    inputs = model.get_layer("encoder")(pictures.reshape(len(pictures), -1).astype("float32")).numpy()
    errors = (tf.nn.softmax(model(pictures)).numpy() - np.eye(3)[labels]) / len(inputs)
    norms = series(get, "linear/train", "gradient_norm")
    assert norms[40] == pytest.approx(np.hypot(np.linalg.norm(inputs.T @ errors), np.linalg.norm(errors.sum(0))), 1e-3)
    assert len(norms) <= callback.INSPECTIONS + 1
    # Each class is a bright band of rows, so its template is reddest there.
    sheet = last_image(get, "linear/train", "first_layer_weights").astype(int)
    redness = (sheet[..., 0] - sheet[..., 2])[: drawings.TILE].reshape(8, -1, 3, drawings.TILE + drawings.GAP)
    assert (redness.mean(axis=(1, 3)).argmax(axis=0) // 3).tolist() == [0, 1, 2]


def test_dead_units_are_those_that_never_fire(tmp_path):
    pictures, labels = blob_pictures(200)
    options = {"hidden": [32, 32], "optimizer": "adam", "learning_rate": 0.3, "validation_split": 0, "test_split": 0}
    run = kerasmlp.train((pictures, labels), epochs=3, model_dir=tmp_path, **options)
    values = pictures.astype("float32")
    for layer in keras.models.load_model(run.folder.keras_file).layers[:-1]:
        values = layer(values)
    (path,) = (tmp_path / "train").glob("*epochs")
    events = map(tf.compat.v1.Event.FromString, tf.data.TFRecordDataset(str(path)).as_numpy_iterator())
    *_, shown = [tf.make_ndarray(v.tensor) for e in events for v in e.summary.value if v.tag == "dead_units/hidden_2"]
    assert 0 < shown == np.mean(values.numpy().max(axis=0) == 0)


def test_the_gradient_norm_of_a_network_is_tensorflows(regression_run):
    rows, model = regression_run.reload_dataset().test, regression_run.predictor
    member = model.members[0]
    member = dataclasses.replace(member, network=dataclasses.replace(member.network, activation="gelu"))
    weights = [
        [tf.Variable(member.weights[f"{name}/{part}"]) for part in ("kernel", "bias")] for name in member.kernels
    ]
    values = model.layer_outputs(member, model.prepare(rows))[0]
    with tf.GradientTape() as tape:
        for kernel, bias in weights:
            values = tf.nn.gelu(raw := values @ kernel + bias)
        loss = tf.reduce_mean((raw - model.head.training_targets(rows.read_targets())) ** 2)
    expected = tf.linalg.global_norm(tf.nest.flatten(tape.gradient(loss, weights)))
    figures = health(dataclasses.replace(model, members=(member,)), rows)
    assert figures == {"gradient_norm": pytest.approx(float(expected), 1e-3)}


def test_an_ensemble_has_one_pair_of_curves_and_weights_that_move(get, logdir):
    metrics = RunFolder(logdir / "regression").read_metrics()
    assert len(metrics["members"]) > 1
    curve = {row["epoch"]: row["val_rmse"] for row in metrics["history"]}
    assert series(get, "regression/validation", "epoch_rmse") == pytest.approx(curve)
    assert len(set(series(get, "regression/train", "gradient_norm").values())) > 1


def test_histograms_count_every_weight(get):
    *_, (_, step, buckets) = get("plugin/histograms/histograms", run="pictures/train", tag="hidden_1/kernel")
    assert (step, sum(count for _, _, count in buckets)) == (4, 64 * 32)


def test_confusion_and_mistakes_agree_with_the_stored_outputs(get, logdir):
    folder = RunFolder(logdir / "labels")
    outcomes = folder.read_held_out()["validation"]
    assert len(outcomes) == np.count_nonzero(folder.read_splits().folds >= 0) > 200
    header, *rows = text_table(get, "labels/validation", "confusion_counts")
    assert header[1:] == [row[0] for row in rows] == list(folder.read_model().schema.classes)
    expected = confusion_matrix(outcomes.targets, outcomes.predicted)
    assert np.array(rows)[:, 1:].astype(int).tolist() == expected.tolist()
    _, *mistakes = text_table(get, "labels/validation", "confident_mistakes")
    worst = [row for row in np.argsort(-outcomes.losses) if outcomes.targets[row] != outcomes.predicted[row]]
    assert [row[3] for row in mistakes] == [f"{share:.1%}" for share in outcomes.confidence[worst[:18], 0]]
    assert all(LABELS[(int(example) - 1) % 3] == true != predicted for example, true, predicted, _ in mistakes)
    assert last_image(get, "labels/validation", "confusion_matrix").std() > 0
    errors = [abs(float(a) - float(b)) for _, a, b in text_table(get, "regression/validation", "largest_errors")[1:]]
    assert errors == sorted(errors, reverse=True)


def test_hparams_have_the_same_keys_and_types_in_every_run(get, logdir):
    request = json.dumps({"allowedStatuses": ["STATUS_UNKNOWN"], "sliceSize": 10})
    rows = {row["name"]: row for row in get("plugin/hparams/session_groups", request=request)["sessionGroups"]}
    assert set(rows) == {f"{name}/hparams" for name in ("labels", "linear", "pictures", "regression")}
    assert len({frozenset((k, type(v)) for k, v in row["hparams"].items()) for row in rows.values()}) == 1
    assert rows["pictures/hparams"]["hparams"]["hidden"] == "32,16"
    scores = {value["name"]["tag"]: value["value"] for value in rows["regression/hparams"]["metricValues"]}
    assert scores["test_rmse"] == pytest.approx(RunFolder(logdir / "regression").read_metrics()["test"]["rmse"])
    assert ["--hidden", "32,16"] in text_table(get, "pictures/train", "settings")


def test_the_projector_has_a_label_for_each_point_and_no_raw_rows(get, logdir):
    where = {"run": "labels/validation", "name": "last_hidden_layer"}
    header, *lines = get("plugin/projector/metadata", **where).decode().splitlines()
    assert np.frombuffer(get("plugin/projector/tensor", **where), np.float32).size == len(lines) * 8
    assert header == "label\tpredicted"
    assert {line.split("\t")[0] for line in lines} == {label.replace("\t", " ") for label in LABELS}
    assert not any(PRIVATE.encode() in path.read_bytes() for path in logdir.glob("labels/[tvh]*/*"))


def test_the_graph_and_the_trace(get, logdir):
    assert b"hidden_2" in get("plugin/graphs/graph", run="pictures/train")
    (trace,) = logdir.glob("*/profile/plugins/profile/*/*.xplane.pb")
    assert trace.is_relative_to(logdir / "linear")
    assert b"_run_steps" in trace.read_bytes()


def test_a_resumed_run_shows_everything_once(tmp_path, picture_run):
    folder = RunFolder(shutil.copytree(picture_run.folder.path, tmp_path / "run"))
    whole = steps_by_tag(folder.path)
    assert {count for steps in whole.values() for count in steps.values()} == {1}
    # With the model lost; as if killed just before the end; and as if killed in a write, with no checkpoint yet.
    for lost in ([folder.model_file], [folder.metrics_file], [folder.metrics_file, *folder.checkpoints.iterdir()]):
        for path in lost:
            path.unlink()
        with max(folder.path.glob("train/*epochs")).open("ab") as file:
            file.write(b"half a record")
        train(folder.read_config())
        assert steps_by_tag(folder.path) == whole


def test_epochs_after_the_checkpoint_are_dropped(tmp_path):
    for resumed_at, epochs in [(0, [1, 2, 3]), (2, [3, 4])]:
        events = summaries.reopen(tmp_path / "train", resumed_at, resumed_at)
        for epoch in epochs:
            events.write(epoch, [summaries.scalar("loss", 1.0)])
        events.close()
    assert steps_by_tag(tmp_path) == {("train", "loss"): Counter([1, 2, 3, 4])}


def test_a_failed_write_names_its_cause(tmp_path):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (2**20, limits[1]))
    try:
        with pytest.raises(RunError, match="TensorBoard's files .*File too large"):
            summaries.write_final(tmp_path, 1, [summaries.table("long", ["x" * 2**21], [])])
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


@given(st.text(st.sampled_from("ab1 <>&;#|`*_[]()!\\~$:/-.é犬"), min_size=1).filter(lambda text: text == text.strip()))
def test_any_label_shows_as_typed(label):
    markdown = summaries.table("labels", [label, "x"], [[label, label]]).tensor.string_val[0]
    assert cells(markdown_to_safe_html(markdown)) == [[label, "x"], [label, label]]
