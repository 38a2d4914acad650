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
from t2t_lite.inference.loaded_run import LoadedRun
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
    most_ids = min(limits.input_ids, predictor.input_limit(predictor.decode_options(**defaults)))
    limits = dataclasses.replace(limits, input_ids=most_ids)
    if predictor.inputs.holds_ids and predictor.targets.is_searched:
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
    app.state.batcher = batcher
    app.add_middleware(Guard, body_bytes=limits.body_bytes, hosts=hosts)
    for kind in (UserError, OverloadedError, RequestValidationError, HTTPException):
        app.add_exception_handler(kind, _refusal)
    for path, name in _PAGE_FILES.items():
        app.get(path, include_in_schema=False)(_page_file(name))

    async def queued(call: Request, kind: Any, work: Any, items: list[Any]) -> list[Any]:
        """The job is dropped if its client hangs up while it waits."""
        job = asyncio.wrap_future(batcher.submit(kind, work, items))
        hang_up = asyncio.ensure_future(call.receive())  # The body has been read.
        try:
            await asyncio.wait(list[Any]([job, hang_up]), return_when=asyncio.FIRST_COMPLETED)
            if not job.done():
                raise HTTPException(408, "The client hung up.")
            return job.result()
        finally:
            job.cancel()
            hang_up.cancel()

    async def checked(
        inputs: list[Any], targets: Sequence[str] = (), most: int = most_ids
    ) -> list[Any]:
        if len(inputs) > limits.request_texts:
            raise HTTPException(413, f"A request may hold {limits.request_texts} texts.")
        return await asyncio.to_thread(_checked_values, predictor, inputs, targets, most)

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
            writes_pictures=predictor.targets.writes_files,
            input_files=list(predictor.inputs.extensions),
        )

    @app.post("/predict")
    async def predict(request: schemas.PredictRequest, call: Request) -> schemas.PredictAnswer:
        """Decodes each input. Options that are left out have the server's defaults."""
        options = overridden(defaults, request.model_dump(exclude={"inputs"}, exclude_none=True))
        settings = predictor.decode_options(**options)
        values = await checked(request.inputs)
        # A repeated line gets new samples, so sampled requests cannot share a batch.
        kind = object() if settings.samples else settings
        found = await queued(call, kind, lambda t: predictor.hypotheses(t, **options), values)
        return schemas.PredictAnswer(
            outputs=[_valid(each[0].text) for each in found],
            candidates=[
                [schemas.Candidate(text=_valid(h.text), score=h.score) for h in f] for f in found
            ],
        )

    @app.post("/score")
    async def score(request: schemas.ScoreRequest, call: Request) -> schemas.ScoreAnswer:
        """Scores each target, given the input at the same place."""
        if len(request.inputs) != len(request.targets):
            raise UserError("There must be as many targets as inputs.")
        values = await checked(request.inputs, request.targets)
        pairs = list(zip(values, request.targets, strict=True))
        scores = await queued(
            call, "score", lambda p: predictor.score(*zip(*p, strict=True)), pairs
        )
        if not np.isfinite(scores).all():
            raise UserError("The model's scores are not numbers. Serve an earlier checkpoint.")
        return schemas.ScoreAnswer(scores=scores)

    @app.post("/attention")
    async def attention(
        request: schemas.AttentionRequest, call: Request
    ) -> dict[str, schemas.AttentionMap]:
        """The weights of encoder_self, decoder_self and cross, where the model has them."""
        targets = [] if request.target is None else [request.target]
        values = await checked([request.input], targets, min(most_ids, MAX_ATTENTION_IDS))

        def work(texts: list[Any]) -> list[Any]:
            return [predictor.attention(texts[0], request.target, **defaults)]

        [maps] = await queued(call, object(), work, values)
        return {
            name: schemas.AttentionMap(
                queries=list(map(_valid, each.queries)),
                keys=list(map(_valid, each.keys)),
                weights=np.round(np.nan_to_num(each.weights.mean(1, dtype=float)), 4).tolist(),
            )
            for name, each in maps.items()
        }

    return app


def _checked_values(
    predictor: Predictor, inputs: Sequence[Any], targets: Sequence[str], most: int
) -> list[Any]:
    """The inputs, as values of their modality."""
    values = list(map(predictor.inputs.from_json, inputs))
    sides = (
        ("Input", predictor.inputs, values, predictor.encode_source),
        (
            "Target",
            predictor.targets,
            map(predictor.targets.from_json, targets),
            predictor.encode_target,
        ),
    )
    for side, kind, items, encode in sides:
        for number, item in enumerate(items, 1):
            if kind.is_blank(item) and side == "Input":
                continue
            is_long = kind.holds_ids and len(item) > most * _CHARACTERS_PER_ID
            if is_long or (len(encode(item, number)) > most and not kind.shape[0]):
                raise HTTPException(
                    413, f"{side} {number} is over the limit of {most} {kind.unit}."
                )
    return values


def _valid(text: str) -> str:
    """A model can spell half of a surrogate pair, which UTF-8 cannot."""
    return text.encode(errors="replace").decode()


def _refusal(request: Request, error: Exception) -> Response:
    status, cause, headers = 422, str(error), None
    if isinstance(error, OverloadedError):
        status, cause, headers = 503, "The queue is full. Try again shortly.", {"Retry-After": "1"}
    elif isinstance(error, HTTPException):
        status, cause = error.status_code, error.detail
    elif isinstance(error, RequestValidationError):
        faults = (f"{'.'.join(map(str, e['loc']))}: {e['msg']}" for e in error.errors()[:3])
        cause = f"{'; '.join(faults)}. Send JSON as /openapi.json describes."
    return JSONResponse({"error": _valid(cause[:500])}, status, headers)


def _page_file(name: str) -> Callable[[], Response]:
    content = importlib.resources.files(__package__).joinpath(name).read_bytes()
    headers = {"Content-Security-Policy": _PAGE_POLICY, "X-Content-Type-Options": "nosniff"}
    return lambda: Response(content, 200, headers, _MEDIA_TYPES[name.rpartition(".")[2]])
