"""The bodies of requests and answers, which also make /openapi.json."""

from typing import Any

from pydantic import BaseModel, ConfigDict, Field

from t2t_lite.serving.limits import MAX_BEAM_SIZE

Input = str | list[Any] | dict[str, Any]
_INPUTS = "Texts; or, as the model needs, files in base64, lists of numbers, frames with actions."


class _Request(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, allow_inf_nan=False)


class PredictRequest(_Request):
    inputs: list[Input] = Field(min_length=1, fail_fast=True, description=_INPUTS)
    beam_size: int | None = Field(None, ge=1, le=MAX_BEAM_SIZE)
    n_best: int | None = Field(None, ge=1, le=MAX_BEAM_SIZE)
    alpha: float | None = None
    temperature: float | None = None
    top_k: int | None = None
    top_p: float | None = None
    seed: int | None = Field(None, ge=0, lt=2**63)


class Candidate(BaseModel):
    text: str
    score: float


class PredictAnswer(BaseModel):
    outputs: list[str] = Field(description="The best output of each; a picture as a data URL.")
    candidates: list[list[Candidate]] = Field(description="Each input's n_best, best first.")


class ScoreRequest(_Request):
    inputs: list[Input] = Field(min_length=1, fail_fast=True, description=_INPUTS)
    targets: list[str] = Field(min_length=1, fail_fast=True)


class ScoreAnswer(BaseModel):
    scores: list[float] = Field(description="Each target's log-probability, given its input.")


class AttentionRequest(_Request):
    input: Input
    target: str | None = Field(None, description="By default, the model's own output.")


class AttentionMap(BaseModel):
    queries: list[str]
    keys: list[str]
    weights: list[list[list[float]]] = Field(description="[layers, queries, keys]; heads averaged.")


class Health(BaseModel):
    status: str
    problem: str
    model: str
    step: int
    queued_texts: int
    limits: dict[str, int]
    writes_pictures: bool
    input_files: list[str] = Field(description="If an input is a file: the endings of its name.")
