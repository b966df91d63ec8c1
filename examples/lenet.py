"""A LeNet forward pass as a consumer, for 1x28x28 images. It needs PyTorch.

dbthroughput explain mnist.lmdb --decode datum --to f32:nchw --scale 1/255 \
    --consumer examples/lenet.py:forward
"""

import numpy as np
import torch
from torch import nn

DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")

# The weights are random, which takes the same time as trained ones.
MODEL = nn.Sequential(
    nn.Conv2d(1, 20, 5),
    nn.MaxPool2d(2),
    nn.Conv2d(20, 50, 5),
    nn.MaxPool2d(2),
    nn.Flatten(),
    nn.Linear(50 * 4 * 4, 500),
    nn.ReLU(),
    nn.Unflatten(1, (500, 1)),  # the normalisation runs across channels
    nn.LocalResponseNorm(5),
    nn.Flatten(),
    nn.Linear(500, 10),
    nn.Softmax(dim=1),
)
MODEL.to(DEVICE).eval()


@torch.inference_mode()
def forward(images: np.ndarray, labels: np.ndarray | None = None) -> torch.Tensor:
    probabilities = MODEL(torch.from_numpy(images).to(DEVICE, torch.float32))
    if DEVICE.type == "cuda":
        torch.cuda.synchronize()  # or only queueing the work would be timed
    return probabilities


forward(np.zeros((64, 1, 28, 28), np.float32))  # the first call sets the device up
