import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from kerasmlp.data.targets import encode_targets, infer_task
from kerasmlp.errors import UserError

RANDOM = np.random.default_rng(0)


@pytest.mark.parametrize(
    "classes",
    [
        (0, 1),
        (-1, 1),
        (False, True),
        ("no", "Yes"),
        ("<=50K", ">50K"),
        ("n", "y"),
        ("not fraud", "fraud"),
        ("-", "+"),
        ("9", "10"),
    ],
)
def test_the_positive_class_comes_second_in_its_own_type(classes):
    task, found = infer_task(np.array(classes[::-1] * 3), "auto", "y")
    assert (task, repr(found)) == ("binary", repr(classes))


@pytest.mark.parametrize(
    ("common", "rare", "positive"),
    [("good", "bad", "bad"), ("a", "b", "b"), (2, 1, 1), (1, 2, 2), (1, 0, 1), ("1", "-1", "1"), ("yes", "no", "yes")],
)
def test_the_rarer_class_is_positive_unless_the_labels_or_the_flag_say(common, rare, positive):
    values = np.array([common] * 9 + [rare])
    assert infer_task(values, "auto", "y")[1][1] == positive
    for asked in (common, rare):
        assert infer_task(values, "auto", "y", str(asked).upper())[1][1] == asked


@pytest.mark.parametrize(
    ("values", "message"), [(["a", "b"], "not a class"), (["a", "b", "c"], "has 3"), ([0.5, 1.5, 2], "quantity")]
)
def test_a_positive_class_that_cannot_be_is_refused(values, message):
    with pytest.raises(UserError, match=message):
        infer_task(np.array(values), "auto", "y", "c")


@pytest.mark.parametrize(
    ("values", "task"),
    [
        (RANDOM.integers(0, 10, 500), "multiclass"),
        (RANDOM.integers(1, 27, 2000).astype(str), "multiclass"),
        (np.repeat([0.0, 1.0, 2.0], [50, 30, 1]), "multiclass"),
        (np.array(["01", "17", "52"] * 5), "multiclass"),
        (np.array(["cat", "dog", "3"] * 5), "multiclass"),
        (RANDOM.choice([200, 404, 500], 100), "multiclass"),
        (RANDOM.choice([10, 20, 30, 40], 100), "regression"),
        (np.array(["05", *map(str, RANDOM.integers(10, 70, 500))]), "regression"),
        (RANDOM.integers(3, 10, 500), "regression"),
        (RANDOM.poisson(1.5, 2000), "regression"),
        (RANDOM.geometric(0.1, 2000), "regression"),
        (np.array([0, 1, 4, 9]), "regression"),
        (np.array(["1.5", "2", "2.5"] * 5), "regression"),
    ],
)
def test_codes_are_classes_and_amounts_are_regression(values, task):
    assert infer_task(values, "auto", "y")[0] == task


def test_labels_keep_their_spelling_and_match_by_value():
    task, classes = infer_task(np.array(["10", "01", "1.50", "2", "2.0"]), "multiclass", "y")
    assert classes == ("01", "1.50", "2", "10")
    assert encode_targets(np.array([1, 1.5, "2.0", "10"], object), task, classes, "y").tolist() == [0, 1, 2, 3]
    assert encode_targets(np.array(["TRUE", "0"]), "binary", (False, True), "y").tolist() == [1, 0]


@pytest.mark.parametrize(
    ("values", "task", "message"),
    [
        (["a", "a"], "auto", "only one value"),
        (["a", "b", "c"], "binary", "needs two classes"),
        ([f"id{n}" for n in range(50)], "auto", "too many to be classes"),
        ([1.0, np.nan, 2.0], "auto", "nan at index 1"),
        (["a", None, "b"], "auto", "holds None"),
        (["1", "2", "x"], "regression", "holds 'x'"),
    ],
)
def test_unusable_targets_are_explained(values, task, message):
    with pytest.raises(UserError, match=message):
        encode_targets(np.array(values), *infer_task(np.array(values), task, "y"), "y")


def test_an_unseen_label_is_named():
    with pytest.raises(UserError, match=r"'dgo'.*cat, dog.*Did you mean 'dog'"):
        encode_targets(np.array(["cat", "dgo"]), "binary", ("cat", "dog"), "y")


@given(st.lists(st.text("abAB01-=é", min_size=1, max_size=3), min_size=2, max_size=15, unique=True))
def test_encoding_then_looking_up_returns_the_labels(labels):
    values = np.array(labels * 2, object)
    task, classes = infer_task(values, "multiclass", "y")
    assert [classes[index] for index in encode_targets(values, task, classes, "y")] == values.tolist()
