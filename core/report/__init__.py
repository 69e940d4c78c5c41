"""One self-contained HTML page that explains a run."""

from .page import render_report

__all__ = ["render_report"]
