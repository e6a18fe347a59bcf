"""Camera drivers, the ways of scanning, and the blobs that they find."""
