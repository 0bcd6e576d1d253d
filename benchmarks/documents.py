"""Times the reading and writing of documents at two sizes, with a stand-in for the model.

    python benchmarks/documents.py [CHARACTERS]

Each kind of text is repeated to CHARACTERS (10,000) and to ten times as many. Linear time gives a
ratio near 10.
"""

import re
import sys
import time
import warnings

from nat_lightning.documents.spans import SpanFinder
from nat_lightning.documents.translation import FORMATS, Document, translate_documents

TEXTS = {
    "prose": "## Titel\n\nEin **roter** Ball und [ein Hund](https://a.de) um 10:30.\nJa, `x`.\n\n",
    "one paragraph": "Ein *Hund* sieht 3 Katzen\nund rennt. ",
    "no full stop": "und ein <b>Hund</b> 12 ",
    "table": "| Hund | `a` Katze |\n|-|-|\n",
    "page": "<li><a href='x'>Ein\n Hund</a> &amp; eine Katze</li>\n",
    "nested lists": "- > 1. Hund\n",
    "definitions": "[a]: b\n",
    "one word": "a",
    "spaces": " ",
    "open brackets": "[a ",
    "open links": "[a](",
    "open images": "![a",
    "open notes": "[^a",
    "open emphasis": "*a _b ",
    "open tags": "<a b='",
    "open elements": "<b>",
    "open comments": "a <!--",
    "open formulas": "$a \\( \\[ ",
    "open displays": "- $$a\n",
    "backticks": "a` ``b ",
    "backslashes": "\\$",
    "paths": "a/b.",
    "addresses": "a@b-:",
    "numbers": "1.2 ",
}
FINDER = SpanFinder(terms=[f"ein Hund {number}" for number in range(5000)])


def seconds(text: str, format: str) -> float:
    start = time.process_time()
    document = Document.parse(f"Ja {text} so", ("de", "en"), format, FINDER)
    # This model loses every span, so each step of protection runs.
    drafts = translate_documents([document], lambda xs: [re.sub(r"[\W\d]+", " ", x) for x in xs])
    assert drafts[0].text
    return time.process_time() - start


def main() -> None:
    size = int(sys.argv[1]) if sys.argv[1:] else 10_000
    warnings.simplefilter("ignore")
    seconds("", "markdown")  # imports the parser
    print(f"{'':14}", *(f"{format:>21}" for format in FORMATS))
    for name, unit in TEXTS.items():
        cells = []
        for format in FORMATS:
            small, large = (seconds(unit * (n * size // len(unit)), format) for n in (1, 10))
            cells.append(f"{small:6.2f} {large:6.2f} s x{large / small:4.0f}")
        print(f"{name:14}", *cells, flush=True)


if __name__ == "__main__":
    main()
