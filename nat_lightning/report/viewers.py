"""Prepares the data of the viewers: two outputs side by side, traces, and attention maps."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from difflib import SequenceMatcher
from functools import cached_property
from itertools import groupby, pairwise
from typing import Any

from nat_lightning.base.errors import UserError
from nat_lightning.data.held_out import HeldOutSet
from nat_lightning.inference.backend import NOTHING
from nat_lightning.report.head_tables import Analysis
from nat_lightning.report.names import system_called
from nat_lightning.report.runs import Run
from nat_lightning.report.scores import Cell, Column, runs_of
from nat_lightning.report.table_files import Table


@dataclass(frozen=True)
class Comparison:
    """Two outputs for one test set. A system with several seeds shows its first."""

    column: Column
    first: Cell
    second: Cell

    @cached_property
    def sources(self) -> list[str] | None:
        """The test set's source sentences, if any of its runs has kept them."""
        for cell in self.column.cells:
            with suppress(UserError):
                held_out = HeldOutSet.load(cell.run.folder.held_out(cell.row["split"]))
                if held_out.fingerprint == cell.row["test_set"]:
                    return held_out.joined_sources
        return None

    def table(self) -> Table:
        """Tabulates every sentence whose two translations differ, the largest difference first."""
        first, second = self.first.outputs[0], self.second.outputs[0]
        scores = list(zip(first.sentence_scores, second.sentence_scores, strict=True))
        differing = [i for i in range(len(first)) if first.hypotheses[i] != second.hypotheses[i]]
        rows = [
            [
                *(str(i + 1), self.sources[i] if self.sources else "", first.references[i]),
                *(first.hypotheses[i], second.hypotheses[i]),
                *(f"{scores[i][0]:.1f}", f"{scores[i][1]:.1f}"),
                f"{scores[i][1] - scores[i][0]:+.1f}",
            ]
            for i in sorted(differing, key=lambda i: -abs(scores[i][1] - scores[i][0]))
        ]
        labels = self.first.label, self.second.label
        headers = ["Line", "Source", "Reference", *labels]
        headers += [*(f"BLEU of {label}" for label in labels), "Difference"]
        note = "Sentence BLEU is smoothed as in sacreBLEU. Identical translations are left out."
        title = f"Outputs side by side: {self.column.title}"
        return Table("side_by_side", title, headers, rows, note, 5, self.column.title)

    def viewer_data(self) -> dict[str, Any]:
        """Returns what the page needs to compare this pair, or any two of the main outputs."""
        offered = self.first, self.second, *_main_cells(self.column)
        cells = [cell for cell in self.column.cells if cell in offered and cell.outputs]
        texts: dict[str, int] = {}  # systems often agree, so each translation is stored once
        systems = [
            {
                "name": cell.label,
                "lines": [texts.setdefault(t, len(texts)) for t in cell.outputs[0].hypotheses],
                "bleu": [round(score, 2) for score in cell.outputs[0].sentence_scores],
            }
            for cell in cells
        ]
        return {
            "title": self.column.title,
            "sources": self.sources,
            "references": self.first.outputs[0].references,
            "texts": list(texts),
            "systems": systems,
            "chosen": [cells.index(self.first), cells.index(self.second)],
        }


def comparisons(columns: list[Column], requested: Sequence[str] | None) -> list[Comparison]:
    """Pairs the two `requested` outputs on each test set that has both, or else a default pair."""
    if requested is None:
        return [usual for column in columns if (usual := _by_default(column))]
    chosen = [[_cell_called(column, each) for each in requested] for column in columns]
    for index, each in enumerate(requested):
        if not any(cells[index] for cells in chosen):
            labels = dict.fromkeys(cell.label for column in columns for cell in column.full_depth)
            raise UserError(f"--compare {each} is not among the outputs: {'; '.join(labels)}.")
    found = [
        Comparison(column, first, second)
        for column, (first, second) in zip(columns, chosen, strict=True)
        if first and second
    ]
    pair = " and ".join(requested)
    if not found:
        raise UserError(f"{pair} were not scored on the same test set in the same way.")
    if not (found := [each for each in found if each.first is not each.second]):
        raise UserError(f"{pair} are one system. To tell its runs apart, give each a --name.")
    if not (found := [each for each in found if each.first.outputs and each.second.outputs]):
        raise UserError(f"Cannot compare {pair}: their hypotheses/ or references/ are missing.")
    return found


def _main_cells(column: Column) -> list[Cell]:
    """Returns each system's headline cell, and the one with the most passes and lengths."""
    fair = sorted(column.fair, key=lambda cell: cell.effort)
    return [*column.headline.values(), *{cell.run.system: cell for cell in fair}.values()]


def _by_default(column: Column) -> Comparison | None:
    """Pairs the baseline with the best other system, or a lone system's two main settings."""
    cells = [cell for cell in dict.fromkeys(_main_cells(column)) if cell.outputs]
    if len(cells) < 2:
        return None
    first = max(cells, key=lambda cell: cell.run.system == column.baseline)
    others = [cell for cell in column.headline.values() if cell in cells and cell is not first]
    second = max(others, key=lambda cell: (not cell.run.is_teacher, cell.mean()), default=cells[1])
    return Comparison(column, first, second)


def _cell_called(column: Column, requested: str) -> Cell | None:
    """Finds the output that a system and any decoding settings name, as "cmlm T=4" does.

    Of several that match, it takes the one with the fewest other settings, and then the best.
    """
    words, runs = requested.split(" "), runs_of(column.cells)
    for cut in range(len(words), 0, -1):
        if system := system_called(runs, " ".join(words[:cut])):
            break
    else:
        return None
    wanted = set(filter(None, words[cut:]))

    def rank(cell: Cell) -> tuple[Any, ...]:
        others = cell.setting.count(" ") if wanted else 0
        return cell.is_full_depth, not cell.is_oracle, -others, cell.mean()

    matching = [
        cell
        for cell in column.cells
        if cell.run.system == system
        and wanted <= {*cell.setting.split(), f"L={cell.row['layers']}"}
    ]
    return max(matching, key=rank, default=None)


def attention_data(analysis: Analysis, sentences: list[dict[str, Any]]) -> dict[str, Any]:
    """Returns the data of the page's attention viewer."""
    shown = "attention", "layer", "head", "pass", "pattern", "confidence", "syntactic", "accuracy"
    shares = "diagonal_share", "vertical_share"
    heads = [*analysis["heads"], *analysis["decoder_heads"]]
    return {
        "name": analysis["name"],
        "baseline": analysis["baseline"],
        "heads": [{key: head[key] for key in shown + shares if key in head} for head in heads],
        "sentences": sentences,
    }


def sample_data(run: Run) -> list[dict[str, Any]]:
    """Returns a run's sample translations, with the output after each layer of each pass."""
    sentences = []
    for _, group in groupby(run.samples, lambda row: row["sentence"]):
        rows = list(group)
        stages = [
            {"pass": row["pass"], "layer": row["layer"], "words": _marked(before, row)}
            for before, row in pairwise([rows[0], *rows])
        ]
        sentences.append(
            {"source": rows[0]["source"], "reference": rows[0]["reference"], "stages": stages}
        )
    return sentences


def _marked(before: dict[str, Any], after: dict[str, Any]) -> list[tuple[str, bool]]:
    """Returns a stage's text in parts, each with whether the stage rewrote it."""
    old, new = before["pieces"], after["pieces"]
    if new is None or len(old) != len(new):
        words = mark_changed_words(before["output"], after["output"])
        return [(f"{word} ", is_changed) for word, is_changed in words]
    marks_starts = any("▁" in piece for piece in new)  # as SentencePiece does; BPE marks the joints

    def readable(piece: str) -> str:
        return piece.replace("▁", " ") if marks_starts else f"{piece} ".replace("@@ ", "")

    pairs = zip(old, new, strict=True)
    return [
        (readable(piece), piece != was)
        for was, piece in pairs
        if piece != NOTHING or was != NOTHING
    ]


def mark_changed_words(before: str, after: str) -> list[tuple[str, bool]]:
    """Pairs each word of `after` with whether it differs from `before` at its place.

    Only if the two differ in length are the places found by aligning them.
    """
    old, words = before.split(), after.split()
    if len(old) == len(words):
        return [(word, word != was) for was, word in zip(old, words, strict=True)]
    blocks = SequenceMatcher(None, old, words, autojunk=False).get_matching_blocks()
    kept = {index for _, start, size in blocks for index in range(start, start + size)}
    return [(word, index not in kept) for index, word in enumerate(words)]
