"""The bodies of requests and answers, which also make /openapi.json."""

from pydantic import BaseModel, ConfigDict, Field

from t2t_lite.serving.limits import MAX_BEAM_SIZE


class _Request(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, allow_inf_nan=False)


class PredictRequest(_Request):
    inputs: list[str] = Field(min_length=1)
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
    outputs: list[str] = Field(description="The best output of each input.")
    candidates: list[list[Candidate]] = Field(description="Each input's n_best, best first.")


class ScoreRequest(_Request):
    inputs: list[str] = Field(min_length=1)
    targets: list[str] = Field(min_length=1)


class ScoreAnswer(BaseModel):
    scores: list[float] = Field(description="Each target's log-probability, given its input.")


class AttentionRequest(_Request):
    input: str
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
