"""Anomaly detection at run time: recipes, engines, and the cascade of detector and verifier."""
