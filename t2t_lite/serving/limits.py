"""What one request may ask of the server."""

import dataclasses

MAX_BEAM_SIZE = 16
MAX_ATTENTION_IDS = 128
MAX_OUTPUT_IDS = 512  # Of min_length, max_length and a prefix.
MAX_NGRAM_SIZE = 16


@dataclasses.dataclass(frozen=True)
class Limits:
    body_bytes: int = 1_000_000
    input_ids: int = 512
    request_texts: int = 64
    queued_texts: int = 512
