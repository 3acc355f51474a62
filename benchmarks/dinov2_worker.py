"""DINOv2-small's tokens, in an environment with PyTorch. See `workers.py`."""

import numpy as np
import torch
from PIL import Image
from transformers import AutoModel
from workers import measure_call, serve_request

IMAGE_SIDE = 224
BATCH_SIZE = 8
IMAGENET_MEAN = torch.tensor([0.485, 0.456, 0.406])
IMAGENET_STD = torch.tensor([0.229, 0.224, 0.225])


def load_model(thread_count):
    """Return the model, after one forward pass so that timed passes exclude initialisation."""
    torch.set_num_threads(thread_count)
    model = AutoModel.from_pretrained("facebook/dinov2-small").eval()
    with torch.inference_mode():
        model(torch.zeros(1, 3, IMAGE_SIDE, IMAGE_SIDE))
    return model


def load_batch(paths, side=IMAGE_SIDE):
    """Return standardised pixels of shape (len(paths), 3, side, side)."""
    images = [Image.open(path).convert("RGB").resize((side, side)) for path in paths]
    pixels = torch.from_numpy(np.array(images))
    return ((pixels / 255 - IMAGENET_MEAN) / IMAGENET_STD).permute(0, 3, 1, 2)


@torch.inference_mode()
def compute_tokens(model, paths):
    """Return shape (len(paths), 257, 384): the class token, then the patch tokens."""
    return model(load_batch(paths)).last_hidden_state.numpy()


def embed_images(paths, thread_count):
    """Return the elapsed seconds, and each image's class token and mean patch token."""
    model = load_model(thread_count)

    def embed_batches():
        for start in range(0, len(paths), BATCH_SIZE):
            tokens = compute_tokens(model, paths[start : start + BATCH_SIZE])
            yield np.hstack([tokens[:, 0], tokens[:, 1:].mean(axis=1)])

    return measure_call(lambda: np.concatenate(list(embed_batches())))


if __name__ == "__main__":
    serve_request(embed_images)
