from . import errors as errors
from . import io as io
from . import plot as plot
from . import quality as quality
from . import text as text
from ._load import load as load
from .atlas.estimator import Atlas as Atlas
from .estimators.clustering.estimator import SOMClustering as SOMClustering
from .estimators.online import OnlineSOM as OnlineSOM
from .estimators.som import SOM as SOM
from .estimators.supervised.classifier import SOMClassifier as SOMClassifier
from .estimators.supervised.layered import LayeredSOM as LayeredSOM
from .estimators.supervised.regressor import SOMRegressor as SOMRegressor
from .fields.arrays.patterns import PatternMap as PatternMap
from .fields.arrays.raster import RasterAtlas as RasterAtlas
from .fields.cytometry.estimator import CytometryAtlas as CytometryAtlas
from .methods.buddy.estimator import BuddySOM as BuddySOM
from .methods.buddy.relocate.estimator import Relocation as Relocation
from .methods.cognitive.estimator import CognitiveMap as CognitiveMap
from .methods.cognitive.study.estimator import Study as Study
from .methods.contradiction.estimator import ContradictionSOM as ContradictionSOM
from .methods.contradiction.forecast.estimator import Forecast as Forecast
from .methods.contradiction.rbf.estimators import RBFClassifier as RBFClassifier
from .methods.contradiction.rbf.estimators import RBFRegressor as RBFRegressor
from .methods.tree.atlas.estimator import TreeAtlas as TreeAtlas
from .methods.tree.estimator import NeuralNTree as NeuralNTree

__all__: list[str]
__version__: str
