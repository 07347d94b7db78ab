"""Small things of Paddle's that other people's code leans on."""

import pickle

import numpy as np
import pytest

import piragua
from piragua import nn, to_tensor
from piragua.static import InputSpec


def test_size_is_a_number_that_can_be_called():
    x = piragua.ones([2, 3])
    assert (x.size, x.size(), x.size(-1)) == (6, [2, 3], 3)
    assert (x / x.size).dtype is piragua.float32
    assert piragua.arange(x.size).reshape(x.size()).shape == [2, 3]
    assert type(pickle.loads(pickle.dumps(x.size))) is int


def test_size_can_be_called_for_lengths_that_change(tmp_path):
    def flat(x):
        return x.reshape([x.size(0) * x.size()[1]]) * x.size

    compiled = piragua.jit.to_static(flat, full_graph=True)
    piragua.jit.save(flat, str(tmp_path / "flat"), [InputSpec([None, 2])])
    loaded = piragua.jit.load(str(tmp_path / "flat"))
    for rows in (2, 3, 4):
        x = piragua.ones([rows, 2])
        assert compiled(x).tolist() == loaded(x).tolist() == [2 * rows] * 2 * rows


def test_numpy_takes_the_flag_of_paddle_2():
    assert to_tensor(2.0).numpy(False).shape == to_tensor(2.0).numpy(True).shape == ()


def test_a_short_perm_leaves_the_last_axes():
    x = piragua.arange(24).reshape([2, 3, 4])
    assert x.transpose([1, 0]).tolist() == x.numpy().swapaxes(0, 1).tolist()
    for perm in ([2, 0], [-1, 0], [0, 0]):
        with pytest.raises(ValueError, match="perm"):
            x.transpose(perm)


def test_parameter_names_are_free_after_static_mode():
    with piragua.utils.unique_name.guard():
        nn.Linear(1, 1, weight_attr="twice")
        piragua.disable_static()
        with pytest.raises(ValueError, match="twice"):
            nn.Linear(1, 1, weight_attr="twice")
        piragua.enable_static()
        piragua.disable_static()
        assert nn.Linear(1, 1, weight_attr="twice").weight.name == "twice"


def test_a_property_is_not_saved_as_a_method(tmp_path):
    class Model(nn.Linear):
        @piragua.jit.to_static(property=True)
        def rate(self):
            return 4

    piragua.jit.save(Model(1, 1), str(tmp_path / "model"), [InputSpec([1])])
    assert Model(1, 1).rate() == 4
    assert not list(tmp_path.glob("*rate*"))


def test_public_modules_list_their_names_and_no_submodules():
    listed = {"optimizer": "Adam", "optimizer.lr": "StepDecay", "nn": "HuberLoss", "paddle": "save"}
    for path, name in listed.items():
        module = piragua
        for part in path.split("."):
            module = getattr(module, part)
        assert name in module.__all__
        assert not any(type(getattr(module, x)) is type(piragua) for x in module.__all__)


def test_old_dtypes_have_their_numbers():
    kinds = piragua.base.core.VarDesc.VarType
    assert [int(kinds.BOOL), int(kinds.FP32), int(kinds.BF16)] == [0, 5, 22]


def test_the_tracer_switches_gradients_on():
    x = to_tensor(1.0, stop_gradient=False)
    with piragua.no_grad():
        tracer = piragua.framework._dygraph_tracer()
        assert not tracer._has_grad
        tracer._has_grad = True
        assert not (x * x).stop_gradient
        piragua.base.core._set_has_grad(False)
        assert (x * x).stop_gradient
    assert piragua.core._has_grad()


def test_conv_nd_follows_its_padding_algorithm():
    x, convolve = piragua.ones([1, 1, 2, 2]), piragua.nn.functional.conv._conv_nd
    options = {"stride": [1, 1], "padding": [0, 0], "dilation": [1, 1]}
    assert convolve(x, x, padding_algorithm="EXPLICIT", **options).tolist() == [[[[4]]]]
    assert convolve(x, x, padding_algorithm="SAME", **options).tolist() == [[[[4, 2], [2, 1]]]]


def test_a_lazy_guard_can_be_asked_for():
    from piragua.nn.initializer.lazy_init import lazy_init_helper

    with piragua.LazyGuard():
        assert lazy_init_helper()._state
    assert not lazy_init_helper().state


def test_other_devices_are_classes_without_instances():
    assert not isinstance(piragua.ones([1]).place, piragua.CustomPlace)
    with pytest.raises(ValueError, match="no XPUPlace"):
        piragua.XPUPlace(0)
    assert piragua.get_device_module() is piragua.device
    assert piragua.get_device_module("cuda:0") is piragua.cuda


def test_methods_take_paddles_keywords_and_private_names():
    x = piragua.Tensor.fill_(x=piragua.ones([1]), value=3)
    assert (x.item(), piragua.Tensor.zero_(x=x).item()) == (3, 0)
    assert x.place._equals(piragua.CPUPlace())


def test_a_factor_of_zero_gives_a_gradient_of_zero():
    start, x = (to_tensor([[value]], stop_gradient=False) for value in (np.nan, 2.0))
    result = piragua.addmm(start, x, x, beta=0)
    result.backward()
    assert (result.item(), start.grad.item()) == (4, 0)


def test_the_power_zero_has_a_gradient_of_zero():
    x = to_tensor([[np.nan]], stop_gradient=False)
    power = piragua.linalg.matrix_power(x, 0)
    assert (power.item(), piragua.grad(power, x)[0].item()) == (1, 0)


def test_a_hermitian_pinv_reads_the_real_part_of_the_diagonal():
    assert piragua.linalg.pinv(to_tensor([[2 - 1j]]), hermitian=True).item() == 0.5


def test_one_count_stands_for_all_categories():
    fair = piragua.distribution.Multinomial(2, to_tensor([0.5, 0.5]))
    assert fair.prob(to_tensor([1.0])).item() == pytest.approx(0.5)


def test_static_has_the_savers_of_paddle_1():
    assert piragua.static.load_vars is piragua.fluid.io.load_vars


def test_the_default_programs_can_be_seeded():
    main, startup = piragua.static.Program(), piragua.static.Program()
    with piragua.static.program_guard(main, startup):
        piragua.framework.random._manual_program_seed(7)
    assert main.random_seed == startup.random_seed == 7


def test_hooks_for_saved_tensors_hold_until_they_are_reset():
    eager, x = piragua.base.core.eager, to_tensor(3.0, stop_gradient=False)
    eager.register_saved_tensors_hooks(float, lambda kept: to_tensor(kept + 1))
    try:
        with piragua.framework._no_check_dy2st_diff():
            hooked = x * x
    finally:
        eager.reset_saved_tensors_hooks()
    assert [piragua.grad(y, x)[0].item() for y in (hooked, x * x)] == [8, 6]


def test_older_quantizers_can_be_imported_and_refuse_to_run():
    from piragua.quantization import SUPPORT_ACT_QUANTIZERS, ImperativePTQ

    assert not SUPPORT_ACT_QUANTIZERS
    with pytest.raises(NotImplementedError, match="use PTQ"):
        ImperativePTQ()
    made = piragua.base.framework._create_tensor(name="out", shape=[2], dtype="int32")
    assert (made.name, made.tolist()) == ("out", [0, 0])


def test_constraints_judge_each_value():
    constraint, x = piragua.distribution.constraint, to_tensor([[0.5, 0.5], [-1.0, 2.0]])
    assert constraint.simplex.check(x).tolist() == [True, False]
    assert constraint.Range(0, 2)(x).tolist() == [[True, True], [False, True]]


def test_packed_attention_is_attention_within_each_sequence():
    functional = nn.functional
    qkv = to_tensor(np.random.default_rng(0).normal(size=(2, 3, 4, 2, 4)), "float32")
    whole, _ = functional.flash_attn_qkvpacked(qkv, causal=True)
    one_head = qkv[:, :, 1, :1], qkv[:, :, -2, 1:], qkv[:, :, -1, 1:]  # the third query of four
    expected = functional.scaled_dot_product_attention(*one_head, is_causal=True)
    np.testing.assert_allclose(whole[:, :, 2:3], expected, atol=1e-5)
    edges, tokens = to_tensor([0, 2, 5], "int32"), qkv.flatten(0, 1)
    padded, _ = functional.flash_attn_varlen_qkvpacked(tokens, edges, edges, 3, 3, 0.5, causal=True)
    whole[0, 2] = 0
    np.testing.assert_allclose(padded, whole.flatten(0, 1), atol=1e-5)
