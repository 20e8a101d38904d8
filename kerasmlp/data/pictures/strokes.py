"""Recognising training pictures that are centred strokes on a plain ground, and bringing a photograph to that form.

`ink` is a picture on a scale where the ground is 0 and a full stroke is 1. A `mask` is true on the strokes.
"""

import itertools
from typing import Literal

import numpy as np
from PIL import Image, ImageFilter

from kerasmlp.data.pictures import pixels
from kerasmlp.predictor.schema import Strokes

WORKING_SIDE = 640
MIN_WORKING_SIDE = 160
MIN_TRAINING_SIDE = 16
# The share by which ink must be darker than its paper.
FAINTEST_INK = 0.08
# Marks are told apart on a grid of this many cells a side, so a small gap in a stroke does not split it.
GRID = 64
# The length of one character's strokes, in extents. An 8 has about 3.
LONGEST_STROKES = 4


def measure(sample: np.ndarray) -> Strokes | None:
    """Return the form of the sample's pictures if nearly all are grey strokes of one size, centred on one ground."""
    if sample.ndim == 4 and (sample == sample[..., :1]).all():
        sample = sample[..., 0]
    if sample.ndim != 3 or min(sample.shape[1:]) < MIN_TRAINING_SIDE:
        return None
    ground = float(np.median(sample[:, [0, -1]]))
    level = float(np.median(sample.max(axis=(1, 2)) if ground < 128 else sample.min(axis=(1, 2))))
    if abs(level - ground) < 64:
        return None
    inks = (sample - np.float32(ground)) / (level - ground)
    masks = [mask for mask in inks > 0.5 if mask.any()]
    extent, thickness = np.median([(_extent(mask), _thickness(mask)) for mask in masks], axis=0)
    many_marks = bool(np.mean(list(map(is_crowded, masks[::4]))) > 0.07)
    form = Strokes(ground, level, float(extent), float(thickness), many_marks)
    return form if thickness < extent / 5 and np.mean([_is_placed(ink, form) for ink in inks]) >= 0.95 else None


def has_form(picture: Image.Image, form: Strokes, shape: tuple[int, ...]) -> bool:
    """Whether plain scaling to `shape` is all that the picture needs."""
    ink = (pixels.fit(picture, shape[:2]) - np.float32(form.ground)) / (form.ink - form.ground)
    if not _is_placed(ink, form):
        return False
    if picture.size == (shape[1], shape[0]):
        return True
    stretch = picture.width * shape[0] / (picture.height * shape[1])
    evenly_inked = (ink > 0.2).sum() < 1.8 * (ink > 0.5).sum()
    return evenly_inked and 0.95 < stretch < 1.05 and 0.7 < _thickness(ink > 0.5) / form.thickness < 1.5


def _is_placed(ink: np.ndarray, form: Strokes) -> bool:
    mask = ink > 0.5
    if not mask.any() or np.mean(np.abs(ink) < 0.1) < 0.5:
        return False
    off_centre = np.abs(_centre(ink * (ink > 0.1)) / ink.shape - 0.5).max()
    return bool(off_centre < 0.06 and 0.7 <= _extent(mask) / form.extent < 1.15)


def find(picture: Image.Image) -> np.ndarray | None:
    """Return the mask of the picture's strokes, cropped to them, or None if it has none."""
    side = int(np.clip(max(picture.size), MIN_WORKING_SIDE, WORKING_SIDE))
    size = np.maximum(1, np.array(picture.size) * side // max(picture.size))
    grey = picture.convert("L").resize(tuple(size), Image.Resampling.BICUBIC).filter(ImageFilter.GaussianBlur(0.7))
    levels = _with_dark_ink(grey)
    mask = _find_strokes(levels, "edge")
    if mask is not None and _extent(mask) > 0.85 * side:
        # In so tight a crop, what is dark along an edge is a stroke and not the table.
        mask = _find_strokes(levels, "maximum")
    return None if mask is None else _crop(mask)


def is_crowded(mask: np.ndarray) -> bool:
    """Whether the strokes are too long for one character, or are marks that are many, far apart or side by side."""
    mask = _crop(mask)
    points, marks, shares = _marks(mask)
    count = len(np.unique(marks[shares > 0.25]))
    spread = max(mask.shape) > 2.2 * np.ptp(points[shares == 1], axis=0).max() or mask.shape[1] > 1.4 * len(mask)
    # A pencil's grain adds no length on the grid.
    coarse = np.asarray(Image.fromarray(mask).convert("L").reduce(-(-max(mask.shape) // GRID))) > 0
    return count > 3 or (count > 1 and spread) or _length(coarse) > 1.3 * LONGEST_STROKES * max(coarse.shape)


def redraw(mask: np.ndarray, form: Strokes, shape: tuple[int, ...]) -> np.ndarray:
    """Draw the strokes in the training form."""
    ink = _place(_with_thickness(mask, form.thickness / form.extent), form.extent, shape)
    return pixels.fit(Image.fromarray(np.rint(form.ground + ink * (form.ink - form.ground)).astype(np.uint8)), shape)


def _with_dark_ink(grey: Image.Image) -> np.ndarray:
    """Strokes are narrow, unlike shadows, and stand far out from the local median, unlike the gaps between them."""
    small = np.pad(np.asarray(grey.resize((24, 24), Image.Resampling.BOX)), 10, mode="symmetric")
    medians = np.median(np.lib.stride_tricks.sliding_window_view(small, (21, 21)), axis=(2, 3))
    levels = np.asarray(grey)
    below = np.asarray(Image.fromarray(medians.astype(np.float32)).resize(grey.size)) - levels
    dark = np.clip(below, 0, _paper(levels, "edge") - levels)
    light = np.clip(-below, 0, _paper(~levels, "edge") - ~levels)
    return levels if (dark * dark * dark).sum() >= (light * light * light).sum() else ~levels


def _find_strokes(levels: np.ndarray, beyond: Literal["edge", "maximum"]) -> np.ndarray | None:
    paper = _paper(levels, beyond)
    darkness = (paper - levels) / np.maximum(paper, np.float32(32))
    # The darkest few pixels may be a speck or noise, so take the level of a short run of stroke.
    grain, full = np.quantile(darkness, [0.3, 1 - 0.25 / min(levels.shape)])
    if full - grain <= FAINTEST_INK:
        return None
    mask = darkest = _without_specks(darkness > grain + 0.45 * (full - grain))
    # That may be only a crossing or a heavy stroke, so take in fainter ink that lengthens it into one character.
    # Grain keeps growing as the level falls. Ruled lines are thinner than the pen, or lie all over the picture.
    levels_inked = [darkness > grain + 0.45 * 0.75**step * (full - grain) for step in range(1, 9)]
    is_line = _length(darkest) > 4 * _thickness(darkest)
    for inked, next_inked in itertools.pairwise(levels_inked):
        if next_inked.sum() > 1.35 * inked.sum() or _length(inked) < 1.15 * _length(mask):
            continue
        fainter = _without_specks(inked)
        size = np.array(_crop(fainter).shape)
        if (
            np.sum(_marks(fainter)[2] == 1) > (0.85 if is_line else 0.6) * inked.sum()
            and _thickness(fainter) > 0.7 * is_line * _thickness(darkest)
            and (size < 0.95 * np.array(mask.shape)).all()
            and _length(fainter) < LONGEST_STROKES * size.max()
            and not is_crowded(fainter)
        ):
            mask = fainter
    return mask


def _paper(levels: np.ndarray, beyond: Literal["edge", "maximum"]) -> np.ndarray:
    """Erase dark strokes by a morphological closing, which keeps anything as wide as a shadow."""
    reach = max(levels.shape) // 6
    paper = np.pad(levels, 2 * reach, mode=beyond)
    for extreme in (np.maximum, np.maximum, np.minimum, np.minimum):
        paper = _slide(extreme, paper, 2 * reach + 1).T
    return paper


def _slide(extreme: np.ufunc, values: np.ndarray, window: int) -> np.ndarray:
    """Take the extreme of each run of `window` rows, doubling the run at every step."""
    covered = 1
    while covered < window:
        step = min(covered, window - covered)
        values = extreme(values[:-step], values[step:])
        covered += step
    return values


def _without_specks(mask: np.ndarray) -> np.ndarray:
    """Keep the heaviest mark, others of some weight, and small ones close to it, such as the dot of an i."""
    points, marks, share = _marks(mask)
    low, high = points[share == 1].min(axis=0), points[share == 1].max(axis=0)
    distance = np.maximum(low - points, points - high).max(axis=1) / max(1, (high - low).max())
    near = np.isin(marks, marks[distance < 0.3])
    kept = np.zeros_like(mask)
    kept[tuple(points[(share > 0.4) | (near & (share > 0.06))].T)] = True
    return kept


def _marks(mask: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the mask's points, the number of each one's mark, and that mark's weight over the heaviest's."""
    points = np.argwhere(mask)
    marks = _label_marks(points // -(-max(mask.shape) // GRID))
    weights = np.bincount(marks)
    return points, marks, weights[marks] / weights.max()


def _label_marks(cells: np.ndarray) -> np.ndarray:
    """Number the given cells so that touching ones share a number."""
    labels = np.zeros((GRID + 2, GRID + 2), np.intp)
    rows, columns = (cells + 1).T
    labels[rows, columns] = rows * len(labels) + columns
    inner = labels[1:-1, 1:-1]
    while True:
        spread = _slide(np.maximum, _slide(np.maximum, labels, 3).T, 3).T * (inner > 0)
        if (spread == inner).all():
            return labels[rows, columns]
        inner[:] = spread


def _with_thickness(mask: np.ndarray, ratio: float) -> np.ndarray:
    """Thicken a pen's line until its width is `ratio` of the extent, or thin a marker's to near that."""
    extent, thickness = _extent(mask), _thickness(mask)
    ratio = float(np.clip(thickness / extent, ratio, 1.3 * ratio))
    steps = round((ratio * extent - thickness) / (2 - 2 * ratio))
    grown = np.pad(mask, abs(steps) + 1) ^ (steps < 0)  # To thin the strokes, grow the ground.
    for step in range(abs(steps)):
        # Crosses and squares in turn make a nearly round pen.
        tall = grown | np.roll(grown, 1, 0) | np.roll(grown, -1, 0)
        source = tall if step % 2 else grown
        grown = tall | np.roll(source, 1, 1) | np.roll(source, -1, 1)
    grown ^= steps < 0
    # A blot has no line to thin down to.
    return _crop(grown) if grown.sum() > mask.sum() / 3 else mask


def _place(mask: np.ndarray, extent: float, shape: tuple[int, ...]) -> np.ndarray:
    """Scale the strokes to `extent`, with their centre of mass on the middle pixel, as MNIST's makers did."""
    scale = max(mask.shape) / extent
    margin = int(scale * max(shape[:2])) + 1
    top, left = _centre(mask) + margin - (np.array(shape[:2]) // 2 + 0.5) * scale
    box = (left, top, left + shape[1] * scale, top + shape[0] * scale)
    canvas = Image.fromarray(np.pad(mask, margin)).convert("L")
    return np.asarray(canvas.resize((shape[1], shape[0]), Image.Resampling.HAMMING, box)) / 255


def _crop(mask: np.ndarray) -> np.ndarray:
    rows, columns = np.flatnonzero(mask.any(axis=1)), np.flatnonzero(mask.any(axis=0))
    return mask[rows[0] : rows[-1] + 1, columns[0] : columns[-1] + 1]


def _extent(mask: np.ndarray) -> int:
    return max(_crop(mask).shape)


def _thickness(mask: np.ndarray) -> float:
    """Twice the area over the outline, which a count of pixel edges overstates by 4/pi."""
    starts = mask[0].sum() + (mask[1:] > mask[:-1]).sum() + mask[:, 0].sum() + (mask[:, 1:] > mask[:, :-1]).sum()
    return float(mask.sum() / (starts * np.pi / 4))


def _length(mask: np.ndarray) -> float:
    return mask.sum() / _thickness(mask)


def _centre(ink: np.ndarray) -> np.ndarray:
    """The centre of mass, measured from the picture's corner."""
    return np.array([sums @ (np.arange(len(sums)) + 0.5) for sums in (ink.sum(axis=1), ink.sum(axis=0))]) / ink.sum()
