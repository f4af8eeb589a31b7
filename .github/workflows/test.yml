name: Test

on:
  push:
    branches: [main]
  pull_request:
  workflow_call:

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-24.04  # Its image has Chromium on PATH, for the slider's tests.
    timeout-minutes: 45
    env:
      # PyPI's torch is a CUDA build of several GB.
      PIP_EXTRA_INDEX_URL: https://download.pytorch.org/whl/cpu
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - uses: mamba-org/setup-micromamba@v2  # For llama.cpp.
        with:
          init-shell: none
      - uses: actions/cache@v5
        with:
          path: ~/.cache/huggingface/hub
          key: models-1
      - run: chromium --version && micromamba --version
      - run: .ci/run
