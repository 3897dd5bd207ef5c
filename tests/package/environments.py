"""Fresh virtual environments outside the checkout, and copies of the source to install into them."""

import os
import shutil
import subprocess
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
COMMAND_SECONDS = 900


def run(*command, cwd="/", check=True, **variables):
    """Runs a command without the variables that would show it the checkout or another environment."""
    inherited = {k: v for k, v in os.environ.items() if not k.startswith(("DTF_", "PYTHON", "GIT_"))}
    inherited["DTF_TOKEN"] = "the-token-of-the-tests"  # Not the user's own.
    result = subprocess.run(
        [str(word) for word in command],
        cwd=cwd,
        env=inherited | {name: str(value) for name, value in variables.items()},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        timeout=COMMAND_SECONDS,
    )
    assert not check or result.returncode == 0, result.stdout
    return result


def tensorflow_python():
    return os.environ["DTF_TENSORFLOW_PYTHON"]


def site_packages(python):
    return Path(run(python, "-c", "import sysconfig; print(sysconfig.get_path('purelib'))").stdout.strip())


def make_environment(folder, with_tensorflow=True):
    """Returns the new interpreter. A .pth file lends it pip, and TensorFlow, which is too large to copy."""
    run(tensorflow_python(), "-m", "venv", *(["--without-pip"] if with_tensorflow else []), folder)
    python = folder / "bin" / "python"
    if with_tensorflow:
        (site_packages(python) / "shared.pth").write_text(f"{site_packages(tensorflow_python())}\n")
    return python


def copy_source(folder):
    """Copies what git tracks or would offer to, so that changes that aren't committed are tested too."""
    names = run("git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", cwd=ROOT).stdout
    for name in names.split("\0"):
        if (ROOT / name).is_file():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy2(ROOT / name, folder / name)
    return folder


def commit_all(folder):
    """Makes the folder a repository with one commit, on the branch main, and returns the commit's name."""
    git = [
        "git",
        "-c",
        "user.name=Test",
        "-c",
        "user.email=test@example.invalid",
        "-c",
        "commit.gpgsign=false",
    ]
    for arguments in (["init", "-b", "main"], ["add", "."], ["commit", "--no-verify", "-m", "Source"]):
        run(*git, *arguments, cwd=folder)
    return run("git", "rev-parse", "HEAD", cwd=folder).stdout.strip()


def refusal(python, **variables):
    """The message of the ImportError with which `import dtf.tensorflow` must fail."""
    result = run(python, "-c", "import dtf.tensorflow", check=False, **variables)
    assert result.returncode == 1, result.stdout
    _, found, message = result.stdout.rpartition("\nImportError: ")
    assert found, result.stdout
    return message.strip()


def remedy(message):
    return message.splitlines()[-1].strip()
