import importlib

import numpy as np

from tests.recorded.recording import scenario


def small_net(paddle):
    nn, random = paddle.nn, np.random.RandomState(0)
    first = nn.Conv2D(1, 2, 3, padding=1, padding_mode="reflect")
    net = nn.Sequential(first, nn.ReLU(), nn.Sequential(nn.Flatten(), nn.Linear(18, 2)))
    for parameter in net.parameters():
        parameter.set_value(random.normal(0, 0.4, parameter.shape).astype("float32"))
    return net, paddle.to_tensor(random.normal(size=(5, 4, 1, 3, 3)).astype("float32"))


def module(paddle, name):
    return importlib.import_module(f"{paddle.__name__}.quantization{name}")


@scenario({"8 bits": 8, "4 bits": 4})
def training(paddle, bits):
    net, batches = small_net(paddle)
    quanter = module(paddle, ".quanters").FakeQuanterWithAbsMaxObserver(bit_length=bits)
    method = module(paddle, "").QAT(module(paddle, "").QuantConfig(quanter, quanter))
    net, losses = method.quantize(net, inplace=True), []
    optimizer = paddle.optimizer.SGD(0.05, parameters=net.parameters())
    for batch in batches:
        losses.append((net(batch) ** 2).mean())
        losses[-1].backward()
        optimizer.step()
        optimizer.clear_grad()
    net.eval()
    state = {key: value.numpy() for key, value in net.state_dict().items()}
    return [x.item() for x in losses], state, net(batches[0])


@scenario({"whole weights": False, "float weights": True})
def calibration(paddle, remain_weight):
    net, batches = small_net(paddle)
    observer = module(paddle, ".observers").AbsmaxObserver()
    config = module(paddle, "").QuantConfig(None, None)
    config.add_type_config([paddle.nn.Conv2D, paddle.nn.Linear], observer, observer)
    method = module(paddle, "").PTQ(config)
    net.eval()
    net = method.quantize(net)
    for batch in batches:
        net(batch)
    net = method.convert(net, True, remain_weight)
    return dict(net.state_dict()), net(batches[0])
