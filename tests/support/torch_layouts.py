"""`python -m tests.support.torch_layouts [RELEASE...]` writes waits/torch/layouts.json.

It downloads each release's wheel and compiles against its headers; 2.5's need CUDA's
(CUDA_HOME) and NCCL's too. With no argument it does the releases that the file already names.
"""

import json
import os
import re
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

from tests.support.jobs import CACHE, PROGRAMS, ROOT

TABLE = ROOT / "src" / "futextrace" / "waits" / "torch" / "layouts.json"
_LAST_WITH_OLD_STRINGS = (2, 6)  # its wheels had them, and other builds did not


def _version(release):
    return tuple(map(int, release.split(".")))


def layout_in_headers(include, new_strings=True):
    """The offsets, and the names of the dtypes in order."""
    folders = (
        include,
        include / "torch" / "csrc" / "api" / "include",
        Path(os.environ.get("CUDA_HOME", "/usr/local/cuda")) / "include",
        CACHE / "nvidia" / "nccl" / "nvidia" / "nccl" / "include",
    )
    command = (
        *("g++", "-std=c++20", "-w", "-fno-access-control", "-S", "-o", "-", "-DUSE_C10D_NCCL"),
        f"-D_GLIBCXX_USE_CXX11_ABI={int(new_strings)}",
        *(f"-I{folder}" for folder in folders),
        PROGRAMS / "parallel" / "recorder_layout.cc",
    )
    assembly = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout
    offsets = {name: int(value) for name, value in re.findall(r"# layout (\w+) (\d+)", assembly)}
    dtypes = {int(value): name for name, value in re.findall(r"# dtype (\w+) (\d+)", assembly)}
    return offsets, [dtypes[number] for number in range(len(dtypes))]


def _fetch_headers(release, folder):
    pip = (sys.executable, "-m", "pip", "download", "--quiet", "--no-deps", "--dest", folder)
    subprocess.run((*pip, f"torch=={release}"), check=True)
    with zipfile.ZipFile(next(folder.glob("torch-*.whl"))) as wheel:
        wheel.extractall(folder, [n for n in wheel.namelist() if n.startswith("torch/include/")])
    include = folder / "torch" / "include"
    # An entry only points to its events, and this header would need cuBLAS and cuSPARSE.
    (include / "ATen/cuda/CUDAEvent.h").write_text("namespace at::cuda { struct CUDAEvent; }\n")
    return include


def _add(table, release, offsets, dtypes):
    shorter, longer = sorted((table["dtypes"], dtypes), key=len)
    if longer[: len(shorter)] != shorter:
        raise SystemExit(f"torch {release} numbers its dtypes differently")
    table["dtypes"] = longer
    same = next((each for each in table["layouts"] if each["offsets"] == offsets), None)
    if same is None:
        table["layouts"].append(same := {"releases": [], "offsets": offsets})
    same["releases"] = sorted({*same["releases"], release}, key=_version)
    table["layouts"].sort(key=lambda each: _version(each["releases"][-1]), reverse=True)


def main(releases):
    table = json.loads(TABLE.read_text())
    if not releases:
        releases = sorted({name for each in table["layouts"] for name in each["releases"]})
        table = {"dtypes": [], "layouts": []}
    for release in releases:
        with tempfile.TemporaryDirectory() as folder:
            include = _fetch_headers(release, Path(folder))
            _add(table, release, *layout_in_headers(include))
            if _version(release)[:2] <= _LAST_WITH_OLD_STRINGS:
                _add(table, release, *layout_in_headers(include, new_strings=False))
    layouts = ",\n".join(map(json.dumps, table["layouts"]))
    TABLE.write_text(f'{{"dtypes": {json.dumps(table["dtypes"])},\n"layouts": [\n{layouts}\n]}}\n')


if __name__ == "__main__":
    main(sys.argv[1:])
