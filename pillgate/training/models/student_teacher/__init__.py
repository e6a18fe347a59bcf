"""Stage 1: one student, two teachers (Hendria, Kim and Seo, 2025)."""
