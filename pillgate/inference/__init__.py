"""The detector: teaching, evaluation, recipes and engines."""
