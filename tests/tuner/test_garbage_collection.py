import subprocess
import sys
from importlib.util import find_spec

import pytest


@pytest.mark.skipif(find_spec("triton") is None, reason="this build of torch has no Triton")
def test_process_that_imported_triton_exits_silently():
    script = "from tuner.garbage_collection import configure_gc; configure_gc(); import triton.language"
    assert subprocess.check_output([sys.executable, "-c", script], stderr=subprocess.STDOUT) == b""
