"""ResNet-50 in Keras and in PyTorch, from one file of timm's weights (timm/resnet50.a1_in1k)."""

import numpy as np

from skewlight.models.backend import load_keras

MEAN, DEVIATION = np.float32([0.485, 0.456, 0.406]), np.float32([0.229, 0.224, 0.225])
_NORM = ("weight", "bias", "running_mean", "running_var")


def _body(x, convolve, relu, pool):
    x = pool(relu(convolve(x, "conv1", "bn1", 2)))
    for stage, blocks in enumerate((3, 4, 6, 3), 1):
        for block in range(blocks):
            name, stride = f"layer{stage}.{block}.", 2 if stage > 1 and not block else 1
            y = relu(convolve(x, name + "conv1", name + "bn1", 1))
            y = relu(convolve(y, name + "conv2", name + "bn2", stride))
            y = convolve(y, name + "conv3", name + "bn3", 1)
            if not block:
                x = convolve(x, name + "downsample.0", name + "downsample.1", stride)
            x = relu(x + y)
    return x


def in_keras(weights):
    keras = load_keras()
    layers = keras.layers

    def convolve(x, name, norm, stride):
        kernel = weights[name + ".weight"].transpose(2, 3, 1, 0)
        if stride > 1 and len(kernel) > 1:
            x = layers.ZeroPadding2D(len(kernel) // 2)(x)
        padding = "same" if stride == 1 else "valid"
        convolution = layers.Conv2D(kernel.shape[3], len(kernel), stride, padding, use_bias=False)
        normalise = layers.BatchNormalization(epsilon=1e-5)
        x = normalise(convolution(x))
        convolution.set_weights([kernel])
        normalise.set_weights([weights[f"{norm}.{part}"] for part in _NORM])
        return x

    def pool(x):
        return layers.MaxPooling2D(3, 2)(layers.ZeroPadding2D(1)(x))

    image, last = keras.Input((224, 224, 3), name="image"), layers.Dense(1000)
    features = _body(image, convolve, lambda x: layers.ReLU()(x), pool)
    model = keras.Model(image, last(layers.GlobalAveragePooling2D()(features)))
    last.set_weights([weights["fc.weight"].T, weights["fc.bias"]])
    return model


def in_torch(weights, device):
    """A function from images to centred logits, with the channels last in memory."""
    import torch
    from torch.nn import functional

    torch.backends.cudnn.allow_tf32, torch.backends.cudnn.benchmark = False, True
    own = {name: torch.tensor(array, device=device) for name, array in weights.items()}
    own |= {n: w.to(memory_format=torch.channels_last) for n, w in own.items() if w.ndim == 4}

    def convolve(x, name, norm, stride):
        kernel, (scale, shift, mean, variance) = (
            own[name + ".weight"],
            (own[f"{norm}.{part}"] for part in _NORM),
        )
        x = functional.conv2d(x, kernel, None, stride, kernel.shape[2] // 2)
        return functional.batch_norm(x, mean, variance, scale, shift)

    def forward(images):
        x = images.permute(0, 3, 1, 2)
        x = _body(x, convolve, torch.relu_, lambda x: functional.max_pool2d(x, 3, 2, 1))
        logits = functional.linear(x.mean((2, 3)), own["fc.weight"], own["fc.bias"])
        return logits - logits.mean(1, keepdim=True)

    return forward
