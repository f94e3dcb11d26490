"""The spans that `inferometer.torch.instrument` gives a model's modules."""

import copy
import gc
import io
import subprocess
import sys
import time
import weakref
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from figures import calls, ops
from inferometer.torch import instrument, uninstrument
from torch import nn

X = torch.ones(2, 4)


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(4, 4)
        self.activation = nn.ReLU()

    def forward(self, x):
        return self.activation(self.linear(x))


class Calls(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        self.function()
        return x


def blocks():
    return nn.Sequential(Block(), Block())


ONE_PASS = {"Sequential": 1, "Block": 2, "Linear": 2, "ReLU": 2}


def test_each_call_is_a_span_of_its_type_and_the_output_is_the_same():
    model = blocks()
    expected = model(X)
    assert torch.equal(instrument(model)(X), expected)
    assert calls() == ONE_PASS


def test_self_time_leaves_out_the_modules_inside():
    instrument(nn.Sequential(Calls(lambda: time.sleep(0.01)), Block()))(X)
    found = {op["op"]: op for op in ops()}
    assert found["Calls"]["self_seconds"] >= 0.0099
    inside = found["Calls"]["total_seconds"] + found["Block"]["total_seconds"]
    outer = found["Sequential"]
    assert outer["self_seconds"] == pytest.approx(outer["total_seconds"] - inside, abs=1e-6)


def test_instrumenting_again_counts_once_and_takes_in_new_modules():
    model = instrument(nn.Sequential(Block()))
    instrument(model.append(Block()))(X)
    assert calls() == ONE_PASS


def test_a_shared_module_counts_once_for_each_call():
    block = Block()
    instrument(nn.Sequential(block, block))(X)
    assert calls() == ONE_PASS


def test_only_models_that_are_instrumented_now_are_recorded():
    model = instrument(blocks())
    blocks()(X)
    uninstrument(model)
    uninstrument(model)
    model(X)
    assert calls() == {}
    instrument(model)(X)
    assert calls() == ONE_PASS


@pytest.mark.parametrize("error", [ValueError, KeyboardInterrupt])
def test_an_exception_passes_through_and_ends_every_span(error):
    def fail():
        raise error

    with pytest.raises(error):
        instrument(nn.Sequential(Calls(fail), Block()))(X)
    assert calls() == {"Sequential": 1, "Calls": 1}
    if error is ValueError:
        assert [op["errors"] for op in ops()] == [1, 1]


def test_threads_share_a_model():
    model = instrument(blocks())
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(model, [X] * 200))
    assert calls() == {name: 200 * count for name, count in ONE_PASS.items()}


def test_copies_and_pickles_hold_nothing_of_ours():
    def saved(model):
        file = io.BytesIO()
        torch.save(model, file)
        return file.getvalue()

    model = blocks()
    before = saved(model)
    assert saved(instrument(model)) == before
    copy.deepcopy(model)(X)
    assert calls() == {}


def test_an_instrumented_model_can_be_freed():
    model = weakref.ref(instrument(blocks()))
    gc.collect()
    assert model() is None
    # These take over the addresses of the freed modules.
    for _ in range(20):
        blocks()(X)
    assert calls() == {}


def test_compile_makes_the_same_whole_graph_and_it_is_one_span():
    graphs = []

    def backend(graph, inputs):
        graphs.append([node.target for node in graph.graph.nodes if node.op == "call_function"])
        return graph

    model = Block()
    expected = model(X)
    torch.compiler.reset()
    compiled = torch.compile(instrument(model), backend=backend, fullgraph=True)
    for _ in range(3):
        assert torch.equal(compiled(X), expected)
    assert graphs == [[nn.functional.linear, nn.functional.relu]]
    assert calls() == {"Block": 3}


def test_a_module_compiled_in_place_is_one_span():
    torch.compiler.reset()
    model = instrument(blocks())
    for block in model:
        block.compile(backend="eager", fullgraph=True)
    model(X)
    assert calls() == {"Sequential": 1, "Block": 2}


def test_graph_breaks_in_many_types_of_module_compile_without_hitting_the_limit():
    def broken(number):
        # Dynamo counts compilations by code object, so each type needs one of its own.
        scope = {"torch": torch}
        exec("def forward(self, x): x = x + 1; torch._dynamo.graph_break(); return x * 2", scope)
        return type(f"Broken{number}", (nn.Module,), {"forward": scope["forward"]})()

    torch.compiler.reset()
    model = nn.Sequential(*map(broken, range(12)))
    expected = model(X)
    with torch._dynamo.config.patch(fail_on_recompile_limit_hit=True):
        assert torch.equal(torch.compile(instrument(model), backend="eager")(X), expected)


def test_export_and_tracing_still_work():
    model = instrument(blocks())
    expected = model(X)
    assert torch.equal(torch.export.export(model, (X,)).module()(X), expected)
    assert torch.equal(torch.fx.symbolic_trace(model)(X), expected)


def test_the_profiler_still_names_modules():
    model = instrument(blocks())
    with torch.profiler.profile(with_stack=True) as profile:
        model(X)
    roots = profile.profiler.kineto_results.events()
    assert "nn.Module: Block_1" in {event.name() for event in roots}


def test_what_is_no_model_is_refused_by_name():
    with pytest.raises(TypeError, match="not str"):
        instrument("gpt2")


def test_the_package_alone_does_not_import_torch():
    check = "import sys, inferometer; sys.exit('torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", check], check=True)
