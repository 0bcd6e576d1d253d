"""The toy grammar's test set, and the share of it that a model gets right."""

from nat_lightning.data.toy import GRAMMAR
from nat_lightning.store.run_folder import read_metrics

TEST = GRAMMAR.sentences["test"]
GERMAN = [sentence.german for sentence in TEST]


def share_right(translations):
    return sum(text in each.english for text, each in zip(translations, TEST, strict=True)) / len(
        TEST
    )


def share_alike(translations, others):
    return sum(a == b for a, b in zip(translations, others, strict=True)) / len(others)


def share_of_loss_left(run):
    """A run's last logged loss over its first."""
    rows = read_metrics(run / "metrics.csv").values()
    losses = [row["train/loss"] for row in rows if "train/loss" in row]
    return losses[-1] / losses[0]
