"""Two seeded German-to-English grammars.

German puts the verb second or last, inflects articles and adjectives, and negates with one
word. English needs reordering, agreement and do-support. Many sentences have several right
translations. Stored runs depend on its corpus, so it must never change.
"""

import random
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import islice, permutations, product

# Singular, plural, gender; English singular and plural.
PEOPLE = [
    ("Mann", "Männer", "m", "man", "men"),
    ("Frau", "Frauen", "f", "woman", "women"),
    ("Kind", "Kinder", "n", "child", "children"),
    ("Hund", "Hunde", "m", "dog", "dogs"),
    ("Katze", "Katzen", "f", "cat", "cats"),
    ("Lehrer", "Lehrer", "m", "teacher", "teachers"),
    ("Mädchen", "Mädchen", "n", "girl", "girls"),
    ("Ärztin", "Ärztinnen", "f", "doctor", "doctors"),
]
THINGS = [
    ("Buch", "Bücher", "n", "book", "books"),
    ("Apfel", "Äpfel", "m", "apple", "apples"),
    ("Ball", "Bälle", "m", "ball", "balls"),
    ("Blume", "Blumen", "f", "flower", "flowers"),
    ("Haustür", "Haustüren", "f", "front door", "front doors"),
    ("Schulbus", "Schulbusse", "m", "school bus", "school buses"),
]
_ADJECTIVES = {"alt": "old", "klein": "small", "groß": "big", "schön": "beautiful", "nett": "nice"}
# Singular, plural, participle; English base, third person, participle.
VERBS = [
    ("sieht", "sehen", "gesehen", "see", "sees", "seen"),
    ("findet", "finden", "gefunden", "find", "finds", "found"),
    ("malt", "malen", "gemalt", "paint", "paints", "painted"),
    ("sucht", "suchen", "gesucht", "look for", "looks for", "looked for"),
]
_GIVING_VERBS = [
    ("gibt", "geben", "gegeben", "give", "gives", "given"),
    ("zeigt", "zeigen", "gezeigt", "show", "shows", "shown"),
]
_PLACES = {"im Garten": "in the garden", "zu Hause": "at home", "am Montag": "on Monday"}
_CONJUNCTIONS = {"weil": "because", "wenn": "if", "obwohl": "even though"}

# By gender (p is plural): nominative, accusative, dative.
_DEFINITE = {"m": "der den dem", "f": "die die der", "n": "das das dem", "p": "die die den"}
_INDEFINITE = {"m": "ein einen einem", "f": "eine eine einer", "n": "ein ein einem"}
_WEAK_ENDINGS = {"m": "e en en", "f": "e e en", "n": "e e en", "p": "en en en"}
_MIXED_ENDINGS = {"m": "er en en", "f": "e e en", "n": "es es en"}
NOMINATIVE, ACCUSATIVE, DATIVE = range(3)


@dataclass(frozen=True)
class Sentence:
    german: str
    english: tuple[str, ...]  # every right translation

    @classmethod
    def written(cls, german: str, english: list[str]) -> "Sentence":
        """Give each text its capital and its full stop."""
        german, *english = (f"{text[0].upper()}{text[1:]}." for text in (german, *english))
        return cls(german, tuple(english))


@dataclass(frozen=True)
class Grammar:
    """A way to draw sentences, and how many each split has."""

    draw: Callable[[random.Random], Sentence]
    sizes: dict[str, int]

    @cached_property
    def sentences(self) -> dict[str, list[Sentence]]:
        """The splits, which share no sentence."""
        rng = random.Random(0)
        unique: dict[str, Sentence] = {}
        while len(unique) < sum(self.sizes.values()):
            sentence = self.draw(rng)
            unique[sentence.german] = sentence
        drawn = iter(unique.values())
        return {split: list(islice(drawn, size)) for split, size in self.sizes.items()}

    def pairs(self, split: str) -> Iterator[tuple[str, str]]:
        """Pair each German sentence of a split with one of its translations."""
        rng = random.Random(split)
        return ((each.german, rng.choice(each.english)) for each in self.sentences[split])


@dataclass(frozen=True)
class Phrase:
    german: str
    english: str
    is_plural: bool


def noun_phrase(
    rng: random.Random, nouns: list[tuple[str, str, str, str, str]], case: int
) -> Phrase:
    singular, plural, gender, one, many = rng.choice(nouns)
    is_plural = rng.random() < 0.3
    is_definite = is_plural or rng.random() < 0.6
    gender = "p" if is_plural else gender
    noun, english = (plural, many) if is_plural else (singular, one)
    if is_plural and case == DATIVE and not noun.endswith("n"):
        noun += "n"
    if rng.random() < 0.3:
        stem = rng.choice(list(_ADJECTIVES))
        ending = (_WEAK_ENDINGS if is_definite else _MIXED_ENDINGS)[gender].split()[case]
        noun, english = f"{stem}{ending} {noun}", f"{_ADJECTIVES[stem]} {english}"
    article = (_DEFINITE if is_definite else _INDEFINITE)[gender].split()[case]
    english_article = "the" if is_definite else "an" if english[0] in "aeiou" else "a"
    return Phrase(f"{article} {noun}", f"{english_article} {english}", is_plural)


def _clause(rng: random.Random, is_main: bool) -> Sentence:
    subject = noun_phrase(rng, PEOPLE, NOMINATIVE)
    is_giving = is_main and rng.random() < 0.35
    singular, plural, participle, base, third, done = rng.choice(
        _GIVING_VERBS if is_giving else VERBS
    )
    thing = noun_phrase(rng, THINGS if is_giving else THINGS + PEOPLE, ACCUSATIVE)
    middle, objects = [thing.german], [thing.english]
    if is_giving:
        receiver = noun_phrase(rng, PEOPLE, DATIVE)
        middle.insert(0, receiver.german)
        objects = [f"{receiver.english} {thing.english}", f"{thing.english} to {receiver.english}"]

    is_negated = rng.random() < 0.25
    middle += ["nicht"] * is_negated
    if rng.random() < 0.3:
        finite, auxiliary = ("haben", "have") if subject.is_plural else ("hat", "has")
        middle.append(participle)
        verb = f"{auxiliary} not {done}" if is_negated else f"{auxiliary} {done}"
    else:
        finite, auxiliary, verb = (
            (plural, "do", base) if subject.is_plural else (singular, "does", third)
        )
        verb = f"{auxiliary} not {base}" if is_negated else verb

    english = [f"{subject.english} {verb} {each}" for each in objects]
    if not is_main:
        return Sentence(" ".join([subject.german, *middle, finite]), tuple(english))
    if rng.random() < 0.6:
        return Sentence(" ".join([subject.german, finite, *middle]), tuple(english))
    place = rng.choice(list(_PLACES))
    placed = [f"{_PLACES[place]} {each}" for each in english]
    placed += [f"{each} {_PLACES[place]}" for each in english]
    return Sentence(" ".join([place, finite, subject.german, *middle]), tuple(placed))


def _sentence(rng: random.Random) -> Sentence:
    main = _clause(rng, is_main=True)
    german, english = main.german, list(main.english)
    if rng.random() < 0.35:
        conjunction, sub = rng.choice(list(_CONJUNCTIONS)), _clause(rng, is_main=False)
        german += f", {conjunction} {sub.german}"
        english = [
            f"{a} {_CONJUNCTIONS[conjunction]} {b}" for a, b in product(english, sub.english)
        ]
    return Sentence.written(german, english)


GRAMMAR = Grammar(_sentence, {"test": 200, "valid": 200, "train": 12_000})
toy_pairs = GRAMMAR.pairs


_TIMES = {
    "am Montag": "on Monday",
    "jeden zweiten Tag": "every other day",
    "nach der Schule": "after school",
    "kurz vor dem Frühstück": "just before breakfast",
    "heute": "today",
}
_COMPANY = {
    "mit Anna": "with Anna",
    "mit zwei guten Freunden": "with two good friends",
    "ohne jede Hilfe": "without any help",
    "ganz allein": "all alone",
}
_DEMO_PLACES = {
    "zu Hause": "at home",
    "in der Stadt": "in town",
    "hinter unserem Haus": "behind our house",
    "unter ein paar hohen Bäumen": "under some tall trees",
    "draußen": "outside",
}


def _demo_sentence(rng: random.Random) -> Sentence:
    """Draw a sentence of `experiment=demo`, whose translations cannot be mixed.

    German gives the time, the company and the place in a fixed order. English takes them in any,
    and can put one first. All the translations have the same words, so their length does not tell
    them apart, and positions that each choose their likeliest word write none of them.
    """
    subject = noun_phrase(rng, PEOPLE, NOMINATIVE)
    singular, plural, _, base, third, _ = rng.choice(VERBS)
    verb, english_verb = (plural, base) if subject.is_plural else (singular, third)
    thing = noun_phrase(rng, THINGS, ACCUSATIVE)
    phrases = dict(rng.choice(list(each.items())) for each in (_TIMES, _COMPANY, _DEMO_PLACES))

    clause = f"{subject.english} {english_verb} {thing.english}"
    english = []
    for first, *rest in permutations(phrases.values()):
        english += [" ".join([clause, first, *rest]), " ".join([first, clause, *rest])]
    return Sentence.written(" ".join([subject.german, verb, *phrases, thing.german]), english)


DEMO_GRAMMAR = Grammar(_demo_sentence, {"test": 500, "valid": 200, "train": 12_000})
