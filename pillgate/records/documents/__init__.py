"""Reports to print. A `Printout` holds the content once, and `html` and `pdf` only lay it out."""
