import pytest

from manual_bp.layers.table import LAYERS


@pytest.fixture(params=LAYERS)
def layer(request):
    return LAYERS[request.param]
