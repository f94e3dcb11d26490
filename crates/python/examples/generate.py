"""Answers a batch of questions with a small model, and shows where the time went.

pip install torch transformers
inferometer serve &
python generate.py
curl -s 127.0.0.1:9464/metrics | grep inferometer_tokens_total
"""

import argparse
import json
from pathlib import Path

import inferometer
import inferometer.torch
from transformers import AutoModelForCausalLM, AutoTokenizer

QUESTIONS = [
    "What is the capital of France?",
    "In a few sentences, why does a GPU wait for the CPU while it decodes?",
    "Say hello.",
]


def main() -> None:
    parser = argparse.ArgumentParser(description="Generates text, and reports where the time went.")
    parser.add_argument("questions", nargs="*", default=QUESTIONS)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--max-new-tokens", type=int, default=32)
    parser.add_argument("--save-ids", type=Path, metavar="FILE", help="write the tokens as JSON")
    options = parser.parse_args()

    tokenizer = AutoTokenizer.from_pretrained(options.model, padding_side="left")
    # Few CPUs are fast at the checkpoint's own bfloat16.
    model = AutoModelForCausalLM.from_pretrained(options.model, dtype="float32")

    inferometer.start()
    inferometer.torch.instrument(model)

    chats = [[{"role": "user", "content": question}] for question in options.questions]
    batch = tokenizer.apply_chat_template(
        chats, add_generation_prompt=True, padding=True, return_dict=True, return_tensors="pt"
    )
    output = model.generate(**batch, max_new_tokens=options.max_new_tokens)
    answers = output[:, batch["input_ids"].shape[1] :]

    for question, answer in zip(options.questions, answers, strict=True):
        print(f"> {question}\n{tokenizer.decode(answer, skip_special_tokens=True)}\n")
    print(inferometer.report())

    if options.save_ids:
        ids = {
            "attention_mask": batch["attention_mask"].tolist(),
            "answers": answers.tolist(),
            "eos": tokenizer.eos_token_id,
        }
        options.save_ids.write_text(json.dumps(ids))


if __name__ == "__main__":
    main()
