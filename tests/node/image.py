"""An image of kbackup, assembled as the Dockerfile says, but from this machine's Python."""

import hashlib
import io
import json
import re
import shutil
import subprocess
import sys
import sysconfig
import tarfile
from importlib import metadata
from pathlib import Path

from packaging.requirements import Requirement

NAME = "localhost/kbackup:1"

_ROOT = Path(__file__).parents[2]
_LIBRARY = f"usr/local/lib/python3.{sys.version_info.minor}"
# Unpacking is slow under emulation, so what no backup loads stays out.
_UNUSED = re.compile(
    r"^(test|site-packages|config-|idlelib|tkinter|ensurepip|lib2to3|pydoc_data|kubernetes/|aiohttp/)"
    r"|^(rattler|nacl)/"
    r"|^botocore/data/(?!s3/|sts/)[^/]+/|\.opt-\d\.pyc$|-pytest-|zstandard/_cffi|lib-dynload/_test"
)


def build(folder):
    """Returns the path of the image, in the format of `docker save`."""
    dockerfile = (_ROOT / "Dockerfile").read_text()
    own = _installed(dockerfile, folder)
    extras = re.search(r"'/src\[(.*)\]'", dockerfile)[1].split(",")
    standard = Path(sysconfig.get_path("stdlib"))
    packages = _files_in(own) | _dependencies(next(metadata.distributions(path=[str(own)])), extras)
    files = {f"{_LIBRARY}/{name}": path for name, path in _files_in(standard).items()}
    files |= {f"{_LIBRARY}/site-packages/{name}": path for name, path in packages.items()}
    files["usr/local/bin/python"] = Path(sys.executable).resolve()
    files |= _shared_libraries([p for n, p in files.items() if n.endswith((".so", "bin/python"))])

    with tarfile.open(folder / "layer.tar", "w", dereference=True) as layer:
        for name, path in files.items():
            layer.add(path, name, filter=lambda entry: entry.replace(mode=0o755, deep=False))
        # The API server's certificate is for localhost, which a test gives a second address.
        _add(layer, "etc/host.conf", "multi on\n")
    with (folder / "layer.tar").open("rb") as file:
        digest = hashlib.file_digest(file, "sha256").hexdigest()
    environment = ["PATH=/usr/local/bin", "PYTHONHOME=/usr/local", "LANG=C.UTF-8"]
    config = {
        "architecture": "amd64",
        "os": "linux",
        "config": {"User": re.search(r"USER (.*)", dockerfile)[1], "Env": environment},
        "rootfs": {"type": "layers", "diff_ids": [f"sha256:{digest}"]},
    }
    manifest = {"Config": "config.json", "RepoTags": [NAME], "Layers": ["layer.tar"]}
    with tarfile.open(folder / "image.tar", "w") as image:
        image.add(folder / "layer.tar", "layer.tar")
        _add(image, "config.json", json.dumps(config))
        _add(image, "manifest.json", json.dumps([manifest]))
    return folder / "image.tar"


def _installed(dockerfile, folder):
    """Install kbackup from only the files that the Dockerfile copies."""
    (folder / "src").mkdir()
    for names in re.findall(r"(?m)^COPY (?!--)(.*) /src/", dockerfile):
        for name in names.split():
            copy = shutil.copytree if (_ROOT / name).is_dir() else shutil.copy
            copy(_ROOT / name, folder / "src" / name)
    install = [sys.executable, "-m", "pip", "install", "--no-deps", "--no-build-isolation"]
    subprocess.run([*install, "--quiet", "--target", folder / "own", folder / "src"], check=True)
    return folder / "own"


def _files_in(folder):
    found = {str(path.relative_to(folder)): path for path in folder.rglob("*")}
    return {
        name: path for name, path in found.items() if not _UNUSED.search(name) and path.is_file()
    }


def _dependencies(distribution, extras=()):
    files = {}
    for needed in map(Requirement, distribution.requires or ()):
        if not needed.marker or any(needed.marker.evaluate({"extra": e}) for e in ("", *extras)):
            other = metadata.distribution(needed.name)
            inside = (each for each in other.files if ".." not in each.parts)
            files |= {str(each): each.locate() for each in inside if not _UNUSED.search(str(each))}
            files |= _dependencies(other, needed.extras)
    return files


def _shared_libraries(programs):
    listed = subprocess.run(["ldd", *programs], capture_output=True, text=True).stdout
    paths = map(Path, set(re.findall(r"=> (/\S+)", listed)))
    loader = {"lib64/ld-linux-x86-64.so.2": Path("/lib64/ld-linux-x86-64.so.2")}
    return loader | {f"lib/x86_64-linux-gnu/{path.name}": path for path in paths}


def _add(archive, name, text):
    entry = tarfile.TarInfo(name)
    entry.size = len(text)
    archive.addfile(entry, io.BytesIO(text.encode()))
