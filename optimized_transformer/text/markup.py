"""Keeps users' text as text in the pages that we write."""

import html
import re


def escape_markdown(text: str) -> str:
    return re.sub(r"([\\`*_\[\]|#])", r"\\\1", html.escape(" ".join(text.splitlines()), False))
