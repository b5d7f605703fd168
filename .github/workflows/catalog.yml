name: catalog

on:
  workflow_dispatch:
  workflow_call:
    secrets:
      KILN_REGISTRY_USERNAME:
        required: false
      KILN_REGISTRY_PASSWORD:
        required: false

permissions: {}

jobs:
  catalog:
    runs-on: ${{ vars.KILN_RUNNER || 'ubuntu-24.04' }}
    timeout-minutes: 30
    # Each reads the registry afresh, so the last to run has all of it.
    concurrency:
      group: catalog
      queue: max
    environment:
      name: github-pages
      url: ${{ steps.deploy.outputs.page_url }}
    permissions:
      contents: read
      packages: read
      pages: write
      id-token: write
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
          clean: false
      - run: ./nox -s release -- catalog "$RUNNER_TEMP/site"
        env:
          GITHUB_TOKEN: ${{ github.token }}
          KILN_REGISTRY_USERNAME: ${{ vars.KILN_REGISTRY_USERNAME || secrets.KILN_REGISTRY_USERNAME }}
          KILN_REGISTRY_PASSWORD: ${{ secrets.KILN_REGISTRY_PASSWORD }}
      - uses: actions/upload-pages-artifact@fc324d3547104276b827a68afc52ff2a11cc49c9 # v5.0.0
        with:
          name: catalog-${{ github.run_attempt }}
          path: ${{ runner.temp }}/site
      - id: deploy
        uses: actions/deploy-pages@368f82528645a54fb793d4d04e342629a3f51346 # v5.0.1
        with:
          artifact_name: catalog-${{ github.run_attempt }}
      - if: vars.KILN_CATALOG_IS_PRIVATE != 'true'
        run: ./nox -s release -- served "$RUNNER_TEMP/site" "$PAGE"
        env:
          PAGE: ${{ steps.deploy.outputs.page_url }}
