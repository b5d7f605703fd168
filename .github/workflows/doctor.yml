# Run it before a first release. It has the secrets that a release has, and takes a minute.
name: doctor

on:
  workflow_dispatch:

permissions: {}

jobs:
  doctor:
    runs-on: ${{ vars.KILN_RUNNER || 'ubuntu-24.04' }}
    timeout-minutes: 15
    environment: release
    permissions:
      contents: read
      packages: write
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
          clean: false
      - run: ./nox -s release -- doctor
        env:
          GITHUB_TOKEN: ${{ github.token }}
          KILN_REGISTRY_USERNAME: ${{ vars.KILN_REGISTRY_USERNAME || secrets.KILN_REGISTRY_USERNAME }}
          KILN_REGISTRY_PASSWORD: ${{ secrets.KILN_REGISTRY_PASSWORD }}
          KILN_REPORT_KEY: ${{ secrets.KILN_REPORT_KEY }}
          KILN_SIGNING_KEY: ${{ secrets.KILN_SIGNING_KEY }}
          COSIGN_PASSWORD: ${{ secrets.COSIGN_PASSWORD }}
