"""Stores one of each format, as this version writes it: python tests/released/store.py

Run it once for a release, and never edit what it has stored.
"""

import contextlib
import json
import os
import shutil
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent.parent))

from helpers import nat, write_corpus
from support.stored_outputs import resume, tables, translations

from nat_lightning import __version__

TINY = (
    *("data=text", "data.dir=corpus", "data.src=de", "data.tgt=en", "data.vocab_size=100"),
    *("size.width=8", "size.ffn_width=16", "size.heads=2"),
    *("size.encoder_layers=1", "size.decoder_layers=2", "model.dropout=0"),
    *("data.tokens_per_update=400", "optim.lr=0.03", "optim.muon_lr=0.03"),
    *("trainer.max_steps=100", "trainer.validate_every=100", "trainer.closing_validations=0"),
    *("trainer.precision=fp32", "trainer.accelerator=cpu", "logger=csv", "callbacks=none"),
    "evaluate.splits=[test]",
)
# With the run's own, one for each set of weights and each kind of tokenizer.
MODELS = {
    "at": (),
    "disco": (),
    "glat_dslp": ("recipe=paper", "optim.warmup_steps=10", "optim.muon_lr=null"),
    "layerglat_ctc": (),
    "dat": ("model.upsample=2", "model.network.max_positions=512"),
    "cmlmc": ("data.tokenizer=bpe",),
}
UNWANTED = shutil.ignore_patterns(".*lock", "*.png", "*.pdf", "*.html", "*.tex", "*.md")


def store(out):
    write_corpus(Path("corpus"))
    for name, overrides in MODELS.items():
        nat("train", *TINY, f"model={name}", *overrides, f"run_dir={name}").ok()
        shutil.copytree(f"{name}/model", out / "models" / name, ignore=UNWANTED)
    nat("distill", "teacher=at", "run_dir=distilled", "precision=fp32").ok()
    overrides = [*TINY, "data.distilled=distilled", "data.cache_dir=cache", "run_dir=run"]
    nat("train", *overrides).ok()
    nat("train", *TINY, "teacher=at", "trainer.max_steps=1", "run_dir=taught").ok()
    shutil.copy("taught/teachers.json", out)
    nat("export", "run", "export").ok()
    nat("export", "run", "int8", "--int8", "--layers", 1).ok()
    pruning = ("pruning.method=gradient", "pruning.step=1", "pruning.random_orders=0")
    nat(
        "analyze",
        "run=run",
        "run_dir=analysis",
        "logger=csv",
        *pruning,
        "show=Der Hund sieht den Ball.",
    ).ok()
    few = ("protocol.sentences=2", "protocol.repeats=1", "protocol.threads=1")
    nat("benchmark", "run=run", "run_dir=benchmark", "runtime=pytorch", *few).ok()

    for name in ("corpus", "distilled", "run", "export", "int8", "analysis", "benchmark"):
        shutil.copytree(name, out / name, ignore=UNWANTED)
    shutil.copytree(next(Path("cache/prepared").glob("*/")), out / "prepared")
    models = [*sorted(out.glob("models/*")), out / "run", out / "export", out / "analysis/pruned"]
    expected = {
        "overrides": overrides,
        "translations": {str(path.relative_to(out)): translations(path) for path in models},
        "int8": translations(out / "int8"),
        "tables": tables(out),
        "resumed": resume(overrides),
    }
    (out / "expected.json").write_text(json.dumps(expected, indent=1, ensure_ascii=False) + "\n")


if __name__ == "__main__":
    folder = Path(__file__).resolve().parent / __version__
    folder.mkdir()
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        os.environ["NAT_CACHE_DIR"] = str(Path(scratch, "others"))
        store(folder)
