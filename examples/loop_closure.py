"""Detects loop closures: frames that show a location that an earlier frame showed.

python examples/loop_closure.py frames/
python examples/loop_closure.py drive.mp4
"""

import sys
import tempfile
from pathlib import Path

import orderless

EXCLUDED_FRAME_COUNT = 10
"""The most recent frames always match the current one, so they are excluded."""
VIDEO_FRAME_STEP = 15
"""The excluded frames must span more time than a location stays in view."""
MIN_SCORE = 12
"""Above the default, as different locations are more similar under the same light."""

if len(sys.argv) != 2:
    sys.exit(__doc__)
source = Path(sys.argv[1])
if source.is_dir():
    frames = orderless.find_images(source, numeric_order=True)
else:
    frames = (pixels for _, pixels in orderless.read_video(source, VIDEO_FRAME_STEP))
with tempfile.TemporaryDirectory() as directory:
    index = orderless.ImageIndex(directory, recipe="places")
    sequence = index.start_sequence(top=1, min_score=MIN_SCORE)
    for frame_id, frame in enumerate(frames):
        features = index.describe(frame)  # Extracted once, for both `search` and `add`.
        recent_ids = range(frame_id - EXCLUDED_FRAME_COUNT, frame_id)
        for match in sequence.search(features, exclude=recent_ids):
            print(f"frame {frame_id} returns to frame {match.id}, with {match.inliers} inliers")
        index.add([features], ids=[frame_id])
