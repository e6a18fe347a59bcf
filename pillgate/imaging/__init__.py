"""Pure picture code: pixel formats, flat field, finding, aligning, cropping."""
