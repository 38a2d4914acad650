"""Kinds of feature."""
