"""Image processing: pixel formats, flat-field correction, segmentation, alignment, crops and files."""
