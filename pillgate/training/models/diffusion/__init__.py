"""Stage 2: DTDD, from "Unsupervised Tablet Defect Detection Method Based on Diffusion Model"."""
