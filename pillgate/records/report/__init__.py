"""A batch's report. `summary` gives it as JSON, `printout` lays that out to print, and `rows` is its CSV."""
