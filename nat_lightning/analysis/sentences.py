"""Reads the sentences that heads are probed on: a CoNLL-U treebank, or examples of the user's own.

The `conllu` package parses one line at a time, so that a fault can be given its line number. This
module joins the lines into trees, and checks what that package does not: ids, heads and cycles.
"""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from conllu import Token
from conllu.exceptions import ParseException
from conllu.parser import DEFAULT_FIELD_PARSERS, DEFAULT_FIELDS, parse_comment_line, parse_line
from conllu.serializer import serialize_field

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


# Only the columns that the probes use are parsed.
_FIELD_PARSERS = {name: DEFAULT_FIELD_PARSERS[name] for name in ("id", "head", "misc")}


@dataclass(frozen=True)
class Node:
    """A syntactic word, or an empty node."""

    line: int
    token: int | None  # an index into `Tree.tokens`; an empty node has none
    head: int | None  # an index into `Tree.words`; the root has none
    relation: str
    misc: dict[str, str | None]


@dataclass
class Tree:
    """One sentence: its surface tokens, and the syntactic words that they consist of."""

    comments: dict[str, str] = field(default_factory=dict)
    tokens: list[str] = field(default_factory=list)  # as written: "im", not "in dem"
    text: str = ""
    words: list[Node] = field(default_factory=list)
    nodes: list[Node] = field(default_factory=list)  # the words and the empty nodes, in order
    covered: int = 0  # the id of the last word in the latest token

    def ancestors(self, word: int) -> Iterator[int]:
        """Yields the word's head, that word's head, and so on up to the root."""
        while (head := self.words[word].head) is not None:
            yield (word := head)

    def phrase(self, word: int) -> list[int]:
        """Returns the word and all the words that depend on it, directly or not."""
        return [each for each in range(len(self.words)) if word in (each, *self.ancestors(each))]

    def token_of(self, word: int) -> int:
        """Returns the index of the surface token that contains the word."""
        token = self.words[word].token
        assert token is not None
        return token


def read_trees(path: Path) -> Iterator[Tree]:
    """Yields the file's sentences. A fault raises `UserError` with its line."""
    tree, number = Tree(), 0
    for number, line in enumerate(read_lines(path), 1):
        if line.startswith("#"):
            tree.comments |= {key: value or "" for key, value in parse_comment_line(line)}
        elif line.strip():
            try:
                _add(tree, _parse_token(line), number)
            except (ParseException, ValueError) as fault:
                raise UserError(f"{path}, line {number}: {str(fault).rstrip('.')}.") from None
        elif tree.words:
            yield _checked(tree, path, number)
            tree = Tree()
    if tree.words:
        yield _checked(tree, path, number)


def _parse_token(line: str) -> Token:
    columns = [column.strip() for column in line.split("\t")]
    if len(columns) != len(DEFAULT_FIELDS):  # conllu would accept a line that is cut short
        raise ValueError(f"CoNLL-U has 10 tab-separated columns, and this has {len(columns)}")
    return parse_line("\t".join(columns), DEFAULT_FIELDS, _FIELD_PARSERS)


def _add(tree: Tree, token: Token, line: int) -> None:
    """Adds a word (id 3), a multiword token (3-4) or an empty node (3.1) to the tree."""
    is_word = not isinstance(token["id"], tuple)
    first, separator, last = (token["id"], "", token["id"]) if is_word else token["id"]
    form, head, relation, misc = token["form"], token["head"], token["deprel"], token["misc"] or {}
    if separator == ".":
        return tree.nodes.append(Node(line, None, None, relation, misc))
    if first != len(tree.words) + 1:
        hint = ". A blank line must end each sentence" if first == 1 else ""
        raise ValueError(f"expected word {len(tree.words) + 1}, not {serialize_field(first)}{hint}")
    if not is_word and not tree.covered < first < last:
        raise ValueError(f"the range {first}-{last} has one word or overlaps another")
    if first > tree.covered:
        if not form:
            raise ValueError("the word is blank")
        tree.tokens.append(form)
        tree.text += form if misc.get("SpaceAfter") == "No" else f"{form} "
        tree.covered = last
    if is_word:
        # An unparsed word has neither a head nor a relation.
        if (relation != "_") if head is None else (head < 0):
            raise ValueError(f"the head {serialize_field(head)!r} is not a word's id")
        parent = head - 1 if head else None
        tree.words.append(Node(line, len(tree.tokens) - 1, parent, relation, misc))
        tree.nodes.append(tree.words[-1])


def _checked(tree: Tree, path: Path, end: int) -> Tree:
    """Returns the tree, unless a multiword token is unfinished or the heads form no tree."""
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


_BRACKET = re.compile(r"(\()?([^()]+)(\))?")


class Mentions:
    """Tracks the entity mentions of one file from sentence to sentence."""

    def __init__(self, path: Path, skipped: Counter[str]) -> None:
        self._path, self._skipped, self._id_field = path, skipped, 0
        self._earlier: set[str] = set()
        # The line and word where each entity's open mentions start.
        self._open: dict[str, list[tuple[int, int]]] = defaultdict(list)

    def examples(self, tree: Tree) -> Iterator[Example]:
        """Yields an example from each mention's head word to its entity's earlier mentions."""
        mentions = list(self._mentions(tree))
        for entity, words in mentions:
            alike = (span for other, span in mentions if other == entity)
            if targets := [word for span in alike if span.stop <= words.start for word in span]:
                head = next(word for word in words if tree.words[word].head not in words)
                yield _example(tree, "coreference", head, targets)
            elif entity in self._earlier:
                self._skipped["mentions whose antecedent is in another sentence"] += 1
        self._earlier |= {entity for entity, _ in mentions}

    def end_document(self) -> None:
        """Forgets the document's entities, and refuses a mention that is still open."""
        for entity, starts in self._open.items():
            if starts:
                raise UserError(
                    f"{self._path}, line {starts[0][0]}: entity {entity} opens but never closes."
                )
        self._earlier, self._open = set(), defaultdict(list)

    def _mentions(self, tree: Tree) -> Iterator[tuple[str, range]]:
        """Yields the entity and the words of each mention that lies within the sentence."""
        if any(key.startswith("newdoc") for key in tree.comments):
            self.end_document()
        for index, name in enumerate(tree.comments.get("global.Entity", "").split("-")):
            if name in ("GRP", "eid"):
                self._id_field = index
        passed = 0
        for node in tree.nodes:
            start, passed = passed, passed + (node.token is not None)
            for opens, label, closes in _BRACKET.findall(node.misc.get("Entity") or ""):
                fields = label.split("-")
                entity = fields[self._id_field if len(fields) > self._id_field else 0]
                if opens:
                    self._open[entity].append((node.line, start))
                if not closes:
                    continue
                if not self._open[entity]:
                    raise UserError(
                        f"{self._path}, line {node.line}: entity {entity} closes but never opened."
                    )
                line, first = self._open[entity].pop()
                if line < tree.nodes[0].line:
                    self._skipped["mentions that cross a sentence's end"] += 1
                elif first == passed:
                    self._skipped["mentions of an empty node"] += 1
                elif "[" in entity:
                    self._skipped["parts of discontinuous mentions"] += 1
                else:
                    yield entity, range(first, passed)
        self._open = defaultdict(list, {name: each for name, each in self._open.items() if each})


MAX_WORDS = 510  # longer sentences exceed every model's limit


def treebank_language(path: Path) -> str | None:
    """Reads the language from a Universal Dependencies file name, as in de_pud-ud-test.conllu."""
    named = re.match(r"([a-z]{2,3})_[a-z0-9]+-(ud|corefud)-", path.name)
    return named[1] if named else None


def read_treebank(
    path: Path, relations: Sequence[str], skipped: Counter[str]
) -> Iterator[Sentence]:
    """Yields each sentence with its examples, and counts in `skipped` what cannot be used."""
    mentions = Mentions(path, skipped)
    for tree in read_trees(path):
        if empty := len(tree.nodes) - len(tree.words):
            skipped["empty nodes"] += empty
        examples = list(mentions.examples(tree))
        if len(tree.tokens) <= MAX_WORDS:
            examples = [*_dependencies(tree, relations), *_triples(tree), *examples]
        yield Sentence(tree.text.strip(), tree.tokens, examples)
    mentions.end_document()


def _dependents(tree: Tree, relation: str) -> dict[int, list[int]]:
    """Groups a relation's dependents by head. Subtypes count too: nsubj includes nsubj:pass."""
    found = defaultdict(list)
    for index, word in enumerate(tree.words):
        if word.head is not None and f"{word.relation}:".startswith(f"{relation}:"):
            found[word.head].append(index)
    return found


def _example(tree: Tree, relation: str, query: int, targets: list[int]) -> Example:
    return Example(relation, tree.token_of(query), frozenset(map(tree.token_of, targets)))


def _dependencies(tree: Tree, relations: Sequence[str]) -> Iterator[Example]:
    for relation in dict.fromkeys(name.removesuffix("_reversed") for name in relations):
        for head, dependents in _dependents(tree, relation).items():
            yield from (_example(tree, relation, each, [head]) for each in dependents)
            yield _example(tree, f"{relation}_reversed", head, dependents)


def _triples(tree: Tree) -> Iterator[Example]:
    """Yields examples from a transitive verb to its subject phrase, its object phrase, and both."""
    subjects, objects = _dependents(tree, "nsubj"), _dependents(tree, "obj")
    for verb in sorted(subjects.keys() & objects.keys()):
        subject, object_ = (tree.phrase(each[verb][0]) for each in (subjects, objects))
        yield _example(tree, "svo", verb, subject + object_)
        yield _example(tree, "svo_subject", verb, subject)
        yield _example(tree, "svo_object", verb, object_)
