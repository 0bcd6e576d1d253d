"""nat-benchmark: time runs, exports and untrained models side by side."""

import re
from dataclasses import replace
from typing import Any

from nat_lightning.base.errors import UserError
from nat_lightning.benchmark.settings import BenchmarkSettings, Protocol
from nat_lightning.config.composition import compose_config
from nat_lightning.config.schema import section, top_level
from nat_lightning.data.settings import DataSettings
from nat_lightning.inference.external import ExternalSettings
from nat_lightning.launch.app import Invocation, run_app


def main() -> None:
    run_app("benchmark", _benchmark)


def _benchmark(invocation: Invocation) -> None:
    # These import torch, which --help need not wait for.
    from nat_lightning.benchmark.run import run_benchmark, untrained_model
    from nat_lightning.data.preparation import prepare
    from nat_lightning.report.console_tables import print_table
    from nat_lightning.report.tables import speed_table
    from nat_lightning.training.initialisation import describe_model

    config = invocation.config
    settings, protocol = top_level(BenchmarkSettings, config), section(Protocol, config, "protocol")
    config["protocol"]["threads"] = protocol.thread_counts
    untrained, test_set = {}, None
    if settings.untrained:
        if config["data"]["name"] is None:
            raise UserError("Untrained models need a corpus for their tokenizer, as data=multi30k.")
        data = prepare(section(DataSettings, config, "data"))
        for name in settings.untrained:
            shape, card = describe_model(_training(name, config), config["data"]["max_length"])
            # As in training, the output layer has only the target side's pieces.
            shape = replace(shape, output_size=data.output_size)
            untrained[name] = untrained_model(shape, data.tokenizer, card)
        test_set = data.held_out["test"]
    external = top_level(ExternalSettings, config)
    run = run_benchmark(settings, external, protocol, config["decode"], untrained, test_set, config)
    print_table(speed_table(run.read_benchmark()))
    print(f"The results are in {run.benchmark}")


def _training(shape: str, config: dict[str, Any]) -> dict[str, Any]:
    """Compose the config that would train a model of that shape."""
    if not (match := re.fullmatch(r"(\w+)(?::(\d+)-(\d+))?", shape)):
        raise UserError(f"untrained takes a model and optional depths, as at:12-1, not {shape!r}.")
    depths = {"encoder_layers": int(match[2]), "decoder_layers": int(match[3])} if match[2] else {}
    return compose_config("train", [f"model={match[1]}"]) | {"size": config["size"] | depths}
