"""Cutting a line that is longer than the model takes."""

import random

import pytest

from nat_lightning.text.sentences import split_to_fit


@pytest.mark.parametrize("seed", range(20))
def test_pieces_fit_and_lose_nothing(seed):
    rng = random.Random(seed)
    line = "".join(rng.choices("abcdefgh  ,.。"[: rng.choice([8, 10, 13])], k=400))
    pieces = split_to_fit(line, lambda text: len(text) <= 25)
    assert all(0 < len(piece) <= 25 for piece in pieces)
    assert "".join(pieces).replace(" ", "") == line.replace(" ", "")
