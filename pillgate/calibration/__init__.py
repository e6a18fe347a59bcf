"""Calibrates a camera, its light, the lanes and the gate, stores the result, and watches for drift."""
