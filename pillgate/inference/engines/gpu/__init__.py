"""Inference on an NVIDIA card. Each library is imported only when its engine is tried."""
