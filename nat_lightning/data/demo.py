"""The grammar of `experiment=demo`, whose sentences have translations that cannot be mixed.

German gives the time, the company and the place in a fixed order. English takes them in any, and
can put one first. All the translations of a sentence have the same words, so their length does not
tell them apart, and positions that each choose their likeliest word write none of them.
"""

import random
from itertools import permutations

from nat_lightning.data import toy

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
_PLACES = {
    "zu Hause": "at home",
    "in der Stadt": "in town",
    "hinter unserem Haus": "behind our house",
    "unter ein paar hohen Bäumen": "under some tall trees",
    "draußen": "outside",
}


def _sentence(rng: random.Random) -> toy.Sentence:
    subject = toy.noun_phrase(rng, toy.PEOPLE, toy.NOMINATIVE)
    singular, plural, _, base, third, _ = rng.choice(toy.VERBS)
    verb, english_verb = (plural, base) if subject.is_plural else (singular, third)
    thing = toy.noun_phrase(rng, toy.THINGS, toy.ACCUSATIVE)
    phrases = dict(rng.choice(list(each.items())) for each in (_TIMES, _COMPANY, _PLACES))

    clause = f"{subject.english} {english_verb} {thing.english}"
    english = []
    for first, *rest in permutations(phrases.values()):
        english += [" ".join([clause, first, *rest]), " ".join([first, clause, *rest])]
    return toy.Sentence.written(" ".join([subject.german, verb, *phrases, thing.german]), english)


GRAMMAR = toy.Grammar(_sentence, {"test": 500, "valid": 200, "train": 12_000})
