"""Networks that `paddle.vision.models` lacks. `export.py` saves them with real Paddle."""

import paddle
from paddle import nn


def _encoder(width: int, heads: int, depth: int, **options: object) -> nn.Layer:
    layer = nn.TransformerEncoderLayer(width, heads, 4 * width, activation="gelu", **options)
    encoder = nn.TransformerEncoder(layer, depth)
    for parameter in encoder.parameters():  # the layers start as copies of one
        if parameter.ndim == 2:
            parameter.set_value(0.02 * paddle.randn(parameter.shape))
    return encoder


class Bert(nn.Layer):
    """BERT-base, from token numbers to hidden states."""

    def __init__(self) -> None:
        super().__init__()
        self.words, self.places = nn.Embedding(30522, 768), nn.Embedding(512, 768)
        self.norm, self.encoder = nn.LayerNorm(768), _encoder(768, 12, 12)

    def forward(self, tokens: paddle.Tensor) -> paddle.Tensor:
        """Return a vector for each token."""
        places = self.places(paddle.arange(tokens.shape[1]))
        return self.encoder(self.norm(self.words(tokens) + places))


class VisionTransformer(nn.Layer):
    """ViT-Small with patches of 16 pixels, averaged at the end."""

    def __init__(self) -> None:
        super().__init__()
        self.patches = nn.Conv2D(3, 384, 16, stride=16)
        self.places = self.create_parameter([1, 196, 384])
        self.encoder = _encoder(384, 6, 12, normalize_before=True)
        self.head = nn.Sequential(nn.LayerNorm(384), nn.Linear(384, 1000))

    def forward(self, images: paddle.Tensor) -> paddle.Tensor:
        """Return a score for each class."""
        tokens = self.patches(images).flatten(2).transpose([0, 2, 1]) + self.places
        return self.head(self.encoder(tokens).mean(1))


class WhisperEncoder(nn.Layer):
    """Whisper-tiny's encoder, from 30 seconds of a mel spectrogram to 1,500 hidden states."""

    def __init__(self) -> None:
        super().__init__()
        first, second = nn.Conv1D(80, 384, 3, padding=1), nn.Conv1D(384, 384, 3, 2, padding=1)
        self.stem = nn.Sequential(first, nn.GELU(), second, nn.GELU())
        self.places = self.create_parameter([1500, 384])
        self.encoder, self.norm = _encoder(384, 6, 4, normalize_before=True), nn.LayerNorm(384)

    def forward(self, spectrogram: paddle.Tensor) -> paddle.Tensor:
        """Return a vector for each two frames."""
        return self.norm(self.encoder(self.stem(spectrogram).transpose([0, 2, 1]) + self.places))


class Tagger(nn.Layer):
    """Two bidirectional LSTM layers under a classifier."""

    def __init__(self) -> None:
        super().__init__()
        self.lstm = nn.LSTM(256, 256, num_layers=2, direction="bidirect")
        self.head = nn.Linear(512, 64)

    def forward(self, steps: paddle.Tensor) -> paddle.Tensor:
        """Return a score for each class at each step."""
        return self.head(self.lstm(steps)[0])


def dilated_resnet() -> nn.Layer:
    """Return ResNet-18 with dilation for its last two strides, as segmentation models have it."""
    network = paddle.vision.models.resnet18()
    for stage, dilation in ((network.layer3, 2), (network.layer4, 4)):
        for layer in stage.sublayers():
            if isinstance(layer, nn.Conv2D):
                layer._stride = [1, 1]
                if layer._kernel_size == [3, 3]:
                    layer._dilation = layer._updated_padding = [dilation, dilation]
    return network


NETWORKS = {
    "bert": Bert,
    "vit": VisionTransformer,
    "whisper": WhisperEncoder,
    "lstm": Tagger,
    "dilated": dilated_resnet,
}
