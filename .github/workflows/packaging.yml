name: Packaging

on:
  push:
    branches: [main]
    paths: &packaging
      - "**/Cargo.toml"
      - "**/LICENSE*"
      - .cargo/**
      - .dockerignore
      - .github/workflows/**
      - Cargo.lock
      # The tests build its Rust snippet in a new project.
      - README.md
      - crates/*/build.rs
      - crates/capture/include/**
      - crates/python/pyproject.toml
      # The chart holds the dashboards and the alert rules.
      - dashboards/**
      - deny.toml
      - docker/**
      - helm/**
      - packaging/**
      - scripts/check-packaging
      - scripts/notices
      - scripts/release
      - scripts/testbed
      - scripts/wheel
      - tests/e2e/packaging/**
  pull_request:
    paths: *packaging

permissions:
  contents: read

jobs:
  checks:
    uses: ./.github/workflows/script.yml
    with:
      command: scripts/check-packaging
