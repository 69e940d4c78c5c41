"""The commands parse, call and print. They import lazily, so that `--help` is quick."""
