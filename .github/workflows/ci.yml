name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  checks:
    uses: ./.github/workflows/script.yml
    with:
      command: .ci/run
