# Keyless signatures of withdrawals name this file, so it must keep its name.
name: withdraw

on:
  workflow_dispatch:
    inputs:
      what:
        description: A digest, or a tag that ends in -rN.
        type: string
        required: true
      reason:
        description: Why, for those who pull it.
        type: string
        required: true

permissions: {}

jobs:
  withdraw:
    runs-on: ${{ vars.KILN_RUNNER || 'ubuntu-24.04' }}
    timeout-minutes: 15
    environment: release
    permissions:
      contents: read
      packages: write
      id-token: write
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
          clean: false
      - run: ./nox -s release -- withdraw "$WHAT" --reason="$REASON"
        env:
          WHAT: ${{ inputs.what }}
          REASON: ${{ inputs.reason }}
          GITHUB_TOKEN: ${{ github.token }}
          KILN_REGISTRY_USERNAME: ${{ vars.KILN_REGISTRY_USERNAME || secrets.KILN_REGISTRY_USERNAME }}
          KILN_REGISTRY_PASSWORD: ${{ secrets.KILN_REGISTRY_PASSWORD }}
          KILN_SIGNING_KEY: ${{ secrets.KILN_SIGNING_KEY }}
          COSIGN_PASSWORD: ${{ secrets.COSIGN_PASSWORD }}

  # The withdrawal stands even when its signing fails.
  catalog:
    needs: withdraw
    if: ${{ !cancelled() }}
    uses: ./.github/workflows/catalog.yml
    permissions:
      contents: read
      packages: read
      pages: write
      id-token: write
    secrets:
      KILN_REGISTRY_USERNAME: ${{ secrets.KILN_REGISTRY_USERNAME }}
      KILN_REGISTRY_PASSWORD: ${{ secrets.KILN_REGISTRY_PASSWORD }}
