"""Print a steered reply as the model writes it."""

from threading import Thread

from transformers import AutoModelForCausalLM, AutoTokenizer, TextIteratorStreamer

from tonesteer import SteeredModel, SteeringVector

name = "HuggingFaceTB/SmolLM2-360M-Instruct"
model = AutoModelForCausalLM.from_pretrained(name)
tokenizer = AutoTokenizer.from_pretrained(name)
# Each call has a strength of its own, so a server's threads can all share this.
steered = SteeredModel(model, SteeringVector.builtin("tone", model))

chat = [{"role": "user", "content": "My parcel is late."}]
inputs = tokenizer.apply_chat_template(chat, add_generation_prompt=True, return_tensors="pt")

for alpha in (-1, 1):
    streamer = TextIteratorStreamer(tokenizer, skip_prompt=True, skip_special_tokens=True)
    settings = {**inputs, "alpha": alpha, "streamer": streamer, "max_new_tokens": 32}
    Thread(target=steered.generate, kwargs=settings).start()
    print(f"{alpha:+}", end="  ")
    for text in streamer:
        print(text, end="", flush=True)
    print()
