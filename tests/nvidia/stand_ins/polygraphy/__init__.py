"""Stands in for Polygraphy, the tool through which SDXL builds and loads its TensorRT engines."""
