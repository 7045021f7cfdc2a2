import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

from lit_rl.networks.normaliser import Normaliser


@given(st.lists(st.integers(0, 20), min_size=1).filter(sum))
def test_updates_in_any_chunks_give_the_statistics_of_all_rows(sizes):
    rows = 5 + 3 * torch.randn(sum(sizes), 2, generator=torch.Generator().manual_seed(0))
    normaliser = Normaliser(2, least_deviation=0.1)
    for chunk in rows.split(sizes):
        normaliser.update(chunk)
    assert_close(normaliser.mean, rows.mean(0), atol=1e-4, rtol=1e-4)
    assert_close(normaliser.variance, rows.var(0, correction=0), atol=1e-4, rtol=1e-4)


def test_a_feature_that_never_varied_stays_bounded():
    normaliser = Normaliser(2, least_deviation=0.5)
    normaliser.update(torch.ones(4, 2))
    assert normaliser(torch.tensor([2.0, 1e9])).tolist() == [2.0, 5.0]
