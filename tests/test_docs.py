"""The docs' examples run, in order, page by page.

Blocks marked `sh` or `python` are run, less the lines that install or serve. Blocks marked `text` need Docker, other
hosts, a download or minutes of training.
"""

import re
import shlex
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image, ImageDraw
from support import PENGUINS, blob_pictures

from experiments.flag_tables import flag_tables
from kerasmlp.main import main
from kerasmlp.settings.config import Config

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^```(\w*)\n(.*?)^```", re.MULTILINE | re.DOTALL)
COMMAND = re.compile(r"^(?:kerasmlp|python -m kerasmlp\.main) (.*)", re.MULTILINE)


@pytest.fixture
def users_files(tmp_path, monkeypatch):
    """The files that the examples suppose a user to have."""
    monkeypatch.chdir(tmp_path)
    shutil.copy(PENGUINS, "penguins.csv")
    customers = pd.read_csv(PENGUINS).rename(columns={"sex": "Churn", "year": "phone"})
    customers.to_csv("churn.csv", index=False)
    customers.drop(columns="Churn").to_csv("new.csv", index=False)
    visits = customers.rename(columns={"body_mass_g": "score"}).assign(patient=np.arange(len(customers)) // 4)
    visits.to_csv("visits.csv", index=False)
    for index, (picture, label) in enumerate(zip(*blob_pictures(60), strict=True)):
        for folder in (Path("pets", "train" if index < 45 else "test", ["cat", "dog", "eel"][label]), Path("photos")):
            folder.mkdir(parents=True, exist_ok=True)
            Image.fromarray(np.squeeze(picture)).save(folder / f"{index}.png")
    digit = Image.new("RGB", (400, 300), "white")
    ImageDraw.Draw(digit).line([(60, 40), (170, 40), (100, 220)], "navy", 8)
    digit.save("my_digit.jpg")


def runnable(page):
    return [(language, code) for language, code in BLOCK.findall(page.read_text()) if language in ("sh", "python")]


@pytest.mark.parametrize("page", list(filter(runnable, PAGES)), ids=lambda page: page.name)
def test_the_examples_run(page, users_files, monkeypatch):
    monkeypatch.setenv("ORT_DISABLE_TELEMETRY", "1")
    for language, code in runnable(page):
        if language == "python":
            exec(code, {})
        for arguments in COMMAND.findall(code):
            assert main(shlex.split(arguments, comments=True)) == 0, arguments


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_block_has_a_kind_and_every_link_leads_somewhere(page):
    assert {language for language, _ in BLOCK.findall(page.read_text())} <= {"sh", "python", "text"}
    for target in re.findall(r"\]\(([^):#]+)(?:#[^)]*)?\)", page.read_text()):
        assert (page.parent / target).exists(), target


def test_the_flag_tables_are_current():
    assert flag_tables() in (ROOT / "docs" / "commands.md").read_text()


@pytest.mark.parametrize("recipe", sorted((ROOT / "experiments" / "recipes").iterdir()), ids=lambda path: path.name)
def test_a_recipe_holds_valid_settings(recipe):
    settings = dict(re.findall(r"^--(\w+)=(.*)", recipe.read_text(), re.MULTILINE))
    assert Config.from_names(settings).hidden
