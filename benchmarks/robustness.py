"""How well does a model translate text in capitals, and keep random numbers?

    python benchmarks/robustness.py RUN [--split valid]

Numbers are put into fixed German or English sentences. A number is kept if the translation holds
that number once, and no other. Multi30k holds few numbers of three digits or more.
The model translates alone, without the protection of numbers that nat-translate adds.
"""

import argparse
import random
import re
from collections.abc import Callable
from pathlib import Path

from shared import engine_and_scorer

from nat_lightning.evaluation.scores import Bleu
from nat_lightning.text.casing import upper_case
from nat_lightning.text.languages import base_language

TEMPLATES = {
    "de": [
        "Ein Bus der Linie {} hält an.",
        "Ein Läufer mit der Nummer {} rennt über die Straße.",
        "{} Menschen stehen vor einem Gebäude.",
        "Eine Frau hält ein Schild mit der Zahl {}.",
        "Ein Mann steht vor dem Haus {} und wartet.",
        "Ein Foto aus dem Jahr {} hängt an der Wand.",
        "Zwei Kinder zählen {} Steine am Strand.",
        "Der Zug {} fährt in den Bahnhof ein.",
        "Ein Mädchen bezahlt {} Euro für ein rotes Fahrrad.",
        "Ein Auto mit der Nummer {} fährt durch den Schlamm.",
    ],
    "en": [
        "A bus on line {} stops.",
        "A runner with the number {} runs across the street.",
        "{} people stand in front of a building.",
        "A woman holds a sign with the number {}.",
        "A man stands in front of house {} and waits.",
        "A photo from the year {} hangs on the wall.",
        "Two children count {} stones on the beach.",
        "Train {} enters the station.",
        "A girl pays {} euros for a red bicycle.",
        "A car with the number {} drives through the mud.",
    ],
}
NUMBERS_OF_EACH_LENGTH = 200


def main(run: Path, split: str) -> None:
    engine, scorer = engine_and_scorer(run, split)
    held_out, (language, target) = scorer.held_out, engine.model.languages
    sources = held_out.sources

    def translate(lines: list[str]) -> list[str]:
        return [each.text for each in engine.translate(lines, engine.model.card.decoding)]

    def bleu(outputs: list[str], lowercase: bool = True) -> float:
        return Bleu(outputs, held_out.references, "sacrebleu", target, lowercase).score

    ordinary = translate(sources)
    print(f"BLEU on {split}: {bleu(ordinary, lowercase=False):.2f}")
    print(f"Case-insensitive BLEU, ordinary text: {bleu(ordinary):.2f}")
    variants = {
        "capitals": [upper_case(line, language) for line in sources],
        "Title Case": [" ".join(w[:1].upper() + w[1:] for w in line.split()) for line in sources],
    }
    for name, lines in variants.items():
        print(f"Case-insensitive BLEU, {name}: {bleu(translate(lines)):.2f}")

    if templates := TEMPLATES.get(base_language(language)):
        shares = [numbers_kept(translate, templates, digits) for digits in (3, 4, 5)]
        by_length = ", ".join(f"{share:.1%}" for share in shares)
        print(f"Numbers kept: {sum(shares) / 3:.1%} (of 3, 4 and 5 digits: {by_length})")


def numbers_kept(translate: Callable, templates: list[str], digits: int) -> float:
    """Return the share of random numbers that come through translation unchanged."""
    drawn = random.Random(digits).sample(
        range(10 ** (digits - 1), 10**digits), NUMBERS_OF_EACH_LENGTH
    )
    lines = [templates[index % len(templates)].format(n) for index, n in enumerate(drawn)]
    found = (re.findall(r"\d+", line) for line in translate(lines))
    return sum(each == [str(n)] for each, n in zip(found, drawn, strict=True)) / len(drawn)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("run", type=Path)
    parser.add_argument("--split", default="test", choices=("valid", "test"))
    main(**vars(parser.parse_args()))
