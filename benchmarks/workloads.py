"""Seeded texts for the speed benchmarks: all distinct, and of mixed lengths."""

import random

from benchmarks.recording import SEED
from tonesteer import load_pairs, load_prompts

SYSTEM = (
    "You answer customers of a bank and its online shop. Keep to the facts in the account, give "
    "amounts and dates exactly, and never promise anything that the policy does not allow."
)
PROMPTS = [
    p for pair in zip(load_prompts("support"), load_prompts("general"), strict=True) for p in pair
]


def sentences(pairs):
    """Runs of 4 to 24 random words, which share no more of an opening than chance gives."""
    words = " ".join(text for texts in load_pairs("detail") for text in texts).split()
    draw, texts = random.Random(SEED), {}
    while len(texts) < 2 * pairs:
        texts[" ".join(draw.choices(words, k=draw.randint(4, 24)))] = None
    return list(texts)[:pairs], list(texts)[pairs:]


def conversations(pairs):
    """One system prompt, a question for each pair, and the two sentences as its replies."""
    return tuple(
        [
            [
                {"role": "system", "content": SYSTEM},
                {"role": "user", "content": question},
                {"role": "assistant", "content": reply},
            ]
            for question, reply in zip(PROMPTS[:pairs], replies, strict=True)
        ]
        for replies in sentences(pairs)
    )
