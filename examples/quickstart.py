"""One message, answered from blunt to diplomatic."""

from transformers import AutoModelForCausalLM, AutoTokenizer

from tonesteer import SteeringVector, sweep

name = "HuggingFaceTB/SmolLM2-360M-Instruct"
model = AutoModelForCausalLM.from_pretrained(name)
tokenizer = AutoTokenizer.from_pretrained(name)

tone = SteeringVector.builtin("tone", model)
for reply in sweep(model, tokenizer, tone, ["My parcel is late."], [-1, 0, 1], max_new_tokens=40):
    print(f"{reply.alpha:+.0f}  {reply.text}")
