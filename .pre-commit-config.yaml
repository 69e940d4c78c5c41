repos:
  - repo: local
    hooks:
      - id: lint
        name: ruff and pyright
        entry: make lint
        language: system
        types: [python]
        pass_filenames: false
