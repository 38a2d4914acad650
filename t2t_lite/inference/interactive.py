"""Decodes what a person types, a line at a time. A dialogue model keeps the conversation."""

import contextlib
import sys
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from t2t_lite.inference.decoding import formatted, on_one_line
from t2t_lite.inference.options import OutputOptions, overridden, parse_decode_hparams
from t2t_lite.inference.predictor import Predictor
from t2t_lite.utils.console import printable, say
from t2t_lite.utils.errors import UserError

_HELP = "Type a line. `:set beam_size=1,...` changes an option; `:quit` or Ctrl-D leaves."
_CHAT_HELP = (
    "Say something. `:reset` forgets the conversation; `:set top_k=40`, `:set top_p=0.9` and "
    "`:set beam_size=1` (greedy) choose the decoding; `:quit` or Ctrl-D leaves."
)


def _chats(predictor: Predictor) -> bool:
    return bool(getattr(predictor.inputs, "max_turns", 0))


class _Session:
    def __init__(
        self, predictor: Predictor, options: dict[str, Any], output: OutputOptions
    ) -> None:
        self.predictor, self.options, self.output = predictor, options, output
        self.turns: list[str] = []
        seed = options.get("seed", -1)
        self.rng = np.random.default_rng(seed if seed >= 0 else None)

    def set(self, assignments: str) -> None:
        changed = overridden(self.options, parse_decode_hparams(assignments)[0])
        self.predictor.decode_options(**changed)
        self.options = changed

    def answer(self, line: str) -> Iterator[str]:
        predictor = self.predictor
        text = line.strip() if predictor.model.spec.has_inputs else line
        if not _chats(predictor):
            yield formatted(next(predictor.answers([text], **self.options)), self.output)
        elif text == ":reset":
            self.turns.clear()
        elif text:
            reply = ""
            for piece in predictor.stream([*self.turns, text], self.rng, **self.options):
                reply += piece
                yield on_one_line(piece)
            self.turns += [text, reply]


def decode_interactively(
    predictor: Predictor, options: dict[str, Any], output: OutputOptions
) -> None:
    """From a pipe it prints nothing but one line of output for each line read."""
    at_terminal, session = sys.stdin.isatty(), _Session(predictor, options, output)
    if at_terminal:
        with contextlib.suppress(ImportError):
            import readline  # noqa: F401  (Gives `input` editing and history.)
        say(_CHAT_HELP if _chats(predictor) else _HELP)
    with contextlib.suppress(EOFError, KeyboardInterrupt):
        while True:
            line = input("> " if at_terminal else "").removesuffix("\r")
            try:
                if at_terminal and line.strip() in (":quit", ":q"):
                    return
                if at_terminal and line.startswith(":set "):
                    session.set(line.removeprefix(":set "))
                    continue
                _show(session.answer(line))
            except UserError as error:
                say(str(error))
            print(flush=True)
    if at_terminal:
        print()


def _show(pieces: Iterable[str]) -> None:
    for piece in pieces:
        print(printable(piece) if sys.stdout.isatty() else piece, end="", flush=True)
