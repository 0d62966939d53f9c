import numpy as np
import pytest

from gpuvision._decode import _cpu_jpeg


@pytest.fixture(params=["builtin", "Pillow"])
def decoder(request, monkeypatch):
    if request.param == "Pillow":
        monkeypatch.setattr(_cpu_jpeg, "accepts", lambda table: np.zeros(len(table), bool))
