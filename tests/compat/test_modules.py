"""The private modules that the tables describe."""

import importlib
import importlib.util
import pickle
import subprocess
import sys

import pytest

import piragua
from piragua._src.compat.fluid.names import MODULES as PADDLE_1
from piragua._src.compat.modules import listed_modules
from piragua._src.compat.placeholders import BY_REASON
from piragua._src.compat.table import MODULES, RENAMED
from tests.compat import manual


def test_every_row_gives_its_names():
    for name in sorted({*listed_modules(), *RENAMED}):
        importlib.import_module(f"piragua.{name}")
    for modules, row in (MODULES | PADDLE_1).items():
        names = {entry.partition("=")[0] for entry in " ".join(row.values()).split()} - {"*"}
        for module in modules.split():  # a file of the same name would hide the row
            assert names <= vars(importlib.import_module(f"piragua.{module}")).keys(), module


def test_private_names_are_the_public_objects():
    from piragua.fluid.core import LoDTensor
    from piragua.nn.layer.common import Linear

    assert Linear is piragua.nn.Linear
    assert LoDTensor is piragua.base.DenseTensor
    assert piragua.core.eager.Tensor is piragua.Tensor
    assert piragua.tensor.search.topk is piragua.topk
    assert piragua.optimizer.adamw.AdamW is piragua.optimizer.AdamW
    assert pickle.loads(b"cpiragua.base.framework\nEagerParamBase\n.") is piragua.nn.Parameter


def test_other_names_are_absent():
    assert not hasattr(piragua._C_ops, "absent")
    assert not hasattr(piragua.incubate, "a.b")
    assert not hasattr(piragua, "absent.deeper")
    assert importlib.util.find_spec("piragua.base.absent") is None
    with pytest.raises(ImportError):
        from piragua.incubate.nn import FusedMultiTransformer  # noqa: F401


def test_a_module_with_the_name_of_a_function_can_be_called():
    import piragua.tensor.einsum

    assert piragua.tensor.einsum("i->", piragua.tensor([1.0, 2.0])).item() == 3
    assert not callable(piragua.base)


def test_placeholders_refuse_every_use_by_name():
    for reason, rows in BY_REASON.items():
        for modules, names in rows.items():
            for module in modules.split():
                for name in names.split():
                    placeholder = getattr(importlib.import_module(f"piragua.{module}"), name)
                    subclass = type("Mine", (piragua.nn.Layer, placeholder), {})
                    for use in (placeholder, placeholder.apply, subclass):
                        with pytest.raises(NotImplementedError, match=name) as caught:
                            use(1, key=2)
                        assert reason in str(caught.value)


def test_the_old_enumerations_hold_the_dtypes():
    core = piragua.framework.core
    assert core.VarDesc.VarType.BF16 is core.DataType.BFLOAT16 is piragua.bfloat16
    assert isinstance(piragua.ones([1]).dtype, core.VarDesc.VarType)
    assert piragua.common_ops_import.convert_dtype(piragua.bfloat16) == "uint16"


def test_the_modes_are_told_apart():
    seen = []

    def look(x):
        seen.append((piragua.framework.in_pir_mode(), piragua.base.dygraph.in_to_static_mode()))
        return x

    look(None)
    piragua.jit.to_static(look, [piragua.static.InputSpec([1])]).concrete_program  # noqa: B018
    assert seen[:2] == [(False, False), (True, True)]


def test_the_paddle_name_reaches_them_and_leaves_them_without_a_folder():
    source = """if True:
        import piragua
        piragua.install_as_paddle()
        import paddle.base, paddle.fluid.framework
        from paddle.base.framework import Variable
        assert paddle.base is piragua.base and paddle.base.__path__ == []
    """
    subprocess.run([sys.executable, "-c", source], check=True)


def test_the_manual_shows_the_tables():
    assert manual.PATH.read_text(encoding="utf-8") == manual.page(), manual.__doc__
