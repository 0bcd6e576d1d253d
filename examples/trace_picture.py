"""Save a sentence's trace as an SVG picture that needs no font or host from outside.

python examples/trace_picture.py runs/demo "Der Hund schläft." trace.svg --iterations 4
"""

import argparse
import io
import re
from pathlib import Path

from rich.cells import cell_len
from rich.console import CONSOLE_SVG_FORMAT, Console
from rich.terminal_theme import TerminalTheme

from nat_lightning import Translator, UserError
from nat_lightning.base.terminal import reporting_errors

# rich's own template fetches a font from the web, and names its home page in a comment.
TEMPLATE = re.sub(r"@font-face \{\{.*?\}\}|<!--.*?-->", "", CONSOLE_SVG_FORMAT, flags=re.DOTALL)
TEMPLATE = TEMPLATE.replace("Fira Code", 'Menlo, Consolas, "DejaVu Sans Mono"')
# Black, red, green and yellow. In rich's own theme, green and yellow look alike.
COLOURS = [(0, 0, 0), (255, 110, 110), (80, 220, 120), (250, 205, 60)]
THEME = TerminalTheme((24, 26, 31), (235, 235, 235), COLOURS * 2)
MIN_COLUMNS = 72  # room for the key


def picture(translator: Translator, sentence: str, iterations: int | None, columns: int) -> str:
    """Draw the sentence, its trace and its translation, as a terminal would show them."""
    trace = translator.trace(sentence, iterations=iterations)
    if not trace:
        raise UserError("The sentence is blank, so there is nothing to draw.")
    width = min(columns, max(MIN_COLUMNS, *map(cell_len, str(trace).splitlines())))
    console = Console(file=io.StringIO(), record=True, width=width)
    plain = {"style": "bold", "markup": False, "emoji": False, "highlight": False}
    console.print(" ".join(sentence.split()), **plain)
    console.print(trace)
    console.print(trace[-1]["text"], **plain)
    svg = console.export_svg(title="nat-translate --trace", theme=THEME, code_format=TEMPLATE)
    return "".join(f"{line.strip()}\n" for line in svg.splitlines() if line.strip())


def main() -> None:
    parser = argparse.ArgumentParser(description="Save a sentence's trace as an SVG picture.")
    parser.add_argument("model", help="a run or model folder")
    parser.add_argument("sentence")
    parser.add_argument("output", type=Path, help="the SVG file to write")
    parser.add_argument("--iterations", type=int, help="decoder passes; by default the model's")
    parser.add_argument("--columns", type=int, default=160, help="the most in a line (160)")
    options = parser.parse_args()
    with reporting_errors():
        translator = Translator.load(options.model)
        svg = picture(translator, options.sentence, options.iterations, options.columns)
        options.output.write_text(svg, "utf-8")


if __name__ == "__main__":
    main()
