"""A file of any release is read in today's layout."""

import json
import re
from copy import deepcopy
from pathlib import Path

import pytest
import yaml
from helpers import ROOT

from nat_lightning.store import migrate
from nat_lightning.store.files import DamagedFileError, read_versioned, stored_kind
from nat_lightning.store.run_folder import RunFolder, flatten

FIRST, SECOND = (ROOT / "tests/released" / name for name in ("0.1.0", "0.2.0"))


def keys(value):
    """The dotted keys at every depth, with a list's first row standing for the others."""
    if isinstance(value, list):
        return keys(value[0]) if value else set()
    items = value.items() if isinstance(value, dict) else ()
    return {found for key, each in items for found in (key, *(f"{key}.{k}" for k in keys(each)))}


def test_every_version_has_its_step():
    steps = {kind: len(migrate._STEPS.get(kind, ())) + 1 for kind in migrate.VERSIONS}
    assert steps == migrate.VERSIONS


def test_the_manual_gives_each_formats_version():
    page = (ROOT / "docs/compatibility.md").read_text()
    shown = [int(version) for version in re.findall(r"\| (\d) \|\n", page)]
    assert shown == [version for version in migrate.VERSIONS.values() if version > 1]


@pytest.mark.parametrize(
    ("name", "open_ended"),
    [
        ("run/results.json", "training.data."),
        ("run/status.json", ()),
        ("analysis/results.json", ()),
        ("benchmark/benchmark.json", ("software.", "weights_sha256.")),
        ("distilled/distillation.json", "teacher."),
        ("prepared/prepared.json", "report.train.first_pair."),
        ("export/export.json", ("sha256.", "architecture.", "decoding.", "search_provider")),
    ],
)
def test_both_releases_files_have_the_same_keys(name, open_ended):
    paths = FIRST / name, SECOND / name
    first, second = (keys(read_versioned(path, stored_kind(path))) for path in paths)
    assert {key for key in first ^ second if not key.startswith(open_ended)} == set()


def test_a_config_gains_the_settings_that_it_lacked_and_loses_those_that_were_ignored():
    config = yaml.safe_load((FIRST / "run/config.yaml").read_text())
    stored = flatten(config)
    config["model"]["glance_raito"] = config["data"]["foo"] = config["trainer"]["foo"] = 1
    migrate.upgrade_config(config)
    upgraded = flatten(config)
    assert upgraded.keys() == flatten(RunFolder(SECOND / "run").read_config()).keys()
    assert upgraded.items() >= stored.items()
    assert (upgraded["data.robust"], upgraded["data.length_buckets"]) == (False, 1)


def test_a_later_config_keeps_its_own_keys_and_another_commands_is_left_alone():
    config = RunFolder(SECOND / "run").read_config()
    config["model"]["my_ratio"] = 0.1
    for each in (config, yaml.safe_load((FIRST / "analysis/config.yaml").read_text())):
        migrate.upgrade_config(again := deepcopy(each))
        assert again == each


def test_an_old_file_that_lacks_a_key_is_called_damaged():
    document = json.loads((FIRST / "run/results.json").read_text())
    del document["results"]
    Path("results.json").write_text(json.dumps(document))
    with pytest.raises(DamagedFileError, match=r"results\.json is damaged"):
        read_versioned(Path("results.json"), "results")


def test_no_other_module_names_an_earlier_release_or_format():
    old = re.compile(r"[rR]elease 0\.\d|[fF]ormat version \d|first_release")
    sources = [*ROOT.glob("nat_lightning/**/*.py"), *ROOT.glob("conf/**/*.yaml")]
    assert [path.name for path in sources if old.search(path.read_text())] == ["migrate.py"]
