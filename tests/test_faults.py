import ast
import sys

import pytest
from support import ROOT, run_process


@pytest.mark.skipif(sys.platform != "linux", reason="caps memory as Linux does")
def test_fuzzed_files_give_clear_errors_within_time_and_memory_limits():
    rejection_counts = ast.literal_eval(
        run_process(sys.executable, ROOT / "tests" / "fuzzing.py", 150).stdout
    )
    assert rejection_counts.keys() == {"model", "compressed", "index", "idx", "dbow"}
    assert min(rejection_counts.values()) > 60
