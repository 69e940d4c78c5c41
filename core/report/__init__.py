"""Renders the self-contained HTML pages that explain a run."""

from .page import render_loss_curves, render_report

__all__ = ["render_loss_curves", "render_report"]
