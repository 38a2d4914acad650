"""Kinds of feature. Each owns all that depends on its kind, so nothing else asks which it is."""

from t2t_lite.modalities.base import Answer, Modality, modalities_of

__all__ = ["Answer", "Modality", "modalities_of"]
