import re
import sys

from support import ROOT, run_process, write_image
from views import render_forest_view


def test_example_detects_loop_closure_after_one_revolution(tmp_path):
    for frame_id in range(24):
        write_image(tmp_path / f"{frame_id:02}.png", render_forest_view(frame_id * 0.0485))
    output = run_process(sys.executable, ROOT / "examples" / "loop_closure.py", tmp_path).stdout
    id_pairs = re.findall(r"frame (\d+) returns to frame (\d+)", output)
    closures = {int(frame_id): int(match_id) for frame_id, match_id in id_pairs}
    assert {21, 22, 23} <= closures.keys()
    assert all(18 <= frame_id - match_id <= 23 for frame_id, match_id in closures.items())
