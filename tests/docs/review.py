"""What can be checked of a block without running it: its syntax, and our commands and their flags."""

import ast
import configparser
import functools
import json
import os
import re
import subprocess
import tempfile
from pathlib import Path

import yaml
from pages import ROOT

BUILD = Path(os.environ.get("DTF_C_BUILD") or os.environ.get("DTF_BUILD", ROOT / "build"))
PATIENCE_SECONDS = 60
RUNNABLE = {"sh", "json", "c", "python", "text"}
IN_TREE = re.compile(r"(\.ci|scripts|perf|examples|tests)/[\w./-]+")
INSTALLED = re.compile(r"((/usr|/usr/local|build)/bin/)?(dtf|dtf-perf|dtf-scale)")
BUILT = re.compile(r"build/(\S+/)?(bin|examples)/([\w-]+)")
# After their own flags comes another program, with its flags.
WRAPPERS = {"scripts/with-rdma", "scripts/soft-roce-guest"}
# In their arguments, "dtf" is a name.
NOT_LAUNCHERS = {"pkg-config", "man", "apt-get", "apt", "dpkg", "cd", "git"}


def run(command, **options):
    result = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE_SECONDS, **options)
    assert result.returncode == 0, f"{command}: {result.stdout}{result.stderr}"
    return result.stdout


def _parse_cmake(text):
    with tempfile.NamedTemporaryFile("w", suffix=".cmake") as script:
        print(f"if(FALSE)\n{text}endif()", file=script, flush=True)
        run(["cmake", "-P", script.name])


def _parse_dockerfile(text):
    for line in text.replace("\\\n", " ").splitlines():
        instruction, _, rest = line.partition(" ")
        assert instruction in {"", "#", "FROM", "COPY", "RUN", "ENV", "USER", "CMD", "ENTRYPOINT"}, line
        if instruction == "RUN":
            PARSERS["sh"](rest)


PARSERS = {
    "sh": lambda text: run(["bash", "-n"], input=text),
    "c": lambda text: run(["cc", "-fsyntax-only", f"-I{ROOT}/include", "-xc", "-"], input=with_header(text)),
    "python": ast.parse,
    "json": json.loads,
    "yaml": lambda text: list(yaml.safe_load_all(text)),
    "ini": lambda text: configparser.ConfigParser(strict=False, interpolation=None).read_string(text),
    "cmake": _parse_cmake,
    "dockerfile": _parse_dockerfile,
    "text": str,
}


def with_header(source):
    return source if "#include" in source else f"#include <dtf/dtf.h>\n{source}"


def commands_in(text):
    """The words of each command. It is rough enough to serve for synopses, units and manifests too."""
    joined = re.sub(r"\\\n|\n +(?=\[-)", " ", re.sub(r"(?m)(^|\s)#.*", "", text))
    for command in re.split(r"\n|&&|;|\|(?!\S| --)|`", joined):
        yield re.findall(r"""--[\w-]+(?:='[^']*')?|[^\s\[\](),|'"=]+""", command)


@functools.cache
def _help_of(*command):
    return run([*command, "--help"], cwd=ROOT)


@functools.cache
def _sources_compiled():
    return (BUILD / "compile_commands.json").read_text()


def _program_at(words, index):
    """The command whose --help lists the flags of words[index], or None if that isn't such a program."""
    word = words[index]
    if (installed := INSTALLED.fullmatch(word)) and not NOT_LAUNCHERS & set(words[:index]):
        program = BUILD / "bin" / installed[3]
        verb = words[index + 1 : index + 2]
        has_verb = program.name == "dtf" and re.fullmatch("[a-z]+", "".join(verb))
        return (program, *verb) if has_verb else (program,)
    if built := BUILT.fullmatch(word):
        assert f"/{built[3]}.dir/" in _sources_compiled() or "/fuzz/" in word, f"nothing builds {word}"
    elif IN_TREE.fullmatch(word):
        path = ROOT / word
        assert path.exists(), f"there is no {word}"
        if word.startswith(("scripts/", "perf/")) and path.is_file() and os.access(path, os.X_OK):
            return (path,)
    return None


def check_flags(words):
    program = name = None
    for index, word in enumerate(words):
        if found := _program_at(words, index):
            program, name = found, word
            if len(program) > 1:
                _help_of(*program)  # It fails for a command that dtf lacks.
        elif program and re.match(r"--?[a-zA-Z]", word):
            flag = word.partition("=")[0] if word.startswith("--") else word[:2]
            pattern = rf"(?<![\w-]){flag}" + ("" if flag == "-D" else r"(?![\w-])")
            assert flag == "--help" or re.search(pattern, _help_of(*program)), f"{name} has no {flag}"
        elif name in WRAPPERS:
            program = None


def review(block):
    assert block.language in PARSERS, f"{block.place}: give the block one of the languages {list(PARSERS)}"
    assert block.language in RUNNABLE or "skip" in block.marks, (
        f"{block.place}: nothing runs it; mark it skip"
    )
    try:
        PARSERS[block.language](block.text)
        if block.language not in {"c", "python", "cmake"} and "output" not in block.marks:
            for words in commands_in(block.text):
                check_flags(words)
    except Exception as error:
        raise AssertionError(f"{block.place}: {error}") from error
