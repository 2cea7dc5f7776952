"""Running a stored U-Net. ONNX Runtime runs the graph, so torch is not needed."""

import numpy as np

from pc3d.io.models import Model

GREY = 115  # the value that a network is shown where the image has no data
STRIDE = 32  # pixels; windows start at multiples of this, so all windows see a place alike


class StoredNetwork:
    """One ONNX graph of a model, which takes an image and returns values for each pixel."""

    def __init__(self, model: Model, graph: str, threads: int = 1) -> None:
        self._session = model.session(graph, threads)
        self._input_name = self._session.get_inputs()[0].name

    def run(self, inputs: np.ndarray) -> np.ndarray:
        """Return the graph's output for one input. Neither array has a batch axis."""
        return self._session.run(None, {self._input_name: inputs[None]})[0][0]

    def predict(self, image: np.ndarray) -> np.ndarray:
        """Run a mask or defect graph on an RGB or RGBA image of any shape.

        The result is (3, rows, columns): the probability that a pixel belongs to a shape, the
        probability that it is in the interior of a shape, and its class, counted from 0.
        """
        rows, columns = image.shape[:2]
        padded = np.full((rows + -rows % STRIDE, columns + -columns % STRIDE, 3), GREY, np.uint8)
        padded[:rows, :columns] = image[..., :3]
        if image.shape[2] == 4:
            padded[:rows, :columns][image[..., 3] < 255] = GREY
        return self.run(padded)[:, :rows, :columns]
