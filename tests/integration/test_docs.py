"""The documented commands, at toy size, and the product as installed outside the checkout."""

import re
import shlex
import shutil
import subprocess
import sys
import sysconfig
import zipfile
from argparse import Namespace
from functools import partial
from itertools import dropwhile, takewhile
from pathlib import Path

import torch
from helpers import QUICK, ROOT, nat, results, small_splits, text_data, write, write_corpus
from support.corpus_formats import write_data_bin
from support.fairseq_models import FOLDER as FAIRSEQ_MODELS

from nat_lightning import Translator
from nat_lightning.convert.fairseq_checkpoint import Checkpoint
from nat_lightning.data.formats.fairseq import read_dictionary
from nat_lightning.inference.backends.pytorch import Model
from nat_lightning.text.listed_pieces import read_codes


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


def commands(page):
    return [line for block in blocks(page, "sh") for line in block.splitlines() if "nat-" in line]


def run_at_toy_size(line, without=None):
    words, stdin = shlex.split(line, comments=True), ""
    if words[0] == "echo":
        stdin, words = words[1], words[3:]
    if words[0] == "nat-train":
        words += [*QUICK, *["data.dir=corpus"] * ("experiment=multi30k" in words)]
        if "init_from=google-t5/t5-small" in words:
            words.remove("size=tiny")
            # A toy T5 must learn something, or it writes only blank lines.
            words += ["trainer.max_steps=80", "trainer.validate_every=80", "optim.lr=0.02"]
    words = [word for word in words if word != without]
    assert nat(words[0].removeprefix("nat-"), *words[1:], stdin=stdin).status == 0, line


def test_the_demo_and_the_tutorial(jobs_in_this_process):
    (demo,) = re.findall(r"\$\(BIN\)/(nat-.*)", (ROOT / "Makefile").read_text())
    for line in [demo, *commands("docs/tutorial.md")]:
        run_at_toy_size(line)
    assert "Glancing ratio" in Path("runs/glancing_report/index.html").read_text()


def test_the_readmes_commands_and_the_fast_models(tmp_path, jobs_in_this_process, blank_figures):
    from ctranslate2.converters import TransformersConverter
    from support import hub_models

    write_corpus(tmp_path / "corpus")
    write(Path("more.en"), [f"Then {target}" for _, target in small_splits()["train"][:20]])
    Path("google-t5").mkdir()  # a folder comes before the hub's model of that name
    hub_models.released(partial(hub_models.t5, task="en_to_de"), Path("google-t5/t5-small"))
    assert len(commands("README.md")) >= 7
    smaller = {
        "sweep=compare": "model=layerglat seed=1 " + shlex.join(text_data("corpus")),
        "seed=1,2,3": "seed=1,2",
        # A toy teacher writes long loops.
        "experiment=student": "model.upsample=8 data.drop_failures=false",
        "nat-benchmark": "protocol.sentences=2 protocol.repeats=1 protocol.threads=1",
    }
    for line in dict.fromkeys([*commands("README.md"), *commands("docs/fast.md")]):
        if "runs/teacher-ct2" in line:  # the page converts it with CTranslate2's own command
            TransformersConverter("runs/teacher/model").convert("runs/teacher-ct2")
        run_at_toy_size(" ".join([line, *(more for key, more in smaller.items() if key in line)]))
    assert "layerglat + KD" in Path("runs/try/report/index.html").read_text()
    assert len(Path("runs/student/distilled/extra.de").read_text().splitlines()) == 20
    (program,) = blocks("README.md", "python")
    scope = {}
    exec(program, scope)
    assert isinstance(scope["translator"], Translator)


def test_the_example_in_extending(tmp_path, isolated_plugins, jobs_in_this_process):
    page = "docs/extending.md"
    for text in (*blocks(page, "python"), *blocks(page, "yaml")):
        if text.startswith("# my_conf/"):
            write(tmp_path / text.split()[1], [text])
    shutil.copy(ROOT / "tests/compatibility/programs/my_loss.py", "my_conf/plugins")
    entropy = "model=ctc model.objective._target_=my_loss.EntropyObjective run_dir=runs/entropy"
    for line in (*commands(page), f"nat-train --config-dir my_conf {entropy}"):
        isolated_plugins()  # each command must find them by itself
        run_at_toy_size(line)
    assert "train/offset" in Path("runs/idea/model-pooling/metrics.csv").read_text()
    assert "train/entropy" in Path("runs/entropy/metrics.csv").read_text()
    assert "strided T=1 m=1 stride=2" in Path("runs/idea_report/index.html").read_text()
    rows = results(Path("runs/strided"))["results"]
    assert [row["search_settings"] for row in rows] == [{}, {"stride": 2}, {"stride": 3}]


def test_a_users_config_with_a_built_in_name_gets_a_warning(tmp_path):
    write(tmp_path / "mine/model/glat.yaml", ["name: mine"])
    assert "glat.yaml is ignored" in nat("train", "--config-dir", "mine", "--cfg", "job").ok().err


def test_the_wheel_has_one_package_and_works_outside_the_checkout(tmp_path):
    source = shutil.copytree(
        ROOT,
        tmp_path / "source",
        ignore=shutil.ignore_patterns(".*", "runs", "build", "*.egg-info"),
    )
    subprocess.run(
        [sys.executable, "-m", "build", "--wheel", "--no-isolation", source],
        check=True,
        capture_output=True,
    )
    with zipfile.ZipFile(next(source.glob("dist/*.whl"))) as wheel:
        wheel.extractall(tmp_path / "site")
        shipped = {name for name in wheel.namelist() if ".dist-info/" not in name}
    wanted = [
        p.relative_to(source)
        for d in ("nat_lightning", "conf")
        for p in (source / d).rglob("*.*")
        if p.suffix != ".pyc"
    ]
    assert shipped == {f"nat_lightning/{p}" if p.parts[0] == "conf" else str(p) for p in wanted}
    # -S skips the .pth file through which the checkout is installed.
    program = (
        f"import sys; sys.path += {[str(tmp_path / 'site'), sysconfig.get_path('purelib')]};"
        "from nat_lightning.cli.train import main; main()"
    )
    subprocess.run([sys.executable, "-S", "-c", program, *QUICK], check=True, capture_output=True)
    assert results(tmp_path / "runs/toy-layerglat")["model"] == "layerglat"


def test_the_way_from_a_fairseq_checkpoint_to_a_student(jobs_in_this_process):
    codes = write(Path("bpe.codes"), ["#version: 0.2", "e n</w>"])
    write_data_bin(Path("data-bin"), codes=read_codes(codes))
    stored = Checkpoint.read(FAIRSEQ_MODELS / "pre-norm.pt")
    rows = torch.arange(len(read_dictionary(Path("data-bin/dict.de.txt"))[0]))
    # Each table grows to this dictionary's size, by small copies of a row.
    weights = {
        name: torch.cat([each, each[-1] * rows[len(each) :, None] / len(rows)])
        if re.search("embed_tokens|output_projection", name)
        else each
        for name, each in stored.weights.items()
    }
    torch.save({"args": Namespace(**stored.options), "model": weights}, "checkpoint_best.pt")
    # Exports are slow to trace, and test_fairseq_import.py has one.
    lines = dropwhile(lambda line: "nat-import" not in line, commands("docs/importing.md"))
    for line in takewhile(lambda line: "nat-export" not in line, lines):
        run_at_toy_size(line, without="size=tiny")
    assert Model.load(Path("runs/student")).network.architecture.untied_output
