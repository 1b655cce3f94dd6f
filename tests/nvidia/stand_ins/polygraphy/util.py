from polygraphy.backend.common import bytes_from_path as load_file  # noqa: F401
