"""How a trace is created: privately, exclusively, and with its owner's rights."""

import os
import resource
import shutil
import stat
import tempfile
from pathlib import Path

import pytest

from futextrace.model.errors import TraceError
from futextrace.model.events import ProcessSample
from futextrace.trace.memory import MemoryWriter
from futextrace.trace.reader import open_trace
from futextrace.trace.writer import DiskFull, TraceWriter
from tests.support.snapshots import started
from tests.trace.files import note, write_trace

NOBODY = (65534, 65534)
as_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root can act as another user")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "job.ftx"


@pytest.fixture
def open_folder():
    """A folder of root's that other users can enter, unlike pytest's."""
    folder = Path(tempfile.mkdtemp())
    folder.chmod(0o755)
    yield folder
    shutil.rmtree(folder)


def test_a_trace_is_private_and_opens_as_soon_as_it_has_begun(path):
    writer = TraceWriter(path)
    writer.write([started()])
    assert stat.S_IMODE(path.stat().st_mode) == 0o600
    assert open_trace(path).started == started()
    assert writer.size == path.stat().st_size


def test_an_existing_file_is_kept(path):
    path.write_text("precious")
    with pytest.raises(TraceError, match=r"already exists.*--force"):
        TraceWriter(path)
    assert path.read_text() == "precious"


@pytest.mark.parametrize("force", [False, True])
@pytest.mark.parametrize("kind", ["link", "dangling link", "folder", "fifo"])
def test_only_a_regular_file_is_ever_replaced(tmp_path, path, force, kind):
    (tmp_path / "other").write_text("precious")
    {
        "link": lambda: path.symlink_to("other"),
        "dangling link": lambda: path.symlink_to("missing"),
        "folder": path.mkdir,
        "fifo": lambda: os.mkfifo(path),
    }[kind]()
    with pytest.raises(TraceError, match="Will not write"):
        TraceWriter(path, force=force)
    assert sorted(os.listdir(tmp_path)) == ["job.ftx", "other"]
    assert (tmp_path / "other").read_text() == "precious"


def test_a_missing_folder_is_explained(tmp_path):
    with pytest.raises(TraceError, match=r"Cannot write .*No such file.* -o"):
        TraceWriter(tmp_path / "missing" / "job.ftx")


@pytest.mark.parametrize("name", ["new/", "new/.", ""])
def test_the_name_of_a_folder_never_becomes_a_file(tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(TraceError, match="it is a folder"):
        TraceWriter(name)
    assert os.listdir(tmp_path) == []


def test_force_loses_nothing_if_the_recording_fails_to_start(tmp_path, path):
    path.write_text("precious")
    writer = TraceWriter(path, force=True)
    writer.write([started(), note(101)])
    writer.flush()
    writer.discard()
    assert os.listdir(tmp_path) == ["job.ftx"] and path.read_text() == "precious"


def test_force_replaces_the_name_once_there_is_a_sample(tmp_path, path):
    path.write_text("precious")
    os.link(path, tmp_path / "hard link")
    writer = TraceWriter(path, force=True)
    writer.write([started(), ProcessSample(101.0, 1, ())])
    writer.flush()
    assert open_trace(path).end == 101
    assert stat.S_IMODE(path.stat().st_mode) == 0o600
    assert (tmp_path / "hard link").read_text() == "precious"
    assert sorted(os.listdir(tmp_path)) == ["hard link", "job.ftx"]


def test_discard_removes_only_its_own_file(path):
    TraceWriter(path).discard()
    assert not path.exists()
    writer = TraceWriter(path)
    path.unlink()
    path.write_text("somebody else's")
    writer.discard()
    assert path.exists()


def test_trimming_replaces_only_its_own_file(tmp_path, path):
    writer = TraceWriter(path, keep=1)
    writer.write([started()])
    writer.write_keyframe(110.0, [started()])
    moved = path.rename(tmp_path / "moved.ftx")
    path.write_text("precious")
    with pytest.raises(TraceError, match="now another file"):
        writer.write_keyframe(120.0, [started()])
    writer.close()
    assert path.read_text() == "precious"
    assert open_trace(moved).started == started()


@as_root
def test_the_owner_gets_the_trace_and_root_gets_its_rights_back(open_folder):
    os.chown(open_folder, *NOBODY)
    groups = os.getgroups()
    writer = TraceWriter(open_folder / "job.ftx", owner=NOBODY, keep=1)
    writer.write([started()])
    for now in 110.0, 120.0:
        writer.write_keyframe(now, [started()])
    assert open_trace(writer.path).begin == 110
    assert (writer.path.stat().st_uid, writer.path.stat().st_gid) == NOBODY
    (open_folder / "after").touch()
    assert (open_folder / "after").stat().st_uid == 0 and os.getgroups() == groups


@as_root
@pytest.mark.parametrize("name", ["new.ftx", "old.ftx"])
def test_root_writes_nowhere_that_the_owner_could_not(open_folder, name):
    open_folder.chmod(0o775)  # open to root's group, which must not carry over
    (open_folder / "old.ftx").write_text("precious")
    groups = os.getgroups()
    os.setgroups([0])
    try:
        with pytest.raises(TraceError, match=r"Permission denied.*user 65534.*SUDO_UID"):
            TraceWriter(open_folder / name, force=True, owner=NOBODY)
    finally:
        os.setgroups(groups)
    assert [file.read_text() for file in open_folder.iterdir()] == ["precious"]


@as_root
def test_force_on_anothers_file_in_a_sticky_folder_is_refused_at_once(open_folder):
    open_folder.chmod(0o1777)
    (open_folder / "old.ftx").write_text("precious")
    with pytest.raises(TraceError, match="another user"):
        TraceWriter(open_folder / "old.ftx", force=True, owner=NOBODY)
    assert [file.read_text() for file in open_folder.iterdir()] == ["precious"]


def test_a_full_disk_leaves_a_readable_trace(path):
    writer, written = TraceWriter(path), [started()]
    writer.write(written)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (2000, limits[1]))
    try:
        with pytest.raises(DiskFull, match="Free some space"):
            for t in range(101, 200):
                written.append(note(t))
                writer.write(written[-1:])
                writer.flush()
        writer.close()
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    recording = open_trace(path)
    assert list(recording.events()) == written[:-1]
    assert [problem for problem in recording.problems if "incomplete" not in problem] == []
    assert list(writer.recording().events()) == written
    assert "incomplete" in writer.recording().problems[0]


def test_a_recording_in_memory_can_be_saved(path):
    writer = MemoryWriter()
    writer.write([started(), note(101)])
    writer.save(path)
    recording = open_trace(path)
    assert (list(recording.events()), recording.problems) == ([started(), note(101)], [])
    with pytest.raises(TraceError, match="already exists"):
        writer.save(path)


def test_writers_and_readers_leave_no_descriptor_open(path):
    before = len(os.listdir("/proc/self/fd"))
    events = open_trace(write_trace(path, [started(), note(101), note(102)])).events()
    assert [next(events), next(events)] == [started(), note(101)]
    assert len(os.listdir("/proc/self/fd")) <= before


def test_force_keeps_the_old_trace_if_the_disk_has_no_room_for_a_sample(tmp_path, path):
    path.write_text("precious")
    writer = TraceWriter(path, force=True)
    writer.write([started(), ProcessSample(101.0, 1, ())])
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (writer.size, limits[1]))
    try:
        writer.close()
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert os.listdir(tmp_path) == ["job.ftx"] and path.read_text() == "precious"
    assert "not saved" in writer.recording().problems[-1]
