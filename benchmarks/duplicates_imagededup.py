# /// script
# requires-python = ">=3.13"
# dependencies = ["imagededup>=0.3.3"]
# ///
"""Prints the pairs of a directory that one of imagededup's methods finds by default, as JSON."""

import json
import sys
from pathlib import Path

from imagededup import methods

if __name__ == "__main__":
    directory = Path(sys.argv[1])
    process_count = int(sys.argv[2])
    method = getattr(methods, sys.argv[3])(verbose=False)
    duplicates = method.find_duplicates(
        image_dir=directory,
        recursive=True,
        num_enc_workers=process_count,
        num_dist_workers=process_count,
    )
    for name, other_names in duplicates.items():
        for other_name in other_names:
            if name < other_name:
                print(json.dumps({"paths": [str(directory / name), str(directory / other_name)]}))
