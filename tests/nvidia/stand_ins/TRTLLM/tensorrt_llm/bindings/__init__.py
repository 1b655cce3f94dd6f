from types import SimpleNamespace


class GptJsonConfig:
    model_config = SimpleNamespace(supports_inflight_batching=True)

    @classmethod
    def parse_file(cls, _path):
        return cls()
