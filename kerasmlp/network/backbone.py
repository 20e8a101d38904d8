"""--backbone: a frozen, pretrained KerasHub model that turns pictures into features for the dense layers."""

import json
from dataclasses import replace
from pathlib import Path
from typing import Any

import keras
import numpy as np

from kerasmlp.console import is_terminal, note
from kerasmlp.data.dataset import Dataset
from kerasmlp.data.folds import TEST
from kerasmlp.errors import UserError
from kerasmlp.network.policy import dtype_policy
from kerasmlp.predictor.keras_part import Backbone
from kerasmlp.predictor.predictor import feature_schema
from kerasmlp.predictor.rows import Rows

# How Hugging Face's own models describe their preprocessing.
PREPROCESSOR_FILE = "preprocessor_config.json"
PICTURES_PER_CHUNK = 48

# The last features that were worked out, which a sweep's next trial will ask for again.
_last: dict[tuple, tuple[Backbone, Dataset]] = {}


def backbone_features(preset: str, dataset: Dataset) -> tuple[Backbone, Dataset]:
    """The backbone, and `dataset` with its features in the place of the pictures. Test rows are left unread.

    Under --time they are read too, since the saved model trains on them.
    """
    key = (preset, dataset.fingerprint, dataset.splits.folds.tobytes())
    if key not in _last:
        part = Backbone(build_backbone(preset, dataset.schema.input_shape))
        used = np.flatnonzero((dataset.splits.folds != TEST) | dataset.needs_refit)
        values = np.zeros((len(dataset.rows), part.model.output_shape[1]), np.float32)
        values[used] = _features(part, dataset.rows[used])
        rows = replace(dataset.rows, schema=feature_schema(dataset.schema, values.shape[1]), values=values)
        _last.clear()
        _last[key] = part, replace(dataset, rows=rows, own_test=None)
    return _last[key]


def build_backbone(preset: str, picture_shape: tuple[int, ...]) -> keras.Model:
    """A model from pictures with levels of 0 to 255 to one vector each: the preset's preprocessing, then its layers."""
    if len(picture_shape) < 2 or picture_shape[2:] not in ((), (1,), (3,)):
        raise UserError("--backbone needs grey or RGB pictures.")
    note(f"Loading the backbone {preset}.")
    import keras_hub

    size = picture_shape[:2]
    with dtype_policy("float32"):
        try:
            backbone = keras_hub.models.Backbone.from_preset(preset, image_shape=(*size, 3))
            scale, offset = _pixel_scaling(keras_hub, preset)
        except UserError:
            raise
        except Exception as error:  # KerasHub and the hubs' clients have no one type for a preset that cannot be had.
            reason = str(error).strip().partition("\n")[0][:300]
            raise UserError(f"Cannot load --backbone={preset} for pictures of {size[0]}x{size[1]}: {reason}") from error
        backbone.trainable = False
        pictures = keras.Input(picture_shape, name="pictures")
        values = keras.layers.Reshape((*size, -1))(pictures)
        if values.shape[-1] == 1:
            values = keras.ops.repeat(values, 3, axis=-1)
        values = keras.layers.Rescaling(scale, offset)(values)
        outputs = backbone({"images": values} if isinstance(backbone.input, dict) else values)
        return keras.Model(pictures, _pooled(outputs), name="backbone")


def _pixel_scaling(keras_hub: Any, preset: str) -> tuple[Any, Any]:
    """The scale and the offset that the preset's pictures had in its own training."""
    converter = keras_hub.layers.ImageConverter.from_preset(preset)
    if converter is not None:
        return 1.0 if converter.scale is None else converter.scale, converter.offset or 0.0
    # KerasHub does not convert the preprocessing of every Hugging Face model whose weights it converts.
    path = Path(preset, PREPROCESSOR_FILE)
    if preset.startswith("hf://"):
        import huggingface_hub

        path = Path(huggingface_hub.hf_hub_download(preset.removeprefix("hf://"), PREPROCESSOR_FILE))
    if not path.is_file():
        raise UserError(f"--backbone={preset} does not say how its pictures are scaled. Choose a picture model.")
    settings = json.loads(path.read_bytes())
    mean, deviation = np.array(settings["image_mean"]), np.array(settings["image_std"])
    return (settings.get("rescale_factor", 1 / 255) / deviation).tolist(), (-mean / deviation).tolist()


def _pooled(outputs: Any) -> Any:
    if len(outputs.shape) == 4:
        return keras.layers.GlobalAveragePooling2D()(outputs)
    if len(outputs.shape) == 3:
        # A transformer's class token beside the mean of all its tokens, as in DINOv2's own linear evaluation.
        return keras.ops.concatenate([outputs[:, 0], keras.ops.mean(outputs, axis=1)], axis=1)
    return outputs


def _features(part: Backbone, rows: Rows) -> np.ndarray:
    from tqdm import tqdm

    if not is_terminal():
        note(f"Computing the features of {len(rows):,} pictures.")
    chunks = []
    with tqdm(total=len(rows), desc="Features", unit="picture", disable=not is_terminal(), ncols=72, nrows=24) as bar:
        for chunk in rows.chunks(PICTURES_PER_CHUNK):
            chunks.append(part(chunk.read_features()))
            bar.update(len(chunk))
    return np.concatenate(chunks)
