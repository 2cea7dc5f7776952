"""The pretrained image encoders that the picture networks start from."""

import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

from pc3d.errors import Pc3dError

RESNETS = {f"resnet{depth}": f"resnet{depth}.a1_in1k" for depth in (18, 34, 50, 101)}
RESNET18 = RESNETS["resnet18"]
MOBILENET = "mobilenetv4_conv_small.e2400_r224_in1k"


def credit(encoder: str) -> str:
    """Return the line that credits an encoder in a model's card."""
    return f"Encoder: timm's {encoder}, pretrained on ImageNet by Wightman et al. (Apache-2.0)"


CREDIT = credit("ResNet-18")


@contextmanager
def explain_download_errors(encoder: str = RESNET18) -> Iterator[None]:
    """Turn a failure to fetch an encoder's weights from Hugging Face into a plain error."""
    for name in "huggingface_hub", "timm":
        logging.getLogger(name).setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    except Exception as error:  # the hub's client has no common base class for its errors
        raise Pc3dError(
            f"the pretrained encoder timm/{encoder} could not be fetched from Hugging Face "
            f"({str(error).splitlines()[0]}). The first training needs an internet connection"
        ) from error
