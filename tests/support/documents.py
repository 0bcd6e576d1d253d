"""Stand-ins for models, and a reading of Markdown that shares no code with the package's."""

import random
import re

from markdown_it import MarkdownIt
from mdit_py_plugins.dollarmath import dollarmath_plugin
from mdit_py_plugins.footnote import footnote_plugin

from nat_lightning.documents.spans import SpanFinder
from nat_lightning.documents.translation import Document, translate_documents

COMMONMARK = MarkdownIt("commonmark")
EXTENDED = (
    MarkdownIt("commonmark")
    .enable(["table", "strikethrough"])
    .use(footnote_plugin, inline=False)
    .use(dollarmath_plugin, allow_space=False, allow_digits=False, allow_blank_lines=False)
)
MARKUP = [
    *(
        "#",
        "##",
        ">",
        "-",
        "+",
        "*",
        "1.",
        "2)",
        "---",
        "===",
        "```",
        "~~~",
        "|",
        "\\",
        "\\|",
        "\n",
    ),
    *("*a*", "**b**", "_c_", "`d`", "~~e~~", "$f$", "$$", "[g](h)", "![i](j)", "[foo]", "[^a]"),
    *("[k]: l", "<m>", "</p>", "<div>", "<!--", "-->", "<http://n.o>", "&amp;", "&#42;", "]", "["),
    *("!", "(p)", ":", '"', "\n\n", "    ", "\t", ":-:"),
]


class Fake:
    """A model made of a function, which remembers its batches."""

    def __init__(self, change=str.upper):
        self.change, self.batches = change, []

    def __call__(self, sentences):
        self.batches.append(sentences)
        return [self.change(sentence) for sentence in sentences]


def translated(text, model, languages=("de", "en"), format="markdown", **protected):
    document = Document.parse(text, languages, format, SpanFinder(**protected))
    return translate_documents([document], model)[0].text


def elements(text, parser=EXTENDED):
    """List the tags that Markdown renders to, with their addresses, and its code and formulas."""
    page = re.sub(r' alt="[^"]*"', "", parser.render(text))
    pattern = r'(?s)<code[^<>]*>.*?</code>|<(?:span|div) class="math.*?</|<[A-Za-z/!?][^<>]*>'
    return re.findall(pattern, page)


def _marks(text):
    return re.findall(r"\w+|\S", text)


HOSTILE = {
    "shouts": lambda rng, text: text.upper() + "!",
    "writes nothing": lambda rng, text: "",
    "writes one word": lambda rng, text: "dog",
    "writes markup": lambda rng, text: " ".join(rng.choices(MARKUP, k=rng.randint(1, 8))),
    "adds markup": lambda rng, text: "".join(
        rng.choice(MARKUP) + rng.choice(["", " "]) + word for word in [*text.split(), ""]
    ),
    "drops marks": lambda rng, text: " ".join(re.findall(r"[^\W\d_]+", text)) + ".",
    "repeats marks": lambda rng, text: re.sub(r"[^\w\s]", r"\g<0>\g<0>", text) + " x",
    "reverses": lambda rng, text: " ".join(reversed(text.split())) + ".",
    "shuffles marks": lambda rng, text: " ".join(rng.sample(_marks(text), len(_marks(text)))),
}


def hostile(name, seed=0):
    rng = random.Random(seed)
    return Fake(lambda text: HOSTILE[name](rng, text))
