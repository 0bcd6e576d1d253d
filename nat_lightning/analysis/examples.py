"""Defines the examples that heads are probed on, and reads a user's own from a file."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from nat_lightning.base.errors import UserError
from nat_lightning.text.lines import read_lines


@dataclass(frozen=True)
class Example:
    """One instance of a relation. A head is right if `query` attends most to one of `targets`."""

    relation: str
    query: int  # a word's index, from 0
    targets: frozenset[int]


@dataclass(frozen=True)
class Sentence:
    """A source sentence, split into words, with its examples."""

    text: str  # the model's input
    words: list[str]  # the same characters, apart from spaces
    examples: list[Example]
    form: str = "raw"


def read_examples(path: Path) -> Iterator[Sentence]:
    """Reads JSON lines with `words`, `relation`, `from` and `to`, and optionally the raw `text`."""
    for number, line in enumerate(read_lines(path), 1):
        try:
            if line.strip():
                yield _sentence(json.loads(line))
        except json.JSONDecodeError as fault:
            raise UserError(f"{path}, line {number}: not JSON ({fault.msg}).") from None
        except (ValueError, RecursionError) as fault:
            raise UserError(f"{path}, line {number}: {fault}.") from None


def _sentence(record: Any) -> Sentence:
    if not isinstance(record, dict) or not {"words", "relation", "from", "to"} <= record.keys():
        raise ValueError("expected an object with words, relation, from and to")
    words, relation = record["words"], record["relation"]
    if not isinstance(words, list) or not all(isinstance(w, str) and w.strip() for w in words):
        raise ValueError("words must be a list of strings, none of them blank")
    text = record.get("text", " ".join(words))
    if not isinstance(text, str) or "".join(text.split()) != "".join("".join(words).split()):
        raise ValueError("text must be the words, with any spacing")
    if not isinstance(relation, str) or not relation.strip():
        raise ValueError("relation must be a name")
    (text + relation).encode()  # a lone surrogate raises
    targets = record["to"] if isinstance(record["to"], list) else [record["to"]]
    for index in [record["from"], *(targets or [None])]:
        if type(index) is not int or not 0 <= index < len(words):
            raise ValueError(f"from and to count words from 0 to {len(words) - 1}, not {index!r}")
    if set(targets) == {record["from"]}:
        raise ValueError("from and to must be different words")
    return Sentence(text, words, [Example(relation, record["from"], frozenset(targets))])
