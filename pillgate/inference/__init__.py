"""Both detectors and their cascade: teaching, evaluation, recipes and engines."""
