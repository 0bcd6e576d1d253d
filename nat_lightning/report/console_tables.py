"""Prints results to the terminal when a command finishes."""

import shlex
from contextlib import suppress
from itertools import groupby
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table
from sacrebleu import sentence_bleu

from nat_lightning.evaluation.checked_export import Trial
from nat_lightning.report import table_files
from nat_lightning.report.names import decoding_label, setting_label
from nat_lightning.store.files import DamagedFileError
from nat_lightning.store.run_folder import RunFolder

_GUIDE = """
How to read the table:
  T           is the number of passes. Each one masks the least sure words and writes them again.
  m           is the number of output lengths that are tried.
  exit layer  is the decoder layer whose output is taken. The layers above it do not run.
  Each sentence has twelve right word orders and one reference, so no model can score 100.

Try next, after `. .venv/bin/activate` if you ran `make demo`:
  echo {sentence} | nat-translate {run} --iterations 4 --trace
  nat-report {run} --out {report}
  nat-train experiment=demo model=nat
docs/tutorial.md goes on from there."""


def _sentences(run: RunFolder, most_improved: bool = False) -> list[list[dict[str, Any]]]:
    """Returns each sample sentence's rows, in the run's order or by the BLEU that passes gain."""
    sentences = [list(rows) for _, rows in groupby(run.read_samples(), lambda row: row["sentence"])]
    return sorted(sentences, key=_gain_from_passes, reverse=True) if most_improved else sentences


def print_samples(run: RunFolder, most_improved: bool = False) -> None:
    """Prints three sample translations, after the first and the last pass."""
    sentences = _sentences(run, most_improved)
    if most_improved and sentences:
        print(f"\nOf the first {len(sentences)} validation sentences, passes help these most:")
    for rows in sentences[:3]:
        outputs = _by_pass(rows)
        print(f"\nsource     {rows[0]['source']}\nreference  {rows[0]['reference']}")
        if (last := max(outputs)) == 1:
            print(f"output     {outputs[1]}")
        else:
            print(f"pass 1     {outputs[1]}\npass {last:<6}{outputs[last]}")


def _by_pass(rows: list[dict[str, Any]]) -> dict[int, str]:
    return {row["pass"]: row["output"] for row in rows}  # keeps each pass's last layer


def _gain_from_passes(rows: list[dict[str, Any]]) -> float:
    first, last = (_by_pass(rows)[1], rows[-1]["output"])
    reference = [rows[0]["reference"]]
    return float(sentence_bleu(last, reference).score - sentence_bleu(first, reference).score)


def print_results(run: RunFolder) -> None:
    """Prints the run's scores on each split, and the published scores of its model."""
    document = run.read_results()
    console = Console(markup=False, highlight=False, emoji=False, soft_wrap=True)
    for split, group in groupby(document["results"], lambda row: row["split"]):
        rows = list(group)
        console.print(f"\n{document['model']} on {split} ({rows[0]['sentences']:,} sentences)")
        console.print(
            _by_layer(rows) if len({row["layers"] for row in rows}) > 1 else _by_setting(rows)
        )
        console.print(f"BLEU ({rows[0]['convention']}) {rows[0]['signature']}")
        console.print(f"chrF {rows[0]['chrf_signature']}")
        for name, result in rows[0]["metrics"].items():
            console.print(f"{name} {result['signature']}")
        if rows[0]["reference_origin"] == "data-bin":
            console.print(
                "References were rebuilt from a data-bin. Its unknown tokens never match."
            )
    published = document["published"] or {}
    if scores := published.get(document["direction"], {}).get(document["model"]):
        console.print(
            f"\nPublished, not ours ({published['convention']} BLEU; {published['source']}):"
        )
        for setting, bleu in scores.items():
            console.print(f"  {setting}: {bleu}")


def print_beside_teacher(teacher: dict[str, Any], student: dict[str, Any]) -> None:
    """Prints the results of a teacher and its student, which are of one split, in one table."""
    rows = [
        [
            role,
            results["model"],
            decoding_label(row, results["results"]),
            f"{counts[(row['layers'] or 0) - 1] / 1e6:,.1f}M" if counts else "",
            f"{row['bleu']:.1f}",
            "{:.1f}-{:.1f}".format(*row["bleu_interval"]),
            f"{row['chrf']:.1f}",
        ]
        for role, results in (("teacher", teacher), ("student", student))
        for counts in [results["parameters_by_layer"]]
        for row in results["results"]
    ]
    first = student["results"][0]
    title = f"Teacher and student on {first['split']} ({first['sentences']:,} sentences)"
    headers = ["", "model", "decoding", "weights", "BLEU", "95%", "chrF"]
    theirs, note = teacher["results"][0]["signature"], ""
    if theirs != first["signature"]:
        note = f"The teacher's BLEU has another signature: {theirs}"
    print_table(table_files.Table("teacher", title, headers, rows, note, text_columns=3))


def print_export(model: Trial, export: Trial) -> None:
    """Prints the scores and the speeds of a model and its export."""
    rows = [
        [
            role,
            each.runtime,
            str(each.layers),
            f"{each.bleu:.2f}",
            f"{each.sentences_per_second:,.0f}",
            f"{each.milliseconds_alone:.2f}",
        ]
        for role, each in (("model", model), ("export", export))
    ]
    title = f"The model and its export on valid ({model.sentences:,} sentences)"
    headers = ["", "runtime", "layers", "BLEU", "sentences/s", "ms alone"]
    print_table(table_files.Table("export", title, headers, rows))


def print_table(content: table_files.Table) -> None:
    """Prints one of the report's tables, with its title and note."""
    table = _table(content.headers, content.rows, content.text_columns)
    console = Console(markup=False, highlight=False, emoji=False, width=1000)
    console.print(f"\n{content.title}", table, content.note, sep="\n")


def _table(headers: list[str], rows: list[list[str]], text_columns: int = 1) -> Table:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for index, header in enumerate(headers):
        is_number = index >= text_columns
        table.add_column(header, justify="right" if is_number else "left", no_wrap=is_number)
    for row in rows:
        table.add_row(*row)
    return table


def _metrics(row: dict[str, Any]) -> list[str]:
    scores = (result["score"] for result in row["metrics"].values())
    return [f"{score:.{table_files.metric_decimals(score)}f}" for score in scores]


def _by_layer(rows: list[dict[str, Any]]) -> Table:
    layers = sorted({row["layers"] for row in rows})
    names = " / ".join(["BLEU", "chrF", *rows[0]["metrics"]])
    cells = {
        (setting_label(row, rows), row["layers"]): " / ".join(
            [f"{row['bleu']:.1f}", f"{row['chrf']:.1f}", *_metrics(row)]
        )
        for row in rows
    }
    labels = dict.fromkeys(label for label, _ in cells)
    lines = [[label, *(cells.get((label, layer), "") for layer in layers)] for label in labels]
    return _table([names, *(f"exit layer {layer}" for layer in layers)], lines)


def _by_setting(rows: list[dict[str, Any]]) -> Table:
    others = [name for name in rows[0]["conventions"] if name != rows[0]["convention"]]
    scores = {"chrF": "chrf", "chrF++": "chrf++", "TER": "ter", "passes": "mean_passes"}
    scores = {
        header: key
        for header, key in scores.items()
        if all(row.get(key) is not None for row in rows)
    }
    title = f"layer {rows[0]['layers']}" if rows[0]["layers"] else "decoding"
    lengths = ["right length"] * all(row.get("length_accuracy") is not None for row in rows)
    lines = [
        [
            setting_label(row, rows),
            f"{row['bleu']:.2f}",
            "{:.1f}-{:.1f}".format(*row["bleu_interval"]),
            *(f"{row['conventions'][name]['bleu']:.2f}" for name in others),
            *(f"{row[key]:.1f}" for key in scores.values()),
            *(f"{row['length_accuracy']:.1%}" for _ in lengths),
            *_metrics(row),
        ]
        for row in rows
    ]
    return _table([title, "BLEU", "95%", *others, *scores, *lengths, *rows[0]["metrics"]], lines)


def print_guide(run: RunFolder) -> None:
    """Print the guide, with commands for this run and the sample that its passes help most."""
    sentence = "Die Frau findet nach der Schule ohne jede Hilfe in der Stadt einen Ball."
    with suppress(DamagedFileError, IndexError):  # a run may have no samples
        sentence = _sentences(run, most_improved=True)[0][0]["source"]
    words = {"sentence": sentence, "run": str(run.path), "report": f"{run.path}-report"}
    print(_GUIDE.format_map({name: shlex.quote(word) for name, word in words.items()}))
