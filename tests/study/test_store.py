"""The store and the locks, in a folder and on S3."""

import errno
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from study.workspace import files, locks
from study.workspace.locks import Held, Lock
from study.workspace.node_cache import NodeCache
from study.workspace.stage import Stage
from study.workspace.store import Damaged, Store
from tests.processes import running, until

STAGE = Stage("pack", {})


@pytest.fixture(params=["folder", "network", "s3"])
def root(request, tmp_path, monkeypatch):
    if request.param == "network":
        for module in (files, locks):
            monkeypatch.setattr(module, "is_on_network", lambda _: True)
    return files.locate(request.getfixturevalue("bucket") if request.param == "s3" else tmp_path / "workspace")


def commit(store, content):
    with store.writing(STAGE, store.root.parent / "work") as (out, _):
        (out / "inner").mkdir()
        (out / "inner/by").write_text(content)


def test_the_first_result_to_be_committed_stands_and_a_failure_leaves_none(root):
    store = Store(root / "store")
    with pytest.raises(ZeroDivisionError), store.writing(STAGE, root / "work") as (out, _):
        (out / "half").write_text("written")
        raise ZeroDivisionError
    assert not store.has(STAGE) and not files.sizes(root) and not out.exists()
    with store.writing(STAGE, root / "work") as (slow, _):
        (slow / "by").write_text("slow")
        commit(store, "quick")
    assert (store.open(STAGE) / "inner/by").read_text() == "quick"
    assert sorted(Path(name).name for name in files.sizes(root)) == ["by", "stage.json"]


@pytest.mark.parametrize(("name", "content"), [("by", b"wh"), ("by", b"whale"), ("by", None), ("stage.json", b'{"ki')])
def test_a_damaged_result_is_noticed_and_replaced(root, name, content):
    commit(Store(root / "store"), "whole")
    (file,) = [root / path for path in files.sizes(root) if path.endswith(name)]
    file.unlink() if content is None else file.write_bytes(content)
    store = Store(root / "store", NodeCache(f"test-{time.time()}"))
    with pytest.raises(Damaged, match="computes it again"):
        store.open(STAGE)
    assert not store.has(STAGE)
    commit(store, "whole")
    assert (store.open(STAGE) / "inner/by").read_text() == "whole"
    store.cache.clear()


@pytest.mark.parametrize("damaged", ["by", "stage.json"])
def test_a_users_file_in_a_result_outlives_its_repair_and_its_removal(root, damaged):
    commit(Store(root / "store"), "whole")
    (file,) = [root / name for name in files.sizes(root) if name.endswith(damaged)]
    file.write_bytes(b"{")
    notes = root / "store" / str(STAGE) / "notes.txt"
    notes.write_bytes(b"mine")
    store = Store(root / "store")
    commit(store, "again")
    assert (store.open(STAGE) / "inner/by").read_text() == "again"
    assert notes.read_bytes() == b"mine"
    store.remove(STAGE)
    assert not store.has(STAGE) and store.stage_ids() == []
    assert notes.read_bytes() == b"mine"


def test_a_result_that_was_found_damaged_can_still_be_removed_whole(root):
    store = Store(root / "store")
    commit(store, "whole")
    (file,) = [root / name for name in files.sizes(root) if name.endswith("by")]
    file.write_bytes(b"whale")
    with pytest.raises(Damaged):
        store.open(STAGE)
    assert store.stage_ids() == [str(STAGE)]
    store.remove(STAGE)
    assert sum(files.sizes(root).values()) == 0  # S3 may list an empty folder


def test_a_result_without_checksums_is_not_trusted(tmp_path):
    files.write_json(tmp_path / str(STAGE) / "stage.json", {"kind": "pack"})
    assert not Store(tmp_path).has(STAGE)


def test_a_full_disk_leaves_the_old_record_and_no_part_of_a_result(tmp_path, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    files.write_json(tmp_path / "record.json", "old")
    monkeypatch.setattr("os.fsync", full)
    for write in (
        lambda: files.write_json(tmp_path / "record.json", "new"),
        lambda: commit(Store(tmp_path / "store"), "x"),
    ):
        with pytest.raises(OSError, match="No space"):
            write()
    assert (files.read_json(tmp_path / "record.json"), list(files.sizes(tmp_path))) == ("old", ["record.json"])


def test_a_node_reads_packed_images_from_its_own_private_copy_unless_they_are_on_its_disk(root, tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    store = Store(root / "store", NodeCache("study"))
    commit(store, "pixels")
    is_own_disk = isinstance(root, Path) and not files.is_on_network(root)
    assert store.open(STAGE) == store.open(STAGE)
    assert store.open(STAGE).is_relative_to(store.cache.folder) != is_own_disk
    assert store.cache.folder.stat().st_mode & 0o077 == 0


def test_a_record_can_be_read_while_it_is_replaced(root):
    files.write_json(file := root / "record.json", 0)
    seen = []
    with ThreadPoolExecutor(1) as pool:
        writer = pool.submit(lambda: [files.write_json(file, 2**count) for count in range(60)])
        while not writer.done():
            seen.append(files.read_json(file))
        writer.result()
    assert seen == sorted(seen) and files.read_json(file) == 2**59


def test_a_live_holder_is_respected_and_holders_take_turns(root, monkeypatch):
    monkeypatch.setattr(locks, "BEAT_SECONDS", 0.2)
    lock, inside, counts = Lock(root, "test"), [], []
    with lock.held():
        assert lock.seems_held()
        with pytest.raises(Held), Lock(root, "test").held(wait=False):
            pass
    assert not lock.seems_held()

    def visit(_):
        with Lock(root, "test").held():
            inside.append(1)
            time.sleep(0.05)
            counts.append(len(inside))
            inside.pop()

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(visit, range(8)))
    assert counts == [1] * 8


HOLD = """
import sys, time
from study.workspace import files, locks
with locks.Lock(files.locate(sys.argv[1]), "test").held():
    print(flush=True)
    time.sleep(600)
"""


def test_a_dead_holder_blocks_nobody(root, tmp_path, monkeypatch):
    with running([sys.executable, "-c", HOLD, root], tmp_path / "log", stdout=subprocess.PIPE) as holder:
        holder.stdout.readline()
        assert until(Lock(root, "test").seems_held)
    monkeypatch.setattr(locks, "DEAD_SECONDS", 0.5)
    with Lock(root, "test").held(wait=False):
        assert [lease.name for lease in (root / "test.leases").iterdir()] == ["2"]


JSON = st.recursive(st.integers() | st.text(), lambda inner: st.dictionaries(st.text(), inner), max_leaves=5)


@given(st.dictionaries(st.text(), JSON), JSON, JSON)
def test_a_key_follows_what_is_read_and_neither_its_order_nor_the_hints(reads, one, other):
    key = Stage("csgan", reads | {"x": one}).key
    assert Stage("csgan", dict(reversed((reads | {"x": one}).items())), hints={"y": other}, work=3).key == key
    assert (Stage("csgan", reads | {"x": other}).key == key) == (one == other)
    assert (
        Stage("csgan", reads | {"x": one}, {"train": [STAGE]}).key != key != Stage("diffusion", reads | {"x": one}).key
    )
