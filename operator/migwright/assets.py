"""Where the data folders are: inside the package in a wheel, at the top of a checkout."""

from pathlib import Path

_PACKAGE = Path(__file__).parent
_ROOT = _PACKAGE / "_assets" if (_PACKAGE / "_assets").is_dir() else _PACKAGE.parent.parent

CHART = _ROOT / "deploy"
CRDS = _ROOT / "crds"
EXAMPLES = _ROOT / "examples"
PROFILES = _ROOT / "profiles"
