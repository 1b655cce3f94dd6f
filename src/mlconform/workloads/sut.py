"""Connects a server to LoadGen."""

import queue
import threading
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import mlperf_loadgen as loadgen
import numpy as np
from numpy.typing import NDArray

from mlconform.loadgen import binding
from mlconform.workloads import contract

Answer = NDArray[np.float32]


class Query(NamedTuple):
    id: int
    sample: int


class Queries:
    """Where a server gets LoadGen's queries and leaves its answers."""

    def __init__(self) -> None:
        self._waiting: queue.SimpleQueue[Query | None] = queue.SimpleQueue()

    def issue(self, samples: Sequence[Any]) -> None:
        for sample in samples:
            self._waiting.put(Query(sample.id, sample.index))

    def close(self) -> None:
        self._waiting.put(None)

    def take(self, most: int, *, wait: bool) -> list[Query]:
        """Those that have arrived. With `wait`, at least one, unless the run is over."""
        taken: list[Query] = []
        while len(taken) < most and ((wait and not taken) or not self._waiting.empty()):
            if (query := self._waiting.get()) is None:
                self.close()
                break
            taken.append(query)
        return taken

    def first_token(self, query: Query, token: int) -> None:
        data = np.array([token], np.float32)
        loadgen.FirstTokenComplete([loadgen.QuerySampleResponse(query.id, data.ctypes.data, data.nbytes)])

    def complete(self, queries: Sequence[Query], answers: Answer, tokens: int = 0) -> None:
        answers = np.ascontiguousarray(answers)
        responses = [
            loadgen.QuerySampleResponse(query.id, answer.ctypes.data, answer.nbytes, tokens)
            for query, answer in zip(queries, answers, strict=True)
        ]
        loadgen.QuerySamplesComplete(responses)


class Server(Protocol):
    counts_tokens: bool

    def warm_up(self) -> None:
        """In a small run the slowest query is the 99th percentile, so none may have to load a kernel."""

    def serve(self, queries: Queries) -> None:
        """Answers queries until they are closed."""


def run_loadgen(server: Server, request: contract.Serve, folder: Path) -> None:
    """LoadGen gets a thread and the server keeps this one, so that an error ends the stage at once."""
    settings = binding.settings_from(
        folder / contract.USER_CONF,
        request.loadgen_name,
        request.scenario,
        accuracy=request.accuracy,
        counts_tokens=server.counts_tokens,
    )
    if not request.accuracy:
        server.warm_up()

    queries = Queries()

    def test() -> None:
        try:
            binding.run(settings, queries.issue, request.samples, folder / contract.LOADGEN_FOLDER)
        finally:
            queries.close()

    thread = threading.Thread(target=test, daemon=True)
    thread.start()
    server.serve(queries)
    thread.join()
