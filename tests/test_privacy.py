import os
import subprocess
import sys

import pytest


@pytest.mark.parametrize("module", ["codegen.float_model", "hil.verify", "trainer.export"])
def test_onnxruntime_makes_no_device_identifier(module, tmp_path):
    environment = {"HOME": str(tmp_path), "PATH": os.environ["PATH"]}
    subprocess.run([sys.executable, "-c", f"import liteemg.{module}"], env=environment, check=True)
    assert not list(tmp_path.rglob("deviceid"))
