name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  check:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
        with:
          # One test target builds an earlier release.
          fetch-depth: 0
      - uses: mamba-org/setup-micromamba@v2
        with:
          init-shell: none
      - name: Install the oldest supported Rust
        run: |
          rustup toolchain install 1.95 --profile minimal --component clippy,rustfmt
          rustup default 1.95
      - uses: actions/cache@v4
        with:
          path: |
            ~/.cache/channels-testkit
            ~/.cargo/registry
            target
          key: ci-${{ hashFiles('Cargo.lock', '.ci/run', 'testkit/src/tools.rs') }}
      - run: sudo apt-get update && sudo apt-get install --yes promtool
      # The third-party data is not in the repository.
      - run: .ci/run --without-shared --without-real-node

  real-node:
    runs-on: ubuntu-24.04
    # The node is made of Debian's packages.
    container: rust:1.95-bookworm
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
      - uses: mamba-org/setup-micromamba@v2
        with:
          init-shell: none
      - run: cargo test --locked --test real_node -- --test-threads=4
