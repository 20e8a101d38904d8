"""Run folders written by released versions. Never regenerate these: every later version must open them as they are."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from support import PENGUINS

import kerasmlp
from kerasmlp.main import main

STORED = Path(__file__).parent / "stored_runs"


@pytest.fixture(params=["format_1_table", "format_1_pictures"])
def stored(request, tmp_path):
    """A copy of the folder, its data, and the first rows' probabilities as that version gave them."""
    data = PENGUINS if "table" in request.param else STORED / "pictures.npz"
    expected = json.loads((STORED / "probabilities.json").read_text())[request.param]
    return shutil.copytree(STORED / request.param, tmp_path / "run"), data, expected


def test_a_stored_run_predicts_as_it_did_and_every_command_opens_it(stored, tmp_path):
    folder, data, expected = stored
    np.testing.assert_allclose(kerasmlp.load(folder).predict_proba(data)[:3], expected, atol=1e-5)
    for command in (["describe"], ["evaluate", f"--test_data={data}"], ["report"]):
        assert main([*command, f"--model_dir={folder}"]) == 0


def test_a_stored_checkpoint_resumes_to_the_same_model(stored, capsys):
    folder, data, expected = stored
    for path in (folder / "metrics.json", folder / "model.keras", max((folder / "checkpoints").iterdir())):
        path.unlink()
    assert main([f"--flagfile={folder}/config.flags", f"--train_data={data}", f"--model_dir={folder}"]) == 0
    assert "Resuming after epoch 2" in capsys.readouterr().err
    np.testing.assert_allclose(kerasmlp.load(folder).predict_proba(data)[:3], expected, atol=1e-3)
