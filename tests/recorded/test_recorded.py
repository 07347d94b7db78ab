"""piragua gives what Paddle gave."""

import PIL
import pytest

import piragua
from tests.recorded.recording import MODULES, recorded, scenarios_of

SCENARIOS = {(m, name): case for m in MODULES for name, case in scenarios_of(m).items()}


def leaves_by_path(tree, path=""):
    if not (isinstance(tree, (dict, list)) and tree):
        return {path: repr(tree) if isinstance(tree, (dict, list)) else tree}
    items = tree.items() if isinstance(tree, dict) else enumerate(tree)
    return {k: v for key, item in items for k, v in leaves_by_path(item, f"{path}/{key}").items()}


@pytest.mark.usefixtures("fork")
@pytest.mark.parametrize(("module", "name"), SCENARIOS)
def test_scenario(module, name):
    if name == "pictures[bilinear]" and int(PIL.__version__.split(".")[0]) < 13:
        pytest.skip("it was recorded with Pillow 13, whose resize rounds differently")
    case, expected = SCENARIOS[module, name], leaves_by_path(recorded(module)[name])
    tolerance = {"rel": case.rtol, "abs": case.atol, "nan_ok": True}
    close = {
        k: pytest.approx(x, **tolerance) if type(x) is float else x for k, x in expected.items()
    }
    assert leaves_by_path(case.run(piragua)) == close
