"""Tone and formality at once, streamed as the model writes."""

from threading import Thread

from transformers import AutoModelForCausalLM, AutoTokenizer, TextIteratorStreamer

from tonesteer import SteeredModel, SteeringVector

name = "HuggingFaceTB/SmolLM2-360M-Instruct"
model = AutoModelForCausalLM.from_pretrained(name)
tokenizer = AutoTokenizer.from_pretrained(name)
tone, formality = (SteeringVector.builtin(dial, model) for dial in ("tone", "formality"))

chat = [{"role": "user", "content": "My parcel is late."}]
inputs = tokenizer.apply_chat_template(chat, add_generation_prompt=True, return_tensors="pt")

for label, vec in {
    "Diplomatic and formal": 0.6 * tone + 0.6 * formality,
    "Diplomatic and casual": 0.6 * tone - 0.6 * formality,
}.items():
    streamer = TextIteratorStreamer(tokenizer, skip_prompt=True, skip_special_tokens=True)
    settings = {**inputs, "streamer": streamer, "max_new_tokens": 32}
    Thread(target=SteeredModel(model, vec).generate, kwargs=settings).start()
    print(label, end=": ")
    for text in streamer:
        print(text, end="", flush=True)
    print()
