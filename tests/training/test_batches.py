import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from kerasmlp.training.batches import MemberBatches, OddBatch, PlainBatches, RowStore

STORE = RowStore(lambda rows: (rows.astype(np.float32), rows), 200)
shard_sizes = st.sampled_from([10**6, 2000])


@given(st.lists(st.integers(1, 200), min_size=1, max_size=3), st.integers(1, 40), st.integers(1, 3), shard_sizes)
def test_each_member_sees_each_of_its_rows_once_and_its_loss_is_their_weighted_mean(sizes, batch, replicas, shard):
    random = np.random.default_rng(0)
    member_rows, weights = [random.permutation(200)[:size] for size in sizes], random.uniform(0.5, 2, 200)
    batches = MemberBatches(STORE, member_rows, range(len(sizes)), weights, batch, True, replicas, shard)
    calls = list(batches.epoch(0, 0, max(1, batches.steps_per_shard)))
    rows = np.concatenate([call.data[1][call.indices] for call in calls])
    shares = np.concatenate([call.sample_weights for call in calls])
    assert rows.shape == (batches.steps_per_epoch, *batches.step_shape) and rows.shape[-1] % replicas == 0
    assert (shares > 0).sum(axis=-1).max() <= batch
    for member, own in enumerate(member_rows):
        assert sorted(rows[:, member][shares[:, member] > 0]) == sorted(own)
        mean = np.mean(rows[:, member] * shares[:, member])
        assert mean == pytest.approx(np.average(own, weights=weights[own]), rel=1e-5)


@given(st.integers(1, 250), st.integers(0, 3), st.integers(1, 9), shard_sizes)
def test_plain_batches_go_on_from_any_step_in_the_same_order(batch_size, first_step, steps_per_call, shard_bytes):
    def order(first_step):
        parts = PlainBatches(STORE, batch_size, 7, shard_bytes).epoch(2, first_step, steps_per_call)
        return [row for p in parts for row in (p.data[1] if isinstance(p, OddBatch) else p.data[1][p.indices]).ravel()]

    assert sorted(order(0)) == list(range(200)) != order(0)
    assert order(first_step) == order(0)[first_step * batch_size :]
