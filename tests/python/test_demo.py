import os
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow

DEMO = Path(__file__).parents[2] / "examples" / "demo.py"


def test_demo_goes_on_without_the_hub(tmp_path):
    offline = {"HF_HUB_OFFLINE": "1", "HF_HOME": str(tmp_path), "HF_HUB_CACHE": str(tmp_path)}
    output = subprocess.check_output([sys.executable, DEMO], env=os.environ | offline, text=True)
    assert output.count("Hugging Face is out of reach") == 1
    assert output.count(" on cpu") == output.count(" on vulkan") == 2
