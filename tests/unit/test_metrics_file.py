"""metrics.csv is appended to, and has one row a step after any kill."""

import random
from pathlib import Path

import pytest

from nat_lightning.store.run_folder import read_metrics
from nat_lightning.training.loggers import MetricsFile

PATH = Path("metrics.csv")


def test_a_point_is_appended_and_a_new_column_rewrites_the_file():
    logger = MetricsFile(PATH, 0)
    logger.log_metrics({"loss": 4.0}, 1)
    logger.log_metrics({"a,b": 1.0}, 1)
    with PATH.open() as opened:  # a file that is replaced would not grow for this reader
        logger.log_metrics({"loss": 3.25}, 2)
        logger.log_metrics({"a,b": 2.0, "loss": 3.0}, 2)
        logger.log_metrics({"loss": 2.0}, 3)
        assert opened.read() == 'step,loss,"a,b"\n1,4,1\n2,3,2\n3,2,\n'


@pytest.mark.parametrize("seed", range(5))
def test_a_kill_within_a_row_leaves_no_gap_and_no_duplicate(seed):
    draw, saved, expected = random.Random(seed), 0, {}
    for _ in range(6):
        logger = MetricsFile(PATH, saved)
        for step in range(saved + 1, saved + 12):
            expected[step] = {}
            for name in ("loss", *draw.sample(["bleu", "chrf", "ter"], draw.randrange(3))):
                expected[step][name] = draw.randrange(1000)
                logger.log_metrics({name: expected[step][name]}, step)
        assert read_metrics(PATH) == expected
        last = PATH.read_bytes().splitlines()[-1]
        PATH.write_bytes(PATH.read_bytes()[: -draw.randint(1, len(last))])
        saved += draw.randint(1, 10)
        expected = {step: row for step, row in expected.items() if step <= saved}
    assert [*Path().iterdir()] == [PATH]


def test_a_file_that_the_user_saves_in_its_place_is_kept():
    logger = MetricsFile(PATH, 0)
    logger.log_metrics({"loss": 4.0}, 1)
    PATH.write_text("my,notes\nare,here\n")
    logger.log_metrics({"loss": 3.0}, 2)
    assert read_metrics(PATH) == {1: {"loss": 4}, 2: {"loss": 3}}
    assert Path("metrics.csv.kept").read_text() == "my,notes\nare,here\n"
