"""Stands in for the executor of language models. Its answer depends on the prompt alone."""

import itertools
import queue
import zlib
from types import SimpleNamespace

from faults import FAILURE, GENERATES_NOTHING, REQUESTS_FAIL
from model import answer_to

from tensorrt_llm.engine import load_engine

_WARM_UP_REQUESTS = 10

CapacitySchedulerPolicy = SimpleNamespace(MAX_UTILIZATION=0, GUARANTEED_NO_EVICT=1, STATIC_BATCH=2)
ContextChunkingPolicy = SimpleNamespace(FIRST_COME_FIRST_SERVED=0, EQUAL_PROGRESS=1)
BatchingType = SimpleNamespace(STATIC=0, INFLIGHT=1)
CommunicationType = SimpleNamespace(MPI=0)
CommunicationMode = SimpleNamespace(ORCHESTRATOR=1)
ModelType = SimpleNamespace(DECODER_ONLY=0)
ExecutorConfig = SchedulerConfig = DynamicBatchConfig = KvCacheConfig = ParallelConfig = SimpleNamespace
OrchestratorConfig = OutputConfig = SamplingConfig = Request = SimpleNamespace


class _Response:
    def __init__(self, request_id, tokens=(), *, is_final=True, error=""):
        self.request_id = request_id
        self._result = SimpleNamespace(output_token_ids=[list(tokens)], is_final=is_final)
        self._error = error

    @property
    def result(self):
        if self._error:  # As the real one does, in these words.
            raise RuntimeError(f"Cannot get the result for a response with an error: {self._error}")
        return self._result


class Executor:
    def __init__(self, model_path, model_type, executor_config):
        self._built = load_engine(model_path, executor_config.max_batch_size)
        self._ids = itertools.count(1)
        self._responses = queue.SimpleQueue()

    def can_enqueue_requests(self):
        return True

    def enqueue_requests(self, requests):
        ids = [next(self._ids) for _ in requests]
        for request_id, request in zip(ids, requests, strict=True):
            for response in self._responses_to(request_id, request):
                self._responses.put(response)
        return ids

    def _responses_to(self, request_id, request):
        prompt = request.input_token_ids
        if len(prompt) > min(self._built["max_input_len"], self._built["max_num_tokens"]):
            return [_Response(request_id, error=f"the engine takes no prompt of {len(prompt)} tokens")]
        if REQUESTS_FAIL and request_id > _WARM_UP_REQUESTS:
            return [_Response(request_id, error=FAILURE)]
        if GENERATES_NOTHING:
            return [_Response(request_id)]
        tokens = answer_to("llama", zlib.crc32(str(prompt).encode()))[: request.max_tokens]
        if not request.streaming:
            return [_Response(request_id, tokens)]
        return [_Response(request_id, [t], is_final=n == len(tokens)) for n, t in enumerate(tokens, 1)]

    def await_responses(self, timeout):
        try:
            first = self._responses.get(timeout=timeout.total_seconds())
        except queue.Empty:
            return []
        return [first, *(self._responses.get() for _ in range(self._responses.qsize()))]

    def get_latest_iteration_stats(self):
        return []

    def shutdown(self):
        pass
