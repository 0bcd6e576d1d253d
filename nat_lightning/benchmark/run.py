"""Times models side by side, each in its runtimes, and writes the benchmark's folder.

An untrained model has no natural stopping point, so we make its output as long as its input.
"""

from collections.abc import Iterator
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory, mkdtemp
from typing import Any

import torch

from nat_lightning.base.errors import UserError
from nat_lightning.base.settings import listed
from nat_lightning.base.terminal import say
from nat_lightning.benchmark.settings import BenchmarkSettings, Protocol
from nat_lightning.benchmark.timing import Hardware, Sample, System, measure
from nat_lightning.convert.to_ctranslate2 import add_vocabulary_map, convert, is_expressible
from nat_lightning.convert.to_onnx import traced_export
from nat_lightning.data.held_out import HeldOutSet
from nat_lightning.data.shortlist import Shortlist, shortlist_of_files
from nat_lightning.evaluation.external_results import rules_of_files
from nat_lightning.evaluation.grid import expand_grid, own_grid
from nat_lightning.evaluation.results import describe_machine, software_versions
from nat_lightning.inference.backend import Backend
from nat_lightning.inference.backends.ctranslate2 import ConvertedTeacher
from nat_lightning.inference.backends.onnx import Export
from nat_lightning.inference.backends.pytorch import Model
from nat_lightning.inference.devices import choose_device, choose_precision
from nat_lightning.inference.external import ExternalSettings, is_ours
from nat_lightning.inference.folder import ModelCard
from nat_lightning.inference.loading import open_backend
from nat_lightning.inference.model_paths import named_models, run_behind
from nat_lightning.layers.architecture import Architecture
from nat_lightning.models.families import build_network
from nat_lightning.store.results import replacing_results
from nat_lightning.store.run_folder import RunFolder
from nat_lightning.text.tokenizer import Tokenizer
from nat_lightning.text.vocabulary import FIRST_CONTENT_ID


@dataclass(frozen=True)
class NamedModel:
    """A model to benchmark, with its name in the results and where it was loaded from."""

    name: str
    place: Path | str
    model: Backend
    is_trained: bool = True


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
        models = _load_models(settings, external, untrained, scratch)
        weights = {each.name: each.model.checksum for each in models if each.is_trained}
        device, runtimes = common_device(settings.device, models, listed(settings.runtime))
        precision = choose_precision(settings.precision, device)
        hardware = Hardware(str(device), precision, settings.compile)
        held_out = _test_set(settings, models) or corpus_test_set
        if held_out is None:
            raise UserError(
                "These models are without the runs that keep a test set. Add source=FILE."
            )
        is_scored = bool(settings.reference or not settings.source)
        sample = Sample.of(held_out, [each.model for each in models], protocol.sentences, is_scored)
        with run.claimed("nat-benchmark"):
            run.update_status(state="running", error=None)
            systems = [
                system
                for named, own in zip(models, runtimes, strict=True)
                for system in systems_of(
                    named, own, decode, hardware, scratch, settings.shortlist, external
                )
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
                "results": measure(systems, sample, protocol, hardware),
            }
            with replacing_results(run) as new:
                new.write_benchmark(document)
            run.write_config(record)
            run.update_status(state="finished")
    return run


def _load_models(
    settings: BenchmarkSettings,
    external: ExternalSettings,
    untrained: dict[str, Model],
    scratch: Path,
) -> list[NamedModel]:
    """Load every model once here, so that a fault in one shows before anything is timed."""
    models = [
        NamedModel(name, folder, open_backend(folder, "cpu", "auto"))
        for name, folder in named_models([*filter(is_ours, listed(settings.run))]).items()
    ]
    for number, (name, model) in enumerate(untrained.items()):
        model.save(scratch / str(number))
        models.append(NamedModel(name, scratch / str(number), model, is_trained=False))
    if len(directions := {each.model.direction for each in models}) > 1:
        raise UserError(
            f"The models must share a direction, not {' and '.join(sorted(directions))}."
        )
    if not (others := [name for name in listed(settings.run) if not is_ours(name)]):
        external.require_unused()
    for name in others:  # they take the first model's languages and word rules
        files = settings.source, settings.reference, settings.languages, "source=FILE"
        rules = models[0].model.tokenizer.rules if models else rules_of_files(name, *files)
        other = open_backend(name, "cpu", "auto", rules, external)
        models.append(NamedModel(other.card.name, name, other))
    return models


def _test_set(settings: BenchmarkSettings, models: list[NamedModel]) -> HeldOutSet | None:
    if settings.source is not None:
        reference = settings.reference or settings.source
        return HeldOutSet.of_files(settings.source, reference, settings.text, settings.encoding)
    runs = (run_behind(Path(x.place)) for x in models if x.is_trained and is_ours(x.place))
    return next((HeldOutSet.load(run.held_out("test")) for run in runs if run), None)


def common_device(
    name: str, models: list[NamedModel], runtimes: list[str]
) -> tuple[torch.device, list[list[str]]]:
    """Return the device, and the runtimes that each model is timed in there.

    ONNX Runtime is used on the CPU only. So with an ONNX system `auto` means the CPU for all, and
    a GPU that is asked for by name leaves those systems out.
    """
    on_gpu = [[each for each in runtimes if _runs_on_gpu(x.model, each)] for x in models]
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


def _runs_on_gpu(model: Backend, runtime: str) -> bool:
    if runtime == "pytorch" or model.conversion is None:
        return not model.library.is_cpu_only
    return not _CONVERSIONS[model.conversion][0].is_cpu_only


def systems_of(
    named: NamedModel,
    runtimes: list[str],
    grid: dict[str, Any],
    hardware: Hardware,
    scratch: Path,
    shortlist_text: list[str] | None = None,
    external: ExternalSettings | None = None,
) -> Iterator[System]:
    """Yield the model's system for each runtime, converting it into `scratch` if needed.

    The runtimes fp32 and int8 mean ONNX Runtime or CTranslate2, as the model's family declares.
    A model that cannot be converted has one system, in its own runtime.
    """
    model, path = named.model, Path(named.place)
    decodings = expand_grid(model, own_grid(model, grid))
    weights = "trained" if named.is_trained else "untrained"
    load = partial(_open, path, hardware, not named.is_trained)
    own = System(named.name, model, model.runtime, model.library, decodings, weights, load)
    if model.conversion is None:
        # T5 must be left to avoid fp16.
        precision = hardware.precision.replace("fp16", "auto")
        running = hardware.device, precision if model.library.takes_precision else "auto"
        told = model.tokenizer.rules, external
        yield replace(own, load=partial(open_backend, named.place, *running, *told))
        return
    library, converted = _CONVERSIONS[model.conversion]
    assert isinstance(model, Model)  # no other back end has a conversion
    given = None
    if shortlist_text is not None:
        given = shortlist_of_files(shortlist_text, model.tokenizer, model.output_size)
    for runtime in runtimes:
        if runtime == "pytorch":
            yield own
        else:
            system = replace(own, runtime=runtime, library=library)
            shortlist = given or (model.shortlist if runtime == "int8" else None)
            yield from converted(system, path, scratch, hardware.device, shortlist)


def _exports(
    system: System, path: Path, scratch: Path, device: str, shortlist: Shortlist | None
) -> Iterator[System]:
    model = Model.load(path)
    for depth in dict.fromkeys(decoding.layers for decoding in system.decodings):
        say(f"Exporting {system.name} in {system.runtime}, to exit at layer {depth}")
        folder = Path(mkdtemp(dir=scratch))
        traced_export(model, system.runtime == "int8", depth, shortlist).write(folder, path)
        load = partial(open_backend, folder, device, "auto")
        decodings = [each for each in system.decodings if each.layers == depth]
        yield replace(system, runtime=load().runtime, decodings=decodings, load=load)


def _in_ctranslate2(
    system: System, path: Path, scratch: Path, device: str, shortlist: Shortlist | None
) -> Iterator[System]:
    """Yield the teacher without the shortlist and with it, since either may be faster."""
    teacher, weights = Model.load(path), system.weights
    if weights == "trained" and not is_expressible(teacher.network):
        weights = "stand-in"
    for listed_ids in dict.fromkeys([None, shortlist]):
        convert(teacher.network, folder := Path(mkdtemp(dir=scratch)), system.runtime == "int8")
        if listed_ids is not None:
            add_vocabulary_map(listed_ids, folder)
        parts = folder, teacher.network.architecture, teacher.tokenizer, teacher.card
        load = partial(ConvertedTeacher, *parts, device, forces_lengths=weights != "trained")
        runtime = f"CTranslate2 {system.runtime}{', shortlist' * bool(listed_ids)}"
        yield replace(system, runtime=runtime, weights=weights, load=load)


# By the runtime that a family declares: its library, and what makes a model's systems in it.
_CONVERSIONS = {
    "onnx": (Export.library, _exports),
    "ctranslate2": (ConvertedTeacher.library, _in_ctranslate2),
}


def _open(path: Path, hardware: Hardware, forces_lengths: bool) -> Model:
    model = Model.load(path).on(hardware.device, hardware.precision)
    if forces_lengths:
        model.network.keep_source_length()
    return model.compiled() if hardware.compile else model


@torch.no_grad()
def untrained_model(architecture: Architecture, tokenizer: Tokenizer, card: ModelCard) -> Model:
    """Build a model with seeded random weights that writes as many tokens as it reads."""
    torch.manual_seed(0)
    network = build_network(replace(architecture, vocab_size=len(tokenizer))).eval()
    network.initialise()
    network.embedding.weight[:FIRST_CONTENT_ID] = 0  # so that eos never comes by chance
    network.keep_source_length()
    # Random weights write one token again and again, which must not be merged.
    decoding = replace(card.decoding, remove_repeats=False)
    return Model(network, tokenizer, replace(card, decoding=decoding))
