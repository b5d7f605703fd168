# One cell, from its build to its tags. Keyless signatures name this file, so it must keep its name.
name: release-cell

on:
  workflow_call:
    inputs:
      cell:
        type: string
        required: true
      labels:
        type: string
        required: true
      checks:
        type: string
        required: true
      shards:
        type: string
        default: "[]"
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

env:
  CELL: ${{ inputs.cell }}

jobs:
  # With `shards` on the builder, each of these jobs compiles a part of the units, and the candidate links them.
  compile:
    name: compile ${{ matrix.shard }}
    if: inputs.shards != '[]'
    strategy:
      fail-fast: false
      matrix:
        shard: ${{ fromJSON(inputs.shards) }}
    runs-on: ${{ fromJSON(inputs.labels) }}
    timeout-minutes: 360
    environment: release
    permissions:
      contents: read
      packages: read
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
          clean: false
      # A job that is run again goes on from the units of its last attempt.
      - uses: actions/download-artifact@3e5f45b2cfb9172054b4087a40e8e0b5a5461e7c # v8.0.1
        with:
          pattern: ccache+${{ inputs.cell }}+${{ strategy.job-index }}
          merge-multiple: true
          path: ${{ runner.temp }}/ccache
      - run: ./nox -s release -- compile "$CELL" --shard "$SHARD" --ccache "$RUNNER_TEMP/ccache" --minutes 320
        env:
          SHARD: ${{ matrix.shard }}
          GITHUB_TOKEN: ${{ github.token }}
          KILN_REGISTRY_USERNAME: ${{ vars.KILN_REGISTRY_USERNAME || secrets.KILN_REGISTRY_USERNAME }}
          KILN_REGISTRY_PASSWORD: ${{ secrets.KILN_REGISTRY_PASSWORD }}
      - if: ${{ !cancelled() }}
        uses: actions/upload-artifact@043fb46d1a93c77aae656e7c1c64a875d1fc6a0a # v7.0.1
        with:
          name: ccache+${{ inputs.cell }}+${{ strategy.job-index }}
          path: ${{ runner.temp }}/ccache
          if-no-files-found: ignore
          retention-days: 7
          overwrite: true

  candidate:
    needs: compile
    if: ${{ !cancelled() && needs.compile.result != 'failure' }}
    runs-on: ${{ fromJSON(inputs.labels) }}
    # GitHub's token lasts a day, and the push comes last.
    timeout-minutes: 1380
    environment: release
    permissions:
      contents: read
      packages: write
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
          # An engine that exports no cache keeps its wheels in .kiln, and any job may share its runner.
          clean: false
      - if: inputs.shards != '[]'
        uses: actions/download-artifact@3e5f45b2cfb9172054b4087a40e8e0b5a5461e7c # v8.0.1
        with:
          pattern: ccache+${{ inputs.cell }}+*
          merge-multiple: true
          path: ${{ runner.temp }}/ccache
      - run: >-
          ./nox -s release -- candidate "$CELL" --work "$RUNNER_TEMP/work" ${NO_COMPILE:+--no-compile}
          ${SHARDED:+--ccache "$RUNNER_TEMP/ccache"}
        env:
          SHARDED: ${{ inputs.shards != '[]' && 'yes' || '' }}
          NO_COMPILE: ${{ inputs.os-updates && 'yes' || '' }}
          GITHUB_TOKEN: ${{ github.token }}
          KILN_REGISTRY_USERNAME: ${{ vars.KILN_REGISTRY_USERNAME || secrets.KILN_REGISTRY_USERNAME }}
          KILN_REGISTRY_PASSWORD: ${{ secrets.KILN_REGISTRY_PASSWORD }}
          KILN_REPORT_KEY: ${{ secrets.KILN_REPORT_KEY }}
      - uses: actions/upload-artifact@043fb46d1a93c77aae656e7c1c64a875d1fc6a0a # v7.0.1
        with:
          name: ${{ inputs.cell }}+candidate
          path: ${{ runner.temp }}/work
          if-no-files-found: error
          overwrite: true

  verify:
    name: verify on ${{ matrix.arch }}
    needs: candidate
    # Without the first two, a `compile` that was skipped would skip this job too.
    if: ${{ !cancelled() && needs.candidate.result == 'success' && inputs.checks != '[]' }}
    strategy:
      fail-fast: false
      matrix:
        include: ${{ fromJSON(inputs.checks) }}
    runs-on: ${{ matrix.labels }}
    timeout-minutes: 150
    environment: release
    permissions:
      contents: read
      packages: read
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
          clean: false
      - uses: actions/download-artifact@3e5f45b2cfb9172054b4087a40e8e0b5a5461e7c # v8.0.1
        with:
          name: ${{ inputs.cell }}+candidate
          path: ${{ runner.temp }}/work
      - run: ./nox -s release -- verify "$CELL" --work "$RUNNER_TEMP/work" --arch "$ARCH"
        env:
          ARCH: ${{ matrix.arch }}
          GITHUB_TOKEN: ${{ github.token }}
          KILN_REGISTRY_USERNAME: ${{ vars.KILN_REGISTRY_USERNAME || secrets.KILN_REGISTRY_USERNAME }}
          KILN_REGISTRY_PASSWORD: ${{ secrets.KILN_REGISTRY_PASSWORD }}
          KILN_REPORT_KEY: ${{ secrets.KILN_REPORT_KEY }}
      - if: ${{ !cancelled() }}
        uses: actions/upload-artifact@043fb46d1a93c77aae656e7c1c64a875d1fc6a0a # v7.0.1
        with:
          name: ${{ inputs.cell }}+${{ matrix.arch }}
          path: ${{ runner.temp }}/work/*/verify-*.json
          overwrite: true

  # It runs after a failed verification too, since it is the reports that decide. Only this job can sign an image.
  promote:
    needs: [candidate, verify]
    if: ${{ !cancelled() && needs.candidate.result == 'success' }}
    runs-on: ${{ vars.KILN_RUNNER || 'ubuntu-24.04' }}
    timeout-minutes: 30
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
      - uses: actions/download-artifact@3e5f45b2cfb9172054b4087a40e8e0b5a5461e7c # v8.0.1
        with:
          pattern: ${{ inputs.cell }}+*
          merge-multiple: true
          path: ${{ runner.temp }}/work
      - run: ./nox -s release -- promote "$CELL" --work "$RUNNER_TEMP/work"
        env:
          GITHUB_TOKEN: ${{ github.token }}
          KILN_REGISTRY_USERNAME: ${{ vars.KILN_REGISTRY_USERNAME || secrets.KILN_REGISTRY_USERNAME }}
          KILN_REGISTRY_PASSWORD: ${{ secrets.KILN_REGISTRY_PASSWORD }}
          KILN_REPORT_KEY: ${{ secrets.KILN_REPORT_KEY }}
          KILN_SIGNING_KEY: ${{ secrets.KILN_SIGNING_KEY }}
          COSIGN_PASSWORD: ${{ secrets.COSIGN_PASSWORD }}
