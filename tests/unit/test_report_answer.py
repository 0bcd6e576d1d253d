"""The report's answer: verdicts against the baseline, and the table that ends a sweep."""

import json
from pathlib import Path

import pytest
from helpers import nat, results, write
from scipy.stats import ttest_ind
from support.reports import MANY, make_run, noisy, table

from nat_lightning.report.page import write_sweep_report
from nat_lightning.store.files import write_versioned
from nat_lightning.store.run_folder import RunFolder

pytestmark = pytest.mark.usefixtures("blank_figures")
BEAM = {"iterations": None, "length_beam": None, "remove_repeats": None, "beam": 5}


def system(model, *shares_wrong, **more):
    for seed, wrong in enumerate(shares_wrong):
        make_run(f"runs/{model}_{seed}", model, (noisy(wrong), {}), seed=seed, **more)


def amend(folder, change):
    """Changes a run's results, in today's format."""
    run = RunFolder(Path(folder))
    change(document := run.read_results())
    write_versioned(run.results, "results", {k: v for k, v in document.items() if k != "version"})


def compared(*options):
    nat("report", "runs", "--out", "out", *options).ok()
    return {row["system"]: row for row in table("out/tables/comparisons.csv")}


def test_systems_whose_seeds_overlap_are_not_marked_and_a_real_difference_is():
    system("nat", 0.20, 0.22, 0.24)
    system("glat", 0.17, 0.19, 0.21)
    system("cmlm", 0.04, 0.05, 0.06)
    rows = compared()
    glat, cmlm = rows["glat"], rows["cmlm"]
    scores = (
        [results(Path(f"runs/{model}_{seed}"))["results"][0]["bleu"] for seed in range(3)]
        for model in ("glat", "nat")
    )
    assert float(glat["p"]) >= 2 * ttest_ind(*scores).pvalue > 0.1
    assert float(glat["low"]) < 0 < float(glat["difference"]) < float(glat["high"])
    assert 0 <= float(glat["verdict"].removeprefix("within ±")) - float(glat["high"]) < 0.1
    assert (cmlm["baseline"], cmlm["seeds"], cmlm["verdict"]) == ("nat", "3", "better")
    assert float(cmlm["p"]) < 0.01 < float(cmlm["low"])
    lines = Path("out/tables/bleu.tex").read_text().partition("midrule\n")[2].splitlines()[:3]
    assert ["dagger" in line for line in lines] == [False, False, True]
    assert "cmlm is the best system" in Path("out/index.html").read_text()
    assert compared("--baseline", "cmlm")["nat"]["verdict"] == "worse"


def test_a_lead_that_is_not_sure_is_not_called_a_win():
    system("nat", 0.5, 0.51, 0.52)
    system("glat", 0.20, 0.24)
    system("cmlm", 0.19, 0.21, 0.23)
    note = write_sweep_report(Path("runs")).note
    assert "cmlm scores highest" in note and "cannot be told from glat." in note
    assert "Their difference is within ±" in note and "one seed" not in note
    assert "Two seeds give wide intervals" in note


def test_with_one_seed_only_the_sentences_were_sampled():
    system("nat", 0.2)
    system("glat", 0.1)
    assert compared()["glat"]["sampled"] == "sentences"
    assert "only the sentences were sampled" in Path("out/index.html").read_text()
    assert "only the sentences were sampled" in Path("out/tables/bleu.tex").read_text()


def test_systems_are_ranked_at_one_decoding_and_an_oracle_never_wins():
    merged = {"remove_repeats": True}
    make_run("runs/nat", "nat", (noisy(0.35), {}), (noisy(0.3), merged))
    rows = (noisy(0.1), merged | {"iterations": 4}), (noisy(0.2), {}), (noisy(0.4), merged)
    make_run("runs/cmlm", "cmlm", *rows, (MANY, merged))
    amend("runs/cmlm", lambda document: document["results"][-1].update(oracle_length=True))
    row = compared()["cmlm"]
    assert (row["decoding"], row["baseline_decoding"]) == ("T=1 m=1", "T=1 m=1")
    assert row["verdict"] == "worse"
    assert "T=1 m=1, with repeats merged" in Path("out/index.html").read_text()
    lines = Path("out/tables/bleu.tex").read_text().splitlines()
    (bold,), (oracle,) = ([x for x in lines if word in x] for word in ("textbf", "oracle-length &"))
    assert "T=4" in bold and "100.00" in oracle and "dagger" not in oracle
    assert compared("--decoding", "T=4")["cmlm"]["verdict"] == "better"
    assert compared("--decoding", "remove_repeats=False")["cmlm"]["verdict"] == "better"
    for wrong in ("T=7", "oracle-length"):
        nat("report", "runs", "--out", "out", "--decoding", wrong).refused("T=4 m=1")


def test_a_models_own_minor_setting_does_not_part_it_from_those_with_as_many_passes():
    def rows(passes, **own):
        return [(noisy(0.4 / count), {"iterations": count, **own}) for count in passes]

    make_run("runs/glat", "glat", *rows([1, 4, 10]))
    make_run("runs/cmlm", "cmlm", *rows([4, 10], kept_scores="keep"))
    row = compared()["cmlm"]
    assert (row["decoding"], row["baseline_decoding"]) == ("T=4 m=1 kept_scores=keep", "T=4 m=1")
    assert [row["Gain"] for row in table("out/tables/scores_*.csv")[-2:]] == ["+0.00", "+0.00"]


def test_a_system_with_only_oracle_lengths_is_named_and_not_ranked():
    system("nat", 0.1)
    amend("runs/nat_0", lambda document: document["results"][0].update(oracle_length=True))
    assert write_sweep_report(Path("runs")).rows[0][:2] == ["nat", "T=1 m=1 oracle-length"]
    system("glat", 0.2)
    note = write_sweep_report(Path("runs")).note
    assert note.startswith("glat scores") and "only oracle lengths or early exits: nat." in note


def test_a_sweeps_table_has_its_teacher_as_a_row_and_says_when_training_differs():
    make_run("runs/teacher", "at", (noisy(0.01), BEAM))
    amend("runs/teacher", lambda document: document.update(weights_sha256="abc"))
    for model, wrong, tokens in (("nat", 0.3, 1_400_000), ("glat", 0.1, 1_900_000)):
        system(model, wrong, wrong + 0.01, wrong + 0.02, **{"data.distilled": "distilled"})

        def as_student(document, tokens=tokens):
            document["made_from"]["teacher"]["weights"] = "abc"
            document["training"] |= {"target_tokens": tokens, "seconds": 120}

        for seed in range(3):
            amend(f"runs/{model}_{seed}", as_student)
    found = write_sweep_report(Path("runs"))
    headers, rows = found.data()
    teacher, glat, nat_ = (dict(zip(headers, row, strict=True)) for row in rows)
    assert (teacher["System"], teacher["Verdict"]) == ("at (teacher)", "better")
    assert (nat_["System"], nat_["Verdict"], nat_["Gain"]) == ("nat + KD", "baseline", None)
    assert (glat["Seeds"], glat["Tokens"], glat["Time seconds"]) == (3, 1_900_000, 120)
    assert glat["BLEU"] > glat["BLEU deviation"] > 0
    assert "glat + KD is the best student" in found.note
    assert "glat + KD saw 1.36 times as many target tokens as nat + KD" in found.note
    assert "as long as" not in found.note and "beam=5 for at (teacher)" in found.note
    assert Path("runs/report/index.html").exists()
    assert write_sweep_report(Path("runs")) == found


def test_runs_that_counted_no_tokens_are_compared_by_their_updates():
    system("nat", 0.2, training={"updates": 1400, "seconds": 30})
    system("glat", 0.1, training={"updates": 1900, "seconds": 60})
    note = write_sweep_report(Path("runs")).note
    assert "glat had 1.36 times as many updates as nat" in note and "2.0 times as long" in note


def test_a_sweep_without_scores_has_no_table():
    status = {"format": "nat-lightning/status", "version": 1, "state": "failed"}
    write(Path("runs/job/status.json"), [json.dumps(status)])
    assert write_sweep_report(Path("runs")) is None


def test_a_second_evaluation_with_other_scores_is_named_or_shown():
    for folder, wrong in (("a", 0.2), ("b", 0.1), ("c", 0.2)):
        make_run(f"runs/{folder}", "nat", (noisy(wrong), {}))
    warnings = nat("report", "runs", "--out", "out").ok().err
    assert "runs/b: It repeats runs/a with other scores" in warnings and "runs/c" not in warnings
    assert "They are left out" in Path("out/index.html").read_text()
    names = [word for name in "abc" for word in ("--name", f"runs/{name}", name)]
    assert compared(*names)["b"]["verdict"] == "better"
