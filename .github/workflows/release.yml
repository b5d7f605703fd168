# Cells and machines come from matrix.yaml, so this file needs no edit for a new one.
name: release

on:
  push:
    tags: ["v*"]
  workflow_dispatch:
    inputs:
      cells:
        description: The cells to release, changed or not. Empty is all that changed.
        type: string
        default: ""
  workflow_call:
    inputs:
      cells:
        type: string
        default: ""
      os-updates:
        type: boolean
        default: false
    secrets:
      KILN_REGISTRY_USERNAME:
        required: false
      KILN_REGISTRY_PASSWORD:
        required: false
      KILN_REPORT_KEY:
        required: false
      KILN_SIGNING_KEY:
        required: false
      COSIGN_PASSWORD:
        required: false

permissions: {}

concurrency:
  group: release
  # By default one run waits, so the weekly run would cancel a tag's.
  queue: max

jobs:
  plan:
    runs-on: ${{ vars.KILN_RUNNER || 'ubuntu-24.04' }}
    timeout-minutes: 15
    environment: release
    permissions:
      contents: read
      packages: read
    outputs:
      cells: ${{ steps.plan.outputs.cells }}
      parallel: ${{ steps.plan.outputs.parallel }}
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
          clean: false
      - id: plan
        run: ./nox -s release -- plan ${OS_UPDATES:+--os-updates} "$CELLS"
        env:
          CELLS: ${{ inputs.cells }}
          OS_UPDATES: ${{ inputs.os-updates && 'yes' || '' }}
          GITHUB_TOKEN: ${{ github.token }}
          KILN_REGISTRY_USERNAME: ${{ vars.KILN_REGISTRY_USERNAME || secrets.KILN_REGISTRY_USERNAME }}
          KILN_REGISTRY_PASSWORD: ${{ secrets.KILN_REGISTRY_PASSWORD }}

  # A plan that passed wrote at least []. GitHub drops an output that holds any line of any secret.
  plan-was-lost:
    needs: plan
    if: ${{ !needs.plan.outputs.cells }}
    runs-on: ${{ vars.KILN_RUNNER || 'ubuntu-24.04' }}
    timeout-minutes: 5
    permissions: {}
    steps:
      - run: |
          echo "::error::GitHub dropped the plan, because a line of a secret is in it, so nothing was built." \
            "Make KILN_REGISTRY_USERNAME a variable, and keep KILN_REGISTRY_PASSWORD on one line."
          exit 1

  # The plan fails when a cell is blocked. The others go on.
  cell:
    name: ${{ matrix.cell }}
    needs: plan
    if: ${{ !cancelled() && needs.plan.outputs.cells && needs.plan.outputs.cells != '[]' }}
    strategy:
      fail-fast: false
      max-parallel: ${{ fromJSON(needs.plan.outputs.parallel || '1') }}
      matrix:
        include: ${{ fromJSON(needs.plan.outputs.cells) }}
    uses: ./.github/workflows/release-cell.yml
    permissions:
      contents: read
      packages: write
      id-token: write
    with:
      cell: ${{ matrix.cell }}
      labels: ${{ toJSON(matrix.labels) }}
      checks: ${{ toJSON(matrix.checks) }}
      shards: ${{ toJSON(matrix.shards) }}
      os-updates: ${{ inputs.os-updates || false }}
    secrets:
      KILN_REGISTRY_USERNAME: ${{ secrets.KILN_REGISTRY_USERNAME }}
      KILN_REGISTRY_PASSWORD: ${{ secrets.KILN_REGISTRY_PASSWORD }}
      KILN_REPORT_KEY: ${{ secrets.KILN_REPORT_KEY }}
      KILN_SIGNING_KEY: ${{ secrets.KILN_SIGNING_KEY }}
      COSIGN_PASSWORD: ${{ secrets.COSIGN_PASSWORD }}

  # Pages may ignore a deployment from a tag, of a commit that it has deployed before.
  catalog-from-a-tag:
    needs: cell
    if: ${{ !cancelled() && github.ref_type == 'tag' }}
    runs-on: ubuntu-24.04
    timeout-minutes: 5
    permissions:
      actions: write
    steps:
      - run: gh workflow run catalog.yml --repo "$GITHUB_REPOSITORY"
        env:
          GH_TOKEN: ${{ github.token }}

  catalog:
    needs: cell
    if: ${{ !cancelled() && github.ref_type != 'tag' }}
    uses: ./.github/workflows/catalog.yml
    permissions:
      contents: read
      packages: read
      pages: write
      id-token: write
    secrets:
      KILN_REGISTRY_USERNAME: ${{ secrets.KILN_REGISTRY_USERNAME }}
      KILN_REGISTRY_PASSWORD: ${{ secrets.KILN_REGISTRY_PASSWORD }}
