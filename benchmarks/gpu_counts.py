"""Counts, on the CPU, what training and decoding would ask of a GPU. Nothing here runs on one.

    python benchmarks/gpu_counts.py                                     # launches, syncs, graphs
    python benchmarks/gpu_counts.py experiment=iwslt14_de_en data.dir=DIR   # and a run's shares

The networks have the paper's recipe and 6+6 layers. They are narrow, which changes no count.
"""

import random
import sys
import time
from dataclasses import replace
from statistics import fmean
from unittest.mock import patch

import torch
from cuda_branches import Counts, cuda_branches, preset

from nat_lightning.config.composition import compose_config
from nat_lightning.config.training import build_job
from nat_lightning.data.batch import Batch
from nat_lightning.data.batching import UpdatePlan
from nat_lightning.inference.engine import Engine
from nat_lightning.models.families import search_for
from nat_lightning.models.layerglat import sample_glance_layer
from nat_lightning.objectives.losses import Step, update_loss
from nat_lightning.search.protocols import Hypotheses
from nat_lightning.training.schedule import Schedule
from nat_lightning.training.updates import compile_layers

SHAPE = ("recipe=paper", "depth=6-6", "size.width=16", "size.ffn_width=32", "size.heads=2")
VOCAB = 200
LAUNCH_SECONDS = 5e-6  # about the least that a launch costs the host
# An update that glances from layer 4, if the model draws its layer.
_STEPS = (Step(0, 100, seed) for seed in range(100))
STEP = next(step for step in _STEPS if sample_glance_layer(6, step.generator()) == 4)
SEARCHES = [
    ("layerglat", {"iterations": 1}),
    ("layerglat", {"iterations": 10}),
    ("dat", {"path": "lookahead"}),
    ("dat", {"path": "viterbi"}),
    ("at", {"beam": 5}),
]


def pairs(rows=4, length=24):
    """Make a batch of random sentences, of which the longest has `length` tokens on each side."""
    rng = random.Random(0)
    sizes = [length - row % 3 for row in range(rows)]
    return Batch.of(*([rng.choices(range(5, VOCAB), k=n) for n in sizes] for _ in range(2)))


def untrained(model):
    """Build the network, objective and decoding of a model."""
    return preset(f"model={model}", *SHAPE, vocab_size=VOCAB)


def train_on(network, objective, batch):
    """Run one micro-batch's forward and backward passes, in bf16."""
    with torch.autocast("cpu", torch.bfloat16):
        losses = objective(network.train(), batch, STEP)
        loss = update_loss(losses, batch.content_tokens, len(batch.target))
    loss.backward()


def training_counts(model):
    """Count the launches and syncs of one micro-batch."""
    (network, objective, _), batch = untrained(model), pairs()
    with cuda_branches(), Counts() as counts:
        train_on(network, objective, batch)
    return counts


def search_counts(model, **settings):
    """Count the launches and syncs of translating one batch into as many tokens, in fp32."""
    (network, _, decoding), source = untrained(model), pairs().source
    network.eval().keep_source_length()
    decoding = replace(decoding, **settings)
    search = search_for(network.architecture, decoding)
    with torch.no_grad(), cuda_branches(), Counts() as counts:
        search(network, source, decoding)
    return counts


def compile_counts(shapes):
    """Count the compilations that `trainer.compile` makes for these shapes, and its CUDA graphs.

    torch records at least one CUDA graph for each layer and shape that it is asked to.
    """
    (network, objective, _), compile = untrained("layerglat"), torch.compile
    compilations, graphs = [], set()
    torch.compiler.reset()

    def backend(graph, _):
        compilations.append(graph)
        return graph

    def counting_compile(function, mode=None, **options):
        compiled = compile(function, backend=backend, **options)

        def call(*arguments, **named):
            if mode in ("reduce-overhead", "max-autotune"):
                graphs.add((function, arguments[0].shape, torch.is_grad_enabled()))
            return compiled(*arguments, **named)

        return call

    with patch.object(torch, "compile", counting_compile):
        compile_layers(network)
    for shape in shapes:
        train_on(network, objective, pairs(*shape))
    return len(compilations), len(graphs)


def cpu_seconds(work, *arguments):
    started = time.process_time()
    work(*arguments)
    return time.process_time() - started


def validation_seconds(model, scorer, batch_tokens, passes):
    """Estimate the seconds of translating the validation set once, and time its BLEU."""
    batches = []

    def copy_source(network, source, decoding):
        batches.append(source)
        zeros = torch.zeros(len(source), 1)
        return Hypotheses(source[:, None], zeros, zeros[:, 0].long())

    engine = scorer.reading(Engine(model, batch_tokens=batch_tokens))
    with patch.object(type(model), "search", lambda *_: copy_source):
        text = cpu_seconds(engine.translate, scorer.held_out.sources, model.card.decoding)
    # The references without a word in five, so that no cache has seen the output.
    lines = scorer.held_out.references
    outputs = [" ".join(w for w in line.split() if random.random() > 0.2) for line in lines]
    bleu = cpu_seconds(lambda: scorer.bleu(outputs).score)
    return text + len(batches) * passes.launches * LAUNCH_SECONDS, bleu


def print_run_shares(overrides):
    """Print what batches, validation and the default diagnostics cost a LayerGLAT run."""
    job = build_job(compose_config("train", ["model=layerglat", *overrides]))
    data, limit = job.datamodule(), job.data.micro_batch_tokens
    model, scorer, plan = job.initial_model(data.prepared), data.scorers["valid"], data.plan
    micro_batches = fmean(len(plan.update(step, limit).batches) for step in range(100))
    update = micro_batches * training_counts("layerglat").launches * LAUNCH_SECONDS
    print(f"\nAn update: {micro_batches:.2f} micro-batches, {1000 * update:.0f} ms of launches")
    large = UpdatePlan(data.prepared.sources, data.prepared.targets, 65536, job.seed)
    sizes = [len(large.update(0, 65536).batches)]  # the first shuffles the epoch
    steps = range(1, large.updates_per_epoch)
    building = cpu_seconds(lambda: sizes.extend(len(large.update(s, 65536).batches) for s in steps))
    print(
        f"An update of 65,536 tokens, with micro-batches as large: {fmean(sizes):.1f} of them, "
        f"built in {1000 * building / len(steps):.1f} ms"
    )

    one, two = (search_counts("layerglat", iterations=count) for count in (1, 2))
    # The validation's own output, then each layer's after one pass and after two.
    depth = model.network.architecture.decoder_layers
    outputs = [validation_seconds(model, scorer, limit, c) for c in [one] + [one, two] * depth]
    print(f"Scoring {len(outputs)} outputs: {sum(bleu for _, bleu in outputs):.1f} s")
    # The probe decodes one batch for each layer and each of five ratios.
    probe = 5 * depth * one.launches * LAUNCH_SECONDS
    validation, diagnostics = sum(outputs[0]), sum(map(sum, outputs[1:])) + probe
    schedule = Schedule.of(job.trainer, plan.updates_per_epoch)
    steps = range(1, schedule.max_steps + 1)
    validating = sum(map(schedule.validates_at, steps)) * validation
    validating += sum(map(schedule.diagnoses_at, steps)) * diagnostics
    share = validating / (validating + len(steps) * update)
    print(f"A validation: {validation:.2f} s. Diagnostics: {diagnostics:.1f} s. Share: {share:.1%}")


def main():
    """Print the counts, and a run's shares if `nat-train`'s overrides are given."""
    for model in ("layerglat", "layerglat_ctc", "dat", "layerglat_dat", "at"):
        counts = training_counts(model)
        print(f"{model} micro-batch: {counts.launches:,} launches, {counts.syncs} syncs")
    for model, settings in SEARCHES:
        counts = search_counts(model, **settings)
        print(f"{model} search, {settings}: {counts.launches:,} launches, {counts.syncs} syncs")
    shapes = [(rows, length) for rows in (3, 7, 12) for length in (9, 17, 30, 44)]
    compilations, graphs = compile_counts(shapes)
    print(f"trainer.compile, {len(shapes)} shapes: {compilations} compiled, {graphs} CUDA graphs")
    if sys.argv[1:]:
        print_run_shares(sys.argv[1:])


if __name__ == "__main__":
    main()
