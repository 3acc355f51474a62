"""Lists the public names on the API page. They load lazily, so mkdocstrings cannot find them."""

import orderless


def on_page_markdown(markdown, page, **_):
    if page.file.src_uri != "api.md":
        return markdown
    entries = (f"::: {getattr(orderless, name).__module__}.{name}" for name in orderless.__all__)
    return "\n\n".join([markdown, *entries])
