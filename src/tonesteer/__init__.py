"""A continuous tone dial for any Hugging Face causal language model."""
