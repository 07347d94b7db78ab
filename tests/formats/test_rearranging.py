"""The statements of `aoa_config`, and the checkpoints that are saved and loaded through them."""

import weakref

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import piragua as paddle
import piragua.distributed as dist
from piragua._src.formats.rearranging import Rearrangement
from piragua._src.nn.shards import ShardedWeight

HEADS = "num_heads=4, num_key_value_groups = 2"
QKV = {"q": [[0, 1, 2, 3]], "k": [[4, 5]], "v": [[6, 7]]}


def rearranged(state, *statements, **options):
    tensors = {key: paddle.to_tensor(x) for key, x in state.items()}
    found = Rearrangement(tensors, {"aoa_statements": statements, **options}).take()
    return {key: x.tolist() for key, x in found}


@pytest.mark.parametrize(
    ("before", "statement", "after"),
    [
        ({"a": [1], "other": [2]}, "a -> b", {"b": [1], "other": [2]}),
        ({"a": [[1, 2]]}, "a^T -> a", {"a": [[1], [2]]}),
        ({"a": [[[1, 2]]]}, 'a -> b, permute="[2, 0, 1]"', {"b": [[[1]], [[2]]]}),
        ({"a": [1], "b": [2]}, "a, b -> c, axis=0", {"c": [1, 2]}),
        ({"g": [[1], [2]], "u": [[3], [4]]}, "g^T, u^T -> f, fused_ffn", {"f": [[1, 2, 3, 4]]}),
        (QKV, f"q, k, v -> f, fused_qkv, {HEADS}", {"f": [[0, 1, 4, 6, 2, 3, 5, 7]]}),
        (QKV, f"q, k, v -> f, fused_qkv_old, {HEADS}", {"f": [[0, 1, 2, 3, 4, 5, 6, 7]]}),
        (
            {"l.0.e.1": [1], "l.12.e.0": [2]},
            "l.$LAYER_ID.e.$EXPERT_ID -> w.$EXPERT_ID.$LAYER_ID",
            {"w.1.0": [1], "w.0.12": [2]},
        ),
    ],
)
def test_a_statement_and_its_reverse(before, statement, after):
    assert rearranged(before, statement) == after
    assert rearranged(after, statement, aoa_config_reverse=True) == before


def test_weights_are_converted_and_dropped():
    state = {"a": [1 + 2**-10], "b": [2.0]}
    assert rearranged(state, "a -> a, dtype='bfloat16'", "b -> _") == {"a": [1.0]}


@pytest.mark.parametrize(
    ("statement", "message"),
    [
        ("a", "sources -> targets"),
        ("a, a -> b, c", "single source or target"),
        ("absent -> b", "there is no absent"),
        ("a -> b, c, axis=0", "equal division"),
        ("a -> b, scale=2", "scale"),
        ("a* -> b", "not supported"),
    ],
)
def test_a_bad_statement_is_named(statement, message):
    with pytest.raises((ValueError, NotImplementedError), match=message):
        rearranged({"a": [1, 2, 3]}, statement)


def test_a_result_is_not_kept_once_it_has_been_given():
    state = {"a": paddle.ones([2]), "b": paddle.ones([2])}
    weights = Rearrangement(state, {"aoa_statements": ["a, a -> c", "b, b -> d"]}).take()
    first = weakref.ref(next(weights)[1]._array)
    next(weights)
    assert first() is None


def test_a_layer_goes_through_a_folder_of_safetensors(tmp_path):
    net, twin = paddle.nn.Linear(2, 3), paddle.nn.Linear(2, 3)
    twin.bias.set_value(paddle.ones([3]))
    published = dict(net.full({"aoa_statements": ["weight^T -> w"]}))
    paddle.save(published, tmp_path / "model.safetensors", safetensors=True)
    config = {"aoa_statements": ["w^T -> weight", "_ -> bias"]}
    dist.load_state_dict(twin.sharded_state_dict(), tmp_path, aoa_config=config, safetensors=True)
    assert (twin.weight.tolist(), twin.bias.tolist()) == (net.weight.tolist(), [1, 1, 1])
    block = ShardedWeight("w", paddle.zeros([1, 2]), (1, 2), (3, 2), (2, 0))
    dist.load_state_dict({"w": block}, tmp_path, safetensors=True)
    assert_array_equal(block.local_tensor, net.weight.numpy().T[2:])
    with pytest.raises(ValueError, match="lacks weight"):
        dist.load_state_dict(twin.state_dict(), tmp_path, safetensors=True)


def test_an_optimizer_resumes_from_its_shards(tmp_path):
    nets = [paddle.nn.Linear(2, 3), paddle.nn.Linear(2, 3)]
    old, new = (paddle.optimizer.AdamW(parameters=net.parameters()) for net in nets)
    nets[0](paddle.ones([1, 2])).sum().backward()
    old.step()
    dist.save_state_dict(old.sharded_state_dict(nets[0].sharded_state_dict()), tmp_path)
    assert "bias.beta1_pow_acc_0" in paddle.load(tmp_path / "0.metadata").state_dict_metadata
    new._create_accumulators(None, nets[1].parameters())
    dist.load_state_dict(new.sharded_state_dict(nets[1].sharded_state_dict()), tmp_path)
    np.testing.assert_allclose(new._get_accumulator("moment1", nets[1].weight), 0.1, rtol=1e-6)
