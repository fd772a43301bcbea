"""Builds dist/futextrace-VERSION-ARCH.tar.gz from this checkout: ./dev bundle

Python and the C libraries are conda-forge's, which find each other by relative paths.
"""

import importlib.metadata
import json
import os
import platform
import re
import shutil
import subprocess
import sys
import tempfile
import zipfile
from itertools import chain
from pathlib import Path

from futextrace import __version__

HERE = Path(__file__).resolve().parent
CHECKOUT = HERE.parent
ARCH = platform.machine()
NAME = f"futextrace-{__version__}-{ARCH}"
PYTHON = "3.13"
GLIBC = 28  # 2.28
MAX_BYTES = 70_000_000
STDLIB = f"lib/python{PYTHON}"
LOADED_BY_NAME = ("lib/libdw.so.1", "lib/libstdc++.so.6")
UNUSED = (
    *("__pycache__", "site-packages", "config-3*", "test", "ensurepip", "venv", "pydoc_data"),
    *("idlelib", "tkinter", "turtle*", "curses", "_pyrepl"),
    *("_tkinter.*", "_curses*", "readline.*", "_*test*.so", "xx*.so"),
)
# Components whose terms are only in the comment that opens one of their files, with its length.
TERMS_IN_SOURCE = {"libsqlite": ("sqlite3.h", 11), "nvidia-ml-py": ("pynvml.py", 27)}


def run(*command: object, **variables: str) -> str:
    words = list(map(str, command))
    done = subprocess.run(words, stdout=subprocess.PIPE, text=True, env=os.environ | variables)
    if done.returncode:
        sys.exit(f"{done.stdout}bundle: this failed: {' '.join(words[:6])} ...")
    return done.stdout


def create_environment(conda: Path) -> None:
    tool = next(filter(shutil.which, ("micromamba", "mamba", "conda")), None)
    if tool is None:
        sys.exit("bundle: Python comes from conda-forge. Put micromamba, mamba or conda on PATH.")
    run(
        *(tool, "create", "--quiet", "--yes", "--prefix", conda),
        *("--override-channels", "--channel", "conda-forge"),
        *(f"python={PYTHON}=*_cp{PYTHON.replace('.', '')}", "pip", "elfutils", "libstdcxx"),
        CONDA_OVERRIDE_GLIBC=f"2.{GLIBC}",
    )


def copy_runtime(conda: Path, root: Path) -> set[Path]:
    """Returns the programs and libraries that were taken."""
    shutil.copytree(conda / STDLIB, root / STDLIB, ignore=shutil.ignore_patterns(*UNUSED))
    # Python takes for its home the nearest folder above it that has this file, even /tmp.
    zipfile.ZipFile(root / f"lib/python{PYTHON.replace('.', '')}.zip", "w").close()
    # Not in bin/, which people add to PATH.
    (root / "libexec").mkdir()
    shutil.copy(conda / "bin/python3", root / "libexec/python3")
    named = [conda / name for name in LOADED_BY_NAME]
    modules = [conda / path.relative_to(root) for path in root.rglob("*.so")]
    linked = run("ldd", conda / "bin/python3", *named, *modules, LD_LIBRARY_PATH="")
    needed = {Path(os.path.normpath(path)) for path in re.findall(r"=> (.+) \(0x", linked)}
    libraries = {path for path in needed.union(named) if path.is_relative_to(conda)}
    for path in libraries:
        shutil.copy(path, root / "lib" / path.name)
    # Symbols stay, since `demo` and `doctor` show this Python's own frames.
    run("strip", "--strip-debug", root / "libexec/python3", *root.rglob("*.so*"))
    return {conda / "bin/python3", *libraries}


def forget_prefix(conda: Path, root: Path) -> None:
    """conda writes its own path into programs, as their place for configuration and modules.

    Anybody could make that temporary folder again, and have root load code from it.
    """
    prefix = bytes(conda)
    nowhere = b"/dev/null/".ljust(len(prefix), b"_")  # as long, so that no offset moves
    for path in filter(Path.is_file, root.rglob("*")):
        if prefix in (data := path.read_bytes()):
            path.write_bytes(data.replace(prefix, nowhere))


def install_packages(conda: Path, root: Path) -> None:
    tags = ("manylinux2014", *(f"manylinux_2_{minor}" for minor in range(17, GLIBC + 1)))
    site = root / STDLIB / "site-packages"
    pip = (conda / "bin/python3", "-I", "-m", "pip", "--quiet")
    run(*pip, "wheel", "--no-deps", "--wheel-dir", conda / "wheel", CHECKOUT)
    run(
        *(*pip, "install", "--root-user-action=ignore", "--no-compile", "--target", site),
        *("--only-binary=:all:", *(f"--platform={tag}_{ARCH}" for tag in tags)),
        *(conda / "wheel").iterdir(),
    )
    # These hold paths of this machine.
    shutil.rmtree(site / "bin")
    (site / f"futextrace-{__version__}.dist-info/direct_url.json").unlink()


def compile_probes(root: Path) -> None:
    folder = root / STDLIB / "site-packages/futextrace/probes/compiled"
    shutil.rmtree(folder, ignore_errors=True)
    run(root / "libexec/python3", "-IB", "-m", "futextrace.record.ebpf.programs", folder)


def compile_bytecode(root: Path) -> None:
    """A read-only copy cannot write its own, and copying may change the times that it goes by."""
    run(
        *(root / "libexec/python3", "-IB", "-m", "compileall", "-qf", "-j0", "-s", root),
        *("--invalidation-mode", "checked-hash", root / STDLIB),
    )


def add_launcher(root: Path) -> None:
    (root / "bin").mkdir()
    run("musl-gcc", "-static", "-Os", "-s", "-o", root / "bin/futextrace", HERE / "launcher.c")
    shutil.copy(HERE / "start.py", root / "libexec/futextrace")


def add_licences(conda: Path, taken: set[Path], root: Path) -> None:
    folder, rows = root / "licences", []

    def add(name: str, version: str, terms: str, origin: str, texts: list[Path]) -> None:
        (folder / name).mkdir(parents=True)
        if name in TERMS_IN_SOURCE:
            source, lines = TERMS_IN_SOURCE[name]
            text = next(chain(root.rglob(source), conda.rglob(source))).read_text()
            (folder / name / "LICENSE").write_text("".join(text.splitlines(True)[:lines]))
        elif not texts:
            sys.exit(f"bundle: {name} comes with no licence text.")
        for number, text in enumerate(texts, 1):
            shutil.copyfile(text, folder / name / f"{number}-{text.name}")
        rows.append(f"| {name} | {version} | {terms} | {origin} |\n")

    names = {str(path.resolve().relative_to(conda)) for path in taken}
    for record in conda.glob("conda-meta/*.json"):
        package = json.loads(record.read_text())
        if names.intersection(package["files"]):
            texts = sorted(Path(package["extracted_package_dir"], "info/licenses").rglob("*"))
            texts += [conda / name for name in package["files"] if "share/licenses/" in name]
            # The LGPL and GCC's exception are additions to the GPL, whose text they leave out.
            for terms in ("GPL-3", "LGPL-3"):
                if terms in package["license"]:
                    texts.append(Path("/usr/share/common-licenses", terms))
            origin = f"conda-forge, build {package['build']}"
            texts = [text for text in texts if text.is_file()]
            add(package["name"], package["version"], package["license"], origin, texts)
    for wheel in importlib.metadata.distributions(path=[str(root / STDLIB / "site-packages")]):
        files = [file for file in wheel.files or () if file.parts[0].endswith(".dist-info")]
        texts = [Path(f.locate()) for f in files if re.search("(?i)licen|copying|notice", str(f))]
        terms = wheel.metadata.get("License-Expression") or wheel.metadata.get("License") or ""
        origin = "this project" if wheel.name == "futextrace" else "PyPI"
        add(
            wheel.name,
            wheel.version,
            terms if 0 < len(terms) < 60 else "see its text",
            origin,
            texts,
        )
    version = run("dpkg-query", "--show", "--showformat=${Version}", "musl")
    add("musl", version, "MIT", "Debian", [Path("/usr/share/doc/musl/copyright")])
    (folder / "README.md").write_text(
        "Each component's licence is in the folder of its name, and its source is published where\n"
        "it comes from. None was changed, except that unused modules, debug information and the\n"
        "path of the build were removed.\n"
        "The shared libraries and Python packages in lib/ can be replaced.\n\n"
        "| component | version | licence | from |\n| --- | --- | --- | --- |\n"
        + "".join(sorted(rows, key=str.lower))
    )


def check_glibc(root: Path) -> None:
    versions = run("readelf", "--version-info", root / "libexec/python3", *root.rglob("*.so*"))
    newest = max(map(int, re.findall(r"Name: GLIBC_2\.(\d+)", versions)))
    if newest > GLIBC:
        sys.exit(f"bundle: a component needs glibc 2.{newest}, and the limit is 2.{GLIBC}.")


def pack(root: Path) -> None:
    packed = root.with_name(f"{NAME}.tar.gz")
    run(
        *("tar", "--create", "--gzip", "--file", packed, "--directory", root.parent, "--sort=name"),
        *("--owner=0", "--group=0", "--numeric-owner", "--mode=u+w,go-w,a+rX", NAME),
    )
    size = packed.stat().st_size
    if size > MAX_BYTES:
        sys.exit(f"bundle: it has {size / 1e6:.1f} MB, and the limit is {MAX_BYTES / 1e6:.0f} MB.")
    (CHECKOUT / "dist").mkdir(exist_ok=True)
    shutil.move(packed, CHECKOUT / "dist" / packed.name)
    unpacked = sum(path.stat().st_size for path in root.rglob("*") if path.is_file())
    print(f"dist/{packed.name}: {size / 1e6:.1f} MB, {unpacked / 1e6:.0f} MB unpacked")


def main() -> None:
    with tempfile.TemporaryDirectory(prefix="futextrace-bundle-") as work:
        conda, root = Path(work).resolve() / "conda", Path(work).resolve() / NAME
        create_environment(conda)
        taken = copy_runtime(conda, root)
        install_packages(conda, root)
        forget_prefix(conda, root)
        add_launcher(root)
        add_licences(conda, taken, root)
        check_glibc(root)
        compile_bytecode(root)
        compile_probes(root)
        pack(root)


if __name__ == "__main__":
    main()
