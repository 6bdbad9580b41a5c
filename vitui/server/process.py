"""Process-wide settings, applied when the server starts and never at import time."""

import gc
import os
import sys

from vitui.server import heap, internals

# A forward pass reacquires the GIL after each of its hundreds of NumPy calls. While a page script
# is running, each would wait for the default interval of 5 ms.
SWITCH_INTERVAL_SECONDS = 0.0001


def configure_process() -> None:
    """Configure the allocator and the interpreter for serving.

    Call this after importing the app's modules, and before loading a model: loading starts threads
    that allocate, and the garbage collector never frees a frozen object.
    """
    internals.disable_nagle_algorithm()
    internals.serialize_rerun_requests()
    internals.buffer_script_events()
    internals.skip_startup_scans()
    heap.limit_to_one_arena()
    # NumPy is loaded, so this limits only SciPy's OpenBLAS, which L-BFGS calls with the GIL held.
    os.environ["OPENBLAS_NUM_THREADS"] = "1"
    sys.setswitchinterval(SWITCH_INTERVAL_SECONDS)
    gc.freeze()  # excluding the imported modules makes each collection fast
