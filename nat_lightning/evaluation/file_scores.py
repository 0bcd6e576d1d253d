"""Scores a file of hypotheses, and can write the result as a system for nat-report."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from nat_lightning.base.errors import UserError
from nat_lightning.base.terminal import say
from nat_lightning.data.formats.markup import Segments, read_wmt
from nat_lightning.data.held_out import HeldOutSet
from nat_lightning.data.splits import read_any
from nat_lightning.evaluation.external_results import HeldOutOfRun, write_external_results
from nat_lightning.evaluation.metrics import named_metrics
from nat_lightning.evaluation.scorer import BleuScorer, ScoredOutput
from nat_lightning.evaluation.scores import Bleu
from nat_lightning.search.decoding import Decoding
from nat_lightning.store.files import lines_hash
from nat_lightning.store.results import replacing_results
from nat_lightning.store.run_folder import RunFolder
from nat_lightning.text.lines import Encoding, format_suffix
from nat_lightning.text.listed_pieces import piece_marker
from nat_lightning.text.words import WordRules, looks_tokenized


def score_files(
    hypotheses: Path,
    references: Path,
    *,
    source: Path | None,
    split: str,
    convention: str | None,
    language: str | None,
    lowercase: bool,
    baseline: Path | None,
    ter: bool,
    metric: Sequence[str],
    encoding: str | None,
    hyp_encoding: str | None,
    system: str | None,
    translator: str | None,
    out: Path | None,
    seed: int | None,
) -> dict[str, Any]:
    """Compute every score with its signature, and the paired test against any `baseline`.

    The arguments are nat-score's. `references` may be a run folder, whose `split` is then scored
    as that run scores it.
    """
    if out is None and (seed is not None or (system and format_suffix(hypotheses) != ".xml")):
        raise UserError("--system and --seed describe a folder to write. Add --out DIR.")
    chosen, common = named_metrics(metric), Encoding(encoding, "--encoding ")
    theirs = Encoding(hyp_encoding, "--hyp-encoding ") if hyp_encoding else common
    segments = None if references.is_dir() else read_wmt(references, common, "ref", translator)
    files = [(hypotheses, _read(hypotheses, theirs, "hyp", segments, system))]
    files += [(baseline, _read(baseline, theirs, "hyp", segments))] if baseline else []
    context: dict[str, Any]
    if references.is_dir():
        if source or language:
            raise UserError("A run has its own sources and language: drop --source and --language.")
        of_run = HeldOutOfRun.open(references)
        held_out, context = of_run.load(split), {"held_out_of": of_run.corpus}
        rules = replace(of_run.rules, lowercase=lowercase or of_run.rules.lowercase)
        _, *systems = _aligned([(references, held_out.references), *files], len(held_out))
        scorer = BleuScorer(held_out, rules, convention)
        outputs = [scorer.scored(lines, chosen, ter) for lines in systems]
    else:
        sources = [(source, _read(source, common, "src", segments))] if source else []
        gold, *systems = _aligned(
            [(references, _read(references, common, "ref", segments, translator)), *files, *sources]
        )
        held_out = HeldOutSet(systems.pop() if source else [], gold)
        language = language or format_suffix(references)[1:]
        rules, name = WordRules("", language, lowercase=lowercase), convention or "sacrebleu"
        bleus = (Bleu(lines, gold, name, language, lowercase) for lines in systems)
        outputs = [ScoredOutput(held_out, {name: bleu}, chosen, ter) for bleu in bleus]
        context = {"corpus": references.name}
    ours, *baselines = outputs
    _warn_of_doubtful_text(ours.plainest, hypotheses, references)
    if out is None:
        scores = ours.scores()
    else:
        origin = {"file": hypotheses.name, "sha256": lines_hash(systems[0])}
        context |= {"external": origin, "trained_with": {"seed": seed}}
        name = (system or "").strip() or out.resolve().name
        scores = _write_system(RunFolder(out.expanduser()), name, ours, split, rules, **context)
    for other in baselines:
        chance = ours.headline.p_value(other.headline)
        scores |= {"baseline_bleu": other.headline.score, "p_value": chance}
        for name, found in other.by_metric.items():
            chance = ours.by_metric[name].p_value(found)
            scores["metrics"][name] |= {"baseline_score": found.score, "p_value": chance}
    return scores


def _read(
    path: Path,
    encoding: Encoding,
    role: str,
    references: Segments | None,
    author: str | None = None,
) -> list[str]:
    """Read a file's lines. Of WMT's XML, read one text, in the order of any such references."""
    if (segments := read_wmt(path, encoding, role, author)) is None:
        return list(read_any(path, encoding))
    for document, number in references or ():
        if (document, number) not in segments:
            raise UserError(f"{path} has no <{role}> for segment {number} of {document}.")
    return [segments[key] for key in references or segments]


def _write_system(
    run: RunFolder, name: str, output: ScoredOutput, split: str, rules: WordRules, **context: Any
) -> dict[str, Any]:
    """Write a results folder with one row, and return that row's scores."""
    unknown = dict.fromkeys([*Decoding().flat(), "reranker", "mean_passes", "seconds"])
    with run.claimed("nat-score"):
        run.update_status(state="running", error=None)
        with replacing_results(run) as new:
            scores = output.written(new.path, split, "system")
            rows = [{"split": split, **unknown, "search_settings": {}, **scores}]
            write_external_results(new, name, rules, rows, **context)
        run.update_status(state="finished")
    return scores


def _aligned(files: list[tuple[Path, list[str]]], least: int = 0) -> list[list[str]]:
    """Match each file's lines to the first's, without the blank lines that end them all."""
    ends = [
        max((n for n, line in enumerate(lines, 1) if line.strip()), default=0) for _, lines in files
    ]
    (first, gold), count = files[0], max(least, *ends)
    if ends[0] == 0:
        raise UserError(f"{first} is empty.")
    for (path, lines), end in zip(files, ends, strict=True):
        if len(lines) < ends[0] or end > len(gold):
            raise UserError(
                f"{path} has {len(lines)} lines but {first} has {len(gold)}. "
                "They must match line for line."
            )
    return [(lines + [""] * count)[:count] for _, lines in files]


def _warn_of_doubtful_text(system: Bleu, hypotheses: Path, references: Path) -> None:
    for path, lines in ((hypotheses, system.hypotheses), (references, system.references)):
        if marker := piece_marker(lines):
            say(f"warning: {path} holds {marker} subwords, which inflate BLEU. Join them first.")
        elif system.convention == "sacrebleu" and looks_tokenized(lines):
            say(f"warning: {path} looks tokenised. Detokenise it, or use --convention tokenized.")
    if looks_tokenized(system.references) > looks_tokenized(system.hypotheses) and (
        system.convention != "sacrebleu"
    ):
        say(f"warning: the references are tokenised, and {hypotheses} does not look so.")
    if system.convention == "compound" and " @-@ " in "".join(system.references):
        say("warning: the hyphens are already split (@-@), and splitting again inflates BLEU.")


def scores_as_text(scores: dict[str, Any]) -> str:
    """Write the result of `score_files` as lines for a terminal."""
    low, high = scores["bleu_interval"]
    about = f"{scores['convention']}, 95% interval {low:.2f}-{high:.2f}"
    lines = [f"BLEU    {scores['bleu']:6.2f}  {about}  {scores['signature']}"]
    for label, key in (("chrF", "chrf"), ("chrF++", "chrf++"), ("TER", "ter")):
        if key in scores:
            lines.append(f"{label:8}{scores[key]:6.2f}  {scores[f'{key}_signature']}")
    for name, each in scores["metrics"].items():
        interval = "95% interval {:.4f} to {:.4f}".format(*each["interval"])
        lines.append(f"{name} {each['score']:.4f}  {interval}  {each['signature']}")
    lines.append(
        f"length ratio {scores['length_ratio']:.3f}, repeated words {scores['repeat_rate']:.2%}"
    )
    if "p_value" in scores:
        lines.append(
            f"baseline BLEU {scores['baseline_bleu']:.2f}, "
            f"paired bootstrap p = {scores['p_value']:.4f}"
        )
        lines += [
            f"baseline {name} {each['baseline_score']:.4f}, "
            f"paired bootstrap p = {each['p_value']:.4f}"
            for name, each in scores["metrics"].items()
        ]
    return "\n".join(lines)
