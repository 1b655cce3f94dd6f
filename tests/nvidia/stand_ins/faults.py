"""The ways in which a test can make the stand-in engines go wrong, through the variable STAND_IN_FAULT."""

import math
import os
import threading

_FAULT = os.environ.get("STAND_IN_FAULT", "")
GENERATES_NOTHING = _FAULT == "generates-nothing"
REQUESTS_FAIL = _FAULT == "requests-fail"
LARGEST_BATCH_THAT_FITS = 8 if _FAULT == "little-memory" else math.inf

FAILURE = "the stand-in engine was told to fail this request"


def fail_if_asked():
    """Spares the warm-up, which runs in the main thread: an error there ends the harness by itself."""
    if REQUESTS_FAIL and threading.current_thread() is not threading.main_thread():
        raise RuntimeError(FAILURE)
