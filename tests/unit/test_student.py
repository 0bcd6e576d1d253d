"""What experiment=student adds: its filter, its subwords, its length and its drawn pieces."""

from pathlib import Path

import pytest
import torch
from helpers import STEP, batch, data_settings, network, small_splits, text_data, write
from torch.testing import assert_close

from nat_lightning.data.failures import teachers_failure
from nat_lightning.data.preparation import prepare
from nat_lightning.layers.cross_entropy import Candidates, log_normalisers
from nat_lightning.objectives.dag import DagObjective
from nat_lightning.objectives.losses import Step
from nat_lightning.training.schedule import Schedule
from nat_lightning.training.settings import TrainerSettings

SOURCE = "A man in a red shirt walks his dog."


@pytest.mark.parametrize(
    ("source", "output", "failure"),
    [
        (SOURCE, "Ein Mann in einem roten Hemd führt seinen Hund aus.", None),
        (SOURCE, " ", "empty"),
        (SOURCE, "a man in a red shirt  walks his dog.", "copied"),
        (SOURCE, "Ein Mann mit einem Hund mit einem Hund mit einem Hund", "looping"),
        (SOURCE, "Ein Mann mit Hundhundhundhund geht aus.", "looping"),
        (SOURCE, "一个男人牵着一条狗一条狗一条狗", "looping"),
        (SOURCE, "Ein Mann . . . . . . . .", "looping"),
        ("It costs a billion.", "Il coûte 1 000 000 000 euros.", None),
        (SOURCE, "Mann.", "far too short"),
        ("A dog.", "Ein Hund, der auf der Wiese hinter dem Haus nach einem Ball sucht.", "far too"),
        (SOURCE, "一个穿红衬衫的男人在遛狗。", None),
        ("New York Times", "New York Times", None),
        ("It is very very very old.", "Es ist sehr sehr sehr alt.", None),
        ("It costs a trillion.", "Es kostet 1.000.000.000.000 ..........", None),
        ("Unfortunately.", "Das ist leider so.", None),
    ],
)
def test_a_plain_failure_is_named_and_a_translation_is_not(source, output, failure):
    found = teachers_failure(source, output)
    assert found is None if failure is None else found.startswith(failure)


def test_failures_are_counted_and_subwords_come_from_the_teachers_text(corpus):
    sources, targets = map(list, zip(*small_splits()["train"], strict=True))
    outputs = [line.replace("The ", "Yonder ") for line in targets]
    outputs[1:4] = sources[1], "", "The the the the the dog."
    given = {"distilled": write(Path("teacher.en"), outputs)}
    every, kept = (
        prepare(data_settings(*text_data(corpus), **given, drop_failures=each))
        for each in (False, True)
    )
    assert every.report["train"]["dropped"] == {"blank": 1}
    assert [*kept.report["train"]["dropped"].values()] == [1, 1, 1]
    assert (len(every.targets.lengths), len(kept.targets.lengths)) == (149, 147)
    assert "▁Yonder" in kept.tokenizer.pieces


@pytest.mark.parametrize(("per_epoch", "updates"), [(3, 1000), (1000, 6000)])
def test_a_run_without_a_length_suits_its_corpus(per_epoch, updates):
    assert Schedule.of(TrainerSettings(max_steps=None), per_epoch).max_steps == updates
    assert Schedule.of(TrainerSettings(max_steps=9000), per_epoch).max_steps == 9000


def test_drawn_pieces_estimate_the_whole_normaliser_without_bias():
    torch.manual_seed(0)
    states, weight, is_own = torch.randn(5, 8), 0.3 * torch.randn(60, 8), torch.arange(60) % 7 < 4
    draws = [Candidates.of(is_own, int(is_own.sum()), 6) for _ in range(400)]
    found = [each.log_normalisers(states, weight) for each in draws]
    mean = torch.stack([normalisers.exp() for normalisers, _ in found]).mean(0)
    assert_close(mean, log_normalisers(states, weight)[0].exp(), rtol=0.03, atol=0)
    assert not any(is_own[each.drawn].any() for each in draws)
    own_content = is_own & (torch.arange(60) >= 4)
    assert torch.equal(found[0][1], (states @ weight.T).masked_fill(~own_content, -9).argmax(1))


def test_a_run_ends_on_the_whole_vocabulary():
    net, pairs = network("dag", vocab=200), batch()

    def loss(draws, step):
        return DagObjective(drawn_pieces=draws)(net, pairs, step)["token_loss"].total

    exact = loss(0, STEP)
    assert loss(50, STEP) != exact
    assert_close(loss(50, STEP), exact, rtol=0.1, atol=0)
    assert loss(50, Step(90, 100, 7)) == loss(1000, STEP) == exact
