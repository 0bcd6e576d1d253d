"""Small networks, corpora and ways to call the commands."""

import contextlib
import copy
import functools
import importlib
import io
import json
import keyword
import os
import shutil
import signal
import subprocess
import sys
import warnings
from dataclasses import dataclass
from pathlib import Path
from unittest.mock import patch

import pytest
import torch
from hydra import compose, initialize_config_module

from nat_lightning.config.composition import CONFIGS, resolved
from nat_lightning.config.schema import section
from nat_lightning.data.batch import Batch
from nat_lightning.data.settings import DataSettings
from nat_lightning.data.toy import toy_pairs
from nat_lightning.layers.architecture import Architecture
from nat_lightning.models.families import FAMILIES, build_network
from nat_lightning.objectives.losses import Step
from nat_lightning.search.mask_predict import refine, to_remask
from nat_lightning.search.registry import SEARCHES

ROOT = Path(__file__).parent.parent
BIN = Path(sys.executable).parent
VOCAB = 30
STEP = Step(0, 100, 7)
# Overrides that make a run take a second or two.
QUICK = (
    *("trainer.max_steps=4", "trainer.validate_every=2", "trainer.closing_validations=0"),
    *("data.tokens_per_update=120", "size=tiny", "logger=csv", "callbacks=none"),
    *("decode.iterations=null", "evaluate.splits=[test]", "decode.layers=null"),
)


def network(
    family="parallel",
    feedback="none",
    fast=True,
    vocab=VOCAB,
    seed=0,
    dropout=0.0,
    encoder_layers=2,
    corrects=False,
):
    """Random weights large enough for every input to move the output."""
    torch.manual_seed(seed)
    built = build_network(
        Architecture.uniform(
            family=family,
            feedback=feedback,
            vocab_size=vocab,
            width=16,
            ffn_width=24,
            heads=2,
            encoder_layers=encoder_layers,
            decoder_layers=3,
            dropout=dropout,
            pre_norm=fast,
            rotary=fast,
            soft_copy=fast,
            residual_fusion=False,
            upsample=2 if family in ("ctc", "dag") else None,
            fused_positions=corrects,
            causal_attention=corrects,
        )
    )
    with torch.no_grad():
        built.embedding.weight.mul_(0.3)
        if hasattr(built, "length_head"):  # keep predicted lengths near the source's
            built.length_head.classifier.weight[:125] = 0
            built.length_head.classifier.weight[134:] = 0
    return built.eval()


def default_search(family):
    return SEARCHES.get(FAMILIES.get(family).searches[0])


def mask_predict_passes(net, memory, masks, decoding):
    """Each pass's input, the scores after each, and the last one's tokens."""
    given, scores = [], []

    def predict(memory, tokens, *rest):
        given.append(tokens)
        return net.predict(memory, tokens, *rest)

    def remask(so_far, *rest):
        scores.append(so_far)
        return to_remask(so_far, *rest)

    with patch("nat_lightning.search.mask_predict.to_remask", remask):
        last = refine(predict, decoding, memory, masks)
    return given, [*scores, last.scores], last.tokens


def sentences(lengths, seed=0, vocab=VOCAB):
    generator = torch.Generator().manual_seed(seed)
    return [torch.randint(5, vocab, (n,), generator=generator).tolist() for n in lengths]


def batch(source_lengths=(5, 2, 7, 4), target_lengths=(6, 3, 8, 1)):
    return Batch.of(sentences(source_lengths), sentences(target_lengths, seed=1))


def reveal_even_ids(target, peek, step):
    """A fixed rule: the same tokens however the batch is cut."""
    return target % 2 == 0


def gradients(module, loss):
    module.zero_grad()
    loss.backward()
    return {name: p.grad.clone() for name, p in module.named_parameters() if p.grad is not None}


@dataclass
class Outcome:
    status: int
    out: str
    err: str

    def ok(self):
        assert self.status == 0, self.err
        return self

    def refused(self, *words):
        assert self.status != 0, self.out
        assert "Traceback" not in self.err, self.err
        errors = [line for line in self.err.splitlines() if line.startswith("error: ")]
        assert len(errors) == 1, self.err
        assert "Error executing" not in self.err, self.err
        for word in words:
            assert str(word) in errors[0], errors[0]
        return self


def nat(command, *arguments, stdin=b""):
    """A command in this process, which saves importing torch again. Later overrides win."""
    last = {"logger": "logger=csv"} if command == "evaluate" else {}  # W&B is slow to start
    for index, argument in enumerate(map(str, arguments)):
        last[argument.partition("=")[0] if "=" in argument else index] = argument
    module = command + "_" * keyword.iskeyword(command)
    main = importlib.import_module(f"nat_lightning.cli.{module}").main
    out, err = io.TextIOWrapper(io.BytesIO(), "utf-8", write_through=True), io.StringIO()
    given = io.TextIOWrapper(io.BytesIO(stdin if isinstance(stdin, bytes) else stdin.encode()))
    status, handlers = 0, {n: signal.getsignal(n) for n in (signal.SIGTERM, signal.SIGINT)}
    with (
        patch.object(sys, "argv", [f"nat-{command}", *last.values()]),
        patch.object(sys, "stdin", given),
        contextlib.redirect_stdout(out),
        contextlib.redirect_stderr(err),
        warnings.catch_warnings(),
    ):
        try:
            main()
        except SystemExit as stop:
            status = stop.code or 0
            if isinstance(status, str):
                print(status, file=err)
                status = 1
        finally:
            for number, handler in handlers.items():
                signal.signal(number, handler)
    return Outcome(status, out.buffer.getvalue().decode(), err.getvalue())


def shell(command, *arguments, **options):
    """A command in a process of its own."""
    done = subprocess.run(
        [BIN / f"nat-{command}", *map(str, arguments)], capture_output=True, text=True, **options
    )
    return Outcome(done.returncode, done.stdout, done.stderr)


def dumped_page(html, scratch):
    """The page after its scripts have run, away from any file that it might load."""
    browser = shutil.which("chromium") or pytest.skip("chromium is not on the PATH")
    flags = ["headless", "disable-gpu", "disable-quic", "no-first-run", "dump-dom"]
    flags += ["disable-background-networking", "disable-component-update", "disable-sync"]
    flags += [f"user-data-dir={scratch}/profile"] + ["no-sandbox"] * (os.geteuid() == 0)
    alone = write(scratch / "elsewhere/index.html", [html])
    command = [browser, *(f"--{flag}" for flag in flags), alone.as_uri()]
    return subprocess.run(command, capture_output=True, text=True, timeout=90).stdout


def train(folder, *overrides):
    return nat("train", *QUICK, f"run_dir={folder}", *overrides)


def results(folder):
    return json.loads((folder / "results.json").read_text())


def weights(folder):
    return (folder / "model" / "model.safetensors").read_bytes()


def snapshot(folder):
    files = (path for path in folder.rglob("*") if path.is_file())
    return {
        path: path.read_bytes()
        for path in files
        if path.suffix != ".log" and not path.name.endswith("lock")
    }


def config(*overrides):
    with initialize_config_module(CONFIGS, version_base="1.3"):
        return resolved(compose("train", ["model.name=named", *map(str, overrides)]))


_cached_config = functools.cache(config)  # composing takes a fifth of a second


def data_settings(*overrides, **changes):
    shared = []
    for override in overrides:
        if override.startswith("data.dir="):  # differs between tests, so it is set afterwards
            changes.setdefault("dir", override.removeprefix("data.dir="))
        else:
            shared.append(override)
    composed = copy.deepcopy(_cached_config(*shared))
    composed["data"] |= {k: str(v) if isinstance(v, Path) else v for k, v in changes.items()}
    return section(DataSettings, composed, "data")


def small_splits():
    sizes = {"train": 150, "valid": 12, "test": 10}
    return {split: list(toy_pairs(split))[:size] for split, size in sizes.items()}


def write(path, lines):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(f"{line}\n" for line in lines))
    return path


def write_corpus(folder, name="{split}.{lang}", languages=("de", "en"), change=str, splits=None):
    for split, pairs in (splits or small_splits()).items():
        for side, language in enumerate(languages):
            write(
                folder / name.format(split=split, lang=language), (change(p[side]) for p in pairs)
            )
    return folder


def text_data(folder):
    return "data=text", f"data.dir={folder}", "data.src=de", "data.tgt=en", "data.vocab_size=200"


def training_text(prepared):
    """The prepared training pairs, decoded."""
    return [
        tuple(
            prepared.tokenizer.decode(side[i].tolist())
            for side in (prepared.sources, prepared.targets)
        )
        for i in range(len(prepared.sources.lengths))
    ]
