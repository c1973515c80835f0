"""Puts the `generate` example beside PyTorch's CPU build, on the same model and cores.

    pip install torch transformers
    hf download distilbert/distilgpt2 config.json tokenizer.json model.safetensors --local-dir model
    make build && python3 tests/compare_pytorch.py model

Each side runs as a whole process that streams its text, and the two texts must be equal.
"""

import argparse
import importlib
import os
import statistics
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

PROMPT = "The history of the city begins with a small fishing village on the"


@dataclass
class Run:
    text: bytes
    seconds_to_prompt: float
    seconds_to_first_token: float
    seconds_to_last_token: float
    peak_mib: float


def generate_with_pytorch(folder: str, prompt: str, tokens: int, threads: int) -> None:
    """Does what the example does: greedy choices, with a cache of keys and values."""
    torch = importlib.import_module("torch")
    transformers = importlib.import_module("transformers")
    torch.set_num_threads(threads)
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    model = transformers.AutoModelForCausalLM.from_pretrained(folder).eval()
    unread = tokenizer(prompt).input_ids or [model.config.eos_token_id]
    print(prompt, end="", flush=True)
    cache, made, shown = None, [], ""
    with torch.inference_mode():
        for _ in range(tokens):
            step = model(torch.tensor([unread]), past_key_values=cache, logits_to_keep=1)
            cache, unread = step.past_key_values, [int(step.logits[0, -1].argmax())]
            if unread == [model.config.eos_token_id]:
                break
            made += unread
            text = tokenizer.decode(made, clean_up_tokenization_spaces=False).rstrip("\ufffd")
            print(text[len(shown) :], end="", flush=True)
            shown = text
    print(tokenizer.decode(made, clean_up_tokenization_spaces=False)[len(shown) :], flush=True)


def measure(command: list[str], prompt: str) -> Run:
    started = time.perf_counter()
    process = subprocess.Popen(command, stdout=subprocess.PIPE)
    assert process.stdout is not None
    text, arrivals = b"", []
    while chunk := os.read(process.stdout.fileno(), 1 << 16):
        text += chunk
        arrivals.append((len(text), time.perf_counter() - started))
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode != 0:
        sys.exit(f"{command[0]} exited with {process.returncode}")

    def when(length: int) -> float:
        return next(seconds for so_far, seconds in arrivals if so_far >= length)

    given = len(prompt.encode())
    return Run(text, when(given), when(given + 1), when(len(text)), usage.ru_maxrss / 1024)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", help="a Hugging Face GPT-2")
    parser.add_argument("--prompt", default=PROMPT, help="one whose text does not end early")
    parser.add_argument("--tokens", type=int, default=64)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--only-pytorch", action="store_true", help="print its text, and stop")
    options = parser.parse_args()
    folder, prompt, tokens = options.folder, options.prompt, options.tokens
    if options.only_pytorch:
        generate_with_pytorch(folder, prompt, tokens, options.threads)
        return

    target = Path(os.environ.get("CARGO_TARGET_DIR", "target"))
    host = [str(target / "release/lockgate"), "run", "-w", str(options.threads)]
    grants = ["--allow-map", folder, "--allow-cpu-info"]
    guest = [str(target / "guests/generate.wasm"), "--tokens", str(tokens), folder, prompt]
    sides = {
        "Lockgate": host + grants + guest,
        "PyTorch": [sys.executable, *sys.argv, "--only-pytorch"],
    }
    # The first round warms the caches, and does not count.
    rounds = [[measure(side, prompt) for side in sides.values()] for _ in range(options.rounds + 1)]
    if len({run.text for runs in rounds for run in runs}) != 1:
        sys.exit(f"the texts differ: {[run.text for run in rounds[0]]}")

    print("| | tokens a second | first token, from the start | from the prompt | peak memory |")
    print("| --- | --- | --- | --- | --- |")
    for name, runs in zip(sides, zip(*rounds[1:], strict=True), strict=True):
        first = statistics.median(run.seconds_to_first_token for run in runs)
        reading = statistics.median(it.seconds_to_first_token - it.seconds_to_prompt for it in runs)
        rest = statistics.median(
            it.seconds_to_last_token - it.seconds_to_first_token for it in runs
        )
        peak = statistics.median(run.peak_mib for run in runs)
        rate = (tokens - 1) / rest
        print(f"| {name} | {rate:.1f} | {first:.2f} s | {reading * 1e3:.0f} ms | {peak:.0f} MiB |")


if __name__ == "__main__":
    main()
