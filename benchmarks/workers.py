"""Call functions in a peer's own Python environment, for peers without a Python 3.15 build.

Both sides import this module, so it uses only the standard library. Arguments and results are
pickled, and times are measured in the worker.
"""

import os
import pickle
import subprocess
import sys
import tempfile
import time
from pathlib import Path


def call_worker(command, function_name, **arguments):
    """Run `command`, a script that calls `serve_request`, and return its function's result."""
    with tempfile.TemporaryDirectory() as directory:
        Path(directory, "request.pickle").write_bytes(pickle.dumps((function_name, arguments)))
        subprocess.run([*command, directory], check=True)
        return pickle.loads(Path(directory, "response.pickle").read_bytes())


def call_torch_worker(script_name, function_name, **arguments):
    """Call a function of `script_name` with the interpreter that `ORDERLESS_TORCH_PYTHON` names."""
    if "ORDERLESS_TORCH_PYTHON" not in os.environ:
        raise SystemExit("set ORDERLESS_TORCH_PYTHON to a Python with torch and transformers")
    command = [os.environ["ORDERLESS_TORCH_PYTHON"], Path(__file__).with_name(script_name)]
    return call_worker(command, function_name, **arguments)


def serve_request(*functions):
    """Call the requested one of `functions`, and store its result for `call_worker`."""
    directory = Path(sys.argv[1])
    function_name, arguments = pickle.loads((directory / "request.pickle").read_bytes())
    function = {function.__name__: function for function in functions}[function_name]
    (directory / "response.pickle").write_bytes(pickle.dumps(function(**arguments)))


def measure_call(function, *arguments, **options):
    """Call `function`, and return the wall time in seconds and the result."""
    start = time.perf_counter()
    result = function(*arguments, **options)
    return time.perf_counter() - start, result
