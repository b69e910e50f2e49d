"""A small classifier of images, and folders for it."""

import numpy as np
from PIL import Image
from support import integers, normal

import headrace as hr

MEAN, STD = [0.1, 0.2, 0.3], [0.5, 0.25, 0.2]
NORMALISE = ["--mean=0.1,0.2,0.3", "--std=0.5,0.25,0.2"]
NAMES = ["ant", "bee", "cat"]


def weights_for(classes):
    return normal(60, classes, seed=classes) / 8


def classifier(classes=3, batch="batch", closing=None):
    graph = hr.Graph()
    x = graph.op("Flatten", graph.input("image", np.float32, [batch, 3, 4, 5]))
    scores = x @ graph.constant(weights_for(classes), "w")
    graph.output(graph.op(closing, scores) if closing else scores, "scores")
    return graph


def write_folder(folder, names=NAMES, each=4, seed=0):
    """Each class is bright in a channel of its own. Gives the pixels, in the order of the paths."""
    images = integers(0, 100, len(names), each, 4, 5, 3, dtype=np.uint8, seed=seed)
    for name, of_class in zip(names, images, strict=True):
        of_class[..., ord(name[0]) % 3] += 150
        (folder / name).mkdir(parents=True)
        for number, pixels in enumerate(of_class):
            Image.fromarray(pixels).save(folder / name / f"{number:03}.png")
    return images.reshape(-1, 4, 5, 3)


def as_input(pixels, mean=MEAN, std=STD):
    return ((pixels / 255 - mean) / std).transpose(0, 3, 1, 2).astype(np.float32)


def logits_of(x, classes=3):
    return x.reshape(len(x), -1).astype(float) @ weights_for(classes)


def softmax(logits):
    return np.exp(logits) / np.exp(logits).sum(-1, keepdims=True)
