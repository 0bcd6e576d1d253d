"""A prepared corpus on disk: memory-mapped training ids, the held-out text, and a report."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nat_lightning.base.errors import UserError, warn
from nat_lightning.data.held_out import HeldOutSet
from nat_lightning.data.splits import Corpus
from nat_lightning.data.tokenizing import Cleaner
from nat_lightning.store.files import read_versioned
from nat_lightning.text.normalization import comparison_key, remove_invisible
from nat_lightning.text.tokenizer import Tokenizer
from nat_lightning.text.vocabulary import UNK
from nat_lightning.text.words import SIDES, Side

DESCRIPTION = "prepared.json"
ID_TYPE, LENGTH_TYPE = np.dtype("<u4"), np.dtype("<u2")
_SAMPLE_PAIRS = 100_000


class Sentences:
    """One side of the training data. Every process that opens it shares the mapped ids."""

    def __init__(self, folder: Path, side: str) -> None:
        self._ids = np.asarray(np.memmap(folder / f"{side}.ids", ID_TYPE, "r"))
        self.lengths = np.fromfile(folder / f"{side}.lengths", LENGTH_TYPE).astype(np.int32)
        self._ends = self.lengths.cumsum(dtype=np.int64)

    def __getitem__(self, index: int) -> NDArray[Any]:
        return self._ids[self._ends[index] - self.lengths[index] : self._ends[index]]

    def joined(self, indices: NDArray[Any]) -> NDArray[Any]:
        """Return the ids of these sentences, end to end."""
        lengths = self.lengths[indices]
        offsets = np.repeat(self._ends[indices] - lengths.cumsum(), lengths)
        return np.asarray(self._ids[offsets + np.arange(len(offsets))])

    def counts(self, vocab_size: int) -> NDArray[Any]:
        """Count each id. It works in blocks, since counting widens the ids to 64 bits."""
        blocks = np.array_split(self._ids, 1 + len(self._ids) // (1 << 23))
        return np.asarray(sum(np.bincount(block, minlength=vocab_size) for block in blocks))

    def repeats(self) -> NDArray[Any]:
        """Count, for each sentence, the tokens that equal the one before them."""
        places = np.flatnonzero(self._ids[1:] == self._ids[:-1]) + 1
        owners = np.searchsorted(self._ends, places, side="right")
        is_inside = places > self._ends[owners] - self.lengths[owners]
        return np.bincount(owners[is_inside], minlength=len(self.lengths))


@dataclass(frozen=True)
class PreparedData:
    """A corpus that is ready for training, with the tokenizer that encoded it."""

    tokenizer: Tokenizer
    sources: Sentences
    targets: Sentences
    held_out: dict[str, HeldOutSet]
    fingerprint: str  # of the content, however the corpus's files were saved
    output_size: int  # every target id is below it
    report: dict[str, Any]

    @classmethod
    def load(cls, folder: Path, tokenizer: Tokenizer | None = None) -> PreparedData:
        """Open a folder that `prepare` wrote, if whole. `tokenizer` stands for the one in it."""
        description = read_versioned(folder / DESCRIPTION, "prepared-data")
        for name, size in description["bytes"].items():
            if not (folder / name).is_file() or (folder / name).stat().st_size != size:
                raise UserError(f"{folder / name} is damaged. Delete {folder} to prepare it again.")
        return cls(
            tokenizer or Tokenizer.load(folder),
            Sentences(folder, "source"),
            Sentences(folder, "target"),
            {split: HeldOutSet.load(folder / f"{split}.json") for split in ("valid", "test")},
            description["fingerprint"],
            description["output_size"],
            description["report"],
        )


def summarise(
    folder: Path,
    corpus: Corpus,
    tokenizer: Tokenizer,
    clean: Cleaner,
    held_out: dict[str, HeldOutSet],
    unknown: int,
) -> dict[str, Any]:
    """Report on the data that was just written to `folder`, with `unknown` unknown tokens."""
    sources, targets = (Sentences(folder, side) for side in SIDES)
    tokens = int(sources.lengths.sum(dtype=np.int64) + targets.lengths.sum(dtype=np.int64))
    first = map(partial(_as_shown, tokenizer, corpus.train.form), (sources[0], targets[0]), SIDES)
    wanted = {comparison_key(source) for each in held_out.values() for source in each.sources}
    seen = Counter(key for source, _ in corpus.train if (key := comparison_key(source)) in wanted)
    seen -= Counter(comparison_key(source) for source, _ in clean.held_out)
    report: dict[str, Any] = {
        "vocabulary": len(tokenizer),
        "train": {
            "text": corpus.train.form,
            "pairs": len(sources.lengths),
            "first_pair": dict(zip(clean.settings.languages, first, strict=True)),
            "dropped": dict(clean.dropped),
            "source_tokens": _spread(sources.lengths),
            "target_tokens": _spread(targets.lengths),
            "unknown_rate": unknown / tokens,
        },
    }
    if unknown:
        report["train"]["unknown_letters"] = _unknown_letters(corpus, tokenizer)
    for name, each in held_out.items():
        encoded = tokenizer.encode(each.sources, "source", each.form)
        report[name] = {
            "text": each.form,
            "pairs": len(each),
            "source_tokens": _spread(np.array([len(ids) for ids in encoded])),
            "unknown_rate": sum(ids.count(UNK) for ids in encoded) / max(1, sum(map(len, encoded))),
            "sources_in_training": sum(
                key in seen for source in each.sources if (key := comparison_key(source))
            ),
        }
        if name in corpus.splits and (skipped := corpus.splits[name].skipped):
            report[name]["dropped"] = dict(skipped)
    return report


def _as_shown(tokenizer: Tokenizer, form: str, ids: NDArray[Any], side: Side) -> str:
    """Return the start of a sentence that is trained on, in the corpus's form."""
    text = tokenizer.decode(ids.tolist(), "segmented" if form == "segmented" else "tokenized")
    text = tokenizer.rules.detokenize(text, side) if form == "raw" else text
    return " ".join(remove_invisible(text[:200]).split())


def _unknown_letters(corpus: Corpus, tokenizer: Tokenizer) -> str:
    """Find the commonest characters that no piece has, in a sample of the training pairs."""
    sample = list(corpus.train.thinned(_SAMPLE_PAIRS))
    counts: Counter[str] = Counter()
    for side, lines in zip(SIDES, zip(*sample, strict=True), strict=True):
        words = tokenizer.rules.tokenize(lines, side) if corpus.train.form == "raw" else lines
        counts.update("".join(remove_invisible("".join(words)).split()))
    known = set("".join(tokenizer.pieces[UNK + 1 :]))
    return "".join(letter for letter, _ in counts.most_common() if letter not in known)[:30]


def warn_of_unknown_tokens(report: dict[str, Any]) -> None:
    """Warn if a tokenizer that was made for another corpus cannot write this one."""
    if rate := report["train"]["unknown_rate"]:
        letters = " ".join(report["train"].get("unknown_letters", ""))
        warn(
            f"{100 * rate:.2g}% of the training tokens are unknown to the model's tokenizer"
            + f", which lacks {letters}" * bool(letters)
            + ". The model will write an unknown mark for them. A model that is trained anew "
            "with data.robust=true can write any character."
        )


def _spread(lengths: Any) -> dict[str, float]:
    return {
        "mean": round(float(lengths.mean()), 2),
        "p95": float(np.percentile(lengths, 95)),
        "max": int(lengths.max()),
    }


def describe(report: dict[str, Any]) -> str:
    """Write the report as lines for a terminal."""
    lines = [f"Data: {report['train']['text']} text, {report['vocabulary']:,} pieces"]
    for name in ("train", "valid", "test"):
        split = report[name]
        facts = [f"{split['pairs']:,} pairs"]
        if dropped := split.get("dropped"):
            facts.append("dropped " + " and ".join(f"{n:,} {why}" for why, n in dropped.items()))
        tokens = split["source_tokens"]
        facts.append(f"{tokens['mean']:.1f} source tokens (at most {tokens['max']})")
        facts.append(f"{split['unknown_rate']:.2%} unknown")
        if "sources_in_training" in split:
            facts.append(f"{split['sources_in_training']:,} sources also in train")
        lines.append(f"  {name}: {', '.join(facts)}")
    if origin := report.get("distilled"):
        lines.append("  targets: the {lines:,} lines of {file}".format(**origin))
    if first_pair := report["train"].get("first_pair"):
        lines.append("  first training pair:")
        lines += [f"    {language}: {text}" for language, text in first_pair.items()]
    return "\n".join(lines)
