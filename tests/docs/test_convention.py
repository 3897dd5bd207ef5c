"""A page that is wrong fails."""

import pytest
from pages import Page
from reader import Reader
from review import review

SKIP = "<!-- test skip: a reason -->\n"


def block(language, text):
    return f"```{language}\n{text}\n```\n"


@pytest.mark.parametrize(
    ("markdown", "complaint"),
    [
        (block("", "true"), "one of the languages"),
        (block("yaml", "a: 1"), "nothing runs it"),
        ("<!-- test skip -->\n" + block("sh", "true"), "is no mark"),
        (SKIP + "Some prose.\n", "a block must follow"),
        (block("sh", "false\ntrue"), "status 1"),
        (block("sh", "dtf serve --listen 192.0.2.1:2222 --publish absent"), "absent"),
        ("<!-- test status: 0 1 -->\n" + block("sh", "false\n(exit 2)\ntrue"), "status 2"),
        (block("sh", "echo sudo"), "mark it skip"),
        (block("sh", "echo one") + "<!-- test output -->\n" + block("text", "two"), '"two" is not in'),
        (block("json", '{"fallbak": true}'), "fallbak"),
        (block("json", '{"transports": [{"plugin": "libdtf_rdma.so", "mtu": 3}]}'), "mtu"),
        (block("c", "void f(void) { dtf_absent(); }"), "dtf_absent"),
        (SKIP + block("sh", "if true"), "syntax error"),
        (SKIP + block("sh", "scripts/absent"), "there is no scripts/absent"),
        (SKIP + block("sh", "scripts/test --absent"), "has no --absent"),
        (SKIP + block("sh", "docker run --rm image dtf absent"), "absent"),
        (SKIP + block("ini", "[Service]\nExecStart=/usr/bin/dtf serve --out x"), "has no --out"),
        (block("text", "dtf pull [--json]\n    [--absent]"), "has no --absent"),
    ],
)
def test_a_wrong_page_fails(markdown, complaint, tmp_path):
    (tmp_path / "page.md").write_text(markdown)
    with pytest.raises((AssertionError, ValueError), match=complaint), Reader(tmp_path) as reader:
        (section,) = Page(tmp_path / "page.md").sections
        for each in section.blocks:
            review(each)
        reader.follow(section)
