"""Making room in a trained model for what new rows bring: new levels, later times, and targets below zero.

Each new feature starts with weights of 0, so the model begins with about the answers that it had.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from kerasmlp.predictor.encoders import CategoryEncoder, MemberData, NumberEncoder
from kerasmlp.predictor.encoders.bins import HEIGHT, PiecewiseLinearBins
from kerasmlp.predictor.encoders.categories import NO_CODE, CategoryTransform, LargeCategories, OneHot
from kerasmlp.predictor.encoders.number_transform import NumberTransform
from kerasmlp.predictor.encoders.target_encoding import INNER_FOLDS, TargetEncoding, inner_folds
from kerasmlp.predictor.heads import Poisson, PositiveRegression, Regression
from kerasmlp.predictor.member import Member
from kerasmlp.predictor.predictor import Predictor
from kerasmlp.predictor.rows import Rows

# A period later than all earlier training gets up to this many bins.
LATER_BINS = 4


def extended_predictor(model: Predictor, rows: Rows) -> Predictor:
    """The model with encoders and a head that suit the training `rows` too. Its members stay as they are."""
    columns, encoders = list(model.schema.columns), []
    for encoder in model.encoders:
        if isinstance(encoder, CategoryEncoder):
            codes = encoder.codes_of(rows, model.schema)
            for position, own_codes in zip(encoder.positions.tolist(), codes.T, strict=True):
                pointers = np.unique(rows.values[rows.index[own_codes == 0], position]).astype(np.intp)
                new_levels = sorted({rows.texts[position][pointer] for pointer in pointers.tolist()})
                columns[position] = replace(columns[position], levels=(*columns[position].levels, *new_levels))
        if isinstance(encoder, NumberEncoder) and (index := encoder.time_column(model.schema)) is not None:
            position, high = encoder.positions[index], encoder.high.copy()
            last = max(columns[position].high, float(rows.values[rows.index, position].max()))
            columns[position], high[index] = replace(columns[position], high=last), last - encoder.origin[index]
            encoder = replace(encoder, high=high)
        encoders.append(encoder)
    head = model.head
    if isinstance(head, Poisson):
        head.require_not_negative(rows.read_targets())
    if isinstance(head, PositiveRegression) and rows.read_targets().min() < 0:
        # The softplus is nearly a straight line above zero, so the same outputs mean about the same without it.
        head = Regression(head.baseline, head.scale, head.offset)
    return replace(model, schema=replace(model.schema, columns=tuple(columns)), encoders=tuple(encoders), head=head)


def extended_members(
    members: Sequence[Member], data: Sequence[MemberData], earlier: Predictor, extended: Predictor, rows: Rows
) -> list[Member]:
    """The `members` with features for new levels and later times. All get arrays of the same shapes.

    Args:
        members: Members of the `earlier` model, all of one preset.
        data: What each of them will train on.
        earlier: The model that training goes on from.
        extended: That model, from `extended_predictor`.
        rows: All training rows.
    """
    # The encoders of numbers and of categories come first, in that order, and so do their features.
    start = 0
    for place, encoder in enumerate(extended.encoders):
        if isinstance(encoder, NumberEncoder):
            if (index := encoder.time_column(extended.schema)) is not None:
                position = encoder.positions[index]
                times = np.unique(rows.values[rows.index, position])
                edges = _later_edges(times, earlier.schema.columns[position].high) - encoder.origin[index]
                members = [_with_later_bins(member, place, index, edges) for member in members]
            numbers = members[0].transforms[place]
            assert isinstance(numbers, NumberTransform)
            start = sum(len(block.columns) for block in encoder.feature_blocks(numbers))
        if isinstance(encoder, CategoryEncoder):
            old_sizes, sizes = (_code_counts(encoder, model) for model in (earlier, extended))
            codes = [encoder.codes_of(each.rows, extended.schema) for each in data]
            members = [
                _with_new_levels(member, place, start, own_data, own_codes, old_sizes, sizes)
                for member, own_data, own_codes in zip(members, data, codes, strict=True)
            ]
    return list(members)


def _later_edges(times: np.ndarray, last_known: float) -> np.ndarray:
    later = times[times > last_known]
    quantiles = np.quantile(later, np.linspace(0, 1, LATER_BINS), method="nearest") if len(later) else []
    return np.unique([last_known, *quantiles])


def _with_later_bins(member: Member, place: int, column: int, edges: np.ndarray) -> Member:
    """The member with bins between the `edges` of the --time column, which is no longer held at its old last value."""
    old = member.transforms[place]
    assert isinstance(old, NumberTransform)
    scaler = old.scaler
    if len(edges) < 2 or not scaler.scale[column]:
        return member
    scaled = (edges - scaler.centre[column]) * scaler.scale[column]
    lower_bound, upper_bound = scaler.lower_bound.copy(), scaler.upper_bound.copy()
    if old.time_mode == "ignored":
        lower_bound[column] = scaled[0]
    upper_bound[column] = scaled[-1]

    count = len(edges) - 1
    added = [np.full(count, column), scaled[:-1], HEIGHT / np.diff(scaled), np.zeros(count)]
    kept = vars(old.bins).values() if old.bins else [[]] * len(added)
    columns, *figures = (np.append(*parts) for parts in zip(kept, added, strict=True))
    bins = PiecewiseLinearBins(columns.astype(np.int32), *np.array(figures, np.float32))
    new = replace(old, scaler=replace(scaler, lower_bound=lower_bound, upper_bound=upper_bound), bins=bins)
    return _with_new_features(member, place, new, old.end_of_bins, count)


def _code_counts(encoder: CategoryEncoder, model: Predictor) -> np.ndarray:
    """For each category, the number of its codes: one for each level, and 0 for an unseen one."""
    return np.array([len(model.schema.columns[position].levels) + 1 for position in encoder.positions])


def _with_new_levels(
    member: Member,
    place: int,
    start: int,
    data: MemberData,
    codes: np.ndarray,
    old_sizes: np.ndarray,
    sizes: np.ndarray,
) -> Member:
    """`start` is the position of the categories' first feature, and `codes` are those of the member's rows."""
    old = member.transforms[place]
    assert isinstance(old, CategoryTransform)
    if (sizes == old_sizes).all():
        return member
    one_hot = list(zip(old.one_hot.columns, old.one_hot.codes, strict=True)) if old.one_hot else []
    end_of_one_hot = start + len(one_hot)
    added = []
    for column in np.setdiff1d(np.arange(len(sizes)), old.large.columns if old.large else []):
        is_seen = np.bincount(codes[:, column], minlength=sizes[column]) > 0
        added += [(column, code if is_seen[code] else NO_CODE) for code in range(old_sizes[column], sizes[column])]
    new = CategoryTransform(
        OneHot(*np.array(one_hot + added, np.int32).T.copy()) if one_hot or added else None,
        old.large and _with_larger_tables(old.large, data, codes, old_sizes, sizes),
    )
    return _with_new_features(member, place, new, end_of_one_hot, len(added))


def _with_larger_tables(
    old: LargeCategories, data: MemberData, codes: np.ndarray, old_sizes: np.ndarray, sizes: np.ndarray
) -> LargeCategories:
    """A new level gets the target means of the new rows, and an embedding of 0. The old levels keep theirs."""
    old_sizes, sizes = old_sizes[old.columns], sizes[old.columns]
    offsets, length = np.cumsum(sizes) - sizes, int(sizes.sum())
    old_places = np.concatenate([offset + np.arange(size) for offset, size in zip(old.offsets, old_sizes, strict=True)])
    new_places = np.concatenate([offset + np.arange(size) for offset, size in zip(offsets, old_sizes, strict=True)])

    rows = data.rows
    fresh = TargetEncoding.fit(
        codes[:, old.columns], sizes, length, inner_folds(rows), data.standardized_targets, rows.read_weights()
    )
    statistics = fresh.statistics.copy()
    statistics[new_places] = old.target_encoding.statistics[old_places]
    cross_fitted = fresh.cross_fitted.reshape(length, INNER_FOLDS, -1).copy()
    cross_fitted[new_places] = old.target_encoding.cross_fitted.reshape(-1, *cross_fitted.shape[1:])[old_places]
    embeddings = None
    if old.embeddings is not None:
        embeddings = np.zeros((length, old.embeddings.shape[1]), np.float32)
        embeddings[new_places] = old.embeddings[old_places]
    encoding = TargetEncoding(statistics, cross_fitted.reshape(fresh.cross_fitted.shape))
    return LargeCategories(old.columns, offsets.astype(np.int32), encoding, embeddings)


def _with_new_features(
    member: Member, place: int, transform: NumberTransform | CategoryTransform, position: int, count: int
) -> Member:
    """The member with another transform, which gives `count` more features from that `position` on."""
    network = member.dense_network
    first, *others = network.layers
    kernel = np.insert(first.kernel, [position] * count, 0.0, axis=0)
    return replace(
        member,
        transforms=(*member.transforms[:place], transform, *member.transforms[place + 1 :]),
        network=replace(network, layers=(replace(first, kernel=kernel), *others)),
    )
