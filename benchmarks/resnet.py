"""ResNet-50 in Keras and in PyTorch, from one file of timm's weights (timm/resnet50.a1_in1k)."""

import numpy as np

from skewlight.models.backend import load_keras

#: The network takes pixels from 0 to 1, less this mean and divided by this deviation.
PIXEL_MEAN = np.float32([0.485, 0.456, 0.406])
PIXEL_DEVIATION = np.float32([0.229, 0.224, 0.225])
_BLOCKS_PER_STAGE = (3, 4, 6, 3)


def _batch_norm_weights(weights, layer_name):
    parts = ("weight", "bias", "running_mean", "running_var")
    return [weights[f"{layer_name}.{part}"] for part in parts]


def _feature_maps(images, convolve, relu, max_pool):
    """Apply the layers before the last pooling, with one framework's operations.

    `convolve` applies a convolution and its batch normalisation, which it finds by their names.
    """
    maps = max_pool(relu(convolve(images, "conv1", "bn1", stride=2)))
    for stage, block_count in enumerate(_BLOCKS_PER_STAGE, 1):
        for block in range(block_count):
            prefix = f"layer{stage}.{block}"
            stride = 2 if stage > 1 and block == 0 else 1
            residual = relu(convolve(maps, f"{prefix}.conv1", f"{prefix}.bn1", 1))
            residual = relu(convolve(residual, f"{prefix}.conv2", f"{prefix}.bn2", stride))
            residual = convolve(residual, f"{prefix}.conv3", f"{prefix}.bn3", 1)
            if block == 0:
                maps = convolve(maps, f"{prefix}.downsample.0", f"{prefix}.downsample.1", stride)
            maps = relu(maps + residual)
    return maps


def keras_model(weights):
    keras = load_keras()
    layers = keras.layers

    def convolve(maps, convolution_name, norm_name, stride):
        kernel = weights[f"{convolution_name}.weight"].transpose(2, 3, 1, 0)
        # With a stride, Keras's "same" pads the two sides unevenly, and PyTorch pads them evenly.
        if stride > 1 and len(kernel) > 1:
            maps = layers.ZeroPadding2D(len(kernel) // 2)(maps)
        padding = "same" if stride == 1 else "valid"
        convolution = layers.Conv2D(kernel.shape[3], len(kernel), stride, padding, use_bias=False)
        batch_norm = layers.BatchNormalization(epsilon=1e-5)
        maps = batch_norm(convolution(maps))
        convolution.set_weights([kernel])
        batch_norm.set_weights(_batch_norm_weights(weights, norm_name))
        return maps

    def relu(maps):
        return layers.ReLU()(maps)

    def max_pool(maps):
        return layers.MaxPooling2D(3, 2)(layers.ZeroPadding2D(1)(maps))

    image = keras.Input((224, 224, 3), name="image")
    classifier = layers.Dense(1000)
    maps = _feature_maps(image, convolve, relu, max_pool)
    model = keras.Model(image, classifier(layers.GlobalAveragePooling2D()(maps)))
    classifier.set_weights([weights["fc.weight"].T, weights["fc.bias"]])
    return model


def torch_function(weights, device):
    """Return a function from images (batch, height, width, channel) to centred logits."""
    import torch
    from torch.nn import functional

    # Both sides compute in full 32-bit precision.
    torch.backends.cudnn.allow_tf32 = False
    torch.backends.cudnn.benchmark = True
    tensors = {name: torch.tensor(array, device=device) for name, array in weights.items()}
    for name, tensor in tensors.items():
        if tensor.ndim == 4:
            tensors[name] = tensor.to(memory_format=torch.channels_last)

    def convolve(maps, convolution_name, norm_name, stride):
        kernel = tensors[f"{convolution_name}.weight"]
        scale, shift, mean, variance = _batch_norm_weights(tensors, norm_name)
        maps = functional.conv2d(maps, kernel, stride=stride, padding=kernel.shape[2] // 2)
        return functional.batch_norm(maps, mean, variance, scale, shift)

    def max_pool(maps):
        return functional.max_pool2d(maps, kernel_size=3, stride=2, padding=1)

    def forward(images):
        maps = _feature_maps(images.permute(0, 3, 1, 2), convolve, torch.relu_, max_pool)
        logits = functional.linear(maps.mean((2, 3)), tensors["fc.weight"], tensors["fc.bias"])
        return logits - logits.mean(1, keepdim=True)

    return forward
