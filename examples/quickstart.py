"""One message, answered from blunt to diplomatic."""

from transformers import AutoModelForCausalLM, AutoTokenizer

from tonesteer import SteeringVector, sweep

name = "HuggingFaceTB/SmolLM2-360M-Instruct"
model = AutoModelForCausalLM.from_pretrained(name)
tokenizer = AutoTokenizer.from_pretrained(name)

tone = SteeringVector.builtin("tone", model)
prompts = ["I was charged twice. What now?"]
for reply in sweep(model, tokenizer, tone, prompts, [-1, 0, 1], max_new_tokens=28):
    print(f"{reply.alpha:+.0f}  {reply.text}")
