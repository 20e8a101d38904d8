"""Settings and small finished runs that the tests share. Treat the runs as read-only."""

import random

import numpy as np
import pytest
from hypothesis import Phase, settings
from support import PENGUINS, blob_pictures

import kerasmlp
from kerasmlp.commands import preparation
from kerasmlp.settings.config import Config

# Shrinking a failure would train again and again.
settings.register_profile(
    "seeded", derandomize=True, deadline=None, max_examples=30, database=None, phases=[Phase.explicit, Phase.generate]
)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def private_home(tmp_path_factory):
    """Keep the tests out of the user's caches and prepared data."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        patch.setenv("TFDS_DATA_DIR", str(tmp_path_factory.mktemp("tfds")))
        patch.delenv("TF_CONFIG", raising=False)
        yield


@pytest.fixture(scope="session", autouse=True)
def usual_xla_flags(private_home):
    """A process's first run sets XLA's flags, and with them the last bits of every result. It must not be by chance."""
    preparation.connect(Config())


@pytest.fixture(autouse=True)
def seeded_keras():
    """A Keras layer that is given no seed draws one from Python's generator, and `Model.fit` shuffles with NumPy's."""
    random.seed(0)
    np.random.seed(0)


@pytest.fixture(scope="session")
def pictures_file(tmp_path_factory):
    path = tmp_path_factory.mktemp("data") / "pictures.npz"
    pictures, labels = blob_pictures(600)
    np.savez(path, x=pictures, y=labels)
    return path


@pytest.fixture(scope="session")
def picture_run(tmp_path_factory, pictures_file):
    return kerasmlp.train(pictures_file, hidden=[32, 16], epochs=4, model_dir=tmp_path_factory.mktemp("pictures"))


def penguin_run(tmp_path_factory, target):
    return kerasmlp.train(PENGUINS, target, hidden=[32, 32], epochs=12, model_dir=tmp_path_factory.mktemp(target))


@pytest.fixture(scope="session")
def multiclass_run(tmp_path_factory):
    return penguin_run(tmp_path_factory, "species")


@pytest.fixture(scope="session")
def binary_run(tmp_path_factory):
    return penguin_run(tmp_path_factory, "sex")


@pytest.fixture(scope="session")
def regression_run(tmp_path_factory):
    return penguin_run(tmp_path_factory, "body_mass_g")
