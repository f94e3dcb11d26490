"""The manual's links, command lines and snippets, against the files and the real binaries."""

import re
import shlex
import subprocess
from collections.abc import Iterator
from functools import cache
from itertools import takewhile
from pathlib import Path

import pytest
from exporters import Serve
from manual import DOCS, PAGES, ROOT, prose, snippets
from programs import get

INLINE_CODE = re.compile(r"`([^`]+)`")
# The command where a shell would run it, and not as an argument of `cargo add` or `helm install`.
COMMAND = re.compile(r"(?:^|[|;&(:])\s*(?:\w+=\S*\s+)*inferometer +([^|;&()<>#\n]+)", re.MULTILINE)
DEMO = re.compile(r"cargo run .*-p inferometer-demo.* -- ([^#\n]+)")

# Rust snippets are doctests. These are the tests that run the others.
SNIPPET_TESTS = {
    ("instrument.md", "c"): "tests/e2e/test_docs.py",
    ("instrument.md", "python"): "crates/python/tests/test_processes.py",
    ("find-a-cause.md", "python"): "tests/e2e/test_pytorch.py",
}

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def anchors(page: Path) -> set[str]:
    """As GitHub makes them from headings."""
    headings = re.findall(r"^#+ (.*)$", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def broken_links(page: Path) -> Iterator[str]:
    for link in re.findall(r"\]\((?!https?://)([^)]+)\)", INLINE_CODE.sub("", prose(page))):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            yield link


@cache
def offered(*command: str) -> set[str]:
    """The subcommands and flags that `--help` lists, without those that a description mentions."""
    text = subprocess.check_output([*command, "--help"], text=True)
    flags = re.findall(r"^(?:  (-\w), | {6})(--[\w-]+)", text, re.MULTILINE)
    return {*re.findall(r"^  ([a-z]+)  ", text, re.MULTILINE), *sum(flags, ())} - {""}


def unknown(command: list[str], words: list[str]) -> list[str]:
    own = takewhile(lambda word: word != "--", words)
    flags = [word.partition("=")[0] for word in own if re.match(r"--?[a-zA-Z]", word)]
    return [f"{' '.join(command)} {flag}" for flag in flags if flag not in offered(*command)]


def unknown_commands(page: Path) -> Iterator[str]:
    inline = [" ".join(code.split()) for code in INLINE_CODE.findall(prose(page))]
    # The prose leaves the program out, as in `run --graphs`.
    inline += [
        f"inferometer {code}"
        for code in inline
        if re.match(r"[a-z]+ --", code) and code.split()[0] in offered("inferometer")
    ]
    code = "\n".join([*snippets(page, "sh", "console", "text"), *inline]).replace("\\\n", " ")
    for line in COMMAND.findall(code):
        first, *rest = shlex.split(line.rstrip("\\"))
        if first not in offered("inferometer"):
            yield f"inferometer {first}"
        elif not first.startswith("-"):
            yield from unknown(["inferometer", first], rest)
    for line in DEMO.findall(code):
        yield from unknown(["inferometer-demo"], shlex.split(line))


@each_page
def test_relative_links_and_anchors_resolve(page):
    assert list(broken_links(page)) == []


@each_page
def test_command_lines_use_subcommands_and_flags_that_exist(page):
    assert list(unknown_commands(page)) == []


def test_wrong_links_and_commands_are_found_and_right_ones_are_not(tmp_path):
    page = tmp_path / "page.md"
    page.write_text("""# The `run` command's flags
[a](#the-run-commands-flags) [b](page.md#absent) [c](absent.md) [d](#comment) `[e](code)`
`inferometer explian`, `run --graph`, `inferometer --version` and `inferometer
doctor --listen`
```sh
# comment
A=b inferometer serve --listen=:1 \\
    --port 1 | grep --count x
inferometer run --graphs nodes -- vllm --model m
helm install inferometer chart --wait
cargo run -p inferometer-demo -- --json --yaml
```
""")
    assert list(broken_links(page)) == ["page.md#absent", "absent.md", "#comment"]
    assert set(unknown_commands(page)) == {
        "inferometer explian",
        "inferometer run --graph",
        "inferometer doctor --listen",
        "inferometer serve --port",
        "inferometer-demo --yaml",
    }


def test_every_rust_snippet_is_a_doctest():
    included = {
        (source.parent / path).resolve()
        for source in [*ROOT.glob("src/**/*.rs"), *ROOT.glob("crates/*/src/**/*.rs")]
        for path in re.findall(r'#\[doc = include_str!\("(.*)"\)\]', source.read_text())
    }
    assert {page for page in PAGES if snippets(page, "rust")} <= included
    assert [page for page in PAGES if re.search(r"```rust.*ignore", page.read_text())] == []


def test_every_page_with_python_or_c_has_a_test_that_reads_it():
    found = {
        (page.name, kind) for page in PAGES for kind in ("c", "python") if snippets(page, kind)
    }
    assert found == SNIPPET_TESTS.keys()
    for (name, _), test in SNIPPET_TESTS.items():
        assert f'/ "{name}"' in (ROOT / test).read_text()


def test_the_c_snippet_agrees_with_the_header():
    [snippet] = snippets(DOCS / "instrument.md", "c")
    program = f"#include <inferometer.h>\nint main(void) {{\n{snippet}}}\n"
    flags = ["-std=c99", "-Wall", "-Wextra", "-Werror", f"-I{ROOT}/crates/capture/include"]
    subprocess.run(
        ["cc", *flags, "-fsyntax-only", "-xc", "-"], input=program, text=True, check=True
    )


def test_the_quick_starts_scrape_job_is_valid_beside_the_rules(tmp_path):
    [config] = snippets(DOCS / "quick-start.md", "yaml")
    (tmp_path / "prometheus.yml").write_text(config)
    (tmp_path / "dashboards").symlink_to(ROOT / "dashboards")
    subprocess.run(["promtool", "check", "config", tmp_path / "prometheus.yml"], check=True)


def test_the_exporter_serves_every_page(own_launcher):
    serve = Serve(own_launcher)
    for page in DOCS.glob("*.md"):
        served = get(f"http://{serve.address}/docs/{page.name}")
        assert set(re.findall(r'<h\d id="(.*?)"', served)) == anchors(page)
