"""The modules that register the built-in modalities. None loads TensorFlow."""

MODULES = ("symbols", "labels", "numbers", "pictures")
