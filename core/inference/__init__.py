"""This package reads a bundle, which is an exported model, and scores files with it."""
