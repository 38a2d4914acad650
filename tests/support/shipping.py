"""A run's exported and served forms, for the tests of each modality."""

import base64
import contextlib

from starlette.testclient import TestClient

from t2t_lite.export import saved_model
from t2t_lite.inference.loading import open_run
from t2t_lite.records.example import serialize_examples
from t2t_lite.serving.limits import Limits
from t2t_lite.serving.routes import create_app
from t2t_lite.utils.tf_import import tf


def exported_answer(run, target, examples, **options):
    saved_model.write(open_run(run), target, options)
    loaded = tf.saved_model.load(str(target))
    answer = loaded.signatures["serving_default"](input=tf.constant(serialize_examples(examples)))
    return {name: value.numpy() for name, value in answer.items()}


@contextlib.contextmanager
def served(run, **defaults):
    """Yields `post(route, **body)`."""
    with TestClient(create_app(open_run(run), defaults, Limits(), None)) as client:
        yield lambda route, **body: client.post(route, json=body)


def in_base64(content):
    return base64.b64encode(content).decode()
