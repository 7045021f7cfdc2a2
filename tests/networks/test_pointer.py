from itertools import permutations

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

from lit_rl.networks.pointer import PointerNetwork


def network(end_token=False, glimpses=1, clip=5.0):
    pointer = PointerNetwork(3, 8, glimpses, clip, end_token)
    for parameter in pointer.parameters():
        torch.nn.init.normal_(parameter, std=0.5)  # far from uniform, so that mistakes show
    return pointer.requires_grad_(False)


def every_sequence(pointer, items, limit):
    """Return all that can be picked from one set, and the probability of each."""
    lengths = range(limit + 1) if pointer.end_token else [limit]
    sequences = [s for n in lengths for s in permutations(range(len(items)), n)]
    count = len(sequences)
    log_prob, _ = pointer.score(
        items.expand(count, -1, -1),
        torch.full([count], len(items)),
        torch.full([count], limit),
        torch.tensor([[*s, *[0] * (limit - len(s))] for s in sequences]),
        torch.tensor([len(s) for s in sequences]),
    )
    return sequences, log_prob.exp()


def decoded(pointer, items, limit, decoding, copies=1, beams=1):
    counts, limits = torch.full([copies], len(items)), torch.full([copies], limit)
    order, lengths = pointer.decode(items.expand(copies, -1, -1), counts, limits, decoding, beams)
    return [tuple(row[:n]) for row, n in zip(order.tolist(), lengths.tolist(), strict=True)]


@pytest.mark.parametrize("glimpses", [0, 2])
@pytest.mark.parametrize("end_token", [False, True])
def test_samples_follow_the_scored_probabilities_which_sum_to_one(end_token, glimpses):
    pointer, items = network(end_token, glimpses, clip=2.0), torch.randn(4, 3)
    sequences, probabilities = every_sequence(pointer, items, limit=2)

    samples = decoded(pointer, items, 2, "sample", copies=20_000)

    assert probabilities.sum() == pytest.approx(1, abs=1e-5)
    shares = torch.tensor([samples.count(s) / len(samples) for s in sequences])
    assert_close(shares, probabilities, atol=0.012, rtol=0)


@given(st.integers(0, 1000), st.booleans())
def test_a_wide_beam_finds_the_likeliest_sequence_and_a_beam_of_one_is_greedy(seed, end_token):
    torch.manual_seed(seed)
    pointer, items = network(end_token), torch.randn(4, 3)
    sequences, probabilities = every_sequence(pointer, items, limit=3)

    [best] = decoded(pointer, items, 3, "beam", beams=64)

    assert probabilities[sequences.index(best)] == pytest.approx(
        float(probabilities.max()), rel=1e-4
    )
    assert decoded(pointer, items, 3, "beam") == decoded(pointer, items, 3, "greedy")


@given(
    st.lists(st.tuples(st.integers(1, 9), st.integers(1, 9)), min_size=1, max_size=5),
    st.booleans(),
    st.sampled_from(["greedy", "beam"]),
)
def test_padding_and_batch_mates_change_nothing(sizes, end_token, decoding):
    torch.manual_seed(1)
    pointer = network(end_token).double()
    counts, limits = torch.tensor([(n, min(n, k)) for n, k in sizes]).T
    items = torch.randn(len(sizes), int(counts.max()), 3).double()  # the padding is noise

    order, lengths = pointer.decode(items, counts, limits, decoding, beams=3)
    log_prob, _ = pointer.score(items, counts, limits, order, lengths)

    for row, (count, limit, length) in enumerate(zip(counts, limits, lengths, strict=True)):
        picks, alone = tuple(order[row, :length].tolist()), items[row, :count]
        assert [picks] == decoded(pointer, alone, int(limit), decoding, beams=3)
        assert len(set(picks)) == length and all(pick < count for pick in picks)
        assert length <= limit if end_token else length == limit
        single = alone[None], count[None], limit[None], order[None, row, :length], length[None]
        assert_close(pointer.score(*single)[0][0], log_prob[row])


def test_clipping_bounds_how_sure_a_pick_can_be():
    pointer = network(clip=0.5)
    _, probabilities = every_sequence(pointer, 100 * torch.randn(2, 3), limit=1)
    assert probabilities.max() <= torch.tensor(1.0).sigmoid() + 1e-6


def test_gradients_are_finite_when_a_set_is_used_up():
    pointer = network().requires_grad_()
    counts, order = torch.tensor([1, 3]), torch.tensor([[0, 0, 0], [2, 0, 1]])
    log_prob, entropy = pointer.score(torch.randn(2, 3, 3), counts, counts, order, counts)
    (log_prob + entropy).sum().backward()
    assert log_prob[0] == entropy[0] == 0
    assert all(parameter.grad.isfinite().all() for parameter in pointer.parameters())
