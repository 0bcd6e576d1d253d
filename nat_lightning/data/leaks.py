"""Refuses a held-out set that is drawn from what a parent model was trained on."""

import json
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import chain
from pathlib import Path

import numpy as np

from nat_lightning.base.errors import UserError, warn
from nat_lightning.base.settings import parse
from nat_lightning.data.corpus import open_corpus
from nat_lightning.data.held_out import HeldOutSet
from nat_lightning.data.prepared import PreparedData
from nat_lightning.data.sampling import SHARING, sample_rank
from nat_lightning.data.settings import SPLITS, DataSettings
from nat_lightning.store.run_folder import RunFolder
from nat_lightning.text.normalization import comparison_key
from nat_lightning.text.tokenizer import Tokenizer

_BY_CHANCE = 0.02  # the share of a set that another corpus may have too, such as "Thank you."


def require_unseen(data: PreparedData, settings: DataSettings, parent: Path) -> None:
    """Check the `sample:N` and `every:N` sets against the run at `parent`, and its own parents.

    A run's training sentences are deduced from its config, its held-out sets and its files.
    """
    if not (drawn := _drawn(settings)):
        return
    if not (ancestors := list(_ancestors(parent))):
        _require_uncounted(data, drawn, parent.expanduser())
    for run, theirs in ancestors:
        held_out = {name: HeldOutSet.load(run.held_out(name)) for name in SPLITS[1:]}
        unseen = {comparison_key(line) for each in held_out.values() for line in each.sources}
        # A sample took every source up to its highest rank, so the run trained on none of those.
        samples = (held_out[name] for name, how in _drawn(theirs).items() if "sample" in how)
        ranks = (sample_rank(comparison_key(line)) for each in samples for line in each.sources)
        highest = max(ranks, default=-1)
        suspects = {
            name: {
                key
                for key in map(comparison_key, data.held_out[name].sources)
                if key not in unseen and sample_rank(key) > highest
            }
            for name, how in drawn.items()
            if "sample" in how or how != _drawn(theirs).get(name)
        }
        if not any(suspects.values()):
            continue
        trained = _found_in(theirs, settings, unseen, set().union(*suspects.values()))
        for name, keys in sorted(suspects.items()):  # the test set first
            count, size = len(keys & trained), len(data.held_out[name])
            found = f"{run.path} was trained on {count:,} of the {size:,} {name} sources"
            if count > _BY_CHANCE * size:
                same = " ".join(f"data.{each}={how}" for each, how in _drawn(theirs).items())
                raise UserError(
                    f"{found} that data.{name}={drawn[name]} draws, so their scores would be too "
                    f"high. Keep {same or 'its held-out files'}, or give files that it never saw."
                )
            if count:
                warn(f"{found}.")


def _require_uncounted(data: PreparedData, drawn: dict[str, str], model: Path) -> None:
    """Check a model that has left its run, by its counts of source pieces.

    They give it away if they are those of our training sources and some of our held-out ones.
    """
    if not all((model / name).is_file() for name in ("model.json", "source_counts.json")):
        return
    tokenizer, train = data.tokenizer, data.report["train"]
    size, theirs = len(tokenizer), np.array(json.loads((model / "source_counts.json").read_bytes()))
    excess = theirs[Tokenizer.load(model).model_ids][list(tokenizer.order or range(size))]
    excess -= data.sources.counts(size)
    sets = (data.held_out[name] for name in drawn)
    sources = [ids for each in sets for ids in tokenizer.encode(each.sources, "source", each.form)]
    unexplained = (excess - np.bincount(list(chain(*sources)), minlength=size)).clip(0).sum()
    dropped_with_them = train["dropped"].get(SHARING, 0) * train["source_tokens"]["p95"]
    if excess.min() < 0 or unexplained > dropped_with_them:
        return  # it was trained on another corpus
    if sum(excess[ids].all() for ids in sources) > _BY_CHANCE * len(sources):
        asked = " ".join(f"data.{name}={how}" for name, how in drawn.items())
        raise UserError(
            f"{model} was trained on this corpus, with sources that {asked} holds out, so their "
            "scores would be too high. Keep its own held-out sets, or give files that it never saw."
        )


def _drawn(settings: DataSettings) -> dict[str, str]:
    """Return the held-out sets that are drawn from the training files, each with its pattern."""
    layout = settings.layouts[0] if settings.layouts else None
    patterns = {name: getattr(settings, name) or getattr(layout, name, None) for name in SPLITS[1:]}
    return {
        name: text
        for name, pattern in patterns.items()
        if (text := "".join(pattern or "")).startswith(("sample:", "every:"))
    }


def _ancestors(path: Path | None) -> Iterator[tuple[RunFolder, DataSettings]]:
    """Yield the run that holds this model or checkpoint, and those that it started from."""
    visited = set()
    while path and (path := path.expanduser().resolve()).exists() and path not in visited:
        visited.add(path)
        runs = map(RunFolder, (path, *path.parents[:2]))
        if (run := next((each for each in runs if each.held_out("test").is_file()), None)) is None:
            return
        config = run.read_config()
        yield run, parse(DataSettings, config["data"])
        path = config["init_from"] and Path(config["init_from"])


def _found_in(
    theirs: DataSettings, ours: DataSettings, held_out: set[str], wanted: set[str]
) -> set[str]:
    """Return the wanted keys that a run's training files have, where they lay or where ours lie.

    Files count as that run's only if its held-out sources are still among them.
    """
    moved = replace(theirs, dir=ours.dir, train=ours.train, fields=ours.fields)
    for settings in (theirs, moved):
        if _needs_download(settings, ours):
            continue
        with suppress(UserError):
            corpus, sought = open_corpus(settings), wanted | held_out
            keys = (comparison_key(source) for part in corpus.sources for source, _ in part)
            if len((found := sought.intersection(keys)) & held_out) > len(held_out) / 2:
                return found - held_out
    return set()


def _needs_download(settings: DataSettings, ours: DataSettings) -> bool:
    if settings.dir is None and any(layout.downloads for layout in settings.layouts):
        return not (settings.cache / "downloads" / str(settings.name)).exists()
    return settings.dataset not in (None, ours.dataset)
