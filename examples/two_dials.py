"""Tone and formality at once."""

from transformers import AutoModelForCausalLM, AutoTokenizer

from tonesteer import SteeringVector, sweep

name = "HuggingFaceTB/SmolLM2-360M-Instruct"
model = AutoModelForCausalLM.from_pretrained(name)
tokenizer = AutoTokenizer.from_pretrained(name)
tone = SteeringVector.builtin("tone", model)
formality = SteeringVector.builtin("formality", model)

# A sum is not calibrated, so each part stays short of its end.
for label, vec in {
    "Diplomatic and formal": 0.6 * tone + 0.6 * formality,
    "Diplomatic and casual": 0.6 * tone - 0.6 * formality,
}.items():
    [reply] = sweep(model, tokenizer, vec, ["My parcel is late."], [1], max_new_tokens=32)
    print(f"{label}: {reply.text}")
