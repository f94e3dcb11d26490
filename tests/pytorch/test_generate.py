"""The token metrics of `generate`, against what tiny models with random weights return."""

import copy
import pickle
from concurrent.futures import ThreadPoolExecutor

import pytest
import tokenizers
import torch
import transformers
from figures import calls, count, report, steps, tokens
from inferometer.torch import instrument, uninstrument

PAD, EOS = 0, 1
PROMPTS = {
    "input_ids": torch.tensor([[PAD, PAD, 5, 6], [7, 8, 9, 10], [PAD, 11, 12, 13]]),
    "attention_mask": torch.tensor([[0, 0, 1, 1], [1, 1, 1, 1], [0, 1, 1, 1]]),
}
PROMPT_TOKENS, WIDTH = 9, 4
ONE_PROMPT = torch.tensor([[5, 6, 7, 5, 6, 7, 5]])
SPECIAL = {"vocab_size": 16, "pad_token_id": PAD, "eos_token_id": EOS}


def llama():
    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_attention_heads": 2}
    config = transformers.LlamaConfig(num_hidden_layers=2, bos_token_id=2, **sizes, **SPECIAL)
    return transformers.LlamaForCausalLM(config).eval()


@pytest.fixture
def model():
    return instrument(llama())


class EndsAfter(transformers.LogitsProcessor):
    """Gives each prompt an answer of a set length, counting its end token."""

    def __init__(self, *lengths, start=WIDTH):
        self.lengths, self.start = torch.tensor(lengths), start

    def __call__(self, ids, scores):
        lengths = self.lengths.repeat_interleave(len(ids) // len(self.lengths))
        ends = ids.shape[1] - self.start + 1 == lengths
        scores = scores.clone()
        scores[:, PAD] = -1e4
        scores[:, EOS] = torch.where(ends, 1e4, -1e4)
        return scores


def lengths(answers):
    return [row.index(EOS) + 1 if EOS in row else len(row) for row in answers.tolist()]


def test_padding_and_early_ends_are_not_counted(model):
    options = {"max_new_tokens": 8, "logits_processor": [EndsAfter(2, 20, 5)]}
    output = model.generate(**PROMPTS, **options)
    assert lengths(output[:, WIDTH:]) == [2, 8, 5]
    assert tokens() == (PROMPT_TOKENS, 15)
    assert (count("time_to_first_token"), count("inter_token_latency")) == (3, 12)
    assert report()["throughput"]["requests"] == 3
    assert steps() == {"prefill": (1, 3), "decode": (7, 3)}
    assert (calls("prefill")["LlamaMLP"], calls("decode")["LlamaMLP"]) == (2, 14)
    assert torch.equal(output, llama().generate(**PROMPTS, **options))


def test_padding_that_generate_infers_is_not_counted(model):
    model.generate(PROMPTS["input_ids"], max_new_tokens=3, min_new_tokens=3)
    assert tokens() == (PROMPT_TOKENS, 9)


def test_padding_with_the_end_token_is_not_counted(model):
    ends = [EndsAfter(1, 3, 2)]
    model.generate(**PROMPTS, max_new_tokens=8, logits_processor=ends, pad_token_id=EOS)
    assert tokens() == (PROMPT_TOKENS, 6)


def test_embeddings_count_as_the_tokens_they_stand_for(model):
    embeddings = model.get_input_embeddings()(ONE_PROMPT)
    output = model.generate(inputs_embeds=embeddings, max_new_tokens=4)
    assert tokens() == (7, output.shape[1])


def test_samples_are_requests_that_share_a_prompt(model):
    options = {"do_sample": True, "num_return_sequences": 4, "max_new_tokens": 12}
    torch.manual_seed(1)
    output = model.generate(**PROMPTS, **options)
    expected = lengths(output[:, WIDTH:])
    assert len(set(expected)) > 2
    assert tokens() == (PROMPT_TOKENS, sum(expected))
    assert (report()["throughput"]["requests"], steps()["prefill"]) == (12, (1, 12))

    plain = llama()
    torch.manual_seed(1)
    assert torch.equal(output, plain.generate(**PROMPTS, **options))


def test_beams_count_only_the_sequences_that_are_returned(model):
    options = {"num_beams": 3, "num_return_sequences": 2, "max_new_tokens": 6}
    output = model.generate(**PROMPTS, **options, logits_processor=[EndsAfter(2, 20, 4)])
    assert lengths(output[:, WIDTH:]) == [2, 2, 6, 6, 4, 4]
    assert tokens() == (PROMPT_TOKENS, 24)
    assert (count("time_to_first_token"), count("inter_token_latency")) == (6, 18)
    assert steps() == {"prefill": (1, 9), "decode": (5, 9)}


def test_the_callers_criteria_and_streamer_work_and_end_the_count(model):
    class Streamer:
        def __init__(self):
            self.seen = []

        def put(self, ids):
            self.seen.append(ids.reshape(3, -1))

        def end(self):
            self.seen = torch.cat(self.seen, dim=1)

    class Stop(transformers.StoppingCriteria):
        def __call__(self, ids, scores, **kwargs):
            return ids.shape[1] - WIDTH >= torch.tensor([1, 4, 2])

    streamer, criteria = Streamer(), transformers.StoppingCriteriaList([Stop()])
    options = {"streamer": streamer, "stopping_criteria": criteria, "min_new_tokens": 9}
    output = model.generate(**PROMPTS, max_new_tokens=9, **options)
    assert torch.equal(streamer.seen, output)
    assert (len(criteria), tokens()) == (1, (PROMPT_TOKENS, 7))


def test_tokens_are_counted_while_they_are_generated(model):
    seen = []

    def look(ids, scores):
        seen.append(report().get("throughput", {}).get("output_tokens", 0))
        return scores

    model.generate(ONE_PROMPT, max_new_tokens=4, min_new_tokens=4, logits_processor=[look])
    assert seen == [0, 1, 2, 3]


@pytest.mark.parametrize("drafts", ["assistant", "lookup"])
def test_drafted_tokens_count_once_they_are_accepted(model, drafts):
    options = {"prompt_lookup_num_tokens": 3}
    if drafts == "assistant":
        options = {"assistant_model": instrument(llama())}
    output = model.generate(ONE_PROMPT, max_new_tokens=20, eos_token_id=None, **options)
    assert tokens() == (7, output.shape[1] - 7)
    assert report()["throughput"]["requests"] == 1
    assert steps()["decode"][0] < output.shape[1] - 8


def test_an_encoder_is_part_of_prefill_and_the_start_token_is_not_counted():
    sizes = {"d_model": 8, "d_kv": 4, "d_ff": 8, "num_layers": 1, "num_heads": 2}
    config = transformers.T5Config(decoder_start_token_id=PAD, **sizes, **SPECIAL)
    model = instrument(transformers.T5ForConditionalGeneration(config).eval())
    ends = [EndsAfter(3, 1, 4, start=1)]
    output = model.generate(**PROMPTS, max_new_tokens=8, logits_processor=ends)
    assert lengths(output[:, 1:]) == [3, 1, 4]
    assert tokens() == (PROMPT_TOKENS, 8)
    assert (calls("prefill")["T5Stack"], calls("decode")["T5Stack"]) == (2, 3)


def test_a_pipeline_is_instrumented_through_its_model():
    words = ["<pad>", "</s>", *"abcdefghijklmn"]
    core = tokenizers.Tokenizer(tokenizers.models.WordLevel({w: i for i, w in enumerate(words)}))
    core.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    tokenizer = transformers.PreTrainedTokenizerFast(
        tokenizer_object=core, pad_token="<pad>", eos_token="</s>", padding_side="left"
    )
    pipe = instrument(transformers.pipeline("text-generation", llama(), tokenizer=tokenizer))
    pipe(["a b c", "d", "e f"], batch_size=2, max_new_tokens=5, min_new_tokens=5)
    assert tokens() == (6, 15)


@pytest.mark.parametrize(
    ("error", "outcome"),
    [(MemoryError, "failed_requests"), (KeyboardInterrupt, "cancelled_requests")],
)
def test_an_exception_ends_only_the_requests_that_are_left(model, error, outcome):
    def fail(ids, scores):
        if ids.shape[1] == WIDTH + 3:
            raise error
        return scores

    with pytest.raises(error):
        model.generate(**PROMPTS, max_new_tokens=8, logits_processor=[EndsAfter(2, 9, 9), fail])
    assert (tokens(), report()["throughput"][outcome]) == ((PROMPT_TOKENS, 8), 2)
    model(ONE_PROMPT)
    assert calls("none")["LlamaForCausalLM"] == 1


def test_threads_generate_with_one_model(model):
    def generate(length):
        model.generate(**PROMPTS, max_new_tokens=9, logits_processor=[EndsAfter(length, 1, 2)])

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(generate, range(1, 9)))
    assert tokens() == (8 * PROMPT_TOKENS, 36 + 8 * 3)


def test_a_compiled_forward_keeps_the_token_metrics(model):
    torch.compiler.reset()
    config = transformers.CompileConfig(backend="eager", mode=None, fullgraph=True)
    config._compile_all_devices = True
    options = {"max_new_tokens": 4, "min_new_tokens": 4, "cache_implementation": "static"}
    output = model.generate(**PROMPTS, **options, compile_config=config)
    assert (tokens(), steps()["decode"]) == ((PROMPT_TOKENS, 12), (3, 3))
    assert calls("decode") == {"LlamaForCausalLM": 3}
    assert torch.equal(output, llama().generate(**PROMPTS, **options))


def test_the_step_that_a_deferred_stop_undoes_has_no_tokens(model, monkeypatch):
    # transformers defers on a GPU only.
    deferred = transformers.generation.utils.DeferredStopCheck
    monkeypatch.setattr(deferred, "is_supported", lambda *args, **kwargs: True)

    class Event:
        def __init__(self, **options):
            self.record = self.synchronize = lambda: None

    monkeypatch.setattr(torch, "Event", Event)
    output = model.generate(**PROMPTS, max_new_tokens=9, logits_processor=[EndsAfter(2, 4, 3)])
    assert lengths(output[:, WIDTH:]) == [2, 4, 3]
    assert (tokens(), steps()["decode"]) == ((PROMPT_TOKENS, 9), (4, 3))


def test_module_spans_can_be_left_out():
    instrument(llama(), modules=False).generate(ONE_PROMPT, max_new_tokens=2, min_new_tokens=2)
    assert (tokens(), calls()) == ((7, 2), {})


def test_copies_saves_and_removal_leave_a_plain_model(model, tmp_path):
    model.save_pretrained(tmp_path / "instrumented")
    llama().save_pretrained(tmp_path / "plain")
    for file in (tmp_path / "plain").iterdir():
        assert file.read_bytes() == (tmp_path / "instrumented" / file.name).read_bytes()
    assert b"inferometer" not in pickle.dumps(model)

    copy.deepcopy(model).generate(ONE_PROMPT, max_new_tokens=2)
    uninstrument(model)
    model.generate(ONE_PROMPT, max_new_tokens=2)
    assert (steps(), calls()) == ({}, {})


def test_a_loop_that_cannot_be_followed_still_answers(model, caplog):
    def loop(model, ids, stopping_criteria, **options):
        stopping_criteria(ids[:1], None)
        return ids

    output = model.generate(**PROMPTS, custom_generate=loop, max_new_tokens=1)
    assert torch.equal(output, PROMPTS["input_ids"])
    assert report()["throughput"]["cancelled_requests"] == 0
    assert "cannot follow generate()" in caplog.text
