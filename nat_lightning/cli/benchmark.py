"""nat-benchmark: time runs, exports and untrained models side by side."""

from nat_lightning.config.hydra_app import Invocation, run_app


def main() -> None:
    run_app("benchmark", _benchmark)


def _benchmark(invocation: Invocation) -> None:
    from nat_lightning.config.benchmark import benchmark
    from nat_lightning.report.console_tables import print_table
    from nat_lightning.report.speed_table import speed_table

    run = benchmark(invocation.config)
    print_table(speed_table(run.read_benchmark(), "speed"))
    print(f"The results are in {run.benchmark}")
