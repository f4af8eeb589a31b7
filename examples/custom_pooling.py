"""Extract a vector with a pooling of your own, and check that its direction is real."""

from transformers import AutoModelForCausalLM, AutoTokenizer

from tonesteer import ContrastiveExtractor, diagnose, load_pairs


def median(states, mask):
    """(batch, seq, hidden) to (batch, hidden). One outsized token cannot move a median."""
    return states.masked_fill(~mask[..., None], float("nan")).nanmedian(dim=1).values


name = "HuggingFaceTB/SmolLM2-135M-Instruct"
model = AutoModelForCausalLM.from_pretrained(name)
tokenizer = AutoTokenizer.from_pretrained(name)
positive, negative = load_pairs("tone")

ours = ContrastiveExtractor(model, tokenizer, pooling=median).extract(positive, negative)
default = ContrastiveExtractor(model, tokenizer).extract(positive, negative)
print(f"Cosine with the default pooling: {ours.cosine(default):.2f}")
print(diagnose(model, tokenizer, positive, negative, pooling=median, layers=ours.layers))
