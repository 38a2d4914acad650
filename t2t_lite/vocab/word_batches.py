"""`tokenizer.encode` for many texts at once, in NumPy.

Most words of a batch are repeats. They are matched up in arrays, so that Python objects are only
made for the distinct ones.
"""

from collections.abc import Sequence

import numpy as np

from t2t_lite.vocab import tokenizer

END_OF_TEXT = b"\xfe"
"""The word that follows each text. UTF-8 never holds this byte."""

_OTHER, _ALPHANUMERIC, _END, _WIDE = range(4)
_MATCHED_BYTES = 16
_LOW_BYTES = np.array([(1 << 8 * count) - 1 for count in range(9)], np.uint64)


def split_texts(texts: Sequence[str]) -> tuple[list[bytes], np.ndarray]:
    """Words in UTF-8, and the texts as indexes into them. A few words may be listed twice.

    ["a b a", "b"] gives [b"a", b"b", END_OF_TEXT] and [0, 1, 0, 2, 1, 2], up to their order.
    """
    try:
        parts = list(map(str.encode, texts))
    except UnicodeEncodeError:
        parts = [text.encode("utf-8", "surrogatepass") for text in texts]
    joined = END_OF_TEXT.join([*parts, b""])
    starts, ends = _word_spans(joined)
    twins = _find_twins(joined, starts, ends - starts)
    listed = np.flatnonzero(twins == np.arange(len(twins)))
    index_of = np.empty(len(twins), np.intp)
    index_of[listed] = np.arange(len(listed))
    spans = zip(starts.take(listed).tolist(), ends.take(listed).tolist(), strict=True)
    return [joined[start:end] for start, end in spans], index_of.take(twins)


def count_words(texts: Sequence[str]) -> list[tuple[bytes, int]]:
    """Words with their counts. A word that is listed twice has the sum."""
    words, indexes = split_texts(texts)
    counts = np.bincount(indexes, minlength=len(words)).tolist()
    return [pair for pair in zip(words, counts, strict=True) if pair[0] != END_OF_TEXT]


def code_points(text: str) -> np.ndarray:
    return np.frombuffer(text.encode("utf-32-le", "surrogatepass"), "<u4")


def _word_spans(joined: bytes) -> tuple[np.ndarray, np.ndarray]:
    data = np.frombuffer(joined, np.uint8)
    kinds = _byte_kinds(joined, data)
    is_letter = kinds == _ALPHANUMERIC
    is_dropped = np.zeros(len(data), bool)
    is_dropped[1:-1] = (data[1:-1] == ord(" ")) & is_letter[:-2] & is_letter[2:]
    is_start = kinds == _END
    is_start[:1] = True
    is_start[1:] |= kinds[1:] != kinds[:-1]
    starts = np.flatnonzero(is_start & ~is_dropped)
    next_starts = np.append(starts, len(data))[1:]
    return starts, next_starts - is_dropped.take(next_starts - 1)


def _byte_kinds(joined: bytes, data: np.ndarray) -> np.ndarray:
    table = tokenizer.alphanumeric_table()
    by_byte = table[:128] + bytes([_WIDE] * 126 + [_END, _OTHER])
    kinds = np.frombuffer(joined.translate(by_byte), np.uint8).copy()
    wide = np.flatnonzero(kinds == _WIDE)
    wide_bytes = data[wide]
    points = code_points(wide_bytes.tobytes().decode("utf-8", "surrogatepass"))
    character_of_byte = np.cumsum(wide_bytes >= 0xC0) - 1
    kinds[wide] = np.frombuffer(table, np.uint8)[points][character_of_byte]
    return kinds


def _find_twins(joined: bytes, starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """For each word, the index of an equal one that is its own twin.

    Words meet in a hash table and are then compared in full. One that is long, or whose slot went
    to another word, is left as its own twin: that costs time, never correctness.
    """
    eight_bytes_at = np.ndarray(len(joined) + 8, "<u8", joined + bytes(16), strides=(1,))
    head = eight_bytes_at[starts] & _LOW_BYTES.take(lengths, mode="clip")
    tail = eight_bytes_at[starts + 8] & _LOW_BYTES.take(lengths - 8, mode="clip")
    bits = len(starts).bit_length() + 1
    mixed = (head + tail * np.uint64(0xBF58476D1CE4E5B9)) * np.uint64(0x9E3779B97F4A7C15)
    slots = (mixed >> (64 - bits)).view(np.int64)
    own = np.arange(len(starts), dtype=np.int32)
    table = np.empty(1 << bits, np.int32)
    table[slots] = own
    twins = table.take(slots).astype(np.intp)
    is_equal = (head == head.take(twins)) & (tail == tail.take(twins))
    is_equal &= (lengths == lengths.take(twins)) & (lengths <= _MATCHED_BYTES)
    return np.where(is_equal, twins, own)
