"""Training tokens/s of the tuned path against the plain formulation, interleaved in one run.

    python benchmarks/training_speed.py data=multi30k data.dir=DIR

The network is LayerGLAT at width 256, 3+3 layers, with logits for all 8,000 pieces.
"""

import sys
import time
from statistics import median

import torch
from plain import PlainObjective, use_stock_dropout

from nat_lightning.config.composition import compose_config
from nat_lightning.config.training import build_job
from nat_lightning.data.batching import UpdatePlan
from nat_lightning.data.preparation import prepare
from nat_lightning.evaluation.results import describe_machine
from nat_lightning.inference.devices import autocast, choose_precision
from nat_lightning.objectives.losses import Step, update_loss
from nat_lightning.training.fitting import keep_freed_memory
from nat_lightning.training.optimiser import MuonAdamW

OVERRIDES = ["size=small", "size.width=256", "size.ffn_width=1024", "data.vocab_size=8000"]
OVERRIDES += ["model.trim_output=false", "data.tokens_per_update=2048", "model.name=layerglat"]
WARM_UP, UPDATES = 4, 40


def main() -> None:
    """Train both formulations on the same batches, in turn, and print their speeds."""
    job = build_job(compose_config("train", [*OVERRIDES, *sys.argv[1:]]))
    keep_freed_memory()
    data, device = prepare(job.data), job.trainer.device
    precision = choose_precision(job.trainer.precision, device)
    plan = UpdatePlan(data.sources, data.targets, job.data.tokens_per_update, job.seed)
    objectives = {"tuned": job.objective, "plain": PlainObjective(job.objective.reveal)}
    networks = {name: job.initial_model(data).network.to(device) for name in objectives}
    use_stock_dropout(networks["plain"])
    optimisers = {
        name: MuonAdamW(network, job.optimiser, half=precision == "bf16")
        for name, network in networks.items()
    }

    seconds, tokens = {name: [] for name in objectives}, 0
    for step in range(WARM_UP + UPDATES):
        update = plan.update(step, job.data.micro_batch_tokens)
        tokens += update.tokens * (step >= WARM_UP)
        for name in sorted(objectives, reverse=step % 2 == 1):
            started = time.perf_counter()
            for batch in update.batches:
                with autocast(device, precision):
                    losses = objectives[name](
                        networks[name], batch.to(device), Step(step, 1000, step)
                    )
                update_loss(losses, update.tokens, update.sentences).backward()
            norm = torch.nn.utils.clip_grad_norm_(networks[name].parameters(), 1.0, foreach=True)
            optimisers[name].set_rate_factor(job.optimiser.rate_factor(step + 1, 1000))
            optimisers[name].step()
            optimisers[name].zero_grad()
            norm.item()  # waits for a GPU
            if step >= WARM_UP:
                seconds[name].append(time.perf_counter() - started)

    print(f"{describe_machine(device)}, {precision}, {len(data.tokenizer):,} pieces")
    for name, times in seconds.items():
        print(f"{name}: {tokens / sum(times):,.0f} tokens/s")
    ratios = [plain / tuned for tuned, plain in zip(*seconds.values(), strict=True)]
    overall = sum(seconds["plain"]) / sum(seconds["tuned"])
    print(f"ratio: {overall:.2f} (median over updates {median(ratios):.2f})")


if __name__ == "__main__":
    main()
