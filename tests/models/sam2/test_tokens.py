"""Choosing tokens is written around what TensorRT lacks. Here it is held to the plain way to do it."""

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from gis_engine.models.sam2.tokens import AllTokens, TokenSelector, dilate, occupied_tokens, used_first

SIDES, SHARES = st.integers(1, 19), st.sampled_from([0, 0.05, 0.5, 1])


def flags(share, *shape):
    return torch.rand(shape, generator=torch.Generator().manual_seed(0)) < share


@given(SIDES, SHARES)
def test_used_first_is_a_stable_sort(length, share):
    used = flags(share, 3, length)
    assert used_first(used).tolist() == [sorted(range(length), key=lambda i: not row[i]) for row in used]


@given(SIDES, SIDES, SHARES)
def test_a_proxy_is_the_left_out_token_nearest_its_blocks_middle_and_weighs_as_much_as_they(height, width, share):
    chosen, selector = flags(share, 2, height, width), TokenSelector(height, width)
    places = [divmod(token, width) for token in range(height * width)]
    for flat, tokens, bias, row_of in zip(chosen.flatten(1).tolist(), *selector(chosen), strict=True):
        proxies = {}
        for token in sorted(range(len(flat)), key=lambda token: sum((n % 4 - 2) ** 2 for n in places[token])):
            if not flat[token]:
                proxies.setdefault(tuple(n // 4 for n in places[token]), token)
        owners = [token if flat[token] else proxies[y // 4, x // 4] for token, (y, x) in enumerate(places)]
        assert tokens[row_of].tolist() == owners
        assert sorted(tokens.tolist()) == list(range(len(flat)))
        torch.testing.assert_close(bias.exp(), row_of.bincount(minlength=len(bias)).float())


def test_the_dense_twin_does_what_selecting_every_token_does():
    general, dense = TokenSelector(5, 6)(flags(1, 2, 5, 6)), AllTokens.of(2, 30, torch.device("cpu"))
    table = torch.arange(2 * 30 * 3).view(2, 30, 3)
    torch.testing.assert_close(tuple(general), tuple(dense))
    assert torch.equal(general.look_up(table[0]), dense.look_up(table[0]))
    assert torch.equal(general.gather(table), dense.gather(table))
    assert torch.equal(general.spread(table), dense.spread(table))
    assert general.selected().all() and not general.key_bias(torch.float32).any()


@settings(max_examples=30)
@given(SIDES, SIDES, SHARES, st.integers(1, 4))
def test_the_exported_forms_of_the_mask_operations(height, width, share, size):
    mask = flags(share, 2, height * size, width * size)
    expected = dilate(mask, size), occupied_tokens(mask, size)
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr(torch.compiler, "is_exporting", lambda: True)
        assert torch.equal(dilate(mask, size), expected[0]) and torch.equal(occupied_tokens(mask, size), expected[1])
