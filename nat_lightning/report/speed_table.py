"""Tabulates the results of nat-benchmark."""

from typing import Any

from nat_lightning.report.emphasis import with_emphasis
from nat_lightning.report.labels import decoding_label
from nat_lightning.report.table_files import Table


def _baseline(results: list[dict[str, Any]]) -> dict[str, Any]:
    """Picks the first system with the widest beam, as papers do, in its fastest runtime."""
    first = max(results, key=lambda row: 0 if row["path"] else row["beam"] or 0)
    alike = (
        row
        for row in results
        if (row["system"], decoding_label(row)) == (first["system"], decoding_label(first))
    )
    return min(alike, key=lambda row: row["latency"]["median_ms"])


def _device(row: dict[str, Any], benchmark: dict[str, Any]) -> str:
    """Returns the row's device. Release 0.1.0 recorded only PyTorch's, and ran ONNX on the CPU."""
    earlier = "cpu" if row["runtime"].startswith("ONNX") else benchmark["pytorch"]["device"]
    return str(row.get("device", earlier))


def speed_table(benchmark: dict[str, Any], name: str) -> Table:
    """Tabulates each system's latency, throughput and speed-ups over the baseline."""
    results, protocol = benchmark["results"], benchmark["protocol"]
    baseline = _baseline(results)
    rows = []
    for row in results:
        latency, throughput = row["latency"], row["throughput"]
        rate = throughput["sentences_per_second"]
        rows.append(
            [
                row["system"] + ("" if row["weights"] == "trained" else f" ({row['weights']})"),
                *(row["runtime"], _device(row, benchmark), decoding_label(row)),
                "" if row["bleu"] is None else f"{row['bleu']:.2f}",
                *(f"{latency['median_ms']:.2f}", f"{latency['p95_ms']:.2f}"),
                str(latency["threads"]),
                f"{baseline['latency']['median_ms'] / latency['median_ms']:.2f}",
                *(f"{rate:.1f}", str(throughput["batch_tokens"])),
                f"{rate / baseline['throughput']['sentences_per_second']:.2f}",
                f"{row['parameters'] / 1e6:.1f}" if row["parameters"] else "",
                str(row["memory_mb"]),
            ]
        )
    headers = ["System", "Runtime", "Device", "Decoding", "BLEU", "Median ms", "95% ms"]
    headers += ["Threads", "S1", "Sentences/s", "Batch tokens", "Smax", "Weights (M)", "MB"]
    note = (
        f"Text in to text out, {protocol['sentences']:,} sentences, {protocol['repeats']} repeats. "
        f"S1 (one at a time) and Smax (batched) are speed-ups over {baseline['system']} in "
        f"{baseline['runtime']} with {decoding_label(baseline)}."
    )
    if any(row["runtime"] in ("PyTorch", "Transformers") for row in results):
        note += " PyTorch ran in {precision}.".format(**benchmark["pytorch"])
    if len({_device(row, benchmark) for row in results}) > 1:
        note += " These systems ran on different devices, so their speeds cannot be compared."
    if any(row["weights"] != "trained" for row in results):
        note += (
            " Untrained models and stand-ins write as many tokens as they read, but for CTC and "
            "graph models, whose work does not depend on their output."
        )
    if any(row["weights"] == "stand-in" for row in results):
        note += " A stand-in lacks the teacher's rotary positions, which CTranslate2 cannot add."
    title = f"Speed on {benchmark['machine']}"
    table = Table(name, title, headers, rows, note, 4, benchmark.get("name", ""))
    return with_emphasis(table, [headers.index(each) for each in ("BLEU", "S1", "Smax")])
