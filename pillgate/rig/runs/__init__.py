"""Runs of pillgate's own commands against the rig, as a technician or an operator would make them."""
