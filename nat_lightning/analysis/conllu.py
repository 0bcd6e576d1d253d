"""Reads CoNLL-U, one sentence at a time. A fault is reported with its line."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from nat_lightning.errors import UserError
from nat_lightning.text.lines import read_lines

_ID = re.compile(r"([0-9]{1,9})(?:([-.])([0-9]{1,9}))?")


@dataclass(frozen=True)
class Node:
    """A syntactic word, or an empty node."""

    line: int
    token: int | None  # which surface token holds it; an empty node has none
    head: int | None  # an index into `Tree.words`; the root has none
    relation: str
    misc: dict[str, str]


@dataclass
class Tree:
    comments: dict[str, str] = field(default_factory=dict)
    tokens: list[str] = field(default_factory=list)  # as written: "im", not "in dem"
    text: str = ""
    words: list[Node] = field(default_factory=list)
    nodes: list[Node] = field(default_factory=list)  # the words and the empty nodes, in order
    covered: int = 0  # the id of the last word in the latest token

    def ancestors(self, word: int) -> Iterator[int]:
        while (head := self.words[word].head) is not None:
            yield (word := head)

    def phrase(self, word: int) -> list[int]:
        """The word and all that depend on it."""
        return [each for each in range(len(self.words)) if word in (each, *self.ancestors(each))]

    def token_of(self, word: int) -> int:
        token = self.words[word].token
        assert token is not None
        return token


def read_trees(path: Path) -> Iterator[Tree]:
    tree, number = Tree(), 0
    for number, line in enumerate(read_lines(path), 1):
        if line.startswith("#"):
            key, _, value = line[1:].partition("=")
            tree.comments[key.strip()] = value.strip()
        elif line.strip():
            try:
                _add(tree, line.split("\t"), number)
            except ValueError as fault:
                raise UserError(f"{path}, line {number}: {fault}.") from None
        elif tree.words:
            yield _checked(tree, path, number)
            tree = Tree()
    if tree.words:
        yield _checked(tree, path, number)


def _add(tree: Tree, columns: list[str], line: int) -> None:
    if len(columns) != 10:
        raise ValueError(f"CoNLL-U has 10 tab-separated columns, and this has {len(columns)}")
    name, form, *_, head, relation, _, notes = (column.strip() for column in columns)
    if not (parts := _ID.fullmatch(name)):
        raise ValueError(f"the id {name!r} is not like 3, 3-4 or 3.1")
    misc = {key: value for key, _, value in (n.partition("=") for n in notes.split("|"))}
    first, kind = int(parts[1]), parts[2]
    if kind == ".":
        return tree.nodes.append(Node(line, None, None, relation, misc))
    if first != len(tree.words) + 1:
        hint = ". A blank line must end each sentence" if first == 1 else ""
        raise ValueError(f"expected word {len(tree.words) + 1}, not {name}{hint}")
    if kind == "-" and not tree.covered < first < int(parts[3]):
        raise ValueError(f"the range {name} runs backwards or overlaps another")
    if first > tree.covered:
        if not form:
            raise ValueError("the word is blank")
        tree.tokens.append(form)
        tree.text += form if misc.get("SpaceAfter") == "No" else f"{form} "
        tree.covered = int(parts[3] or first)
    if kind is None:
        is_unparsed = head == relation == "_"
        if not is_unparsed and not (head.isascii() and head.isdecimal()):
            raise ValueError(f"the head {head!r} is not a word's id")
        parent = None if is_unparsed or int(head) == 0 else int(head) - 1
        tree.words.append(Node(line, len(tree.tokens) - 1, parent, relation, misc))
        tree.nodes.append(tree.words[-1])


def _checked(tree: Tree, path: Path, end: int) -> Tree:
    if tree.covered > len(tree.words):
        raise UserError(f"{path}, line {end}: the sentence ends inside a multiword token.")
    rooted: set[int | None] = {None}
    for word in tree.words:
        if word.head is not None and word.head >= len(tree.words):
            raise UserError(f"{path}, line {word.line}: there is no word {word.head + 1}.")
    for index, word in enumerate(tree.words):
        path_up = {index}
        for ancestor in tree.ancestors(index):
            if ancestor in rooted:
                break
            if ancestor in path_up:
                raise UserError(f"{path}, line {word.line}: its heads form a cycle.")
            path_up.add(ancestor)
        rooted |= path_up
    return tree
