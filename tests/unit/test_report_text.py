"""Users' text in the report's tables and page."""

import shutil
import subprocess
from pathlib import Path
from types import SimpleNamespace

import pytest

from nat_lightning.report.plotting import Chart, Palette, Panel, Point
from nat_lightning.report.table_files import Table, as_csv, as_latex, as_markdown
from nat_lightning.report.tables import p_cell, with_emphasis
from nat_lightning.report.viewers import mark_changed_words, sample_data


def lead(p):
    return SimpleNamespace(p=p, samples_seeds=True)


def test_users_text_stays_text_in_every_format():
    users = Table(
        "name", "title", ["a", "b"], [["=cmd()|x", "-1.5"], ["\\input{x} 5% & <b>\n", "@x"]]
    )
    assert as_csv(users).splitlines()[1:] == ["'=cmd()|x,-1.5", "\\input{x} 5% & <b>,'@x"]
    assert r"\textbackslash{}input\{x\} 5\% \& \textless{}b\textgreater{} & @x \\" in as_latex(
        users, "label"
    )
    assert "| =cmd()\\|x | -1.5 |\n| \\\\input{x} 5% \\& \\<b\\> | @x |" in as_markdown(users)


def test_the_best_scores_are_bold_and_significant_ones_are_marked():
    rows = [["a", "9.50 ± 0.20"], ["b", "10.00"], ["c", "10.00"], ["d", ""], ["e", "-1.00"]]
    plain = Table("name", "Title", ["System", "BLEU"], rows, "Note.", 1)
    table = with_emphasis(
        plain, [1], {(0, 1): lead(0.049), (1, 1): lead(0.05), (4, 1): lead(0.009)}, "c"
    )
    latex = as_latex(table, "label")
    assert latex.partition("\\midrule\n")[2].splitlines()[:5] == [
        r"a & 9.50 $\pm$ 0.20\rlap{$^\dagger$} \\",
        r"b & \textbf{10.00} \\",
        r"c & \textbf{10.00} \\",
        r"d &  \\",
        r"e & $-$1.00\rlap{$^\ddagger$} \\",
    ]
    assert "{Title. Note. The best score is in bold. A score that differs from that of c " in latex
    assert (as_csv(table), as_markdown(table)) == (as_csv(plain), as_markdown(plain))
    assert with_emphasis(plain, [1], higher_is_better=False).best == {(4, 1)}
    assert "not tested" in with_emphasis(plain, [1], {(0, 1): None}, "c").legend


def pdflatex(name):
    program = shutil.which("pdflatex") or pytest.skip("pdflatex is not on the PATH")
    command = [program, "-interaction=nonstopmode", "-halt-on-error", "-draftmode", name]
    done = subprocess.run(command, capture_output=True, text=True, errors="replace", timeout=60)
    assert done.returncode == 0, done.stdout[-1500:]
    assert "too large" not in done.stdout
    return Path(name).with_suffix(".aux").read_text()


def test_latex_compiles_alone_in_a_paper_and_in_a_papers_own_table():
    name = r"[λ1] 50% & a_b #1 {x} $y^2 ~\ модель 中文 😀 ą" + "\x00\u200b\u0301"
    letters = "".join(map(chr, range(0x500)))
    rows = [[name, "1.0"], ["* " * 5000, "2.0"]]
    rows += [[letters[start : start + 16], "0.5"] for start in range(0, len(letters), 16)]
    plain = Table("name", name, [name, "BLEU"], rows, name, 1)
    table = with_emphasis(plain, [1], {(0, 1): lead(0.001)}, name)
    Path("tall.tex").write_text(as_latex(table, "tall"), "utf-8")
    assert "tab:tall" in pdflatex("tall.tex")

    wide = Table("name", name, [name] * 6, [[name] * 6], name)
    Path("wide.tex").write_text(as_latex(wide, "wide"), "utf-8")
    Path("paper.tex").write_text(
        r"\documentclass[twocolumn]{article}\usepackage{booktabs}\begin{document}\listoftables "
        r"\input{wide}\begin{table}\input{wide}\caption{Mine}\label{mine}\end{table}"
        r"\mbox{\input{wide}}\end{document}"
    )
    pdflatex("paper.tex")
    labels = pdflatex("paper.tex")  # the second run sets the list of tables
    assert labels.count("tab:wide") == 1
    assert r"\newlabel{mine}{{2}" in labels


def test_a_name_is_text_everywhere_in_a_figure():
    name = "_a$x^$ $\\nothing{$"
    panel = Panel(name, name, {name: [Point(0, 1, label=name)]}, name, ticks=[name])
    assert Chart("chart", name, [panel]).picture(Palette()).render()["pdf"].startswith(b"%PDF")


def test_changed_words_are_marked():
    assert mark_changed_words("a dog dog runs", "a big dog runs fast") == [
        ("a", False),
        ("big", True),
        ("dog", False),
        ("runs", False),
        ("fast", True),
    ]


def test_a_repeated_word_is_marked_where_it_was_written():
    marked = mark_changed_words("the dog dog dog runs", "the the dog dog runs")
    assert [is_new for _, is_new in marked] == [False, True, False, False, False]


@pytest.mark.parametrize(
    "stages", [("▁a ▁a ▁do g ·", "▁a ▁do ▁do t ·"), ("a a do@@ g ·", "a do do@@ t ·")]
)
def test_the_pieces_that_a_layer_rewrote_are_marked_though_repeats_were_merged(stages):
    about = {"sentence": 1, "source": "", "reference": "", "pass": 1, "layer": 1, "output": "a dot"}
    run = SimpleNamespace(samples=[about | {"pieces": stage.split()} for stage in stages])
    parts = sample_data(run)[0]["stages"][1]["words"]
    assert "".join(text for text, _ in parts).strip() == "a do dot"
    assert [is_new for _, is_new in parts] == [False, True, False, True]


def test_a_p_value_is_written_on_its_own_side_of_the_level():
    written = [p_cell(lead(p)) for p in (0.04996, 0.05, 1e-5, 1)]
    assert written == ["0.049", "0.050", "<0.001", "1.000"]
