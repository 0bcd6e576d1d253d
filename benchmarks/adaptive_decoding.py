"""Simulates stopping early on confident sentences, and compares it with fixed settings.

    python benchmarks/adaptive_decoding.py RUN

Each validation sentence is decoded in every way, and a rule picks among the outputs. Cost is
decoder layers run, which leaves out the rule's own softmaxes and so flatters it.
"""

import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
from shared import engine_and_scorer


def main(run: Path) -> None:
    """Print the BLEU and cost of each fixed setting, and then of each stopping rule."""
    engine, scorer = engine_and_scorer(run, "valid")
    engine, depth = scorer.reading(engine), engine.model.depth
    outputs, fixed = {}, {}
    for passes in (1, 2, 3, 4, 10):
        for layers in range(1, depth + 1):
            decoding = replace(engine.model.card.decoding, iterations=passes, layers=layers)
            found = outputs[passes, layers] = engine.translate(scorer.held_out.sources, decoding)
            bleu = fixed[passes, layers] = scorer.bleu([each.text for each in found]).score
            print(f"fixed T={passes} L={layers}: cost {passes * layers}, BLEU {bleu:.2f}")

    # The costlier setting continues from the cheaper one, so their costs do not add up.
    rules = [((1, layer), (1, depth)) for layer in range(1, depth)]
    rules += [((1, layer), (passes, layer)) for passes in (2, 4) for layer in range(1, depth + 1)]
    for cheap, costly in rules:
        scores = np.array([each.score or 0 for each in outputs[cheap]])
        for share in (0.25, 0.5, 0.75):
            stops = scores >= np.quantile(scores, 1 - share)
            chosen = [outputs[cheap if stop else costly][i].text for i, stop in enumerate(stops)]
            cost = np.where(stops, np.prod(cheap), np.prod(costly)).mean()
            bleu = scorer.bleu(chosen).score
            print(
                f"{share:.0%} stop at T={cheap[0]} L={cheap[1]}, else T={costly[0]} L={costly[1]}: "
                f"cost {cost:.2f}, BLEU {bleu:.2f}, {bleu - frontier(fixed, cost):+.2f}"
            )


def frontier(fixed: dict[tuple[int, int], float], cost: float) -> float:
    """Return the best BLEU that a random mix of two fixed settings reaches at that cost."""
    points = [(passes * layers, bleu) for (passes, layers), bleu in fixed.items()]
    return max(
        np.interp(cost, [low, high], [first, second])
        for low, first in points
        for high, second in points
        if low <= cost < high
    )


if __name__ == "__main__":
    main(Path(sys.argv[1]))
