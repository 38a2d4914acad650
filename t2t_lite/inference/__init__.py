"""Using a trained model: search, the Predictor and the decode loop."""
