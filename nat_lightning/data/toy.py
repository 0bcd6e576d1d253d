"""A seeded German-to-English grammar.

German puts the verb second or last, inflects articles and adjectives, and negates with one
word. English needs reordering, agreement and do-support. Most sentences have several right
translations, which independent predictions mix up and further passes repair.
"""

import random
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from itertools import product

SIZES = {"test": 200, "valid": 200, "train": 12_000}

# Singular, plural, gender; English singular and plural.
_PEOPLE = [
    ("Mann", "Männer", "m", "man", "men"),
    ("Frau", "Frauen", "f", "woman", "women"),
    ("Kind", "Kinder", "n", "child", "children"),
    ("Hund", "Hunde", "m", "dog", "dogs"),
    ("Katze", "Katzen", "f", "cat", "cats"),
    ("Lehrer", "Lehrer", "m", "teacher", "teachers"),
    ("Mädchen", "Mädchen", "n", "girl", "girls"),
    ("Ärztin", "Ärztinnen", "f", "doctor", "doctors"),
]
_THINGS = [
    ("Buch", "Bücher", "n", "book", "books"),
    ("Apfel", "Äpfel", "m", "apple", "apples"),
    ("Ball", "Bälle", "m", "ball", "balls"),
    ("Blume", "Blumen", "f", "flower", "flowers"),
    ("Haustür", "Haustüren", "f", "front door", "front doors"),
    ("Schulbus", "Schulbusse", "m", "school bus", "school buses"),
]
_ADJECTIVES = {"alt": "old", "klein": "small", "groß": "big", "schön": "beautiful", "nett": "nice"}
# Singular, plural, participle; English base, third person, participle.
_VERBS = [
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
_NOMINATIVE, _ACCUSATIVE, _DATIVE = range(3)


@dataclass(frozen=True)
class Sentence:
    german: str
    english: tuple[str, ...]  # every right translation


@dataclass(frozen=True)
class _Phrase:
    german: str
    english: str
    is_plural: bool


def _noun_phrase(
    rng: random.Random, nouns: list[tuple[str, str, str, str, str]], case: int
) -> _Phrase:
    singular, plural, gender, one, many = rng.choice(nouns)
    is_plural = rng.random() < 0.3
    is_definite = is_plural or rng.random() < 0.6
    gender = "p" if is_plural else gender
    noun, english = (plural, many) if is_plural else (singular, one)
    if is_plural and case == _DATIVE and not noun.endswith("n"):
        noun += "n"
    if rng.random() < 0.3:
        stem = rng.choice(list(_ADJECTIVES))
        ending = (_WEAK_ENDINGS if is_definite else _MIXED_ENDINGS)[gender].split()[case]
        noun, english = f"{stem}{ending} {noun}", f"{_ADJECTIVES[stem]} {english}"
    article = (_DEFINITE if is_definite else _INDEFINITE)[gender].split()[case]
    english_article = "the" if is_definite else "an" if english[0] in "aeiou" else "a"
    return _Phrase(f"{article} {noun}", f"{english_article} {english}", is_plural)


def _clause(rng: random.Random, is_main: bool) -> Sentence:
    subject = _noun_phrase(rng, _PEOPLE, _NOMINATIVE)
    is_giving = is_main and rng.random() < 0.35
    singular, plural, participle, base, third, done = rng.choice(
        _GIVING_VERBS if is_giving else _VERBS
    )
    thing = _noun_phrase(rng, _THINGS if is_giving else _THINGS + _PEOPLE, _ACCUSATIVE)
    middle, objects = [thing.german], [thing.english]
    if is_giving:
        receiver = _noun_phrase(rng, _PEOPLE, _DATIVE)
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
    german, *english = (f"{text[0].upper()}{text[1:]}." for text in (german, *english))
    return Sentence(german, tuple(english))


@cache
def toy_sentences() -> dict[str, list[Sentence]]:
    """The three splits, which share no sentence."""
    rng = random.Random(0)
    unique: dict[str, Sentence] = {}
    while len(unique) < sum(SIZES.values()):
        sentence = _sentence(rng)
        unique[sentence.german] = sentence
    sentences = iter(unique.values())
    return {split: [next(sentences) for _ in range(size)] for split, size in SIZES.items()}


def toy_pairs(split: str) -> Iterator[tuple[str, str]]:
    rng = random.Random(split)
    return ((each.german, rng.choice(each.english)) for each in toy_sentences()[split])
