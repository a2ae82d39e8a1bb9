# Never yet run on GitHub.
name: Checks
on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  tox:
    name: ${{ matrix.env }} on ${{ matrix.os }}
    runs-on: ${{ matrix.os }}
    timeout-minutes: 45
    strategy:
      fail-fast: false
      matrix:
        include:
          - { os: ubuntu-latest, python: "3.11", env: "checks,demo" }
          - { os: macos-latest, python: "3.11", env: "tests,demo" }
          - { os: windows-latest, python: "3.11", env: "tests,demo" }
          - { os: ubuntu-latest, python: "3.11", env: "plugins,frameworks,browser" }
          - { os: ubuntu-latest, python: "3.10", env: oldest }
          - { os: ubuntu-latest, python: "3.13", env: newest }
    env:
      PIP_EXTRA_INDEX_URL: https://download.pytorch.org/whl/cpu
    steps:
      - uses: actions/checkout@v7
      - uses: actions/setup-python@v7
        with:
          python-version: ${{ matrix.python }}
      - run: python -m pip install "tox>=4.23"
      - run: python -m tox run -e "${{ matrix.env }}"
