# Runs one of the repository's checking scripts on a system where scripts/testbed works.
name: Script

on:
  workflow_call:
    inputs:
      command:
        type: string
        required: true

permissions:
  contents: read

jobs:
  run:
    runs-on: ubuntu-24.04
    # scripts/testbed needs Debian, and root. The test of the image mounts folders in a chroot.
    container:
      image: rust:1.95-bookworm
      options: --cap-add SYS_ADMIN --security-opt apparmor=unconfined
    timeout-minutes: 120
    steps:
      - uses: actions/checkout@v5
        with:
          # `cargo install --git` cannot fetch from a shallow clone.
          fetch-depth: 0
          persist-credentials: false
      - uses: mamba-org/setup-micromamba@v2
        with:
          micromamba-binary-path: /usr/local/bin/micromamba
          init-shell: none
      - name: Install what the testbed does not
        run: |
          apt-get update
          apt-get install --yes --no-install-recommends python3-venv systemd
          rustup component add clippy rustfmt
          git config --global --add safe.directory '*'
      - run: bash -c "$COMMAND"
        env:
          COMMAND: ${{ inputs.command }}
