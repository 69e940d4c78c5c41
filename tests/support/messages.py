import html
import re
from pathlib import Path


def page_text(file):
    """Returns a report's text without its tags, with the backticks of messages put back."""
    page = re.sub("</?code>", "`", Path(file).read_text())
    return html.unescape(re.sub("<[^>]*>", "", page))


def assert_names(message, *facts):
    """A message must hold these names, settings and numbers. The words between them may change."""
    missing = [fact for fact in facts if fact not in message]
    assert not missing, f"{missing} not in {message!r}"
