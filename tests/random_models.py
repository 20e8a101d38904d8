"""Models of every form with random weights, made without training, and raw inputs for them."""

from dataclasses import replace

import numpy as np
import scipy.sparse

from kerasmlp.data.splits import Splits
from kerasmlp.network.data import TrainingData
from kerasmlp.network.initialization import initial_members
from kerasmlp.predictor.rows import Rows
from kerasmlp.predictor.schema import Column, Schema
from kerasmlp.settings.config import Config
from kerasmlp.settings.defaults import Shape, resolve

ROWS = 240
EPOCH = 1.7e12
WORDS = [
    "Red",
    "red,",
    "it's",
    "ÉTÉ",
    "été",
    "日本",
    "a\tb",
    "x\u00a0y",
    "p\x0bq",
    "[UNK]",
    "...",
    "ß",
    "🙂",
    "c\nd",
    "7",
]
LEVELS = ["", "é", "日本", "a b", "[UNK]", "Red", "x\ny", "a,b", "[None]"]
HEADS = ("binary", "multiclass", "regression", "positive", "offset")
KINDS = ("number", "offset", "date", "time", "few levels", "many levels", "text")


def cells(kind, random):
    """A column's kind in the schema, its values, and the texts that those point into."""
    if kind == "text":
        texts = [" ".join(random.choice(WORDS, random.integers(0, 7))) for _ in range(ROWS)]
        return kind, np.arange(ROWS), texts
    if kind in ("few levels", "many levels"):
        texts = LEVELS + [f"level {number}" for number in range(60 * (kind == "many levels"))]
        return "category", random.integers(0, len(texts), ROWS), texts
    values = {
        "number": random.normal(5, 3, ROWS).astype(np.float32),
        "offset": EPOCH + random.normal(0, 50, ROWS),
        "date": random.integers(19_000, 20_000, ROWS) + random.integers(0, 4, ROWS) / 4,
        "time": random.integers(0, 1024, ROWS) / 1024,
    }[kind]
    return kind.replace("offset", "number"), np.where(random.random(ROWS) < 0.1, np.nan, values), None


def make_rows(source, head, seed=0, names=None):
    """`source` is "pictures", "array", "offset array", "sparse", or a list of the kinds that `cells` takes."""
    random = np.random.default_rng(seed)
    classes = {"binary": ("ja", "nö"), "multiclass": (3, 5, 8)}.get(head, ())
    task, noise = head if classes else "regression", random.normal(size=ROWS)
    targets = np.arange(ROWS, dtype=np.int32) % (len(classes) or 1)
    targets = {"regression": 40 + 9 * noise, "positive": np.exp(noise), "offset": EPOCH + noise}.get(head, targets)
    if isinstance(source, list):
        kinds, values, texts = zip(*(cells(kind, random) for kind in source), strict=True)
        columns = tuple(map(Column, names or [f"c{position}" for position in range(len(kinds))], kinds))
        texts = {position: levels for position, levels in enumerate(texts) if levels}
        schema = Schema("table", (len(kinds),), task, classes, columns)
        return Rows.whole(schema, np.column_stack(values).astype(np.float64), targets, texts=texts)
    if source == "pictures":
        values = random.integers(0, 256, (ROWS, 5, 4, 1), np.uint8)
    elif source == "sparse":
        values = scipy.sparse.random(ROWS, 900, 0.005, "csr", np.float32, random)
    else:
        values = np.where(random.random((ROWS, 3, 2)) < 0.1, np.nan, random.normal(size=(ROWS, 3, 2)))
        values = values + [0, EPOCH] if source == "offset array" else values.astype(np.float32)
    return Rows.whole(Schema(source.split()[-1], values.shape[1:], task, classes), values, targets)


def make_data(rows, folds=1, **settings):
    """Every preset that the defaults know if there are several folds, and else one. A third of the rows stay unseen."""
    schema = rows.schema
    config = Config(train_data="rows", **({} if settings.get("model") else {"hidden": (6, 5)}) | settings)
    folds = folds if config.model == "mlp" and schema.source != "pictures" else 1
    recipe = resolve(config, Shape(schema.source, schema.task, 1, ROWS, folds, 1, can_warp=True))
    presets = recipe.presets if folds > 1 else recipe.presets[:1]
    numbers = np.arange(len(rows))
    numbers = np.where(numbers < 2 * ROWS // 3, numbers // 2 % max(2, folds), -2)
    splits = Splits(numbers if folds > 1 else np.where(numbers == 1, -1, numbers))
    return TrainingData(rows, splits, replace(recipe, presets=tuple(replace(p, directions=0) for p in presets)))


def make_model(rows, folds=1, **settings):
    """The model of `make_data`, with random weights and shares."""
    data, random = make_data(rows, folds, **settings), np.random.default_rng(1)
    members = []
    for preset in data.recipe.presets:
        for initial in initial_members(data, preset, data.folds(preset)):
            weights = {
                name: (values + random.normal(size=values.shape) / (3 + np.sqrt(len(values)))).astype(np.float32)
                for name, values in initial.member.weights.items()
            }
            members.append(replace(initial.member.with_weights(weights), share=random.uniform(0.5, 1)))
    total = sum(member.share for member in members)
    head = replace(data.predictor.head, scale=0.8) if rows.schema.classes else data.predictor.head
    return replace(data.predictor, head=head, members=tuple(replace(m, share=m.share / total) for m in members))


def outputs(model, rows):
    return np.concatenate([chunk for *_, chunk in model.outputs(rows)])


def raw_inputs(rows):
    """What a user would pass: a dict of a table's columns, each of shape (rows, 1), or one array."""
    values = rows.read_features()
    if not rows.schema.columns:
        return values.toarray() if rows.schema.source == "sparse" else values
    return {
        column.name: np.array(rows.texts[i], object)[values[:, [i]].astype(int)] if i in rows.texts else values[:, [i]]
        for i, column in enumerate(rows.schema.columns)
    }
