"""Works out the command that builds this package again, for the running interpreter's TensorFlow."""

import json
import shlex
import sys
from importlib import metadata
from pathlib import Path
from urllib.parse import unquote, urlsplit

DISTRIBUTION = "dtf-rdma"
UNKNOWN_SOURCE = "PATH_OR_URL_OF_DTF_SOURCE"


def rebuild_command(package: Path) -> str:
    """A line for a shell. `package` is the folder that holds the adapter."""
    build = package.parents[1]
    if (build / "CMakeCache.txt").exists() and package.parent.name == "python":
        configure = ["cmake", f"-DDTF_TENSORFLOW_PYTHON={sys.executable}", str(build)]
        return f"{shlex.join(configure)} && {shlex.join(['cmake', '--build', str(build)])}"
    # Without --no-cache-dir, pip would install the wheel that it built for the other TensorFlow again.
    pip = [sys.executable, "-m", "pip", "install", "--force-reinstall", "--no-deps", "--no-cache-dir"]
    return shlex.join(pip + _source_arguments(package))


def _source_arguments(package: Path) -> list[str]:
    """Names the source that the package was installed from, as pip recorded it (PEP 610)."""
    installed = next(iter(metadata.distributions(name=DISTRIBUTION, path=[str(package.parent)])), None)
    if installed is None:
        return [UNKNOWN_SOURCE]
    record = installed.read_text("direct_url.json")
    if record is None:
        return ["--no-binary", DISTRIBUTION, f"{DISTRIBUTION}=={installed.version}"]

    origin = json.loads(record)
    url = urlsplit(origin["url"])
    if vcs := origin.get("vcs_info"):
        source = f"{vcs['vcs']}+{origin['url']}@{vcs['commit_id']}"
    elif url.path.endswith(".whl"):
        return [UNKNOWN_SOURCE]
    elif url.scheme == "file" and "subdirectory" not in origin:
        path = unquote(url.path)
        editable = ["--editable"] if origin.get("dir_info", {}).get("editable") else []
        return [*editable, path if Path(path).exists() else UNKNOWN_SOURCE]
    else:
        source = origin["url"]
    return [f"{source}#subdirectory={origin['subdirectory']}" if "subdirectory" in origin else source]
