"""The methods that segment a canopy into trees. Each has its own module, and a row in `METHODS`."""

from pc3d.methods.ams3d import Ams3d
from pc3d.methods.base import Method
from pc3d.methods.layer_stacking import LayerStacking
from pc3d.methods.learned import Learned
from pc3d.methods.li import Li
from pc3d.methods.rhcsa import Rhcsa
from pc3d.methods.stems import Stems
from pc3d.methods.watershed import Watershed

METHODS: dict[str, type[Method]] = {
    method.name: method for method in (Learned, Ams3d, LayerStacking, Li, Rhcsa, Stems, Watershed)
}
DEFAULT_METHOD = Learned.name
