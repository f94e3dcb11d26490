"""These need the wheel, PyTorch and transformers. tests/e2e/test_transformers.py runs them."""

import inferometer
import pytest


@pytest.fixture(autouse=True)
def fresh_recorder() -> None:
    inferometer.enable()
    inferometer.reset()
