"""Serves the engine of a workload that generates tokens."""

import numpy as np
import torch
from torch import Tensor

from mlconform.workloads.engine import Engine
from mlconform.workloads.signals import digest
from mlconform.workloads.sut import Answer, Queries, Query
from mlconform.workloads.traits import Described

_LOGIT_DIGEST_WIDTH = 127


class TokenServer:
    """In-flight batching: between two decoding steps, waiting queries take the free slots."""

    counts_tokens = True

    def __init__(self, workload: Described, engine: Engine) -> None:
        self._workload = workload
        self._engine = engine
        self._samples = workload.samples()

    def warm_up(self) -> None:
        self._prefill(Query(0, 0), slot=0)
        self._decode()

    def serve(self, queries: Queries) -> None:
        slots, length = self._workload.recipe.batch_size, self._workload.traits.answer_rows
        active: dict[int, tuple[Query, list[Answer]]] = {}
        while (arrived := queries.take(slots - len(active), wait=not active)) or active:
            for query, slot in zip(arrived, [s for s in range(slots) if s not in active], strict=False):
                first = self._prefill(query, slot)
                queries.first_token(query, int(first[0]))
                active[slot] = (query, [first])
            step = self._decode()
            for slot, (query, rows) in list(active.items()):
                rows.append(step[slot])
                if len(rows) == length:
                    queries.complete([query], np.stack(rows)[None], tokens=length)
                    del active[slot]

    def _prefill(self, query: Query, slot: int) -> Answer:
        buffers = self._engine.buffers
        for name, stack in self._samples.items():
            buffers[name][0] = stack[query.sample % len(stack)]
        buffers["slot"].fill_(slot)
        self._engine.run("prefill")
        row: Answer = token_rows(buffers["tokens"][slot : slot + 1], buffers["first_logits"]).cpu().numpy()[0]
        return row

    def _decode(self) -> Answer:
        self._engine.run("decode")
        return token_rows(self._engine.buffers["tokens"], self._engine.buffers["logits"]).cpu().numpy()


def token_rows(first_column: Tensor, logits: Tensor) -> Tensor:
    return torch.cat([first_column.float()[:, None], digest(logits, _LOGIT_DIGEST_WIDTH)], 1)
