"""The built-in modalities' names, where T2T's problems import them. See `t2t_lite.modalities`."""

from t2t_lite.utils.features import ModalityType

__all__ = ["ModalityType"]
