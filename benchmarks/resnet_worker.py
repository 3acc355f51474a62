"""ResNet-18's embeddings, and PatchCore on it, in an environment with PyTorch. See `workers.py`.

The forward pass is implemented in this module because timm would also require torchvision.

PatchCore (Roth and others 2022) averages the outputs of layers 2 and 3 over 3 × 3 cells, keeps a
greedy coreset of the training patches, and scores an image by its patches' maximum distance to it.
"""

from functools import cache
from itertools import batched

import numpy as np
import torch
from huggingface_hub import hf_hub_download
from PIL import Image
from safetensors.torch import load_file
from torch.nn import functional as F
from torch.nn.utils.fusion import fuse_conv_bn_weights
from workers import measure_call, serve_request

WEIGHTS = load_file(hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors"))
IMAGENET_MEAN = torch.tensor([0.485, 0.456, 0.406])
IMAGENET_STD = torch.tensor([0.229, 0.224, 0.225])

PATCHCORE_SIDE = 256
PATCHCORE_BATCH_SIZE = 4
CORESET_FRACTION = 0.1
CORESET_PROJECTION_DIMENSION = 128


@cache
def fuse_weights(convolution_name, norm_name):
    """Return the weight and bias of a convolution fused with its batch normalisation."""
    mean, variance, scale, offset = (
        WEIGHTS[f"{norm_name}.{key}"] for key in ("running_mean", "running_var", "weight", "bias")
    )
    return fuse_conv_bn_weights(
        WEIGHTS[f"{convolution_name}.weight"], None, mean, variance, 1e-5, scale, offset
    )


def apply_convolution(x, convolution_name, norm_name, stride=1):
    weight, bias = fuse_weights(convolution_name, norm_name)
    return F.conv2d(x, weight, bias, stride=stride, padding=weight.shape[-1] // 2)


def compute_layer_outputs(x, layer_count):
    """Return the outputs of the first `layer_count` layers, each of two residual blocks."""
    x = apply_convolution(x, "conv1", "bn1", stride=2).relu_()
    x = F.max_pool2d(x, kernel_size=3, stride=2, padding=1)
    outputs = []
    for layer in range(layer_count):
        for block in range(2):
            prefix = f"layer{layer + 1}.{block}"
            stride = 2 if layer and not block else 1
            hidden = apply_convolution(x, f"{prefix}.conv1", f"{prefix}.bn1", stride).relu_()
            if stride == 2:
                x = apply_convolution(x, f"{prefix}.downsample.0", f"{prefix}.downsample.1", stride)
            x = apply_convolution(hidden, f"{prefix}.conv2", f"{prefix}.bn2").add_(x).relu_()
        outputs.append(x)
    return outputs


def load_batch(sources, side):
    """Return standardised pixels of shape (len(sources), 3, side, side), from paths or arrays."""
    images = [Image.open(s) if isinstance(s, str) else Image.fromarray(s) for s in sources]
    pixels = np.array([image.resize((side, side)).convert("RGB") for image in images])
    return ((torch.from_numpy(pixels) / 255 - IMAGENET_MEAN) / IMAGENET_STD).permute(0, 3, 1, 2)


@torch.inference_mode()
def embed_images(images, side, thread_count):
    """Return the elapsed seconds, and a unit vector for each image at `side` × `side` pixels."""
    torch.set_num_threads(thread_count)

    def embed_batches():
        for batch in batched(images, 16 * 224**2 // side**2, strict=False):
            yield compute_layer_outputs(load_batch(batch, side), layer_count=4)[-1].mean(dim=(2, 3))

    return measure_call(lambda: F.normalize(torch.cat(list(embed_batches()))).numpy())


def iterate_patches(images):
    """Yield each image's patch features, of shape (32 × 32, 384)."""
    for batch in batched(images, PATCHCORE_BATCH_SIZE, strict=False):
        outputs = compute_layer_outputs(load_batch(batch, PATCHCORE_SIDE), layer_count=3)
        fine, coarse = (F.avg_pool2d(x, kernel_size=3, stride=1, padding=1) for x in outputs[1:])
        coarse = F.interpolate(coarse, size=fine.shape[2:], mode="bilinear")
        yield from torch.cat([fine, coarse], dim=1).permute(0, 2, 3, 1).flatten(1, 2)


def select_coreset(images):
    """Return the patches that greedy k-centre selection picks, in a random projection."""
    patches = torch.cat(list(iterate_patches(images)))
    generator = torch.Generator().manual_seed(0)
    projection = torch.randn(patches.shape[1], CORESET_PROJECTION_DIMENSION, generator=generator)
    points = patches @ projection
    squared_norms = points.square().sum(dim=1)
    min_distances = torch.full((len(points),), torch.inf)
    indices = [0]
    while len(indices) < CORESET_FRACTION * len(points):
        distances = torch.addmv(squared_norms, points, points[indices[-1]], alpha=-2)
        torch.minimum(min_distances, distances + squared_norms[indices[-1]], out=min_distances)
        indices.append(int(min_distances.numpy().argmax()))
    return patches[indices]


def compute_distance_maps(coreset, images):
    """Return shape (len(images), 32, 32): each patch's distance to the nearest of `coreset`."""
    squared_norms = coreset.square().sum(dim=1)
    maps = []
    for patches in iterate_patches(images):
        costs = torch.addmm(squared_norms, patches, coreset.T, alpha=-2).amin(dim=1)
        maps.append((costs + patches.square().sum(dim=1)).clamp_(min=0).sqrt_())
    return torch.stack(maps).unflatten(1, (PATCHCORE_SIDE // 8, -1)).numpy()


@torch.inference_mode()
def run_patchcore(train_images, test_images, thread_count):
    """Return the seconds of training, the seconds of scoring, and the distance maps."""
    torch.set_num_threads(thread_count)
    list(iterate_patches(train_images[:PATCHCORE_BATCH_SIZE]))  # Excludes initialisation.
    training_seconds, coreset = measure_call(select_coreset, train_images)
    scoring_seconds, maps = measure_call(compute_distance_maps, coreset, test_images)
    return training_seconds, scoring_seconds, maps


if __name__ == "__main__":
    serve_request(embed_images, run_patchcore)
