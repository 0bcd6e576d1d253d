"""How often the report's test errs, on simulated seeds and sentences. `-s` prints the rates."""

import numpy as np
import pytest
from scipy.stats import ttest_ind, ttest_rel

from nat_lightning.report.significance import Estimate, Resampled

SENTENCES, TRIALS = 60, 2000
SAMPLES = np.random.default_rng(0).multinomial(SENTENCES, [1 / SENTENCES] * SENTENCES, 300)
SEEDS = [(2, 2), (3, 3), (5, 5), (2, 3), (2, 5), (1, 3)]
RATIOS = [0, 2, 100]  # the variance of a seed's own level, over that from its sentences


def trials(seeds, ratios, gain=0.0, count=TRIALS):
    """Yields two systems' seeds, whose scores are means over the sentences.

    A sentence's score adds its difficulty, the system's skill with it, the seed's luck with it,
    and the seed's level.
    """
    normal = np.random.default_rng([*seeds, *ratios]).standard_normal
    for _ in range(count):
        difficulty, sides = 3 * normal(SENTENCES), []
        for k, ratio, mean in zip(seeds, ratios, (gain, 0), strict=True):
            own = 0.3**0.5 * normal(SENTENCES) + 0.7**0.5 * normal((k, SENTENCES))
            scores = mean + difficulty + own + (ratio / SENTENCES) ** 0.5 * normal((k, 1))
            samples = scores @ SAMPLES.T / SENTENCES
            sides.append([*map(Resampled, scores.mean(1), samples, [SENTENCES] * k)])
        yield sides


def standard_error(seeds, ratio):
    return (sum(0.3 + (0.7 + ratio) / k for k in seeds) / SENTENCES) ** 0.5


def share_called_different(pairs):
    intervals = [Estimate(*pair).interval for pair in pairs]
    return np.mean([low > 0 or high < 0 for low, high in intervals])


@pytest.mark.parametrize("seeds", SEEDS)
def test_equal_systems_are_seldom_called_different(seeds):
    rates = [share_called_different(trials(seeds, (ratio, ratio))) for ratio in RATIOS]
    print(f"\nseeds {seeds}: called different", *(f"{rate:.1%}" for rate in rates))
    assert 0.01 < max(rates) <= 0.06


@pytest.mark.parametrize("seeds", SEEDS[:-1])
def test_so_are_equal_systems_of_which_the_one_with_fewer_seeds_is_less_steady(seeds):
    rates = [share_called_different(trials(seeds, (100, ratio))) for ratio in (10, 0)]
    print(f"\nseeds {seeds}, unequal variances: called different", *(f"{r:.1%}" for r in rates))
    assert max(rates) <= 0.07  # 6%, and two standard errors of the simulation


@pytest.mark.parametrize(("count", "errors"), [(2, 16), (3, 5), (5, 4)])
def test_a_real_difference_is_found(count, errors):
    seeds = count, count
    rates = [
        share_called_different(trials(seeds, (r, r), errors * standard_error(seeds, r), 400))
        for r in RATIOS
    ]
    print(f"\nseeds {seeds}: {errors} standard errors found", *(f"{rate:.0%}" for rate in rates))
    assert min(rates) > 0.8


def test_the_interval_leaves_out_zero_exactly_if_p_is_below_the_level():
    for seeds in (*SEEDS, (1, 1)):
        for number, pair in enumerate(trials(seeds, (1, 1), 0.8, 20)):
            found, alone = Estimate(*pair, 1 + number % 5), Estimate(*pair)
            low, high = found.interval
            assert (found.p < 0.05) == (low > 0 or high < 0)
            assert found.p == pytest.approx(min(1, found.comparisons * alone.p), abs=1e-9)
            assert Estimate(*pair[::-1]).p == pytest.approx(alone.p)


def test_it_is_a_known_test_where_only_seeds_or_only_sentences_vary():
    def resampled(values):
        return Resampled.of(np.array(values)[:, None] / len(values), sum)

    ours, theirs = [30.1, 31.5, 32.0], [29.0, 30.4, 29.3]
    found = Estimate(*([resampled([score] * 500) for score in side] for side in (ours, theirs)))
    assert found.p == pytest.approx(ttest_ind(ours, theirs, equal_var=False).pvalue)
    ours, theirs = np.random.default_rng(1).normal([[0.3], [0]], size=(2, 100))
    found = Estimate([resampled(ours)], [resampled(theirs)])
    assert found.p == pytest.approx(ttest_rel(ours, theirs).pvalue, rel=0.25)
    same = Estimate([resampled(ours)] * 2, [resampled(ours)] * 3)
    assert (same.p, *same.interval) == pytest.approx((1, 0, 0))
