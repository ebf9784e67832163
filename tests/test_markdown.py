"""Users' text stays literal in Markdown."""

import html
import re

from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from darkmap.markdown import escape_markdown, format_markdown_table

RENDERER = MarkdownIt("commonmark").enable(["table", "strikethrough"])
FRAGMENTS = [*"\\`*_[]()<>|~&$#@:!-+=.a1 ", "<b>", "&amp;", "1. ", "http://a.b", "---", "[a](b)"]
texts = st.lists(st.sampled_from(FRAGMENTS), min_size=1).map("".join).filter(str.strip)


def get_displayed_text(element_html):
    without_comments = element_html.replace("<!-- -->", "")
    assert "<" not in without_comments
    return html.unescape(without_comments)


@given(texts)
def test_paragraph_displays_the_text(text):
    paragraph = re.fullmatch(r"<p>(.*)</p>\n", RENDERER.render(escape_markdown(text)))
    assert get_displayed_text(paragraph[1]) == text.strip()


@given(texts, texts)
def test_table_cells_display_the_text(first, second):
    rendered = RENDERER.render("\n".join(format_markdown_table([["a", "b"], [first, second]])))
    cells = re.findall(r"<td[^>]*>(.*)</td>", rendered)
    assert list(map(get_displayed_text, cells)) == [first.strip(), second.strip()]


def test_mentions_references_emoji_and_links_are_split():
    rendered = RENDERER.render(escape_markdown("@team #12 GH-3 :cat: www.a.b https://a.b\n# title"))
    assert not re.search(r"@team|#12|GH-3|:cat|www\.|https://|<h1", rendered)
