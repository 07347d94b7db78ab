"""Twenty steps of each optimizer on a small network: the losses, and the state that is left."""

import warnings

import numpy as np

from tests.recorded.recording import scenario

STEPS = 20
_random = np.random.RandomState(0)
_WEIGHTS = [_random.normal(0, 0.5, shape).astype("float32") for shape in [(4, 5), (5,), (5, 2)]]
INPUTS = _random.normal(size=(STEPS, 8, 4)).astype("float32")
TARGETS = np.tanh(INPUTS[..., :2] - INPUTS[..., 2:])


def make_parameters(paddle, attrs=({}, {}, {})):
    def make(value, attr):
        attr = paddle.ParamAttr(initializer=paddle.nn.initializer.Assign(value), **attr)
        return paddle.create_parameter(list(value.shape), "float32", attr=attr)

    return list(map(make, _WEIGHTS, attrs))


def loss_of(paddle, parameters, x, y):
    first, bias, second = parameters
    error = paddle.matmul(paddle.tanh(paddle.matmul(x, first) + bias), second) - y
    return (error * error).mean()


def train(paddle, parameters, optimizer, steps=range(STEPS), schedule=None):
    losses = []
    for step in steps:
        loss = loss_of(paddle, parameters, *map(paddle.to_tensor, (INPUTS[step], TARGETS[step])))
        loss.backward()
        optimizer.step()
        optimizer.clear_grad()
        if schedule:
            schedule.step()
        losses.append(float(loss))
    return losses


SETTINGS = {
    "SGD": {},
    "SGD decay": {"weight_decay": 0.3},
    "Momentum": {},
    "Momentum nesterov": {"use_nesterov": True, "momentum": 0.8, "weight_decay": 0.1},
    "Adagrad": {"initial_accumulator_value": 0.1},
    "Adadelta": {"learning_rate": 5.0, "rho": 0.9},
    "RMSProp": {"learning_rate": 0.01},
    "RMSProp centered": {"learning_rate": 0.01, "centered": True, "momentum": 0.5},
    "ASGD": {"batch_num": 3},
    "Rprop": {"learning_rate": 0.02, "learning_rate_range": (0.005, 0.05)},
    "Adam": {},
    "Adam named": {"name": "mine", "beta1": 0.5, "epsilon": 0.01, "weight_decay": 0.1},
    "Adam amsgrad": {"amsgrad": True, "beta2": 0.7},
    "Adam lazy": {"lazy_mode": True},
    "AdamW": {"weight_decay": 0.5},
    "AdamW chosen": {"weight_decay": 0.5, "apply_decay_param_fun": lambda name: "_1." in name},
    "Adamax": {},
    "Lamb": {"lamb_weight_decay": 0.1},
    "Lamb excluded": {"exclude_from_weight_decay_fn": lambda param: param.ndim == 1},
    "Lamb always": {"lamb_weight_decay": 0.0, "always_adapt": True},
    "NAdam": {},
    "RAdam": {"beta2": 0.9},
}
CASES = {name: (name.split()[0], {"learning_rate": 0.05, **s}) for name, s in SETTINGS.items()}


@scenario(CASES)
def eager(paddle, case):
    parameters = make_parameters(paddle)
    optimizer = getattr(paddle.optimizer, case[0])(parameters=parameters, **case[1])
    losses = train(paddle, parameters, optimizer)
    state = {k: v for k, v in optimizer.state_dict().items() if k.startswith(parameters[1].name)}
    return losses, state


@scenario({name: name for name in ["SGD", "Momentum", "Adam", "AdamW", "RMSProp"]})
def groups(paddle, name):
    parameters = make_parameters(paddle, [{"learning_rate": 3.0}, {}, {}])
    own = {"learning_rate": 0.2, "weight_decay": 0.5, "beta1": 0.6, "momentum": 0.4}
    optimizer = getattr(paddle.optimizer, name)(
        0.03,
        parameters=[{"params": parameters[:2]}, {"params": parameters[2:], **own}],
        weight_decay=0.1,
        grad_clip=paddle.nn.ClipGradByGlobalNorm(0.2),
    )
    return train(paddle, parameters, optimizer)


@scenario({name: name for name in ["SGD", "Momentum", "AdamW"]})
def parameter_attributes(paddle, name):
    attrs = [
        {"learning_rate": 0.3, "regularizer": paddle.regularizer.L1Decay(0.05)},
        {"need_clip": False, "regularizer": paddle.regularizer.L2Decay(0.4)},
        {},
    ]
    parameters, clip = make_parameters(paddle, attrs), paddle.nn.ClipGradByGlobalNorm(0.2)
    make = getattr(paddle.optimizer, name)
    return train(
        paddle, parameters, make(0.05, parameters=parameters, weight_decay=0.1, grad_clip=clip)
    )


@scenario({name: name for name in ["ClipGradByValue", "ClipGradByNorm", "ClipGradByGlobalNorm"]})
def clipping(paddle, name):
    parameters, clip = make_parameters(paddle), getattr(paddle.nn, name)(0.1)
    return train(paddle, parameters, paddle.optimizer.SGD(0.3, parameters, grad_clip=clip))


@scenario({name: CASES[name] for name in ["SGD decay", "Momentum", "Adam", "AdamW", "Adagrad"]})
def static(paddle, case):
    paddle.enable_static()
    try:
        main, startup = paddle.static.Program(), paddle.static.Program()
        with paddle.static.program_guard(main, startup):
            x, y = paddle.static.data("x", [-1, 4]), paddle.static.data("y", [-1, 2])
            loss = loss_of(paddle, make_parameters(paddle), x, y)
            schedule = paddle.optimizer.lr.StepDecay(0.1, 5, 0.5)
            settings = {"learning_rate": schedule, "grad_clip": paddle.nn.ClipGradByGlobalNorm(0.5)}
            getattr(paddle.optimizer, case[0])(**case[1] | settings).minimize(loss)
        executor, losses = paddle.static.Executor(), []
        with paddle.static.scope_guard(paddle.static.Scope()):
            executor.run(startup)
            for x, y in zip(INPUTS, TARGETS, strict=True):
                losses += executor.run(main, {"x": x, "y": y}, [loss])
                schedule.step()
        return losses
    finally:
        paddle.disable_static()


@scenario(
    {
        "fixed": (0.3, None),
        "wolfe": (1.0, "strong_wolfe"),
        "far": (30.0, "strong_wolfe"),
        "near": (0.001, "strong_wolfe"),
    },
    rtol=1e-3,
)
def lbfgs(paddle, case):
    parameters = [paddle.to_tensor(w, "float64", stop_gradient=False) for w in _WEIGHTS]
    x, y = (paddle.to_tensor(data, "float64") for data in (INPUTS[:4], TARGETS[:4]))
    optimizer = paddle.optimizer.LBFGS(
        case[0], 2, 50, history_size=5, line_search_fn=case[1], parameters=parameters
    )

    def closure():
        optimizer.clear_grad()
        loss = loss_of(paddle, parameters, x, y)
        loss.backward()
        return loss

    losses = [float(optimizer.step(closure)) for _ in range(STEPS)]
    state = optimizer.state_dict()["state"]
    return losses, state["n_iter"], state["func_evals"]


@scenario(
    {name: CASES[name] for name in ["SGD", "SGD decay", "Lamb", "Adagrad", "Adam", "Adam lazy"]}
)
def sparse_embedding(paddle, case):
    start = paddle.nn.initializer.Assign(INPUTS[:, 0])
    words = paddle.nn.Embedding(STEPS, 4, sparse=True, weight_attr=start)
    clip = paddle.nn.ClipGradByGlobalNorm(3.0)
    make, losses = getattr(paddle.optimizer, case[0]), []
    optimizer = make(parameters=words.parameters(), grad_clip=clip, **case[1])
    if case[0] == "Adam" and paddle.__name__ == "paddle":  # it advances these before it uses them
        optimizer._create_accumulators(paddle.static.Program().global_block(), [words.weight])
        for power in ("beta1_pow_acc", "beta2_pow_acc"):
            optimizer._get_accumulator(power, words.weight).fill_(1)
    for batches in np.random.RandomState(0).randint(0, STEPS, (STEPS, 2, 2, 3)):
        for ids in map(paddle.to_tensor, batches):
            loss = ((words(ids) * words(ids[:1]) - 1) ** 2).mean()
            loss.backward()
            losses.append(float(loss))
        is_sparse = words.weight.grad.is_selected_rows()
        optimizer.step()
        optimizer.clear_grad()
    return losses, words.weight, is_sparse


@scenario({f"{x} {y}": (x, y) for x in ["O1", "O2"] for y in ["float16", "bfloat16"]})
def mixed_precision_on_a_cpu(paddle, case):
    layer = paddle.nn.Linear(4, 5, paddle.nn.initializer.Assign(_WEIGHTS[0]))
    optimizer, losses = paddle.optimizer.Adam(0.05, parameters=layer.parameters()), []
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        scaler = paddle.amp.GradScaler()
        paddle.amp.decorate(layer, optimizer, *case)
        for x in map(paddle.to_tensor, INPUTS):
            with paddle.amp.auto_cast(level=case[0], dtype=case[1]):
                scaled = scaler.scale((layer(x) ** 2).mean())
            scaled.backward()
            scaler.step(optimizer)
            scaler.update()
            optimizer.clear_grad()
            losses.append(float(scaled))
    return losses, layer.weight.dtype == paddle.float32, scaler.is_enable()
