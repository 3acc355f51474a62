"""The commands of `orderless index`, as real processes."""

import json
import shutil

from support import run_cli, write_image
from views import make_textured_image


def test_add_reports_moved_and_missing_files_and_prune_removes_them(tmp_path):
    def run_index(command, *arguments):
        return run_cli("index", command, "library", *arguments, cwd=tmp_path)

    for seed in range(2):
        write_image(tmp_path / "card" / f"{seed}.png", make_textured_image(seed))
    run_index("add", "card")
    (tmp_path / "card").rename(tmp_path / "archive")
    write_image(tmp_path / "card" / "0.png", make_textured_image(2))
    process = run_index("add", "card")
    assert process.stdout == "library: 1 added, 0 unchanged, 3 in all.\n"
    assert "are kept as: card/0.png#1\n" in process.stderr
    assert "prune --help`): card/0.png#1, card/1.png\n" in process.stderr

    record = json.loads(run_index("add", "archive", "--json").stdout)
    assert record["moved"] == {"card/0.png#1": "archive/0.png", "card/1.png": "archive/1.png"}
    assert (record["images"], record["missing"]) == (3, [])

    (tmp_path / "archive" / "1.png").unlink()
    shutil.rmtree(tmp_path / "card")
    process = run_index("prune", "--dry-run")
    assert process.stdout == "archive/1.png\nlibrary: 1 would be removed.\n"
    assert "missing or replaced: card/0.png\n" in process.stderr
    record = json.loads(run_index("prune", "--missing-directories", "--json").stdout)
    assert (record["removed"], record["images"]) == (["archive/1.png", "card/0.png"], 1)
