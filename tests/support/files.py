from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
DATA = ROOT / "tests/data"
EXAMPLES = ROOT / "examples"
# Third parties' files, which are read where they lie and are not part of this repository.
OUTSIDE = ROOT.parent / "shared/data"

needs_outside_data = pytest.mark.skipif(
    not OUTSIDE.is_dir(), reason="needs the public transcripts and NVIDIA's configs in ../shared"
)
