name: ci
on:
  push:
    branches: [main]
  pull_request:
permissions:
  contents: read
jobs:
  checks:
    runs-on: ubuntu-24.04
    timeout-minutes: 40
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
          cache: pip
          cache-dependency-path: constraints.txt
      - uses: mamba-org/setup-micromamba@v2
      - run: make lint
      - run: scripts/fetch_contracts.sh "$RUNNER_TEMP/test-data"
      # These tests cannot run here, and the summary lists each with its reason: those that need
      # a GPU, root (the image and a full disk), the public data sets, or Kubeflow's recorded
      # replies. `.ci/run` runs all but the first kind.
      - run: USERFOLD_TEST_DATA="$RUNNER_TEMP/test-data" make test-all
      - run: make demo
