"""The exact facts that the lessons teach."""

import csv
import io
import math
import re
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import linprog
from support import blob_pictures

import kerasmlp
from experiments import pages
from experiments.lessons import capacity, counting, heads, linear, nonlinearity, xor
from kerasmlp.main import main


def test_the_worked_example():
    logits, probabilities, loss = linear.worked_example()
    assert logits == pytest.approx([0.85, -1.85], abs=1e-6)
    assert (round(float(probabilities[0]), 3), round(loss, 3)) == (0.937, 0.065)
    assert loss == pytest.approx(math.log1p(math.exp(-2.7)), abs=1e-6)


def test_the_three_losses_agree_on_small_logits():
    assert linear.losses_when_wrong_by(3) == pytest.approx([math.log1p(math.exp(3))] * 3, abs=1e-5)


@given(st.floats(200, 1e6))
def test_only_the_loss_on_logits_survives_large_ones(gap):
    assert linear.losses_when_wrong_by(gap) == pytest.approx([math.inf, -math.log(1e-7), gap], rel=1e-5)


def test_no_line_gets_all_of_xor():
    def separable(labels):
        # Any separating line can be scaled until every point has a margin of 1.
        margins = (2 * labels - 1) * np.column_stack([xor.POINTS, np.ones(4)])
        return linprog(np.zeros(3), -margins, -np.ones(4), bounds=(None, None)).success

    assert separable(np.array([[0], [1], [1], [1]]))
    assert not separable(xor.LABELS)
    assert xor.points_right(xor.best_line()) == 3


def test_two_hidden_units_solve_xor():
    model = xor.solution()
    assert [weights.tolist() for weights in model.get_weights()] == [[[1, 1], [1, 1]], [0, -1], [[10], [-20]], [-5]]
    assert model(np.array([[0, 0], [0, 1], [1, 0], [1, 1]])).numpy().ravel().tolist() == [-5, 5, 5, -5]
    assert xor.points_right(model) == 4


def test_training_solves_xor_more_often_with_units_to_spare():
    assert xor.count_successes(2, starts=10) < 8 <= xor.count_successes(16, starts=10)


def test_the_command_line_learns_xor_from_four_rows(tmp_path, capsys):
    table, folder = tmp_path / "xor.csv", f"--model_dir={tmp_path / 'run'}"
    table.write_text("a,b,y\n0,0,0\n0,1,1\n1,0,1\n1,1,0\n")
    assert main(["train", f"--train_data={table}", "--target=y", "--validation_split=0", "--test_split=0", folder]) == 0
    capsys.readouterr()
    assert main(["predict", folder, f"--input={table}"]) == 0
    rows = list(csv.DictReader(io.StringIO(capsys.readouterr().out)))
    assert [row["prediction"] for row in rows] == ["0", "1", "1", "0"]


def change_when_collapsed(hidden, activation):
    random = np.random.default_rng(0)
    stack = kerasmlp.build_mlp(5, 3, hidden, activation)
    # A new model's biases are zero, which would hide a mistake in combining them.
    stack.set_weights([random.normal(0, 0.5, weights.shape) for weights in stack.get_weights()])
    inputs = random.normal(size=(20, 5))
    return np.abs(nonlinearity.collapse(stack)(inputs) - stack(inputs)).max()


@settings(max_examples=10)
@given(st.lists(st.integers(1, 12), min_size=1, max_size=4))
def test_a_stack_without_a_nonlinearity_is_one_layer(hidden):
    assert change_when_collapsed(hidden, "linear") < 1e-4


def test_a_relu_stack_is_not():
    assert change_when_collapsed([8, 8], "relu") > 0.5


def test_a_trained_linear_stack_collapses_too(tmp_path):
    pictures, labels = blob_pictures(300)
    model = kerasmlp.train(pictures, labels, hidden=[16, 8], activation="linear", epochs=3, model_dir=tmp_path).model
    single = nonlinearity.collapse(model, model.get_layer("encoder"))
    assert single.count_params() == 64 * 3 + 3
    np.testing.assert_allclose(single(pictures), model(pictures), atol=1e-4)


@pytest.mark.parametrize(
    ("widths", "expected"),
    [
        ((784, 10), 7850),
        ((784, 64, 10), 50890),
        ((10, 20, 15, 4), 599),
        ((8, 32, 32, 32, 3), 2499),
        ((20, 128, 128, 3), 19587),
    ],
)
def test_parameter_counts(widths, expected):
    assert counting.parameters(widths) == expected
    assert kerasmlp.build_mlp(widths[0], widths[-1], widths[1:-1]).count_params() == expected


def test_multiply_adds():
    assert counting.multiply_adds((8, 32, 32, 32, 3), batch=16) == 38400


def test_reliability_bins_answers_by_confidence():
    logits = np.log([[0.65, 0.35], [0.37, 0.63], [0.95, 0.05], [1e-30, 1]])
    bins = capacity.reliability(logits, np.array([0, 0, 0, 1]))
    np.testing.assert_allclose(bins, [[2, 2], [0.64, 0.975], [0.5, 1]], atol=1e-6)


def test_the_linear_head_finds_least_squares_and_the_mlp_finds_the_curve(tmp_path):
    x, y = heads.curve(np.random.default_rng(0))
    line, mlp = (
        kerasmlp.train(x, y, model=model, validation_split=0, test_split=0, model_dir=tmp_path / model)
        for model in ("linear", "mlp")
    )
    grid = np.linspace(-0.95, 0.95, 50)
    np.testing.assert_allclose(line.predict(grid[:, None]), np.polyval(np.polyfit(x[:, 0], y, 1), grid), atol=0.01)
    assert np.std(mlp.predict(grid[:, None]) - (np.sin(6 * grid) + grid)) < heads.NOISE / 2


def test_the_page_has_a_place_for_every_table_and_picture():
    page = (pages.DOCS / "lessons.md").read_text(encoding="utf-8")
    source = "".join(path.read_text(encoding="utf-8") for path in Path(xor.__file__).parent.glob("*.py"))
    assert sorted(re.findall(r'show_table\("(\w+)"', source)) == sorted(re.findall(r"<!-- (\w+) -->\n\|", page))
    assert sorted(re.findall(r'show_figure\("(\w+)"', source)) == sorted(re.findall(r"images/lesson_(\w+)", page))
