# A tag such as v0.1.0 drafts a release, with an archive for each platform on which the demo ran.
name: release
on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

defaults:
  run:
    shell: bash

jobs:
  archive:
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-24.04, ubuntu-24.04-arm, macos-15, macos-15-intel, windows-2025]
    runs-on: ${{ matrix.os }}
    # The program needs at least the C library that it was built with. This image has Ubuntu 22.04's, glibc 2.35.
    container: ${{ startsWith(matrix.os, 'ubuntu') && 'buildpack-deps:jammy' || '' }}
    steps:
    - if: runner.os == 'Linux'
      run: |
        apt-get update -qq && apt-get install -y -qq jq
        curl --proto =https --fail --silent --show-error https://sh.rustup.rs | sh -s -- -y --default-toolchain none
        echo "$HOME/.cargo/bin" >>"$GITHUB_PATH"
    - run: git config --global core.autocrlf false
    - uses: actions/checkout@v4
      with:
        persist-credentials: false
    - run: rustup toolchain install 1.95 --profile minimal && rustup override set 1.95
    - run: scripts/release
    - run: scripts/try-archive dist/*.tar.gz
    - uses: actions/upload-artifact@v4
      with:
        name: ${{ matrix.os }}
        path: dist/
        if-no-files-found: error

  draft:
    if: github.ref_type == 'tag'
    needs: archive
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
    - uses: actions/checkout@v4
      with:
        persist-credentials: false
    - uses: actions/download-artifact@v4
      with:
        path: dist
        merge-multiple: true
    - name: Write the krew manifest, for archives whose version is the tag's
      run: >-
        scripts/krew-manifest "$GITHUB_SERVER_URL/$GITHUB_REPOSITORY" dist/"nodeloss-${GITHUB_REF_NAME#v}"-*.tar.gz
        >dist/nodeloss.yaml
    - run: gh release create "$GITHUB_REF_NAME" --draft --verify-tag --generate-notes dist/*
      env:
        GH_TOKEN: ${{ github.token }}
