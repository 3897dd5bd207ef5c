"""Reads the manual's Markdown: its sections, blocks, marks and links."""

import re
import textwrap
from dataclasses import dataclass, field
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
FENCE = re.compile(r"\s*```(\S*)\s*")
HEADING = re.compile(r"#+ (.*)")
MARK = re.compile(r"\s*<!-- test (.*?) -->\s*")
MARK_FORMS = re.compile(r"(skip|file|run): \S.*|status:( \d+)+|output")


@dataclass
class Block:
    place: str
    language: str
    text: str
    marks: dict = field(default_factory=dict)


@dataclass
class Section:
    title: str
    blocks: list = field(default_factory=list)

    @property
    def live_blocks(self):
        return [block for block in self.blocks if "skip" not in block.marks]

    @property
    def python(self):
        return "".join(block.text for block in self.live_blocks if block.language == "python")

    @property
    def needs_tensorflow(self):
        return re.search(r"tensorflow|\btf\.", self.python) is not None


class Page:
    """Raises ValueError for a mark or a fence that is wrong."""

    def __init__(self, path):
        self.path = path
        self.sections = [Section("")]
        self.prose = ""
        marks = {}
        lines = enumerate(path.read_text().splitlines(), 1)
        for number, line in lines:
            place = f"{path.name}:{number}"
            if fence := FENCE.fullmatch(line):
                self.sections[-1].blocks.append(Block(place, fence[1], _fenced_text(lines, place), marks))
                marks = {}
            elif mark := MARK.fullmatch(line):
                if not MARK_FORMS.fullmatch(mark[1]):
                    raise ValueError(f'{place}: "{mark[1]}" is no mark; see docs/contributing.md')
                name, _, value = mark[1].partition(": ")
                if name == "run":
                    self.sections[-1].blocks.append(Block(place, "sh", value))
                else:
                    marks[name] = value
            elif marks and line.strip():
                raise ValueError(f"{place}: a block must follow the mark")
            else:
                self.prose += line + "\n"
                if heading := HEADING.fullmatch(line):
                    self.sections.append(Section(heading[1]))
        if marks:
            raise ValueError(f"{path.name}: a block must follow the last mark")

    @property
    def blocks(self):
        return [block for section in self.sections for block in section.blocks]

    @property
    def links(self):
        return re.findall(r"\]\(([^)\s]+)\)", self.prose)

    @property
    def anchors(self):
        """As GitHub makes them."""
        anchors = set()
        for section in self.sections[1:]:
            anchor = stem = re.sub(r"[^\w\- ]", "", section.title.lower()).replace(" ", "-")
            repeats = 0
            while anchor in anchors:
                repeats += 1
                anchor = f"{stem}-{repeats}"
            anchors.add(anchor)
        return anchors


def _fenced_text(lines, place):
    text = ""
    for _, line in lines:
        if line.strip() == "```":
            return textwrap.dedent(text)
        text += line + "\n"
    raise ValueError(f"{place}: the block has no end")


PAGES = [Page(path) for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]]
