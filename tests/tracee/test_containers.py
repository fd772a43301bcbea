"""Symbols come from the job's own files, wherever those are and whatever became of them."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from futextrace.tracee import procfs
from futextrace.tracee.mapped_files import open_in_root
from tests.support.cli import FUTEXTRACE, Report, why
from tests.support.jobs import build
from tests.tracee.reading import blocked_frames, names, opened, plugin

# An ordinary user's rights over processes. Those over files stay: the checkout may be another's.
UNPRIVILEGED = ("setpriv", "--bounding-set=-all,+dac_override,+dac_read_search", "--inh-caps=-all")
CONTAINER = ("unshare", "--pid", "--net", "--mount", "--fork")


def make_root(folder):
    """A file system with only the host program and its libraries, and the plugin in /opt."""
    host = build("stacks/host.c")
    for library in re.findall(r"/\S+", subprocess.check_output(["ldd", host], text=True)):
        (folder / library[1:]).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(library, folder / library[1:])
    (folder / "opt").mkdir()
    shutil.copy(host, folder / "host")
    return plugin(folder / "opt", "plugin_entry", "-g")


def start_in(jobs, root):
    script = 'mount --bind "$0" "$0" && cd "$0" && pivot_root . . && exec /host "$@"'
    library = "/opt/libplugin_entry.so"
    return jobs.start(*CONTAINER, "sh", "-c", script, root, library, "plugin_entry")


def split_debug_file(library, debug_file):
    debug_file.parent.mkdir(parents=True, exist_ok=True)
    keep = ["--only-keep-debug", "--compress-debug-sections"]
    subprocess.run(["objcopy", *keep, library, debug_file], check=True)
    subprocess.run(["objcopy", "-S", f"--add-gnu-debuglink={debug_file}", library], check=True)


def build_id_path(root, library):
    notes = subprocess.check_output(["readelf", "-n", library], text=True)
    digits = re.search(r"Build ID: (\w+)", notes)[1]
    return root / "usr/lib/debug/.build-id" / digits[:2] / f"{digits[2:]}.debug"


def why_unprivileged(job):
    command = [*UNPRIVILEGED, *FUTEXTRACE, "why", "-p", str(job.pid), "--json"]
    return Report.of(subprocess.run(command, capture_output=True, text=True))


def plugin_frames(pid):
    return [f for f in blocked_frames(pid, pid, "futex") if f.frame.module.startswith("libplugin")]


def test_a_container_is_diagnosed_from_outside_with_its_own_debug_files(jobs, tmp_path):
    root = tmp_path / "root"
    library = make_root(root)
    link = build_id_path(root, library)
    split_debug_file(library, root / "elsewhere" / "plugin.dbg")
    link.parent.mkdir(parents=True)
    link.symlink_to("/elsewhere/plugin.dbg")
    finding = why(start_in(jobs, root)).expect("deadlock", "plugin_entry", "relock_inside")
    assert finding["confidence"] == "proven"
    stack = finding["threads"][0]["stack"]
    (frame,) = [frame for frame in stack if frame["function"] == "relock_inside"]
    assert "pthread_mutex_lock" in Path(frame["file"]).read_text().splitlines()[frame["line"] - 1]


def test_links_in_a_container_cannot_lead_out_of_it(jobs, tmp_path):
    root = tmp_path / "root"
    make_root(root)
    (tmp_path / "outside").touch()
    (root / "absolute").symlink_to(tmp_path / "outside")
    (root / "relative").symlink_to("../outside")
    (pid,) = procfs.read_children(start_in(jobs, root).pid)
    os.close(open_in_root(opened(pid), "/../host"))
    for path in ("/absolute", "/relative", "/../outside"):
        with pytest.raises(FileNotFoundError):
            open_in_root(opened(pid), path)


@pytest.mark.parametrize("privileged", [True, False], ids=["root", "user"])
@pytest.mark.parametrize("fate", ["kept", "deleted", "replaced"])
def test_names_are_those_of_the_library_that_is_mapped(jobs, tmp_path, fate, privileged):
    library = plugin(tmp_path)
    job = jobs.start(*UNPRIVILEGED, build("stacks/host.c"), library, "plugin_entry")
    if fate == "deleted":
        os.remove(library)
    elif fate == "replaced":
        os.rename(plugin(tmp_path, "impostor"), library)
    result = why(job) if privileged else why_unprivileged(job)
    result.expect("deadlock", "plugin_entry", "main", bystanders=["impostor"])
    # Only root can open a file that has no name, and memory holds no local symbols.
    assert ("relock_inside" in result.functions()) == (privileged or fate == "kept")


@pytest.mark.parametrize("build_id", ["sha1", "none"])
@pytest.mark.parametrize("matching", [True, False], ids=["its own", "another build's"])
def test_a_debug_link_is_followed_only_to_the_same_build(jobs, tmp_path, build_id, matching):
    flags = ("-g", f"-Wl,--build-id={build_id}")
    library, debug_file = plugin(tmp_path, "plugin_entry", *flags), tmp_path / ".debug/plugin.dbg"
    split_debug_file(library, debug_file)
    if not matching:
        split_debug_file(plugin(tmp_path, "impostor", *flags), debug_file)
    frames = plugin_frames(jobs.start(build("stacks/host.c"), library, "plugin_entry").pid)
    assert re.fullmatch("relock_inside" if matching else "0x[0-9a-f]+", names(frames)[0])
    assert names(frames)[1] == "plugin_entry"
    assert (frames[0].frame.line is not None) == matching
