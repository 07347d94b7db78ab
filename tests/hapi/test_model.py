"""`Model`: repeatable and resumable runs, its files, and what it reports."""

import sys
from unittest import mock

import numpy as np
import pytest
import sklearn.metrics

import piragua as paddle
from piragua import nn


class Noisy(paddle.io.Dataset):
    def __len__(self):
        return 12

    def __getitem__(self, index):
        return np.random.normal(index % 2, 0.3, 3).astype("float32"), index % 2


def prepared(seed=0, amp_configs=None, width=4):
    paddle.seed(seed)
    np.random.seed(seed)
    with paddle.utils.unique_name.guard():
        layers = nn.Linear(3, width), nn.BatchNorm1D(width), nn.Dropout(0.2), nn.Linear(width, 2)
        model = paddle.Model(nn.Sequential(*layers))
    rate = paddle.optimizer.lr.CosineAnnealingDecay(0.1, 9)
    optimizer = paddle.optimizer.AdamW(rate, parameters=model.parameters())
    model.prepare(optimizer, nn.CrossEntropyLoss(), paddle.metric.Accuracy(), amp_configs)
    return model


def bits(model):
    return {key: x.numpy().tobytes() for key, x in model.network.state_dict().items()}


@pytest.mark.parametrize(
    ("workers", "amp"), [(0, None), (2, None), (0, {"level": "O2", "incr_every_n_steps": 2})]
)
def test_a_resumed_run_equals_one_that_never_stopped(tmp_path, workers, amp, amp_on_cpu):
    def fit(model, epochs):
        loader = paddle.io.DataLoader(Noisy(), batch_size=4, shuffle=True, num_workers=workers)
        model.fit(loader, epochs=epochs, verbose=0, save_dir=tmp_path)
        return model

    whole, half = bits(fit(prepared(0, amp), 3)), bits(fit(prepared(0, amp), 2))
    paddle.save([paddle.get_rng_state(), np.random.get_state()], tmp_path / "random")
    resumed = prepared(1, amp)
    resumed.load(tmp_path / "final")
    own, numpys = paddle.load(tmp_path / "random")
    paddle.set_rng_state(own)
    np.random.set_state(numpys)
    assert bits(resumed) == half != whole
    assert bits(fit(resumed, 1)) == whole


def test_weights_that_do_not_fit_are_refused_or_skipped(tmp_path):
    prepared().save(tmp_path / "v1.5")
    wider = prepared(width=5)
    before = bits(wider)
    with pytest.raises(ValueError, match=r"0\.weight of shape \[3, 5\]"):
        wider.load(tmp_path / "v1.5")
    assert bits(wider) == before
    with pytest.warns(UserWarning, match="Skip"):
        wider.load(tmp_path / "v1.5", skip_mismatch=True)


def test_an_exported_model_takes_any_batch_size(tmp_path):
    model, x = prepared(), np.ones((5, 3), "float32")
    model.predict_batch(x[:2])
    model.save(tmp_path / "m", training=False)
    loaded = paddle.jit.load(tmp_path / "m")
    np.testing.assert_allclose(loaded(paddle.to_tensor(x)), model.predict_batch(x)[0], atol=1e-5)


@pytest.mark.parametrize(
    ("verbose", "line"), [(1, "\rstep 2/3 [====="), (2, "\nstep 2/3 - loss: ")]
)
def test_progress_is_printed(capsys, verbose, line):
    prepared().fit(Noisy(), Noisy(), batch_size=4, log_freq=1, verbose=verbose)
    printed = capsys.readouterr().out
    assert line in printed and "Epoch 1/1" in printed and "Eval samples: 12" in printed


def test_scores_reach_visualdl_and_wandb(monkeypatch):
    visualdl, wandb = mock.Mock(), mock.Mock(run=None)
    monkeypatch.setitem(sys.modules, "visualdl", visualdl)
    monkeypatch.setitem(sys.modules, "wandb", wandb)
    callbacks = [paddle.callbacks.VisualDL("logs"), paddle.callbacks.WandbCallback()]
    prepared().fit(Noisy(), Noisy(), batch_size=12, verbose=0, callbacks=callbacks)
    tags = [call.kwargs["tag"] for call in visualdl.LogWriter().add_scalar.mock_calls]
    assert tags == ["train/loss", "train/acc", "eval/loss", "eval/acc"]
    assert list(wandb.init().log.call_args.args[0]) == ["epoch", "eval/loss", "eval/acc"]
    wandb.init().finish.assert_called_once()


def test_summary_leaves_the_network_as_it_was(capsys):
    net = prepared().network
    net[2].eval()
    paddle.summary(paddle.jit.to_static(net), [paddle.static.InputSpec([None, 3])])
    assert "[1, 4]" in capsys.readouterr().out
    assert [layer.training for layer in net] == [True, True, False, True]
    assert not net[0]._forward_post_hooks


def test_the_pr_curve_gives_the_average_precision():
    rng, metric = np.random.default_rng(0), paddle.metric.Auc("PR")
    scores, labels = rng.random((50, 2)).round(1), rng.integers(0, 2, 50)
    metric.update(scores, labels)
    expected = sklearn.metrics.average_precision_score(labels, scores[:, 1])
    assert metric.accumulate() == pytest.approx(expected)


def test_the_loss_of_an_evaluation_is_over_all_the_data():
    x = paddle.arange(5.0).reshape([5, 1])
    model = paddle.Model(paddle.nn.Identity())
    model.prepare(loss=paddle.nn.L1Loss())
    data = paddle.io.TensorDataset([x, x * 0])
    assert model.evaluate(data, batch_size=4, verbose=0) == {"loss": [2]}


def test_new_weights_do_not_resume_with_an_earlier_optimizer(tmp_path):
    earlier, resumed = prepared(), prepared()
    earlier.fit(Noisy(), batch_size=4, verbose=0)
    earlier.save(tmp_path / "m")
    paddle.Model(prepared(1).network).save(tmp_path / "m")
    resumed.load(tmp_path / "m")
    assert resumed._optimizer.get_lr() == 0.1 != earlier._optimizer.get_lr()
    assert (tmp_path / "m.pdopt.old").exists()
