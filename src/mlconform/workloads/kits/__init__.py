"""A kit for each of MLCommons' harnesses: its model and samples in its own formats, and the right answers."""
