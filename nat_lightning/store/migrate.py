"""The stored formats and their versions, and the one place that knows what older ones held.

A file is brought to today's layout as it is read, one version at a time, and is never rewritten
for it. To change a format, raise its version and add the step from the version before.
"""

import csv
import hashlib
import json
from collections.abc import Callable, Iterator
from contextlib import suppress
from copy import deepcopy
from itertools import pairwise
from pathlib import Path
from typing import Any

from nat_lightning.base.errors import UserError
from nat_lightning.text.lines import read_lines

Document = dict[str, Any]

VERSIONS = {
    "model": 3,
    "export": 3,
    "checkpoint": 3,
    "status": 2,
    "results": 3,
    "benchmark": 2,
    "analysis": 2,
    "distillation": 3,
    "prepared-data": 2,
    "samples": 2,
    "held-out-set": 1,
    "attention": 1,
    "comparison": 1,
    "own-files": 1,
    "command": 1,
    "teachers": 1,
}
OURS = "nat_lightning"  # a checkpoint's key for what Lightning does not keep itself

# Each training setting that is newer than release 0.1.0, with the value that a run without it had.
_ADDED_SETTINGS: Document = {
    "model.network.residual_fusion": False,
    "model.decoding.remove_repeats": False,
    "data.encoding": None,
    "data.drop_failures": False,
    "data.robust": False,
    "data.augment.upper_case": None,
    "data.augment.title_case": None,
    "data.augment.no_full_stop": None,
    "data.augment.copy": None,
    "data.length_buckets": 1,
    "trainer.max_epochs": None,
    "trainer.max_time": None,
    "trainer.diagnose_every": None,
    "trainer.best_by": None,
    "trainer.fast_dev_run": None,
    "trainer.profiler": None,
    "logger.tensorboard": False,
    "evaluate.metrics": [],
    "decode.threshold": None,
    "decode.search": None,
}
# The keys that release 0.1.0 read in these sections. It stored any others, and ignored them.
_FIRST_SETTINGS = {
    "model": """name dropout trim_output network objective decoding trained_for reported upsample
        glance_ratio final_glance_ratio glance_layer replace_ratio layer_wise mixed_ratio
        bigram_share""",
    "data": """name src tgt dir train valid test text dataset subset fields mirror distilled
        tokenizer vocab_size character_coverage codes lowercase romanian max_length max_words
        max_ratio convention tokens_per_update micro_batch_tokens cache_dir layouts where_to_get
        fingerprint""",
    "optim": """lr weight_decay betas muon_lr muon_weight_decay clip_norm schedule warmup_steps
        decay_fraction""",
    "trainer": """max_steps accelerator devices num_nodes precision compile validate_every
        closing_validations save_every log_every keep_best patience""",
}
_FIRST_FAMILIES = {
    "parallel": ("ParallelDecoder", ["mask_predict", "threshold"]),
    "ctc": ("CtcDecoder", ["ctc"]),
    "dag": ("DagDecoder", ["dag", "dag_beam"]),
    "disco": ("DiscoDecoder", ["easy_first"]),
}
_SECONDS_TO_COPY = 0.1  # a copied folder's files get new times, in any order


def upgrade(kind: str, version: object, document: Document, path: Path) -> None:
    """Bring a document that was read from `path` to today's layout, in place.

    A version from the future is refused.
    """
    if not isinstance(version, int) or not 1 <= version <= VERSIONS[kind]:
        raise UserError(
            f"{path} has format version {version}, and this release reads up to version "
            f"{VERSIONS[kind]}. If a newer release wrote it, upgrade nat-lightning."
        )
    for step in _STEPS.get(kind, ())[version - 1 :]:
        step(document, path)


def upgrade_checkpoint(checkpoint: Document, path: Path) -> None:
    """Bring a checkpoint, and the description of its model, to today's layout, in place."""
    ours = checkpoint[OURS]
    upgrade("checkpoint", ours["version"], checkpoint, path)
    upgrade("model", ours["model"]["version"], ours["model"], path)
    ours["version"], ours["model"]["version"] = VERSIONS["checkpoint"], VERSIONS["model"]


def upgrade_config(config: Document) -> None:
    """Complete a stored training config, in place. A config has no version: its keys tell."""
    if not all(isinstance(config.get(section), dict) for section in _FIRST_SETTINGS):
        return  # it is another command's
    if "length_buckets" not in config["data"]:
        for section in _FIRST_SETTINGS:
            for name in [name for name in config[section] if _was_ignored(f"{section}.{name}")]:
                del config[section][name]
    # Up to 0.2.0, a TMX lost its variables. Other corpora keep the default, and so match new runs.
    names = str([config["data"].get(key) for key in ("name", "train", "valid", "test")])
    config["data"].setdefault("tmx_variables", False if "tmx" in names.lower() else None)
    for key, value in _ADDED_SETTINGS.items():
        *sections, name = key.split(".")
        node = config
        for section in sections:
            node = node.setdefault(section, {})
        node.setdefault(name, deepcopy(value))


def unlisted_report_files(index: Path) -> Iterator[Path]:
    """Yield the unedited files of a report of release 0.1.0, which listed no checksums.

    That release wrote the page last, so a newer file has been edited.
    """
    listing = index.with_name(".report-files")
    if listing.is_file() and index.is_file():
        yield listing
        latest = index.stat().st_mtime + _SECONDS_TO_COPY
        paths = (index.with_name(Path(name).name) for name in read_lines(listing) if name)
        yield from (path for path in paths if path.is_file() and path.stat().st_mtime <= latest)


def _was_ignored(key: str) -> bool:
    section, _, rest = key.partition(".")
    known = _FIRST_SETTINGS.get(section)
    return known is not None and rest.partition(".")[0] not in known.split()


def _peek(path: Path) -> Document:
    """Read a neighbouring JSON or YAML file as it is stored. A damaged one tells nothing."""
    import yaml  # the small install lacks it, and reads only exports

    load = json.loads if path.suffix == ".json" else yaml.safe_load
    with suppress(OSError, ValueError, yaml.YAMLError):
        if isinstance(document := load(path.read_text(encoding="utf-8-sig")), dict):
            return document
    return {}


def _made_from_names(parent: str | None, distilled: str | None, fingerprint: str) -> Document:
    """Say what an old run was made from. It recorded no weights of a parent or a teacher.

    A parent is known by the hash of its path, and a teacher by the corpus that it wrote.
    """
    made_from: Document = {"corpus": fingerprint[:8], "teacher": None, "parent": None}
    if distilled:
        made_from["teacher"] = {"name": distilled, "weights": None, "system": fingerprint[:8]}
    if parent:
        name, _, path_hash = parent.rpartition("-")
        made_from["parent"] = {"name": name, "weights": None, "system": path_hash}
    return made_from


def _made_from_config(config: Document, fingerprint: str) -> Document:
    parent, distilled = config["init_from"], config["data"]["distilled"]
    if parent:
        path_hash = hashlib.sha256(f"{parent}\n".encode()).hexdigest()[:6]
        parent = f"{Path(parent).name}-{path_hash}"
    return _made_from_names(parent, distilled and Path(distilled).name, fingerprint)


def _model_2(model: Document, _: Path) -> None:
    model["architecture"].setdefault("residual_fusion", False)


def _model_3(model: Document, _: Path) -> None:
    model["example"] = None


def _export_2(export: Document, path: Path) -> None:
    """Name the family's searches. Such an export has no graph for one pass, as its files show."""
    _model_2(export, path)
    name = export["architecture"]["family"]
    decoder, searches = _FIRST_FAMILIES[name]
    export["family"] = {"name": name, "decoder": decoder, "searches": list(searches)}
    export["origin"]["has_shortlist"] = False


def _checkpoint_2(checkpoint: Document, path: Path) -> None:
    """Describe the model and the module's arguments, from the run's config."""
    ours = checkpoint[OURS]
    config = ours["config"]
    upgrade_config(config)
    model = config["model"]
    description = {
        "version": 1,
        "name": str(model["name"]),
        "max_length": config["data"]["max_length"],
        "decoding": model["decoding"],
        "iterative": bool(model["trained_for"]["iterations"]),
        "early_exit": bool(model["trained_for"]["early_exit"]),
        "architecture": _first_architecture(checkpoint, path),
    }
    ours.update(model=description, source_counts=None, skipped_updates=0, stopped_by_callback=False)
    arguments = {"objective": model["objective"], "optim": config["optim"], "seed": config["seed"]}
    checkpoint["hyper_parameters"] = {"model": description, **deepcopy(arguments)}


def _first_architecture(checkpoint: Document, path: Path) -> Document:
    ours, weights = checkpoint[OURS], checkpoint["state_dict"]
    model, size = ours["config"]["model"], ours["config"]["size"]
    head_width = size["width"] // size["heads"]

    def heads(layers: str, count: int, attention: str) -> list[int]:
        # Counted in the weights, since a run that started from a pruned model has fewer.
        queries = (f"network.{layers}.{index}.{attention}.query.weight" for index in range(count))
        return [len(weights[name]) // head_width for name in queries if name in weights]

    return {
        **{key: value for key, value in model["network"].items() if key != "causal_attention"},
        "vocab_size": len(weights["network.embedding.weight"]),
        "output_size": _first_output_size(ours, path) if model["trim_output"] else None,
        "width": size["width"],
        "ffn_width": size["ffn_width"],
        "head_width": head_width,
        "dropout": model["dropout"],
        "encoder_heads": heads("encoder.layers", size["encoder_layers"], "self_attention"),
        "decoder_heads": heads("layers", size["decoder_layers"], "self_attention"),
        "cross_heads": heads("layers", size["decoder_layers"], "cross_attention"),
        "causal_heads": heads("layers", size["decoder_layers"], "causal_attention"),
    }


def _first_output_size(ours: Document, path: Path) -> Any:
    """Count the pieces of a trimmed output layer, or return None if nothing tells."""
    if ours["config"]["init_from"]:  # it depends on the parent, so only the run's model records it
        stored = _peek(path.resolve().parent.parent / "model" / "model.json")
        return stored.get("architecture", {}).get("output_size")
    # The tokenizer lists the targets' pieces in rising order, and then the others.
    order = json.loads(ours["tokenizer"]["tokenizer.json"])["order"] or []
    return next((size for size, (a, b) in enumerate(pairwise(order), 1) if b < a), None)


def _checkpoint_3(checkpoint: Document, _: Path) -> None:
    # Only the checkpoint that nat-train resumes from holds its run's state.
    if "config" in (ours := checkpoint[OURS]):
        upgrade_config(ours["config"])
        made_from = _made_from_config(ours["config"], ours["data_fingerprint"])
        ours.update(release=None, made_from=made_from, target_tokens=None)


def _status_2(status: Document, path: Path) -> None:
    status["release"] = None
    if "data_fingerprint" in status:
        with suppress(KeyError, TypeError):
            config = _peek(path.with_name("config.yaml"))
            status["made_from"] = _made_from_config(config, status["data_fingerprint"])


def _name_no_search(decoding: Document) -> None:
    """Complete a record of decoding from before searches had names: it was the family's own."""
    decoding.update({"threshold": None, "search": None, "search_settings": {}} | decoding)


def _results_2(results: Document, path: Path) -> None:
    is_training = "training" in results
    results["weights_sha256"] = _weights_beside(results, path.parent) if is_training else None
    if settings := results["trained_with"]:
        results["trained_with"] = {k: v for k, v in settings.items() if not _was_ignored(k)}
    for row in results["results"]:
        _name_no_search(row)
        row.setdefault("metrics", {})


def _weights_beside(results: Document, run: Path) -> Any:
    """Take a run's results to be of its model, unless an extension has reached its last update."""
    if _peek(run / "status.json").get("state") != "finished":
        last = _peek(run / "config.yaml").get("trainer", {}).get("max_steps")
        if last != results["training"]["updates"] and (run / "metrics.csv").is_file():
            logged = csv.DictReader(read_lines(run / "metrics.csv"))
            if any(row.get("step") == str(last) for row in logged):
                return None
    return _peek(run / "model" / "model.json").get("sha256", {}).get("model.safetensors")


def _results_3(results: Document, _: Path) -> None:
    results["made_from"] = None
    for row in results["results"]:
        row.update(oracle_length=False, length_accuracy=None)
    settings = results["trained_with"]
    # A file of hypotheses has a seed at most, and no corpus.
    if settings and "data.fingerprint" in settings:
        for key, value in _ADDED_SETTINGS.items():
            if key.partition(".")[0] in _FIRST_SETTINGS:
                settings.setdefault(key, value)
        names = (settings[key] for key in ("init_from", "data.distilled", "data.fingerprint"))
        results["made_from"] = _made_from_names(*names)
    if "training" in results:
        results["training"].update(target_tokens=None, saved="average", validation=None)
        one_pass = {"iterations": 1, "length_beam": 1, "beam": 1, "threshold": None}
        results["training"]["validated_with"] = one_pass  # and not the model's own decoding


def _benchmark_2(benchmark: Document, _: Path) -> None:
    benchmark["weights_sha256"] = {}
    for row in benchmark["results"]:
        _name_no_search(row)
        is_export = row["runtime"].startswith("ONNX")
        row.setdefault("device", "cpu" if is_export else benchmark["pytorch"]["device"])
        row.setdefault("bleu_interval", None)


def _analysis_2(analysis: Document, _: Path) -> None:
    analysis.update(weights_sha256=None, pattern_share=0.9)
    _name_no_search(analysis["decoding"])
    for head in (*analysis["heads"], *analysis["decoder_heads"]):
        head.update(either_share=None, diagonal_interval=None, vertical_interval=None)
    for point in analysis["pruning"]["curve"] if analysis["pruning"] else ():
        point["bleu_interval"] = None


def _samples_2(samples: Document, _: Path) -> None:
    for row in samples["samples"]:
        row["pieces"] = None


def _distillation_2(distillation: Document, _: Path) -> None:
    distillation["monolingual"] = None


def _distillation_3(distillation: Document, _: Path) -> None:
    distillation["teacher_system"] = None


def _prepared_2(prepared: Document, _: Path) -> None:
    prepared["report"]["train"].setdefault("first_pair", None)


# Each format's steps to version 2, to version 3, and so on.
_STEPS: dict[str, list[Callable[[Document, Path], None]]] = {
    "model": [_model_2, _model_3],
    "export": [_export_2, _model_3],
    "checkpoint": [_checkpoint_2, _checkpoint_3],
    "status": [_status_2],
    "results": [_results_2, _results_3],
    "benchmark": [_benchmark_2],
    "samples": [_samples_2],
    "analysis": [_analysis_2],
    "distillation": [_distillation_2, _distillation_3],
    "prepared-data": [_prepared_2],
}
