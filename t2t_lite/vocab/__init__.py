"""Text to ids and back: encoders, the tokenizer, and learning subwords."""
