"""The rates of each schedule, step by step and after jumps, and its state."""

from tests.recorded.recording import scenario

SCHEDULES = {
    "noam": lambda lr: lr.NoamDecay(64, 5, 2.0),
    "piecewise": lambda lr: lr.PiecewiseDecay([3, 9], [0.5, 0.2, 0.1]),
    "natural": lambda lr: lr.NaturalExpDecay(0.5, 0.1),
    "inverse": lambda lr: lr.InverseTimeDecay(0.5, 0.1),
    "exponential": lambda lr: lr.ExponentialDecay(0.5, 0.9, last_epoch=2),
    "step": lambda lr: lr.StepDecay(0.5, 4, 0.8),
    "multi step": lambda lr: lr.MultiStepDecay(0.5, [2, 4, 11], 0.8),
    "polynomial": lambda lr: lr.PolynomialDecay(0.5, 10, 0.01, 2.0),
    "polynomial cycle": lambda lr: lr.PolynomialDecay(0.5, 6, cycle=True),
    "warmup": lambda lr: lr.LinearWarmup(0.4, 5, 0.0, 0.5),
    "warmup cosine": lambda lr: lr.LinearWarmup(lr.CosineAnnealingDecay(0.5, 9), 5, 0.1, 0.5),
    "lambda": lambda lr: lr.LambdaDecay(0.5, lambda epoch: 0.9**epoch),
    "multiplicative": lambda lr: lr.MultiplicativeDecay(0.5, lambda epoch: 1 - 0.1 / epoch),
    "cosine": lambda lr: lr.CosineAnnealingDecay(0.5, 7, 0.01),
    "restarts": lambda lr: lr.CosineAnnealingWarmRestarts(0.5, 4),
    "longer restarts": lambda lr: lr.CosineAnnealingWarmRestarts(0.5, 2, 2, 0.01),
    "one cycle": lambda lr: lr.OneCycleLR(0.5, 24),
    "three phases": lambda lr: lr.OneCycleLR(0.5, 24, 10, 0.001, 0.25, "linear", True),
    "cyclic": lambda lr: lr.CyclicLR(0.1, 0.5, 3),
    "cyclic halving": lambda lr: lr.CyclicLR(0.1, 0.5, 2, 5, "triangular2"),
    "cyclic decaying": lambda lr: lr.CyclicLR(0.1, 0.5, 3, mode="exp_range", exp_gamma=0.9),
    "cyclic scaled": lambda lr: lr.CyclicLR(0.1, 0.5, 3, scale_fn=lambda cycle: 1 / cycle),
    "linear": lambda lr: lr.LinearLR(0.5, 10, 0.2, 0.9),
}


def rates_after(schedule, arguments):
    return [schedule.step(argument) or schedule() for argument in arguments]


@scenario(SCHEDULES, rtol=1e-6, atol=1e-12)
def stepping(paddle, make):
    schedule = make(paddle.optimizer.lr)
    return schedule(), rates_after(schedule, [None] * 24), schedule.state_dict()


# Paddle's LinearLR builds on its last rate, so it is wrong after a jump.
@scenario({k: v for k, v in SCHEDULES.items() if k != "linear"}, rtol=1e-6, atol=1e-12)
def jumping(paddle, make):
    return rates_after(make(paddle.optimizer.lr), [13, 2, None, 20, 0])


@scenario({f"{m} {t}": (m, t) for m in ("min", "max") for t in ("rel", "abs")}, rtol=1e-6)
def plateau(paddle, case):
    schedule = paddle.optimizer.lr.ReduceOnPlateau(1.0, case[0], 0.5, 1, 0.1, case[1], 1, 0.05)
    metrics = [5, 4.8, 4.7, 4.65, 3, 3.2, 3.1, 6, 6.3, 6.5, 2, 2, 2, 2, 2, 2, 2, 2, 2, 2, 2, 2]
    return rates_after(schedule, metrics), schedule.state_dict()
