"""A MkDocs hook that gives each source file that the manual links to a page in the site.

Links such as `../tests/test_glm.py` then work both in a checkout and in the built manual.
"""

import re
from pathlib import Path

from mkdocs.structure.files import File, InclusionLevel

ROOT = Path(__file__).parents[1]
LINK = re.compile(r"\]\(\.\./([\w/]+\.py)\)")


def page_of(path):
    return f"source/{path}.md"


def on_files(files, config):
    texts = [page.content_string for page in files.documentation_pages()]
    for path in sorted({path for text in texts for path in LINK.findall(text)}):
        content = f"# {path}\n\n````python\n{(ROOT / path).read_text('utf-8')}````\n"
        files.append(
            File.generated(
                config, page_of(path), content=content, inclusion=InclusionLevel.NOT_IN_NAV
            )
        )
    return files


def on_page_markdown(markdown, **_):
    return LINK.sub(lambda link: f"]({page_of(link[1])})", markdown)
