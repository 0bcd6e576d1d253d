"""nat-benchmark: time runs, exports and untrained models side by side."""

import re
from dataclasses import replace
from typing import Any

from nat_lightning.base.errors import UserError
from nat_lightning.benchmark.run import run_benchmark, untrained_model
from nat_lightning.benchmark.settings import BenchmarkSettings, Protocol
from nat_lightning.config.composition import compose_config
from nat_lightning.config.schema import section, top_level
from nat_lightning.data.preparation import prepare
from nat_lightning.data.prepared import PreparedData
from nat_lightning.data.settings import DataSettings
from nat_lightning.inference.backends.pytorch import Model
from nat_lightning.inference.external import ExternalSettings
from nat_lightning.launch.app import Invocation, run_app
from nat_lightning.store.run_folder import RunFolder
from nat_lightning.training.initialisation import describe_model


def benchmark(config: dict[str, Any]) -> RunFolder:
    """Run the benchmark that a resolved config describes."""
    settings, protocol = top_level(BenchmarkSettings, config), section(Protocol, config, "protocol")
    config["protocol"]["threads"] = protocol.thread_counts
    untrained, test_set = {}, None
    if settings.untrained:
        if config["data"]["name"] is None:
            raise UserError("Untrained models need a corpus for their tokenizer, as data=multi30k.")
        data = prepare(section(DataSettings, config, "data"))
        untrained = {name: _untrained(name, config, data) for name in settings.untrained}
        test_set = data.held_out["test"]
    external = top_level(ExternalSettings, config)
    return run_benchmark(
        settings, external, protocol, config["decode"], untrained, test_set, config
    )


def _untrained(shape: str, config: dict[str, Any], data: PreparedData) -> Model:
    if not (match := re.fullmatch(r"(\w+)(?::(\d+)-(\d+))?", shape)):
        raise UserError(f"untrained takes a model and optional depths, as at:12-1, not {shape!r}.")
    training = compose_config("train", [f"model={match[1]}"])
    training["size"] = dict(config["size"])
    if match[2]:
        training["size"] |= {"encoder_layers": int(match[2]), "decoder_layers": int(match[3])}
    architecture, card = describe_model(training, config["data"]["max_length"])
    # As in training, the output layer has only the target side's pieces.
    return untrained_model(
        replace(architecture, output_size=data.output_size), data.tokenizer, card
    )


def main() -> None:
    run_app("benchmark", _benchmark)


def _benchmark(invocation: Invocation) -> None:
    from nat_lightning.cli.benchmark import benchmark
    from nat_lightning.report.console_tables import print_table
    from nat_lightning.report.tables import speed_table

    run = benchmark(invocation.config)
    print_table(speed_table(run.read_benchmark()))
    print(f"The results are in {run.benchmark}")
