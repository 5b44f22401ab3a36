name: CI

on:
  push:
    branches: [main]
  pull_request:
  schedule:
    - cron: "17 4 * * 1" # Each Monday, for whatever JAX is then the newest.

permissions:
  contents: read

jobs:
  linux:
    runs-on: ubuntu-latest
    timeout-minutes: 30
    strategy:
      fail-fast: false
      matrix:
        stage: [lint, package, platforms, "3.11", "3.13"]
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0 # The tests open what earlier releases stored.
      - uses: mamba-org/setup-micromamba@v2
      - run: .ci/run ${{ matrix.stage }}

  other-systems:
    runs-on: ${{ matrix.system }}
    timeout-minutes: 40
    continue-on-error: true # Until they have passed once. The docs claim neither.
    strategy:
      fail-fast: false
      matrix:
        system: [macos-latest, windows-latest]
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0
      - uses: actions/setup-python@v5
        with:
          python-version: "3.13"
      - run: pip install -e ".[test]"
      - run: python -m pytest -n 2
