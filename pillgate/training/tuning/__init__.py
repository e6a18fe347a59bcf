"""`recipe tune`: a draft from marks and settings, with no training and no torch."""
