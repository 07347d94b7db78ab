"""Layers over images and boxes that need more than a row of the table."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

from piragua._src.compat.fluid.calling import op, outputs, per_axis
from piragua._src.compat.fluid.modes import script
from piragua._src.compat.fluid.weights import conv2d
from piragua._src.dispatch import Tensor
from piragua._src.dispatch.state import state

__all__ = [
    *("adaptive_pool2d", "adaptive_pool3d", "box_coder", "collect_fpn_proposals"),
    *("density_prior_box", "detection_output", "distribute_fpn_proposals", "dropout"),
    *("generate_proposals", "im2sequence", "image_resize", "image_resize_short", "interpolate"),
    *("matrix_nms", "multi_box_head", "pool2d", "pool3d", "prior_box", "resize_bilinear"),
    *("resize_nearest", "resize_trilinear"),
]

_VARIANCE = (0.1, 0.1, 0.2, 0.2)


def dropout(
    x: Tensor,
    dropout_prob: float,
    is_test: bool = False,
    seed: int | None = None,
    name: str | None = None,
    dropout_implementation: str = "downgrade_in_infer",
) -> Tensor:
    """Return `x` with some elements zeroed. In eager mode, a Layer's `eval` turns that off.

    `seed` is a hint: Paddle 1 would drop the same elements in every run.
    """
    if dropout_implementation not in ("downgrade_in_infer", "upscale_in_train"):
        raise ValueError(f"dropout: there is no implementation called {dropout_implementation!r}")
    is_test = is_test or (state.tracer is None and not script.is_training)
    settings = {"is_test": is_test, "dropout_implementation": dropout_implementation}
    return op("dropout", X=x, dropout_prob=dropout_prob, **settings)


def _paddings(padding: Any, rank: int, data_format: str) -> dict[str, Any]:
    if isinstance(padding, str):
        return {"paddings": [0] * rank, "padding_algorithm": padding.upper()}
    padding = per_axis(padding, rank)
    if isinstance(padding[0], (list, tuple)):  # a pair for every axis
        pairs = padding[2:] if data_format[1] == "C" else padding[1:-1]
        padding = [side for pair in pairs for side in pair]
    return {"paddings": padding}


def _pool(rank: int, default_format: str) -> Callable[..., Tensor]:
    def pool(
        input: Tensor,
        pool_size: Any = -1,
        pool_type: str = "max",
        pool_stride: Any = 1,
        pool_padding: Any = 0,
        global_pooling: bool = False,
        use_cudnn: bool = True,
        ceil_mode: bool = False,
        name: str | None = None,
        exclusive: bool = True,
        data_format: str = default_format,
    ) -> Tensor:
        """Return the maximum or the mean of each window."""
        if pool_size == -1 and not global_pooling:
            raise ValueError("pool_size is needed, unless global_pooling is True")
        return op(
            f"pool{rank}d",
            X=input,
            ksize=per_axis(1 if global_pooling else pool_size, rank),
            strides=per_axis(pool_stride, rank),
            pooling_type=pool_type,
            global_pooling=global_pooling,
            ceil_mode=ceil_mode,
            exclusive=exclusive,
            data_format=data_format,
            **_paddings(pool_padding, rank, data_format),
        )

    return pool


def _adaptive_pool(rank: int) -> Callable[..., Any]:
    def adaptive_pool(
        input: Tensor,
        pool_size: Any,
        pool_type: str = "max",
        require_index: bool = False,
        name: str | None = None,
    ) -> Any:
        """Return the maximum or the mean of each of `pool_size` windows."""
        window = {"ksize": per_axis(pool_size, rank), "strides": [1] * rank, "paddings": [0] * rank}
        if not require_index:
            return op(f"pool{rank}d", X=input, pooling_type=pool_type, adaptive=True, **window)
        if pool_type != "max":
            raise ValueError("require_index needs the pool_type max")
        return tuple(
            outputs(f"max_pool{rank}d_with_index", X=input, adaptive=True, **window).values()
        )

    return adaptive_pool


pool2d, pool3d = _pool(2, "NCHW"), _pool(3, "NCDHW")
adaptive_pool2d, adaptive_pool3d = _adaptive_pool(2), _adaptive_pool(3)


def im2sequence(
    input: Tensor,
    filter_size: Any = 1,
    stride: Any = 1,
    padding: Any = 0,
    input_image_size: Tensor | None = None,
    out_stride: Any = 1,
    name: str | None = None,
) -> Tensor:
    """Return a sequence for each image, with a row for each window."""
    padding = list(per_axis(padding, 2))
    return op(
        "im2sequence",
        X=input,
        Y=input_image_size,
        kernels=per_axis(filter_size, 2),
        strides=per_axis(stride, 2),
        paddings=padding * 2 if len(padding) == 2 else padding,
        out_stride=per_axis(out_stride, 2),
    )


def image_resize(
    input: Tensor,
    out_shape: Any = None,
    scale: Any = None,
    name: str | None = None,
    resample: str = "BILINEAR",
    actual_shape: Tensor | None = None,
    align_corners: bool = True,
    align_mode: int = 1,
    data_format: str = "NCHW",
) -> Tensor:
    """Return images of the size `out_shape`, or `scale` times as large."""
    method, size = resample.lower(), out_shape if actual_shape is None else actual_shape
    if method not in ("linear", "bilinear", "trilinear", "nearest", "bicubic"):
        raise ValueError(f"image_resize: there is no resample called {resample!r}")
    if size is None and scale is None:
        raise ValueError("image_resize needs out_shape or scale")
    given: dict[str, Any]
    if size is None:
        given = {"Scale": scale} if isinstance(scale, Tensor) else {"scale": float(scale)}
    elif isinstance(size, Tensor):
        given = {"OutSize": size}
    elif any(isinstance(length, Tensor) for length in size):
        given = {"SizeTensor": list(size)}
    else:
        given = dict(zip(("out_w", "out_h", "out_d"), map(int, size[::-1]), strict=False))
    return op(
        f"{method}_interp",
        X=input,
        interp_method=method,
        align_corners=align_corners,
        align_mode=align_mode,
        data_layout="NCHW" if data_format[1] == "C" else "NHWC",
        **given,
    )


interpolate = image_resize


def _resize(resample: str) -> Callable[..., Tensor]:
    def resize(
        input: Tensor,
        out_shape: Any = None,
        scale: Any = None,
        name: str | None = None,
        actual_shape: Tensor | None = None,
        align_corners: bool = True,
        align_mode: int = 1,
        data_format: str = "NCHW",
    ) -> Tensor:
        """Return `image_resize` with the method that this function is named after."""
        settings = actual_shape, align_corners, align_mode, data_format
        return image_resize(input, out_shape, scale, name, resample, *settings)

    return resize


resize_bilinear, resize_trilinear = _resize("BILINEAR"), _resize("TRILINEAR")


def resize_nearest(
    input: Tensor,
    out_shape: Any = None,
    scale: Any = None,
    name: str | None = None,
    actual_shape: Tensor | None = None,
    align_corners: bool = True,
    data_format: str = "NCHW",
) -> Tensor:
    """Return `image_resize` with the nearest pixels."""
    settings = actual_shape, align_corners, 1, data_format
    return image_resize(input, out_shape, scale, name, "NEAREST", *settings)


def image_resize_short(input: Tensor, out_short_len: int, resample: str = "BILINEAR") -> Tensor:
    """Return images in the same proportions, whose shorter side has this length."""
    sides = input.shape[2:]
    size = [int(side * out_short_len / min(sides) + 0.5) for side in sides]
    return image_resize(input, size, resample=resample)


def prior_box(
    input: Tensor,
    image: Tensor,
    min_sizes: Any,
    max_sizes: Any = None,
    aspect_ratios: Any = (1.0,),
    variance: Sequence[float] = _VARIANCE,
    flip: bool = False,
    clip: bool = False,
    steps: Sequence[float] = (0.0, 0.0),
    offset: float = 0.5,
    name: str | None = None,
    min_max_aspect_ratios_order: bool = False,
) -> tuple[Tensor, ...]:
    """Return the default boxes of SSD for each place of a feature map, and their variances."""
    found = outputs(
        "prior_box",
        Input=input,
        Image=image,
        min_sizes=per_axis(min_sizes, 1),
        max_sizes=[size for size in per_axis(max_sizes, 1) or () if size > 0],
        aspect_ratios=per_axis(aspect_ratios, 1),
        variances=variance,
        flip=flip,
        clip=clip,
        step_w=steps[0],
        step_h=steps[1],
        offset=offset,
        min_max_aspect_ratios_order=min_max_aspect_ratios_order,
    )
    return tuple(found.values())


def density_prior_box(
    input: Tensor,
    image: Tensor,
    densities: Sequence[int] | None = None,
    fixed_sizes: Sequence[float] | None = None,
    fixed_ratios: Sequence[float] | None = None,
    variance: Sequence[float] = _VARIANCE,
    clip: bool = False,
    steps: Sequence[float] = (0.0, 0.0),
    offset: float = 0.5,
    flatten_to_2d: bool = False,
    name: str | None = None,
) -> tuple[Tensor, ...]:
    """Return default boxes on a finer grid around each place, and their variances."""
    found = outputs(
        "density_prior_box",
        Input=input,
        Image=image,
        densities=densities,
        fixed_sizes=fixed_sizes,
        fixed_ratios=fixed_ratios,
        variances=variance,
        clip=clip,
        step_w=steps[0],
        step_h=steps[1],
        offset=offset,
        flatten_to_2d=flatten_to_2d,
    )
    return tuple(found.values())


def multi_box_head(
    inputs: Sequence[Tensor],
    image: Tensor,
    base_size: int,
    num_classes: int,
    aspect_ratios: Sequence[Any],
    min_ratio: Any = None,
    max_ratio: Any = None,
    min_sizes: Any = None,
    max_sizes: Any = None,
    steps: Any = None,
    step_w: Any = None,
    step_h: Any = None,
    offset: float = 0.5,
    variance: Sequence[float] = _VARIANCE,
    flip: bool = True,
    clip: bool = False,
    kernel_size: int = 1,
    pad: int = 0,
    stride: int = 1,
    name: str | None = None,
    min_max_aspect_ratios_order: bool = False,
) -> tuple[Tensor, ...]:
    """Return SSD's offsets and scores for the default boxes, and those with their variances."""
    if min_sizes is None:  # percentages of the base, spread evenly over all maps but the first
        gap = math.floor((max_ratio - min_ratio) / (len(inputs) - 2))
        ratios = range(min_ratio, max_ratio + 1, gap)
        min_sizes = [base_size * ratio / 100 for ratio in (10, *ratios)]
        max_sizes = [base_size * ratio / 100 for ratio in (20, *(x + gap for x in ratios))]
    levels = []
    for index, x in enumerate(inputs):
        step = [each[index] if each else 0.0 for each in (steps or step_w, steps or step_h)]
        priors = prior_box(
            x,
            image,
            min_sizes[index],
            max_sizes and max_sizes[index],
            aspect_ratios[index],
            variance,
            flip,
            clip,
            step,
            offset,
            min_max_aspect_ratios_order=min_max_aspect_ratios_order,
        )
        level = []
        for width in (4, num_classes):
            maps = conv2d(x, priors[0].shape[2] * width, kernel_size, stride, pad)
            maps = op("transpose2", X=maps, axis=[0, 2, 3, 1])
            level.append(op("reshape2", X=maps, shape=[0, -1, width]))
        levels.append([*level, *(op("reshape2", X=each, shape=[-1, 4]) for each in priors)])
    kinds = zip(zip(*levels, strict=True), (1, 1, 0, 0), strict=True)
    return tuple(op("concat", X=list(parts), axis=axis) for parts, axis in kinds)


def box_coder(
    prior_box: Tensor,
    prior_box_var: Any,
    target_box: Tensor,
    code_type: str = "encode_center_size",
    box_normalized: bool = True,
    name: str | None = None,
    axis: int = 0,
) -> Tensor:
    """Return boxes as offsets from default boxes, or the other way round."""
    given = {"PriorBoxVar" if isinstance(prior_box_var, Tensor) else "variance": prior_box_var}
    given |= {"code_type": code_type, "box_normalized": box_normalized, "axis": axis}
    return op("box_coder", PriorBox=prior_box, TargetBox=target_box, **given)


def detection_output(
    loc: Tensor,
    scores: Tensor,
    prior_box: Tensor,
    prior_box_var: Tensor,
    background_label: int = 0,
    nms_threshold: float = 0.3,
    nms_top_k: int = 400,
    keep_top_k: int = 200,
    score_threshold: float = 0.01,
    nms_eta: float = 1.0,
    return_index: bool = False,
) -> Any:
    """Return SSD's detections: a sequence for each image, of a label, a score and a box."""
    found = outputs(
        "multiclass_nms2",
        BBoxes=box_coder(prior_box, prior_box_var, loc, "decode_center_size"),
        Scores=op("transpose2", X=op("softmax", X=scores), axis=[0, 2, 1]),
        background_label=background_label,
        nms_threshold=nms_threshold,
        nms_top_k=nms_top_k,
        keep_top_k=keep_top_k,
        score_threshold=score_threshold,
        nms_eta=nms_eta,
    )
    return (found["Out"], found["Index"]) if return_index else found["Out"]


def matrix_nms(
    bboxes: Tensor,
    scores: Tensor,
    score_threshold: float,
    post_threshold: float,
    nms_top_k: int,
    keep_top_k: int,
    use_gaussian: bool = False,
    gaussian_sigma: float = 2.0,
    background_label: int = 0,
    normalized: bool = True,
    return_index: bool = False,
    name: str | None = None,
) -> Any:
    """Return the detections whose scores stay high when overlaps lower them."""
    found = outputs(
        "matrix_nms",
        BBoxes=bboxes,
        Scores=scores,
        score_threshold=score_threshold,
        post_threshold=post_threshold,
        nms_top_k=nms_top_k,
        keep_top_k=keep_top_k,
        use_gaussian=use_gaussian,
        gaussian_sigma=gaussian_sigma,
        background_label=background_label,
        normalized=normalized,
    )
    return (found["Out"], found["Index"]) if return_index else found["Out"]


def generate_proposals(
    scores: Tensor,
    bbox_deltas: Tensor,
    im_info: Tensor,
    anchors: Tensor,
    variances: Tensor,
    pre_nms_top_n: int = 6000,
    post_nms_top_n: int = 1000,
    nms_thresh: float = 0.5,
    min_size: float = 0.1,
    eta: float = 1.0,
    name: str | None = None,
    return_rois_num: bool = False,
) -> tuple[Tensor, ...]:
    """Return the regions that Faster R-CNN looks at, and their scores."""
    found = outputs(
        "generate_proposals",
        Scores=scores,
        BboxDeltas=bbox_deltas,
        ImInfo=im_info,
        Anchors=anchors,
        Variances=variances,
        pre_nms_topN=pre_nms_top_n,
        post_nms_topN=post_nms_top_n,
        nms_thresh=nms_thresh,
        min_size=min_size,
        eta=eta,
    )
    return tuple(found.values())[: 2 + return_rois_num]


def distribute_fpn_proposals(
    fpn_rois: Tensor,
    min_level: int,
    max_level: int,
    refer_level: int,
    refer_scale: int,
    name: str | None = None,
) -> tuple[list[Tensor], Tensor]:
    """Return the regions for each level of a pyramid, and the order that puts them back."""
    levels = {"min_level": min_level, "max_level": max_level, "refer_level": refer_level}
    found = outputs("distribute_fpn_proposals", FpnRois=fpn_rois, refer_scale=refer_scale, **levels)
    return list(found["MultiFpnRois"]), found["RestoreIndex"]


def collect_fpn_proposals(
    multi_rois: Sequence[Tensor],
    multi_scores: Sequence[Tensor],
    min_level: int,
    max_level: int,
    post_nms_top_n: int,
    name: str | None = None,
) -> Tensor:
    """Return the best regions of all levels of a pyramid."""
    count = max_level - min_level + 1
    levels = {"MultiLevelRois": multi_rois[:count], "MultiLevelScores": multi_scores[:count]}
    return op("collect_fpn_proposals", post_nms_topN=post_nms_top_n, **levels)
