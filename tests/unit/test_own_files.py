"""We replace or delete only files that we wrote, and only once their replacement is whole."""

import itertools
import os
import random
from contextlib import suppress

import pytest
from helpers import write
from support.kills import killed_after

from nat_lightning import UserError
from nat_lightning.store.files import file_hash, write_versioned
from nat_lightning.store.ownership import LISTING, PREFIX, OwnFiles, finish_replacing

NAMES = ["a.txt", "b.txt", "inner/c.txt", "inner/d.txt"]


@pytest.fixture(autouse=True)
def no_waiting_for_the_disk(monkeypatch):
    monkeypatch.setattr(os, "fsync", lambda _: None)


def replace(own, files, set_aside=False):
    with own.replacing(set_aside) as new:
        for name, text in files.items():
            write(new / name, [text])


def contents(folder):
    finish_replacing(folder)
    paths = {str(path.relative_to(folder)): path for path in folder.rglob("*") if path.is_file()}
    return {name: path.read_text().strip() for name, path in paths.items() if PREFIX not in name}


def test_a_kill_at_any_point_leaves_all_the_old_files_or_all_the_new(tmp_path):
    old, new = dict.fromkeys(NAMES[:3], "old"), dict.fromkeys(NAMES[1:], "new")
    found = []
    for changes in itertools.count():
        own = OwnFiles(tmp_path / str(changes), "group")
        replace(own, old)
        with killed_after(changes) as kills:
            replace(own, new)
        found.append(contents(own.folder))
        replace(own, {"a.txt": "last"})
        assert contents(own.folder) == {"a.txt": "last"}
        if not kills:
            break
    turn = found.index(new)
    assert 0 < turn < len(found) - 3
    assert found == [old] * turn + [new] * (len(found) - turn)


@pytest.mark.parametrize("seed", range(12))
def test_no_order_of_writes_kills_and_edits_loses_a_users_text(seed, tmp_path):
    draw, own, users = random.Random(seed), OwnFiles(tmp_path / "out", "group"), set()
    for turn in range(15):
        if draw.random() < 0.3:
            path = own.folder / draw.choice([*NAMES, LISTING])
            users.discard(path.read_text().strip() if path.exists() else None)
            write(path, [f"user {turn}"])
            users |= set() if path.name == LISTING else {f"user {turn}"}
            continue
        files = dict.fromkeys(draw.sample(NAMES, draw.randint(1, 3)), f"ours {turn}")
        with killed_after(draw.randrange(14)), suppress(UserError):
            replace(own, files, set_aside=draw.random() < 0.7)
        if draw.random() < 0.6:  # or else the next writer finds it as the kill left it
            found = contents(own.folder)
            assert users <= {*found.values()}
            assert {name for name in found if found[name] == f"ours {turn}"} in (set(), {*files})


def test_a_file_of_the_users_is_refused_before_anything_changes(tmp_path):
    own = OwnFiles(tmp_path, "group")
    replace(own, {"a.txt": "old", "b.txt": "old"})
    write(tmp_path / "b.txt", ["edited"]), write(tmp_path / "c.txt", ["mine"])
    (tmp_path / "link.txt").symlink_to("a.txt")
    before = contents(tmp_path)
    for name, why in (("b", "has changed since"), ("c", "exists"), ("link", "exists")):
        with pytest.raises(UserError, match=f"{name}.txt {why}"):
            replace(own, {"a.txt": "new", f"{name}.txt": "new"})
    with pytest.raises(UserError, match=r"a\.txt exists"):
        replace(OwnFiles(tmp_path, "another"), {"a.txt": "new"})
    assert contents(tmp_path) == before
    replace(own, {"c.txt": "new"}, set_aside=True)
    assert contents(tmp_path) == {"b.txt": "edited", "c.txt": "new", "c.txt.kept": "mine"}


def test_a_list_cannot_name_a_file_outside_its_folder(tmp_path):
    outside = write(tmp_path / "outside.txt", ["mine"])
    groups = {"group": {"../outside.txt": file_hash(outside)}}
    write_versioned(tmp_path / "out" / LISTING, "own-files", {"groups": groups})
    with pytest.raises(UserError, match="leads out of"):
        replace(OwnFiles(tmp_path / "out", "group"), {"a.txt": "new"})
    assert outside.exists()
