"""The pretrained image encoder that the picture networks start from."""

import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

from pc3d.errors import Pc3dError

ENCODER = "resnet18.a1_in1k"
CREDIT = "Encoder: timm's ResNet-18, pretrained on ImageNet by Wightman et al. (Apache-2.0)"


@contextmanager
def downloading() -> Iterator[None]:
    """The weights come from the Hugging Face hub the first time, and then from its cache."""
    for name in "huggingface_hub", "timm":
        logging.getLogger(name).setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    except Exception as error:  # the hub's client has no one base class for these
        raise Pc3dError(
            f"the pretrained encoder timm/{ENCODER} could not be fetched from Hugging Face: "
            f"{str(error).splitlines()[0]}"
        ) from error
