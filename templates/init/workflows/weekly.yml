name: weekly

on:
  schedule:
    - cron: "17 3 * * 1"
  workflow_dispatch:

permissions: {}

jobs:
  os-updates:
    uses: ./.github/workflows/release.yml
    permissions:
      actions: write
      contents: read
      packages: write
      pages: write
      id-token: write
    with:
      os-updates: true
    secrets:
      KILN_REGISTRY_USERNAME: ${{ secrets.KILN_REGISTRY_USERNAME }}
      KILN_REGISTRY_PASSWORD: ${{ secrets.KILN_REGISTRY_PASSWORD }}
      KILN_REPORT_KEY: ${{ secrets.KILN_REPORT_KEY }}
      KILN_SIGNING_KEY: ${{ secrets.KILN_SIGNING_KEY }}
      COSIGN_PASSWORD: ${{ secrets.COSIGN_PASSWORD }}

  # Locking runs other people's code, so this job can write nothing.
  propose:
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    permissions:
      contents: read
    outputs:
      added: ${{ steps.propose.outputs.added }}
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
      - id: propose
        run: pipx run nox -s release -- propose --work "$RUNNER_TEMP/work"
      - if: steps.propose.outputs.added != '[]'
        uses: actions/upload-artifact@043fb46d1a93c77aae656e7c1c64a875d1fc6a0a # v7.0.1
        with:
          name: proposal
          path: ${{ runner.temp }}/work
          overwrite: true

  pull-request:
    needs: propose
    if: needs.propose.outputs.added != '[]'
    runs-on: ubuntu-24.04
    timeout-minutes: 15
    permissions:
      contents: write
      pull-requests: write
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
      - uses: actions/download-artifact@3e5f45b2cfb9172054b4087a40e8e0b5a5461e7c # v8.0.1
        with:
          name: proposal
          path: ${{ runner.temp }}/work
      - run: pipx run nox -s release -- pull-request --work "$RUNNER_TEMP/work"
        env:
          GH_TOKEN: ${{ github.token }}
