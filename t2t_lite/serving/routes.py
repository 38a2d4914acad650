"""The server's routes. Every refusal is a 4xx or a 503 whose body is {"error": cause}."""

import asyncio
import contextlib
import dataclasses
import importlib.resources
from collections.abc import AsyncIterator, Callable, Sequence
from typing import Any

import numpy as np
from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse, Response
from starlette.exceptions import HTTPException

import t2t_lite
from t2t_lite.inference.loading import LoadedRun
from t2t_lite.inference.options import overridden
from t2t_lite.inference.predictor import Predictor
from t2t_lite.serving import schemas
from t2t_lite.serving.batcher import Batcher, OverloadedError
from t2t_lite.serving.guard import Guard
from t2t_lite.serving.limits import MAX_ATTENTION_IDS, Limits
from t2t_lite.utils.errors import UserError

_CHARACTERS_PER_ID = 32  # A text longer than this allows is refused without being encoded.
_PAGE_FILES = {"/": "page.html", "/page.js": "page.js", "/page.css": "page.css"}
_MEDIA_TYPES = {"html": "text/html", "js": "text/javascript", "css": "text/css"}
_PAGE_POLICY = "default-src 'self'; img-src data:; frame-ancestors 'none'"


def create_app(
    run: LoadedRun, defaults: dict[str, Any], limits: Limits, hosts: Sequence[str] | None
) -> FastAPI:
    predictor = run.predictor()
    if not isinstance(predictor, Predictor):
        raise UserError("t2t-serve serves models of text. Use t2t_lite.load for this one.")
    most_ids = min(limits.input_ids, predictor.input_limit(predictor.decode_options(**defaults)))
    limits = dataclasses.replace(limits, input_ids=most_ids)
    predictor.predict_ids([[1]], **defaults)  # Traces the graph before the first request.
    batcher = Batcher(limits.queued_texts)

    @contextlib.asynccontextmanager
    async def lifespan(app: FastAPI) -> AsyncIterator[None]:
        yield
        batcher.close()

    # FastAPI's own documentation pages load their scripts from other sites.
    app = FastAPI(
        title="t2t-serve",
        version=t2t_lite.__version__,
        docs_url=None,
        redoc_url=None,
        lifespan=lifespan,
    )
    app.add_middleware(Guard, body_bytes=limits.body_bytes, hosts=hosts)
    for kind in (UserError, OverloadedError, RequestValidationError, HTTPException):
        app.add_exception_handler(kind, _refusal)
    for path, name in _PAGE_FILES.items():
        app.get(path, include_in_schema=False)(_page_file(name))

    async def queued(kind: Any, work: Any, items: list[Any]) -> list[Any]:
        return await asyncio.wrap_future(batcher.submit(kind, work, items))

    async def checked(inputs: list[str], targets: Sequence[str] = (), most: int = most_ids) -> None:
        if len(inputs) > limits.request_texts:
            raise HTTPException(413, f"A request may hold {limits.request_texts} texts.")
        await asyncio.to_thread(_check_lengths, predictor, inputs, targets, most)

    @app.get("/health")
    async def health() -> schemas.Health:
        """What is served, and the limits."""
        return schemas.Health(
            status="ok",
            problem=run.description.problem,
            model=run.description.model,
            step=run.step,
            queued_texts=batcher.waiting,
            limits=vars(limits),
        )

    @app.post("/predict")
    async def predict(request: schemas.PredictRequest) -> schemas.PredictAnswer:
        """Decodes each input. Options that are left out have the server's defaults."""
        options = overridden(defaults, request.model_dump(exclude={"inputs"}, exclude_none=True))
        settings = predictor.decode_options(**options)
        await checked(request.inputs)
        # A repeated line gets new samples, so sampled requests cannot share a batch.
        kind = object() if settings.samples else settings
        found = await queued(kind, lambda t: predictor.hypotheses(t, **options), request.inputs)
        return schemas.PredictAnswer(
            outputs=[each[0].text for each in found],
            candidates=[[schemas.Candidate(text=h.text, score=h.score) for h in f] for f in found],
        )

    @app.post("/score")
    async def score(request: schemas.ScoreRequest) -> schemas.ScoreAnswer:
        """Scores each target, given the input at the same place."""
        if len(request.inputs) != len(request.targets):
            raise UserError("There must be as many targets as inputs.")
        await checked(request.inputs, request.targets)
        pairs = list(zip(request.inputs, request.targets, strict=True))
        scores = await queued("score", lambda p: predictor.score(*zip(*p, strict=True)), pairs)
        return schemas.ScoreAnswer(scores=scores)

    @app.post("/attention")
    async def attention(request: schemas.AttentionRequest) -> dict[str, schemas.AttentionMap]:
        """The weights of encoder_self, decoder_self and cross, where the model has them."""
        targets = [] if request.target is None else [request.target]
        await checked([request.input], targets, min(most_ids, MAX_ATTENTION_IDS))

        def work(texts: list[str]) -> list[Any]:
            return [predictor.attention(texts[0], request.target, **defaults)]

        [maps] = await queued(object(), work, [request.input])
        return {
            name: schemas.AttentionMap(
                queries=each.queries,
                keys=each.keys,
                weights=np.round(each.weights.mean(1, dtype=float), 4).tolist(),
            )
            for name, each in maps.items()
        }

    return app


def _check_lengths(
    predictor: Predictor, inputs: Sequence[str], targets: Sequence[str], most: int
) -> None:
    sides = (
        ("Input", inputs, predictor.encode_source),
        ("Target", targets, predictor.encode_target),
    )
    for side, texts, encode in sides:
        for number, text in enumerate(texts, 1):
            if any("\ud800" <= character <= "\udfff" for character in set(text)):
                raise UserError(f"{side} {number} holds half of a surrogate pair.")
            if len(text) > most * _CHARACTERS_PER_ID or len(encode(text, number)) > most:
                raise HTTPException(413, f"{side} {number} is over the limit of {most} ids.")


def _refusal(request: Request, error: Exception) -> Response:
    status, cause, headers = 422, str(error), None
    if isinstance(error, OverloadedError):
        status, cause, headers = 503, "The queue is full. Try again shortly.", {"Retry-After": "1"}
    elif isinstance(error, HTTPException):
        status, cause = error.status_code, error.detail
    elif isinstance(error, RequestValidationError):
        faults = (f"{'.'.join(map(str, e['loc']))}: {e['msg']}" for e in error.errors()[:3])
        cause = f"{'; '.join(faults)}. Send JSON as /openapi.json describes."
    return JSONResponse({"error": cause[:500].encode(errors="replace").decode()}, status, headers)


def _page_file(name: str) -> Callable[[], Response]:
    content = importlib.resources.files(__package__).joinpath(name).read_bytes()
    headers = {"Content-Security-Policy": _PAGE_POLICY, "X-Content-Type-Options": "nosniff"}
    return lambda: Response(content, 200, headers, _MEDIA_TYPES[name.rpartition(".")[2]])
