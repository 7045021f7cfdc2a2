import pytest
import torch
from torch.testing import assert_close

from lit_rl.networks.residual_tower import ResidualTower


@pytest.mark.parametrize("in_16_bits", [False, True])
def test_it_starts_without_an_opinion_and_learns_where_a_stone_lies(in_16_bits, monkeypatch):
    monkeypatch.setattr("lit_rl.networks.residual_tower._has_fast_bfloat16", lambda: in_16_bits)
    network, features, cells = ResidualTower((2, 2, 3), 12, 8, 1), torch.eye(12), torch.arange(12)
    assert_close(network(features), (torch.zeros(12, 12), torch.zeros(12)))
    optimiser, signs = torch.optim.Adam(network.parameters(), 0.01), (cells < 6) * 2.0 - 1
    for _ in range(40):
        logits, values = network(features)
        optimiser.zero_grad()
        (
            torch.nn.functional.cross_entropy(logits, cells) + (values - signs).square().mean()
        ).backward()
        optimiser.step()
    assert torch.equal(logits.argmax(1), cells) and torch.equal(values.sign(), signs)


@pytest.mark.parametrize("layer", ["squeeze", "value_hidden"])
def test_gradients_pass_a_head_whose_units_are_all_off(layer):
    network = ResidualTower((2, 2, 3), 12, 8, 1)
    torch.nn.init.ones_(network.value.weight)
    torch.nn.init.constant_(network.get_parameter(f"{layer}.bias"), -100)
    network(torch.eye(12))[1].sum().backward()
    assert network.stem.weight.grad.any()
