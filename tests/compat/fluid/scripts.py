"""Small scripts for Paddle 1, which run on Paddle 1.8.5 under Python 3.7 and on piragua.

python tests/compat/fluid/scripts.py > tests/compat/fluid/recorded.json

A script is a function or an expression of the inputs in `FEEDS`. Of each array it keeps the
shape, its LoD and two weighted sums: of the results, the gradients, and each variable by name.
"""

import inspect
import json
import re
import sys
import zlib

import numpy as np

if "piragua" in sys.modules:
    from piragua import fluid
else:
    from paddle import fluid

L = fluid.layers


def noise(name, *shape):
    return np.random.RandomState(zlib.crc32(name.encode())).uniform(-1, 1, shape).astype("float32")


def whole(values):
    return np.array(values, "int64")


BOXES = np.array([[0, 0, 3, 3], [1, 1, 4, 5], [2, 0, 5, 4], [0, 2, 2, 5]], "float32")
FEEDS = {
    "x": noise("x", 3, 4),
    "y": noise("y", 3, 4),
    "p": noise("p", 3, 4) * 0.4 + 0.5,
    "wide3": noise("wide3", 3, 12),
    "col": noise("col", 3, 1),
    "cube": noise("cube", 3, 4, 6),
    "img": noise("img", 2, 4, 6, 6),
    "vol": noise("vol", 2, 2, 4, 4, 4),
    "label": whole([[1], [0], [3]]),
    "bit": whole([[1], [0], [1]]),
    "ints": whole([[7, -7, 3, 0], [-5, 5, 2, 1], [1, 2, 3, 3]]),
    "tags": whole([[0, 1, 4, 2], [2, 3, 3, 0], [1, 4, 0, 1]]),
    "lengths": whole([4, 2, 3]),
    "order": whole([2, 0, 2]),
    "seq": (noise("seq", 7, 4), [[2, 4, 1]]),
    "wide": (noise("wide", 7, 12), [[2, 4, 1]]),
    "other": (noise("other", 6, 4), [[1, 2, 3]]),
    "ids": (whole([[1], [0], [3], [3], [2], [0], [1]]), [[2, 4, 1]]),
    "ids2": (whole([[1], [2], [0], [1], [2], [3], [1]]), [[2, 4, 1]]),
    "short": (np.array([[1], [2], [1], [3]], "int32"), [[1, 2, 1]]),
    "rois": (BOXES, [[1, 3]]),
}

UNARY = """abs acos asin atan ceil cos erf exp floor logsigmoid mean relu round sigmoid sign sin
    softplus softsign square tanh tanh_shrink brelu elu gelu hard_shrink hard_sigmoid hard_swish
    leaky_relu mish relu6 selu soft_relu softmax softshrink stanh swish thresholded_relu cumsum
    log_softmax zeros_like ones_like shape size argmax argmin isfinite
    is_empty tril triu flatten assign reduce_sum reduce_mean reduce_max reduce_min
    reduce_prod"""
BINARY = """elementwise_add elementwise_sub elementwise_mul elementwise_div elementwise_max
    elementwise_min less_than less_equal greater_than greater_equal equal not_equal cos_sim
    square_error_cost mse_loss smooth_l1"""
EXPRESSIONS = [
    *(f"L.{name}(x)" for name in UNARY.split()),
    *(f"L.{name}(x, y)" for name in BINARY.split()),
    *(f"L.{name}(p)" for name in ("log", "sqrt", "rsqrt", "reciprocal", "log1p")),
    *filter(
        None,
        """
L.elementwise_add(cube, x, axis=0, act="relu")
L.elementwise_mul(x, col, axis=0), L.elementwise_pow(p, x)
L.elementwise_mod(ints, ints * 0 + 3), L.elementwise_floordiv(ints, ints * 0 + 3)
cube * x, x / 2, 1 - x, 2 ** x, x * ints, ints / 2, -x, x < 0.5
x[1], x[:, 1:3], L.shape(x)[0], L.fill_constant([L.shape(x)[0], 2], "float32", 3)
x if y else y
L.reduce_sum(cube, [0, 2], True), L.reduce_mean(cube, -1), L.reduce_any(x > 0, 1)
L.logical_and(x > 0, y > 0), L.logical_not(x > 0), L.where(x > 0)
L.scale(x, 2.0, 1.0, False, "tanh"), L.pow(p, 2.5), L.clip(x, -0.2, 0.3)
still(L.clip_by_norm(x, 1.0), L.argsort(x, 0, True))
still(L.diag(L.reshape(col, [-1])))
L.unstack(x, 1)
L.matmul(x, y, transpose_y=True, alpha=0.5), L.mul(cube, L.reshape(cube, [24, 3]))
L.sums([x, y]), L.sum([x, y, p]), L.concat([x, y], 1), L.stack([x, y], 1)
L.split(cube, 2), L.split(cube, [1, 3], 1)
L.reshape(cube, [0, -1, 3], act="tanh"), L.transpose(cube, [1, 0, 2]), L.unsqueeze(x, 1)
L.squeeze(col, [1]), L.squeeze(L.unsqueeze(x, [0]), []), L.expand(x, [2, 1])
L.slice(cube, [1, 2], [1, -3], [3, 100]), L.strided_slice(cube, [2], [0], [6], [2])
L.reverse(x, 0), L.flip(x, [1]), L.roll(x, 1, 1), L.pad(x, [1, 0, 0, 2], 0.5)
L.gather(x, order, overwrite=False), L.gather(x, bit, overwrite=False), L.gather_nd(x, bit)
still(L.scatter(x, order, y, overwrite=False)), L.scatter_nd_add(x, bit, y)
L.scatter_nd(bit, y, [2, 4])
still(L.topk(x, 2)), L.multiplex([x, y], L.cast(bit, "int32"))
L.unique(order), L.unique_with_counts(order)
L.one_hot(label, 5), fluid.one_hot(label, 5), L.sequence_mask(lengths), L.cast(x * 5, "int32")
L.sequence_mask(lengths, L.shape(cube)[2], "float32")
L.range(1, 9, 2, "int32"), L.linspace(0, 1, 5, "float32"), L.eye(2, 3, [2]), L.ones([2], "int64")
L.fill_constant_batch_size_like(x, [-1, 2], "int64", 7), L.assign(np.eye(2, dtype="float32"))
L.cumsum(x, 0, True, True), L.l2_normalize(x, 1)
L.crop(img, [2, 2, 3, 3], [0, 1, 1, 2]), L.crop_tensor(img, [2, 2, 3, 3], [0, 1, 1, 2])
L.fc(x, 3, act="tanh"), L.fc([x, cube], 2, name="both"), L.fc(cube, 2, 2, "w", False)
L.embedding(label, [5, 3], padding_idx=-2), fluid.embedding(tags, [5, 3], param_attr="table")
L.fc(L.embedding(ids, [5, 3], is_sparse=False), 2)
L.sequence_pool(L.fc(fluid.embedding(ids, [5, 3]), 2), "sum")
L.conv2d(img, 6, 3, 2, 1, groups=2, act="relu"), L.conv2d(img, 4, 3, groups=4, use_cudnn=False)
L.conv2d(img, 2, [3, 1], padding="SAME", bias_attr=False), L.conv3d(vol, 2, 3)
L.conv2d_transpose(img, 2, filter_size=3, stride=2), L.conv2d_transpose(img, 2, [12, 12], stride=2)
L.pool2d(img, 3, "max", 2, ceil_mode=True), L.pool2d(img, 3, "avg", 2, 1, exclusive=False)
L.pool2d(img, pool_type="avg", global_pooling=True), L.pool2d(img, 3, "avg", 2, "SAME")
L.pool3d(vol, 2, "avg", 2), L.adaptive_pool2d(img, [2, 3], "avg")
still(L.adaptive_pool2d(img, 2, "max", True))
L.batch_norm(img, "relu"), L.batch_norm(x, name="bn", moving_mean_name="mean")
L.layer_norm(cube, begin_norm_axis=2), L.group_norm(img, 2, 1e-5, "w", "b"), L.instance_norm(img)
L.prelu(img, "channel"), L.prelu(img, "all"), L.lrn(img), L.maxout(img, 2)
still(L.dropout(seq, 0.3, True))
still(L.dropout(x, 0.3, True, dropout_implementation="upscale_in_train"))
L.resize_bilinear(img, [4, 9]), L.resize_nearest(img, scale=2.0), L.image_resize_short(img, 4)
L.resize_bilinear(img, L.shape(cube)[1:], align_corners=False, align_mode=0)
L.resize_nearest(img, [L.shape(cube)[0], 5], align_corners=False)
L.resize_trilinear(vol, [2, 3, 5], data_format="NCDHW")
L.pad2d(img, [1, 0, 2, 1], "reflect"), L.pixel_shuffle(img, 2), L.shuffle_channel(img, 2)
L.space_to_depth(img, 2), L.temporal_shift(img, 2), L.unfold(img, 2), L.im2sequence(img, 3, 3)
L.affine_channel(img, L.reduce_sum(x, 0), L.reduce_sum(y, 0)), L.fsp_matrix(img, img * img)
L.grid_sampler(img, L.affine_grid(L.reshape(x, [2, 2, 3]), [2, 4, 6, 6]))
L.bilinear_tensor_product(x, y, 2), L.add_position_encoding(cube, 1.0, 0.5)
L.cross_entropy(L.softmax(x), label), L.cross_entropy(L.softmax(x), still(p)[0], True)
L.cross_entropy(L.softmax(cube), tags)
still(L.softmax_with_cross_entropy(x, label, ignore_index=0))
L.softmax_with_cross_entropy(x, L.label_smooth(L.one_hot(label, 4)), True)
L.sigmoid_cross_entropy_with_logits(x, L.cast(y > 0, "float32")), L.huber_loss(x, y, 0.5)
L.log_loss(L.sigmoid(col), L.cast(bit, "float32")), L.bpr_loss(x, label)
L.smooth_l1(x, y, L.cast(x > 0, "float32"), L.cast(y > 0, "float32"), 2.0), L.dice_loss(p, label)
L.margin_rank_loss(L.cast(bit, "float32"), col, col * col), L.hsigmoid(x, label, 5)
L.sigmoid_focal_loss(x, L.cast(label, "int32"), L.fill_constant([1], "int32", 2))
L.accuracy(x, label, 2), L.auc(L.softmax(x[:, :2]), bit, num_thresholds=7)[:2]
L.mean_iou(L.cast(tags, "int32"), L.cast(L.reverse(tags, 1), "int32"), 6)
L.chunk_eval(ids, ids2, "IOB", 2), L.chunk_eval(ids, ids2, "plain", 3, [0])
L.chunk_eval(tags, L.reverse(tags, 0), "IOBES", 1, None, lengths), L.chunk_eval(ids, ids2, "IOE", 2)
L.edit_distance(ids, ids2), L.edit_distance(ids, ids2, False, [3])
L.linear_chain_crf(seq, ids, "crf"), L.crf_decoding(seq, fluid.ParamAttr("crf"))
L.linear_chain_crf(cube, L.unsqueeze(tags, 2), length=L.unsqueeze(lengths, 1))
L.warpctc(seq, short), L.ctc_greedy_decoder(seq, 0)
L.sequence_conv(seq, 3, act="tanh"), L.row_conv(seq, 2), L.sequence_reverse(seq)
L.sequence_pool(seq, "max"), L.sequence_last_step(seq), L.sequence_expand(x, seq)
L.sequence_pad(seq, L.zeros([1], "float32")), L.sequence_unpad(cube, lengths)
L.elementwise_add(L.ones([7, 4], "float32"), seq), seq * seq
L.sequence_softmax(L.fc(seq, 1)), L.sequence_concat([seq, other]), L.sequence_reshape(seq, 2)
L.lod_reset(seq, target_lod=[0, 3, 7]), L.concat([seq, seq], 1)
L.dynamic_lstm(wide, 12)[0], still(L.dynamic_lstm(wide, 12, use_peepholes=False, is_reverse=True))
L.dynamic_gru(wide, 4, h_0=x), L.dynamic_lstmp(wide, 12, 2)[0]
L.gru_unit(L.concat([x, y, p], 1), x, 12)[0], L.lstm_unit(x, y, p, 1.0)
L.rnn(L.GRUCell(4), cube, x, lengths), L.rnn(L.LSTMCell(2), cube, None, lengths, is_reverse=True)
fluid.contrib.layers.basic_gru(cube, None, 2, 2, lengths, bidirectional=True)
fluid.contrib.layers.basic_lstm(cube, None, None, 2, 2, lengths, param_attr=fluid.ParamAttr("w"))
fluid.nets.simple_img_conv_pool(img, 2, 3, 2, 2, act="relu"), fluid.nets.glu(x)
fluid.nets.img_conv_group(img, [2, 3], 2, conv_act="relu", conv_with_batchnorm=True)
fluid.nets.sequence_conv_pool(seq, 2, 3)
fluid.nets.scaled_dot_product_attention(cube, cube, cube, 2)
L.prior_box(img, img, [2.0], [4.0], [2.0], flip=True)
L.anchor_generator(img, [4.0], [1.0], stride=[2.0, 2.0])
L.roi_align(img, rois, 2, 2), L.roi_pool(img, rois, 2, 2), L.iou_similarity(rois, rois)
L.multi_box_head([img, img, img], img, 6, 2, [[2.0], [2.0], [2.0, 3.0]], 20, 90)
""".splitlines(),
    ),
]


def counting_loop(x):
    i, n = L.zeros([1], "int64"), L.fill_constant([1], "int64", 3)
    i.stop_gradient = True
    steps, again = L.array_write(x, i), L.less_than(i, n)
    with L.While(again).block():
        last = L.array_read(steps, i)
        L.increment(i)
        L.array_write(L.fc(last, 4, act="tanh"), i, steps)
        L.less_than(i, n, cond=again)
    return L.array_read(steps, n), L.array_length(steps)


def growing_cache(cube):
    cache = L.fill_constant_batch_size_like(cube, [-1, 1, 6], "float32", 1)
    i, n = L.zeros([1], "int32"), L.fill_constant([1], "int32", 3)
    total, again = L.zeros([1], "int32"), L.less_than(i, n)
    with L.While(again).block():
        longer = L.concat([cache, L.slice(cube, [1], [i], [i + 1])], 1)
        L.assign(L.reshape(longer, [0, -1, 6]), cache)
        L.assign(total + L.shape(cache)[1], total)
        L.increment(i)
        L.less_than(i, n, cond=again)
    return L.cast(cache * 100, "int32"), total


def nested_blocks():
    i, n, total = (L.fill_constant([1], "float32", value) for value in (0, 4, 0))
    again = L.less_than(i, n)
    with L.While(again).block():
        j = L.zeros([1], "float32")
        inner = L.less_than(j, i)
        with L.While(inner).block():
            with L.Switch() as switch:
                with switch.case(j < 1):
                    L.assign(total + 100, total)
                with switch.case(j < 2):
                    L.assign(total + i * 10, total)
                with switch.default():
                    L.assign(total + j, total)
            L.increment(j)
            L.less_than(j, i, cond=inner)
        L.increment(i)
        L.less_than(i, n, cond=again)
    return L.cast(total, "int32")


def if_else(x, col):
    choice = L.IfElse(col > 0)
    with choice.true_block():
        choice.output(L.fc(choice.input(x), 2))
    with choice.false_block():
        choice.output(L.fc(choice.input(x), 2, act="tanh"))
    return choice()


def static_rnn(cube):
    steps, rnn = L.transpose(cube, [1, 0, 2]), L.StaticRNN()
    with rnn.step():
        word = rnn.step_input(steps)
        before = rnn.memory(shape=[-1, 2], batch_ref=word, init_value=0.5)
        state = L.fc([word, before], 2, act="tanh")
        rnn.update_memory(before, state)
        rnn.output(state, word * 2)
    return rnn()


def dynamic_rnn(seq, other, x, y):
    rnn = L.DynamicRNN()
    with rnn.block():
        word, context = rnn.step_input(seq), rnn.static_input(other)
        first, second = rnn.memory(x, need_reorder=True), rnn.memory(y)
        third = rnn.memory(shape=[2], value=1.0)
        attended = L.sequence_pool(context * L.sequence_expand(first, context), "sum")
        state = L.fc([word, first, second, third, attended], 4, act="tanh")
        rnn.update_memory(first, state)
        rnn.update_memory(second, second + state)
        rnn.update_memory(third, L.fc(state, 2))
        rnn.output(state)
    return rnn()


def attention(seq, other, x):
    rnn = L.DynamicRNN()
    with rnn.block():
        word, context = rnn.step_input(seq), rnn.static_input(other)
        before = rnn.memory(x, need_reorder=True)
        weights = L.sequence_softmax(L.fc(L.tanh(context + L.sequence_expand(before, context)), 1))
        scaled = L.elementwise_mul(context, L.reshape(weights, [-1]), axis=0)
        state = L.sequence_pool(scaled, "sum") + word
        rnn.update_memory(before, state)
        rnn.output(state)
    return rnn()


def decoders(x, order, cube, lengths):
    def embed(ids):
        return fluid.embedding(ids, [6, 6], param_attr="words")

    def project(state):
        return L.fc(state, 6, len(state.shape) - 1, "out", False)

    cell = L.GRUCell(4)
    forced = L.BasicDecoder(cell, L.TrainingHelper(cube, lengths), project)
    greedy = L.BasicDecoder(cell, L.GreedyEmbeddingHelper(embed, order, 1), project)
    found = [L.dynamic_decode(each, x, 3, False, True, False, True) for each in (forced, greedy)]
    beams, _ = L.dynamic_decode(L.BeamSearchDecoder(cell, 0, 1, 2, embed, project), x, 3)
    return still(found, beams)


def beam_loop():
    i, n = L.zeros([1], "int64"), L.fill_constant([1], "int64", 3)
    start = L.lod_append(L.lod_reset(L.zeros([2, 1], "int64"), None, [0, 1, 2]), [0, 1, 2])
    ids, scores = L.array_write(start, i), L.array_write(L.cast(start, "float32"), i)
    again = L.less_than(i, n)
    with L.While(again).block():
        last, so_far = L.array_read(ids, i), L.array_read(scores, i)
        best, words = L.topk(L.fc(L.embedding(last, [6, 3]), 6, act="softmax"), 2)
        totals = L.elementwise_add(L.log(best), L.reshape(so_far, [-1]), axis=0)
        chosen, sums = L.beam_search(last, so_far, words, totals, 2, 5)
        L.increment(i)
        L.array_write(chosen, i, ids)
        L.array_write(sums, i, scores)
        L.logical_and(L.less_than(i, n), L.logical_not(L.is_empty(chosen)), out=again)
    return L.beam_search_decode(ids, scores, 2, 5)[0]


FUNCTIONS = [
    *(counting_loop, growing_cache, nested_blocks, if_else, static_rnn, dynamic_rnn, decoders),
    *(attention, beam_loop),
]
OPTIMIZERS = """
O.SGD(0.1, regularization=fluid.regularizer.L2Decay(0.1))
O.Momentum(L.piecewise_decay([1, 3], [0.1, 0.2, 0.05]), 0.9, use_nesterov=True)
O.Adam(L.noam_decay(4, 2), epsilon=0.01, grad_clip=fluid.clip.GradientClipByGlobalNorm(0.1))
O.Adamax(L.exponential_decay(0.1, 2, 0.5, True), grad_clip=fluid.clip.GradientClipByValue(0.1))
O.Adagrad(L.natural_exp_decay(0.1, 2, 0.5), initial_accumulator_value=0.1)
O.DecayedAdagrad(L.inverse_time_decay(0.1, 2, 0.5))
O.SGD(0.1, regularization=fluid.regularizer.L1Decay(regularization_coeff=0.1))
O.RMSProp(L.polynomial_decay(0.1, 2, 0.01, 2.0, True), momentum=0.5, centered=True)
O.LarsMomentum(L.cosine_decay(0.1, 2, 3), 0.9)
O.LambOptimizer(0.1, exclude_from_weight_decay_fn=lambda p: "b" in p.name)
O.Ftrl(0.1, 0.1, 0.1)
O.SGD(L.linear_lr_warmup(L.polynomial_decay(0.1, 3), 2, 0.01, 0.1))
O.SGD(0.1, grad_clip=fluid.clip.GradientClipByNorm(0.1, lambda p: "w" in p.name))
fluid.clip.set_gradient_clip(fluid.clip.GradientClipByGlobalNorm(0.1)) or O.SGD(0.1)
""".strip().splitlines()
LAYERS = """
D.Linear(4, 2, act="tanh"), x
D.Conv2D(4, 2, 3, 2, 1, act="relu"), img
D.Conv2DTranspose(4, 2, 3, stride=2), img
D.Conv3D(2, 2, 3), vol
D.Conv3DTranspose(2, 2, 3, 1, bias_attr=fluid.ParamAttr()), vol
D.Pool2D(3, "avg", 2, 1), img
D.BatchNorm(4, "relu"), img
D.Embedding([5, 3], padding_idx=1), tags
D.LayerNorm([4, 6], shift=False), cube
D.GroupNorm(4, 2), img
D.InstanceNorm(4), img
D.PRelu("channel", 4), img
D.GRUUnit(12, origin_mode=True, activation="relu"), wide3, x
D.BilinearTensorProduct(4, 4, 2), x, y
""".strip().splitlines()


def summary(value):
    array = np.array(value)
    weights = noise("summary", 2, array.size)
    lod = value.lod() if hasattr(value, "lod") else []
    sums = [float(f"{total:.6g}") for total in weights @ array.ravel().astype("float64")]
    return [str(array.dtype), list(array.shape), lod, sums]


def flat(tree):
    is_branch = isinstance(tree, (list, tuple))
    return [leaf for part in tree for leaf in flat(part)] if is_branch else [tree]


def still(*results):
    """Return results that are to give no gradient, where Paddle 1's is missing or wrong."""
    for each in flat(results):
        each.stop_gradient = True
    return results


def declare(name, feed):
    array, lengths = FEEDS[name] if isinstance(FEEDS[name], tuple) else (FEEDS[name], [])
    feed[name] = fluid.create_lod_tensor(array, lengths, fluid.CPUPlace()) if lengths else array
    tensor = fluid.data(name, [None, *array.shape[1:]], array.dtype, len(lengths))
    tensor.stop_gradient = array.dtype != "float32" or name == "rois"
    return tensor


def run_static(build, names, optimizer=None):
    """Return the results of one run and the gradients, or the variables after four steps."""
    main, startup, feed, scope = fluid.Program(), fluid.Program(), {}, fluid.Scope()
    with fluid.program_guard(main, startup), fluid.unique_name.guard(), fluid.scope_guard(scope):
        inputs = {name: declare(name, feed) for name in names}
        results = flat(build(**inputs))
        wanted = {f"result {number}": each for number, each in enumerate(results)}
        weights = {each.name: each for each in main.all_parameters()}
        floats = [each for each in results if each.dtype == fluid.core.VarDesc.VarType.FP32]
        floats = [each for each in floats if not each.stop_gradient]
        loss = floats and L.sums([L.reduce_sum(L.sin(each * 2)) for each in floats])
        if optimizer:
            optimizer().minimize(loss)
        elif floats:
            sources = {
                k: each for k, each in {**inputs, **weights}.items() if not each.stop_gradient
            }
            grads = fluid.gradients(loss, list(sources.values()))
            wanted.update({f"{k} grad": g for k, g in zip(sources, grads) if g is not None})  # noqa: B905
        executor = fluid.Executor(fluid.CPUPlace())
        executor.run(startup)
        for name, weight in weights.items():
            value = noise(name, *weight.shape) if weight.trainable else np.ones(weight.shape, "f4")
            scope.find_var(name).get_tensor().set(value, fluid.CPUPlace())
        for _ in range(4 if optimizer else 1):
            found = executor.run(main, feed, list(wanted.values()), return_numpy=False)
        kept = {key: summary(value) for key, value in zip(wanted, found)}  # noqa: B905
        for key in [key for key in kept if key.endswith("grad")]:
            kept[key][2] = []
        held = fluid.io.get_program_persistable_vars(main) if optimizer else weights.values()
        kept.update({x.name: summary(scope.find_var(x.name).get_tensor()) for x in held})
        return kept


def inputs_in(text):
    return [name for name in FEEDS if re.search(rf"(?<![\w.]){name}\b(?!=)", text)]


def evaluate(text, **inputs):
    modules = {"fluid": fluid, "L": L, "O": fluid.optimizer, "D": fluid.dygraph, "np": np}
    return eval(text, {**modules, "still": still, **inputs})


def run_dygraph(text):
    """Return a Layer's result, and its state after two steps."""
    with fluid.dygraph.guard(fluid.CPUPlace()), fluid.unique_name.guard():
        inputs = {name: fluid.dygraph.to_variable(FEEDS[name]) for name in inputs_in(text)}
        for each in inputs.values():
            each.stop_gradient = each.dtype != fluid.core.VarDesc.VarType.FP32
        layer, *args = evaluate(text, **inputs)
        for weight in layer.parameters():
            weight.set_value(np.abs(noise(weight.name, *weight.shape)) / 2)
        rate = fluid.dygraph.PiecewiseDecay([1], [0.1, 0.3], 0)
        optimizer = fluid.optimizer.Momentum(rate, 0.9, layer.parameters())
        for _ in range(2):
            result = flat(layer(*args))[0]
            if layer.parameters():
                loss = L.mean(L.sin(result))
                loss.backward()
                optimizer.minimize(loss)
                layer.clear_gradients()
        kept = {f"{key} {x.name}": summary(x.numpy()) for key, x in layer.state_dict().items()}
        return {"result": summary(result.numpy()), **kept}


def run(key):
    """Return what is kept of the script that `KEYS` has under `key`."""
    if key in LAYERS:
        return run_dygraph(key)
    if key in OPTIMIZERS:
        return run_static(lambda x: L.fc(x, 2), ["x"], lambda: evaluate(key))
    if key in EXPRESSIONS:
        return run_static(lambda **inputs: evaluate(key, **inputs), inputs_in(key))
    return run_static(globals()[key], inspect.signature(globals()[key]).parameters)


KEYS = [*EXPRESSIONS, *(function.__name__ for function in FUNCTIONS), *OPTIMIZERS, *LAYERS]

if __name__ == "__main__":
    output, sys.stdout = sys.stdout, sys.stderr  # some layers print advice
    lines = [f"{json.dumps(key)}: {json.dumps(run(key))}" for key in KEYS]
    print("{\n" + ",\n".join(lines) + "\n}", file=output)
