"""Every metric and score, and the pass that computes them."""
