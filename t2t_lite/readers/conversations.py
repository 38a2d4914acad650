"""Conversations from JSON Lines: lists of texts, or of messages that name their speakers."""

import dataclasses
import itertools
from collections.abc import Iterator
from typing import Any

from t2t_lite.readers import json_lines, reading_log
from t2t_lite.readers.text_lines import LineRange
from t2t_lite.utils.errors import UserError

_LIST_KEYS = (
    "messages",
    "conversation",
    "conversations",
    "dialog",
    "dialogue",
    "turns",
    "utterances",
)
_TEXT_KEYS = ("content", "text", "value", "utterance", "message")
_SPEAKER_KEYS = ("role", "speaker", "from", "author")
_MODEL_ROLES = {"assistant", "bot", "gpt", "model"}
_USER_ROLES = {"user", "human", "system"}
_FORMS = 'Write ["Hi", "Hello"], or {"messages": [{"role": "user", "content": "Hi"}, ...]}.'


@dataclasses.dataclass(frozen=True)
class Conversation:
    turns: list[str]
    replies: list[int]

    def __iter__(self) -> Iterator[str]:
        return iter(self.turns)


def read(file: LineRange) -> Iterator[tuple[str, int, Conversation]]:
    for number, line in enumerate(file, 1):
        if not line.strip():
            continue
        place = f"{file.path}, line {number}"
        value = json_lines.parse_line(line, place)
        listed = _field(value, _LIST_KEYS) if isinstance(value, dict) else value
        if not isinstance(listed, list):
            raise UserError(f"{place}: there is no list of turns. {_FORMS}")
        messages = [_message(item, index, place) for index, item in enumerate(listed)]
        conversation = _conversation(messages)
        if not all(text for _, text in messages):
            reading_log.note_skipped(file.path, "with a blank turn", [number])
        elif not conversation.replies:
            reading_log.note_skipped(file.path, "with no reply", [number])
        else:
            yield file.path, number, conversation


def _field(item: dict[str, Any], names: tuple[str, ...]) -> Any:
    by_plain_name = {key.strip().lower(): value for key, value in item.items()}
    return next((by_plain_name[name] for name in names if name in by_plain_name), None)


def _message(item: Any, index: int, place: str) -> tuple[str, str]:
    """The speaker and the text. Speakers that have no names alternate."""
    text, speaker = item, None
    if isinstance(item, dict):
        text, speaker = _field(item, _TEXT_KEYS), _field(item, _SPEAKER_KEYS)
    if not isinstance(text, str):
        raise UserError(f"{place}: turn {index + 1} has no text: {item!r:.60}. {_FORMS}")
    return str(index % 2 if speaker is None else speaker).strip().lower(), text.strip()


def _conversation(messages: list[tuple[str, str]]) -> Conversation:
    """One side's messages in a row make one turn. Given roles, only the model's are replies."""
    speakers = {speaker for speaker, _ in messages}
    has_roles = bool(speakers & _MODEL_ROLES) or speakers <= _USER_ROLES
    runs = itertools.groupby(messages, lambda m: m[0] in _MODEL_ROLES if has_roles else m[0])
    turns = [(side, " ".join(text for _, text in run)) for side, run in runs]
    replies = [index for index, (side, _) in enumerate(turns) if index and side is not False]
    return Conversation([text for _, text in turns], replies)
