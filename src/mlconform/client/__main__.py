"""`python -m mlconform.client FOLDER` does what the folder's `request.json` asks."""

import asyncio
import os
import sys
import traceback
from pathlib import Path
from typing import NoReturn

import msgspec

from mlconform.client import capabilities, contract, load, readiness
from mlconform.client.endpoint import Endpoint
from mlconform.errors import StageFailure
from mlconform.files import write_atomically
from mlconform.records import Failure


async def _do(endpoint: Endpoint, task: contract.Request, folder: Path) -> contract.Result:
    result = contract.Result()
    try:
        if isinstance(task, contract.Await):
            result.greeting = await endpoint.patiently(
                readiness.await_generation(endpoint, task), task.patience
            )
        elif isinstance(task, contract.Survey):
            result = await capabilities.survey(endpoint, task)
        else:
            await endpoint.patiently(load.run(endpoint, task, folder, result), task.patience)
    except StageFailure as failure:
        # Not printed: if the server has died, a broken connection must not pass for the cause.
        result.failure = Failure(failure.category or "invalid-run", failure.reason, failure.fix)
    return result


async def _do_and_exit(folder: Path) -> NoReturn:
    """Leaves by `os._exit`: after a failure, LoadGen's thread would wait for its answers for ever."""
    status = 1
    try:
        task = msgspec.json.decode((folder / contract.REQUEST_FILE).read_bytes(), type=contract.Request)
        endpoint = Endpoint(task.url)  # Held to the end, or aiohttp would warn that it is not closed.
        result = await _do(endpoint, task, folder)
        write_atomically(folder / contract.RESULT_FILE, msgspec.json.format(msgspec.json.encode(result)))
        status = 0
    except BaseException:
        traceback.print_exc()
    finally:
        sys.stdout.flush()
        os._exit(status)


asyncio.run(_do_and_exit(Path(sys.argv[1])))
