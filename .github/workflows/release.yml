# docs/contributing.md says how to release, and what to set up first.
name: Release

on:
  push:
    tags: ["v[0-9]*"]

permissions: {}

env:
  RUSTUP_TOOLCHAIN: "1.95"

jobs:
  versions:
    runs-on: ubuntu-24.04
    permissions:
      contents: read
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal
      - run: scripts/release check "$GITHUB_REF_NAME"

  checks:
    needs: versions
    permissions:
      contents: read
    strategy:
      matrix:
        command: [.ci/run, scripts/check-packaging, scripts/e2e --release]
    uses: ./.github/workflows/script.yml
    with:
      command: ${{ matrix.command }}

  # The jobs that compile have no right to publish.
  files:
    needs: versions
    runs-on: ubuntu-24.04
    permissions:
      contents: read
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal
      - uses: mamba-org/setup-micromamba@v2
        with:
          micromamba-binary-path: /usr/local/bin/micromamba
          init-shell: none
      - run: scripts/release binaries 2.28
      - run: scripts/release chart "ghcr.io/${GITHUB_REPOSITORY,,}"
      - run: scripts/release checksums
      - uses: actions/upload-artifact@v4
        with:
          name: files
          path: dist
          if-no-files-found: error

  image:
    needs: versions
    runs-on: ubuntu-24.04
    permissions:
      contents: read
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - name: Build the image
        run: |
          docker build --file docker/Dockerfile --tag inferometer \
            --label "org.opencontainers.image.source=$GITHUB_SERVER_URL/$GITHUB_REPOSITORY" \
            --label "org.opencontainers.image.revision=$GITHUB_SHA" \
            --label "org.opencontainers.image.version=${GITHUB_REF_NAME#v}" .
          docker run --rm inferometer --version
          docker save --output image.tar inferometer
      - uses: actions/upload-artifact@v4
        with:
          name: image
          path: image.tar
          if-no-files-found: error

  publish:
    needs: [checks, files, image]
    runs-on: ubuntu-24.04
    permissions:
      contents: write
      packages: write
    env:
      GH_TOKEN: ${{ github.token }}
    steps:
      - uses: actions/download-artifact@v5
      - name: Push the image and the chart
        run: |
          repository=ghcr.io/${GITHUB_REPOSITORY,,}
          docker login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$GH_TOKEN"
          helm registry login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$GH_TOKEN"
          docker load --input image/image.tar
          docker tag inferometer "$repository:${GITHUB_REF_NAME#v}"
          docker push "$repository:${GITHUB_REF_NAME#v}"
          helm push files/*.tgz "oci://$repository/charts"
      - name: Make the release
        run: |
          [[ $GITHUB_REF_NAME == *-* ]] && early=true || early=false
          gh release create "$GITHUB_REF_NAME" files/* --repo "$GITHUB_REPOSITORY" \
            --verify-tag --generate-notes --prerelease="$early"

  pypi:
    if: vars.PUBLISH_WHEEL == 'true'
    needs: publish
    runs-on: ubuntu-24.04
    environment: release
    permissions:
      id-token: write
    steps:
      - uses: actions/download-artifact@v5
        with:
          name: files
          path: files
      - run: install -D --mode 644 --target-directory dist files/*.whl
      - uses: pypa/gh-action-pypi-publish@release/v1

  crates:
    if: vars.PUBLISH_CRATES == 'true'
    needs: publish
    runs-on: ubuntu-24.04
    environment: release
    permissions:
      contents: read
      id-token: write
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal
      - uses: rust-lang/crates-io-auth-action@v1
        id: registry
      # Cargo publishes each crate after those that it depends on.
      # The checks have built the packaged crates, so no build script runs beside the token.
      - run: cargo publish --locked --workspace --no-verify
        env:
          CARGO_REGISTRY_TOKEN: ${{ steps.registry.outputs.token }}
