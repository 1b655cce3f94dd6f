"""Judges the answers in LoadGen's accuracy log without knowing the right ones."""
