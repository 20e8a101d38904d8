"""Writing predictions: the CSV and Parquet that come out, and which files may be replaced."""

import csv
import io
import os
import shutil
import subprocess
import sys

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from kerasmlp import console
from kerasmlp.commands import output_formats
from kerasmlp.commands.output import write_predictions
from kerasmlp.errors import UserError


def test_csv_goes_to_standard_output_with_one_header_and_few_quotes(capsys):
    batch = {"prediction": np.array(["a", 'b,"c"']), "probability_x,y": np.float32([0.1, 0.75])}
    write_predictions([batch, batch], None)
    assert capsys.readouterr().out == 'prediction,"probability_x,y"\n' + 'a,0.1\n"b,""c""",0.75\n' * 2


def test_formulas_are_escaped_but_numbers_and_lone_signs_are_not(capsys):
    formulas = ["=1+1", "@SUM(A1)", "-1+2", "+A1", "\tx", " =2"]
    plain = ["-1", "+1.5e3", "+", "-", "<=50K"]
    write_predictions([{"prediction": np.array(formulas + plain, object)}], None)
    assert capsys.readouterr().out.splitlines()[1:] == [f"'{text}" for text in formulas] + plain


def test_parquet_keeps_types_and_text(tmp_path):
    batch = {"file": np.array(["=a.png"]), "prediction": np.array([7], object), "probability_7": np.float32([0.5])}
    write_predictions([batch, batch], tmp_path / "new" / "[1].parquet")
    with (tmp_path / "new" / "[1].parquet").open("rb") as file:
        assert (
            pq.ParquetFile(file).read().to_pylist() == [{"file": "=a.png", "prediction": 7, "probability_7": 0.5}] * 2
        )


@pytest.mark.parametrize(("name", "message"), [("a.csv", "bad row"), ("a.parquet", "bad row"), ("a.xlsx", "takes a")])
def test_a_failure_leaves_the_old_file_alone(tmp_path, name, message):
    def batches():
        yield {"prediction": np.zeros(2)}
        raise UserError("bad row")

    (tmp_path / name).touch()
    with pytest.raises(UserError, match=message):
        write_predictions(batches(), tmp_path / name)
    assert [path.read_text() for path in tmp_path.iterdir()] == [""]


@given(st.lists(st.tuples(st.text('ab,"\n\r é').map("x{}".format), st.floats(allow_nan=False)), min_size=1))
def test_csv_reads_back_exactly(tmp_path_factory, rows):
    path = tmp_path_factory.getbasetemp() / "predictions.csv"
    labels, numbers = zip(*rows, strict=True)
    write_predictions([{"file": np.array(labels, object), "prediction": np.array(numbers)}], path)
    read = list(csv.reader(io.StringIO(path.read_bytes().decode(), newline="")))
    assert [(label, float(number)) for label, number in read[1:]] == rows


KEPT = {"id": pa.array(["007", None]), "prediction": np.array([1.5, 2]), "lower": np.zeros(2), "effect_a": np.ones(2)}


def test_kept_columns_are_copied_as_typed(capsys):
    kept = {"id": pa.chunked_array([["007", "1.50"], [None, "=A1"]]), "n": pa.array([2**62 + 1, None, -3, 0])}
    kept |= {"tags": pa.array([[1], None, [], [1, 2]])}
    write_predictions([kept | {"prediction": np.array([True, False, True, True], object)}], None)
    lines = [f"007,{2**62 + 1},[1],True", "1.50,,,False", ",-3,[],True", '\'=A1,0,"[1, 2]",True']
    assert capsys.readouterr().out.splitlines() == ["id,n,tags,prediction", *lines]


@pytest.mark.parametrize("name", ["a.csv", "a.parquet"])
def test_wide_output_keeps_its_order_across_chunks(tmp_path, monkeypatch, name):
    pandas = pytest.importorskip("pandas")
    monkeypatch.setattr(output_formats, "MAX_CELLS_PER_CHUNK", 100)
    monkeypatch.setattr(output_formats, "MIN_ROW_GROUP_BYTES", 3000)
    numbers = np.random.default_rng(0).random((50, 30), np.float32)
    chunks = np.split(numbers, [0, 20, 40])
    batches = ({f"p{index}": column for index, column in enumerate(chunk.T)} for chunk in chunks)
    write_predictions(batches, tmp_path / name)
    read = (pandas.read_csv if name == "a.csv" else pandas.read_parquet)(tmp_path / name)
    assert np.array_equal(read.to_numpy(np.float32), numbers)


@pytest.mark.parametrize("name", ["a.csv", "a.parquet"])
def test_earlier_output_is_replaced_through_a_link_and_keeps_its_mode(tmp_path, name):
    original = tmp_path / name
    moved = tmp_path / f"moved-{name}"
    link = tmp_path / f"link-{name}"
    write_predictions([KEPT], original)
    original.rename(moved).chmod(0o600)
    before = moved.read_bytes()
    link.symlink_to(moved)
    write_predictions([{"file": np.array(["a.png"]), "prediction": np.ones(1)}], link)
    assert link.is_symlink()
    assert moved.read_bytes() != before
    assert moved.stat().st_mode & 0o777 == 0o600
    # A copy, like the output of earlier releases, is known by its columns alone.
    write_predictions([KEPT], shutil.copyfile(moved, original))
    assert original.read_bytes() == before


@pytest.mark.parametrize(
    "contents",
    [
        b"id,prediction,lower,effect_a\n1,2,3,4\n",
        b"prediction,probability_a,probability_b,checked\na,1,0,0\n",
        b"prediction,probability_a,probability_b,probability_mine\na,1,0,0.7\n",
        b"prediction\nrain\n",
        b"\xff",
        b"\n",
    ],
)
@pytest.mark.parametrize("name", ["a.csv", "a.parquet"])
def test_a_users_file_is_never_replaced(tmp_path, name, contents):
    write_predictions([KEPT], tmp_path / name)
    (tmp_path / name).write_bytes(contents)
    with pytest.raises(UserError, match="not an earlier output"):
        write_predictions([KEPT], tmp_path / name)
    assert (tmp_path / name).read_bytes() == contents


def test_a_failed_write_names_its_cause(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(UserError, match=r"Cannot write .*Not a directory"):
        write_predictions([KEPT], tmp_path / "file" / "below" / "a.csv")


def test_standard_output_is_utf8_and_needs_no_pandas():
    code = (
        "import sys, numpy; from kerasmlp.commands.output import write_predictions as write;"
        "write([{'prediction': numpy.array(['\\u732b,']), 'p': numpy.ones(1)}], None);"
        "sys.exit('pandas' in sys.modules)"
    )
    environment = os.environ | {"PYTHONIOENCODING": "cp1252"}
    done = subprocess.run([sys.executable, "-c", code], env=environment, capture_output=True, timeout=60, check=True)
    assert done.stdout.decode() == 'prediction,p\n"猫,",1\n'


def test_escape_codes_do_not_reach_a_terminal(capsys, monkeypatch):
    label = "a\x1b[2J\x9bé"
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    write_predictions([{"prediction": np.array([label])}], None)
    console.note(label)
    shown = "a\\x1b[2J\\x9bé"
    assert capsys.readouterr() == (f"prediction\n{shown}\n", f"{shown}\n")
    assert console.format_table([[label, "1"], ["b", "2"]]) == f"{shown}  1\n{'b':13}  2"
