"""The rows of the compatibility table for `paddle.fluid`, on top of those for `paddle.base`."""

_F = "_src.compat.fluid"
_DATA = "_src.compat.datasets"
_READERS = "_src.compat.readers"


def _under(package: str, names: str) -> str:
    return " ".join([package, *(f"{package}.{name}" for name in names.split())])


def _also(names: str, suffix: str) -> str:
    """Return the entries for classes that also go by a longer name."""
    return " ".join(f"{name} {name}{suffix}={name}" for name in names.split())


def _of(prefix: str, names: str) -> dict[str, str]:
    return {_DATA: " ".join(f"{name}={prefix}_{name}" for name in names.split())}


_LAYERS = _under(
    "fluid.layers",
    """control_flow detection io learning_rate_scheduler loss metric_op nn ops rnn sequence_lod
    tensor""",
)
_DYGRAPH = _under(
    "fluid.dygraph", "base checkpoint container layers learning_rate_scheduler nn parallel"
)

MODULES: dict[str, dict[str, str]] = {
    "fluid": {
        "nn": "Layer",
        "": "VarBase=Tensor is_compiled_with_xpu",
        "static": "BuildStrategy WeightNormParamAttr append_backward cuda_places gradients",
        "utils": "require_version",
        f"{_F}.feeding": "DataFeeder data",
        f"{_F}.dygraph": "load_dygraph save_dygraph",
        f"{_F}.modes": "disable_dygraph enable_dygraph",
        f"{_F}.saving": "load load_program_state save set_program_state",
        f"{_F}.running": "memory_optimize release_memory=memory_optimize",
    },
    "fluid fluid.input": {
        f"{_F}.weights": "embedding=embedding_v2",
        f"{_F}.plain": "one_hot=one_hot_v2",
    },
    "fluid fluid.compiler fluid.executor fluid.parallel_executor": {
        "static": "BuildStrategy",
        f"{_F}.running": "CompiledProgram ExecutionStrategy Executor ParallelExecutor",
    },
    "fluid.framework": {
        "static": "cuda_places",
        "utils": "require_version",
        f"{_F}.tools": "_get_var",
    },
    "fluid.core": {
        f"{_F}.feeding": "EOFException",
        "_src.core.gpu": "get_cuda_device_count=count",
        "": "VarBase=Tensor",
    },
    "fluid.backward": {"static": "append_backward gradients"},
    "fluid.param_attr": {"static": "WeightNormParamAttr"},
    "fluid.data_feeder": {f"{_F}.feeding": "DataFeeder"},
    _LAYERS: {
        **{f"{_F}.{x}": "*" for x in ["plain", "tensors", "weights", "images", "losses"]},
        **{f"{_F}.{x}": "*" for x in ["measures", "control", "cells", "decoders"]},
        f"{_F}.schedules": "* _decay_step_counter",
        f"{_F}.feeding": """data=batched_data create_py_reader_by_data double_buffer py_reader
            read_file""",
        f"{_F}.members": "",
        "static": "Print",
        "static.nn": "case cond py_func switch_case while_loop",
        "_src.nn.decoding": "BeamSearchDecoder Decoder",
    },
    "fluid.layers.rnn": {f"{_F}.cells": "__wrapped__=rnn"},
    "fluid.layers.utils": {"_src.core.nests": "*", f"{_F}.tools": "convert_to_list"},
    "fluid.nets": {f"{_F}.nets": "*"},
    "fluid.contrib fluid.contrib.layers fluid.contrib.layers.rnn_impl": {
        f"{_F}.cells": "BasicGRUUnit BasicLSTMUnit basic_gru basic_lstm",
        f"{_F}.plain": "index_sample",
    },
    "fluid.contrib.reader": {_READERS: "distributed_batch_reader"},
    "fluid.io fluid.reader": {f"{_F}.feeding": "DataLoader PyReader=GeneratorLoader"},
    "fluid.io": {f"{_F}.saving": "*", _READERS: "*", "": "batch"},
    "fluid.initializer": {
        f"{_F}.parameters": _also(
            "Constant MSRA Normal TruncatedNormal Uniform Xavier", "Initializer"
        )
        + " init_on_cpu",
        "nn.initializer": "Initializer NumpyArrayInitializer=Assign "
        + _also("Bilinear", "Initializer"),
    },
    "fluid.regularizer": {f"{_F}.parameters": _also("L1Decay L2Decay", "Regularizer")},
    "fluid.clip": {
        f"{_F}.parameters": """GradientClipByGlobalNorm GradientClipByNorm GradientClipByValue
            set_gradient_clip""",
        f"{_F}.optimizers": "append_gradient_clip_ops=clipped",
    },
    "fluid.dygraph_grad_clip": {
        f"{_F}.parameters": """GradClipByGlobalNorm=GradientClipByGlobalNorm
            GradClipByNorm=GradientClipByNorm"""
    },
    "fluid.optimizer": {
        f"{_F}.optimizers": "ModelAverage Optimizer "
        + _also(
            """Adadelta Adagrad Adam Adamax DecayedAdagrad Ftrl Lamb LarsMomentum Momentum RMSProp
            SGD""",
            "Optimizer",
        ),
        "static": "ExponentialMovingAverage",
    },
    "fluid fluid.dataset": {f"{_F}.slots": "DatasetFactory InMemoryDataset QueueDataset"},
    "fluid.incubate.data_generator": {
        f"{_F}.slots": "MultiSlotDataGenerator MultiSlotStringDataGenerator=MultiSlotDataGenerator"
    },
    "fluid.profiler": {f"{_F}.tools": "profiler reset_profiler start_profiler stop_profiler"},
    "fluid.wrapped_decorator": {f"{_F}.tools": "signature_safe_contextmanager wrap_decorator"},
    "fluid.dygraph fluid.dygraph.parallel": {f"{_F}.tools": "prepare_context"},
    "fluid.layer_helper": {f"{_F}.helpers": "LayerHelper"},
    "fluid.dygraph.layer_object_helper": {f"{_F}.helpers": "LayerObjectHelper"},
    "fluid.metrics": {f"{_F}.metrics": "*"},
    "fluid.average": {f"{_F}.metrics": "WeightedAverage=Accuracy"},
    "fluid.evaluator": {f"{_F}.measures": "ChunkEvaluator EditDistance=EditDistanceEvaluator"},
    _DYGRAPH: {
        "": "DataParallel grad no_grad enabled=in_dynamic_mode",
        "nn": """BCELoss BatchNorm L1Loss Layer LayerList MSELoss NLLLoss ParameterList Sequential
            SpectralNorm""",
        "jit": "declarative=to_static",
        "distributed": "Env=ParallelEnv ParallelEnv",
        f"{_F}.dygraph": "*",
        f"{_F}.members": "",
        f"{_F}.modes": "disable_dygraph enable_dygraph guard",
        f"{_F}.schedules": """CosineDecay ExponentialDecay InverseTimeDecay LambdaDecay
            LearningRateDecay LinearLrWarmup MultiStepDecay NaturalExpDecay NoamDecay PiecewiseDecay
            PolynomialDecay StepDecay""",
    },
    "dataset.common": {_DATA: "DATA_HOME download"},
    "dataset.mnist": _of("mnist", "train test"),
    "dataset.cifar": _of("cifar", "train10 test10 train100 test100"),
    "dataset.flowers": _of("flowers", "train test valid"),
    "dataset.uci_housing": _of("housing", "train test feature_names"),
    "dataset.imdb": _of("imdb", "train test word_dict"),
    "dataset.imikolov": _of("imikolov", "train test build_dict DataType"),
    "dataset.movielens": _of(
        "movielens",
        """train test age_table get_movie_title_dict max_job_id max_movie_id max_user_id
        movie_categories movie_info user_info""",
    ),
    "dataset.conll05": _of("conll05", "test get_dict get_embedding"),
    "dataset.wmt14": _of("wmt14", "train test gen get_dict"),
    "dataset.wmt16": _of("wmt16", "train test validation get_dict"),
    "reader reader.decorator": {_READERS: "*"},
}
