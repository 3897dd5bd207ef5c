"""The manual's examples work, and what it names exists."""

import contextlib
import os
import re
import sys

import pytest
from pages import PAGES, ROOT, Page
from reader import Interpreter, Reader
from review import BUILD, review

SOURCE_FOLDERS = ["include", "base", "verbs", "plugin", "control", "adapter", "cli", "perf", "python"]
SOURCE_FOLDERS += ["scripts", "cmake", "examples", "tests"]
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.path.name)


@pytest.fixture(scope="module")
def source():
    paths = [path for folder in SOURCE_FOLDERS for path in (ROOT / folder).rglob("*")]
    paths = [path for path in paths if path.is_file() and not {"docs", "__pycache__"} & {path.parent.name}]
    return "".join(path.read_text(errors="replace") for path in [*paths, ROOT / "CMakeLists.txt"])


@pytest.fixture(scope="module")
def names(source):
    metrics = re.findall(r'"(\w+)"', (ROOT / "cli/prometheus.c").read_text())
    return {*re.findall(r"(?:dtf|DTF)_\w+", source), *(f"dtf_{metric}" for metric in metrics)}


@pytest.fixture(scope="module")
def interpreter():
    interpreter = Interpreter(os.environ["DTF_TENSORFLOW_PYTHON"], os.environ["DTF_BUILD"], "tensorflow")
    yield interpreter
    interpreter.close()


@pytest.fixture(scope="module")
def plain_interpreter():
    with contextlib.closing(Interpreter(sys.executable, BUILD)) as interpreter:
        yield interpreter


@each_page
def test_every_block_is_well_formed(page):
    for block in page.blocks:
        review(block)
        if block.language == "c" and "file" in block.marks:
            users = [other for other in page.blocks if other.language == "sh" and "skip" not in other.marks]
            assert any(block.marks["file"] in user.text for user in users), (
                f"{block.place}: nothing builds it"
            )


@each_page
def test_examples_run(page, plain_interpreter, tmp_path):
    with Reader(tmp_path, plain_interpreter) as reader:
        for section in page.sections:
            if not section.needs_tensorflow:
                reader.follow(section)


@pytest.mark.parametrize(
    "section",
    [
        pytest.param(section, id=f"{page.path.name}-{section.title}")
        for page in PAGES
        for section in page.sections
        if section.needs_tensorflow
    ],
)
def test_examples_run_with_tensorflow(section, interpreter, tmp_path):
    with Reader(tmp_path, interpreter) as reader:
        reader.follow(section)


@each_page
def test_links_lead_somewhere(page):
    broken = []
    for link in page.links:
        if "://" not in link:
            name, _, anchor = link.partition("#")
            target = page.path.parent / name if name else page.path
            if not target.exists() or (anchor and anchor not in Page(target).anchors):
                broken.append(link)
    assert not broken


@each_page
def test_names_are_in_the_source(page, names):
    assert not set(re.findall(r"(?<![\w/])(?:dtf|DTF)_\w*[^\W_]\b", page.prose)) - names


def test_the_readme_lists_every_page():
    readme, *others = PAGES
    assert not {f"docs/{page.path.name}" for page in others} - set(readme.links)


def test_pages_that_the_source_names_exist(source):
    assert not [name for name in set(re.findall(r"docs/[\w-]+\.md", source)) if not (ROOT / name).exists()]
