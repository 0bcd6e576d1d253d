"""The sentence that a model carries for the server's page."""

import random
import shutil

import pytest
from support.serving import RELEASED

from nat_lightning.data.held_out import HeldOutSet
from nat_lightning.inference.folder import choose_example
from nat_lightning.inference.model_paths import example_of_run

PLAIN = "Der Hund sieht die Katze im Garten."
OTHERS = ["Die Katze sieht Müller.", "Der Hund bellt im Garten."]


@pytest.mark.parametrize(
    "telling",
    [
        "Der Hund sieht die Katze im Garten Meier.",
        "Der Hund sieht die 17 Katze im Garten.",
        "Der Hund sieht die Katze im hund@garten.",
        "Der Hund sieht die Katze im hund.garten",
        "Der Hund sieht die <Katze> im Garten.",
    ],
)
def test_a_sentence_that_tells_something_is_never_chosen(telling):
    assert choose_example([telling, telling, *OTHERS, ""]) is None
    assert choose_example([telling, *OTHERS, PLAIN]) == PLAIN


def test_unspaced_scripts_are_counted_by_the_character():
    assert choose_example(["我看猫。", "我看狗。", "狗看我和猫。", "王看猫。"]) == "我看猫。"


def test_each_word_of_an_example_is_in_another_sentence():
    rng, chosen = random.Random(0), 0
    for _ in range(200):
        lines = {" ".join(rng.choices("abcdefghijkl", k=rng.randint(1, 9))) for _ in range(4)}
        if example := choose_example(sorted(lines)):
            chosen += 1
            assert {*example.split()} <= {*" ".join(lines - {example}).split()}
    assert 0 < chosen < 200


def test_an_old_model_takes_its_example_from_its_run_while_that_is_there(tmp_path):
    run = shutil.copytree(RELEASED / "run", tmp_path / "run")
    HeldOutSet([*OTHERS, PLAIN], ["a", "b", "c"]).save(run / "held_out/valid.json")
    assert example_of_run(run) == example_of_run(run / "model") == PLAIN
    assert example_of_run(shutil.copytree(run / "model", tmp_path / "copy")) is None
    (run / "held_out/valid.json").write_text("{")
    assert example_of_run(run) is None
