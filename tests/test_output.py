import csv
import io

import numpy as np
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from kerasmlp.commands.output import write_predictions
from kerasmlp.errors import UserError


def test_csv_goes_to_standard_output_with_one_header_and_few_quotes(capsys):
    batch = {"prediction": np.array(["a", 'b,"c"']), "probability_x,y": np.float32([0.1, 0.75])}
    write_predictions([batch, batch], None)
    assert capsys.readouterr().out == 'prediction,"probability_x,y"\n' + 'a,0.1\n"b,""c""",0.75\n' * 2


def test_formulas_are_escaped_but_numbers_and_lone_signs_are_not(capsys):
    formulas, plain = ["=1+1", "@SUM(A1)", "-1+2", "+A1", "\tx", " =2"], ["-1", "+1.5e3", "+", "-", "<=50K"]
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

    (tmp_path / name).write_text("old")
    with pytest.raises(UserError, match=message):
        write_predictions(batches(), tmp_path / name)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


@given(st.lists(st.tuples(st.text('ab,"\n\r é').map("x{}".format), st.floats(allow_nan=False)), min_size=1))
def test_csv_reads_back_exactly(tmp_path_factory, rows):
    path = tmp_path_factory.getbasetemp() / "predictions.csv"
    labels, numbers = zip(*rows, strict=True)
    write_predictions([{"file": np.array(labels, object), "prediction": np.array(numbers)}], path)
    read = list(csv.reader(io.StringIO(path.read_bytes().decode(), newline="")))
    assert [(label, float(number)) for label, number in read[1:]] == rows
