"""Times stored and untrained models side by side, and writes the benchmark's folder."""

from dataclasses import asdict
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch

from nat_lightning.base.errors import UserError
from nat_lightning.base.settings import listed
from nat_lightning.base.terminal import say
from nat_lightning.benchmark.protocol import Sample, measure
from nat_lightning.benchmark.settings import BenchmarkSettings, Protocol
from nat_lightning.benchmark.stopwatch import Hardware
from nat_lightning.benchmark.systems import ExternalSystem, NamedModel, systems_of
from nat_lightning.data.held_out import HeldOutSet
from nat_lightning.evaluation.external_results import languages_of
from nat_lightning.evaluation.results import describe_machine, software_versions
from nat_lightning.inference.devices import choose_device, choose_precision
from nat_lightning.inference.external import ExternalName, ExternalSettings, is_ours
from nat_lightning.inference.model import Model
from nat_lightning.inference.model_paths import model_hash, named_models, run_behind
from nat_lightning.store.results import replacing_results
from nat_lightning.store.run_folder import RunFolder
from nat_lightning.text.words import WordRules


def common_device(
    name: str, models: list[NamedModel], runtimes: list[str]
) -> tuple[torch.device, list[list[str]]]:
    """Return the device, and the runtimes that each model is timed in there.

    ONNX Runtime is used on the CPU only. So with an ONNX system `auto` means the CPU for all, and
    a GPU that is asked for by name leaves those systems out.
    """
    on_gpu = [[each for each in runtimes if not _is_onnx(model, each)] for model in models]
    has_onnx = any(own != runtimes for own in on_gpu)
    if name == "auto" and has_onnx:
        if torch.cuda.is_available():
            say("All systems are timed on the CPU, as ONNX needs. For the GPU, add device=cuda.")
        name = "cpu"
    device = choose_device(name)
    if device.type == "cpu" or not has_onnx:
        return device, [runtimes] * len(models)
    for model, own in zip(models, on_gpu, strict=True):
        if not own:
            raise UserError(
                f"{model.name} would run in ONNX Runtime on the CPU, and cannot be compared with "
                f"systems on {device}. Use device=cpu, or time its PyTorch model with "
                "runtime=pytorch."
            )
    say(f"The ONNX systems are left out, since they cannot run on {device}.")
    return device, on_gpu


def _is_onnx(named_model: NamedModel, runtime: str) -> bool:
    model = named_model.model
    is_converted = runtime != "pytorch" and model.family.runtime != "ctranslate2"
    return model.origin is not None or is_converted


def run_benchmark(
    settings: BenchmarkSettings,
    external: ExternalSettings,
    protocol: Protocol,
    decode: dict[str, Any],
    untrained: dict[str, Model],
    corpus_test_set: HeldOutSet | None,
    record: dict[str, Any],
) -> RunFolder:
    """Time the models that `settings.run` names, and the `untrained` ones.

    The text is `settings.source`, or else the first run's test set, or else `corpus_test_set`.
    `record` is stored as the folder's config.yaml.
    """
    run = RunFolder(Path(settings.run_dir).expanduser())
    with TemporaryDirectory() as name:
        scratch = Path(name)
        models = _load_models([*filter(is_ours, listed(settings.run))], untrained, scratch)
        others = _external_systems(settings, external, models, decode)
        weights = {each.name: model_hash(each.folder) for each in models if each.is_trained}
        weights |= {each.name: each.revision for each in others}
        device, runtimes = common_device(settings.device, models, listed(settings.runtime))
        precision = choose_precision(settings.precision, device)
        hardware = Hardware(str(device), precision, settings.compile)
        held_out = _test_set(settings, models) or corpus_test_set
        if held_out is None:
            raise UserError(
                "These models are without the runs that keep a test set. Add source=FILE."
            )
        if others and held_out.form != "raw":
            raise UserError(f"{others[0].name} reads raw text, and this is {held_out.form}.")
        is_scored = bool(settings.reference or not settings.source)
        sample = Sample.of(held_out, [each.model for each in models], protocol.sentences, is_scored)
        with run.claimed("nat-benchmark"):
            run.update_status(state="running", error=None)
            systems = [
                system
                for named_model, own in zip(models, runtimes, strict=True)
                for system in systems_of(named_model, own, decode, scratch, settings.shortlist)
            ]
            document = {
                "weights_sha256": weights,
                "machine": describe_machine(device),
                "software": software_versions("onnxruntime", "ctranslate2", "transformers"),
                "pytorch": asdict(hardware),
                "protocol": {
                    **asdict(protocol),
                    "threads": protocol.thread_counts,
                    "sentences": len(sample.indices),
                },
                "results": measure([*systems, *others], sample, protocol, hardware),
            }
            with replacing_results(run) as new:
                new.write_benchmark(document)
            run.write_config(record)
            run.update_status(state="finished")
    return run


def _load_models(runs: list[str], untrained: dict[str, Model], scratch: Path) -> list[NamedModel]:
    models = [
        NamedModel(name, folder, Model.load(folder), is_trained=True)
        for name, folder in named_models(runs).items()
    ]
    for number, (name, model) in enumerate(untrained.items()):
        model.save(scratch / str(number))
        models.append(NamedModel(name, scratch / str(number), model, is_trained=False))
    if len(directions := {each.model.direction for each in models}) > 1:
        raise UserError(
            f"The models must share a direction, not {' and '.join(sorted(directions))}."
        )
    return models


def _external_systems(
    settings: BenchmarkSettings,
    external: ExternalSettings,
    models: list[NamedModel],
    decode: dict[str, Any],
) -> list[ExternalSystem]:
    """Load the external models in `settings.run`. They take our first model's word rules."""
    if not (names := [name for name in listed(settings.run) if not is_ours(name)]):
        external.require_unused()
        return []
    if models:
        rules = models[0].model.tokenizer.rules
    elif settings.source is None:
        raise UserError(
            f"{names[0]} does not exist as a run, so it has no test set. Add source=FILE."
        )
    else:
        rules = WordRules(*languages_of(settings.source, settings.reference, settings.languages))
    languages = rules.source_language, rules.target_language
    return [
        ExternalSystem.of(ExternalName(name, languages, external), rules, decode) for name in names
    ]


def _test_set(settings: BenchmarkSettings, models: list[NamedModel]) -> HeldOutSet | None:
    if settings.source is not None:
        reference = settings.reference or settings.source
        return HeldOutSet.of_files(settings.source, reference, settings.text, settings.encoding)
    runs = (run_behind(each.folder, each.model) for each in models if each.is_trained)
    return next((HeldOutSet.load(run.held_out("test")) for run in runs if run), None)
