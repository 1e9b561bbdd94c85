from .commands.classify import classify as classify
from .commands.compare import compare as compare
from .commands.convert import convert as convert
from .commands.create_model import create_model as create_model
from .commands.evaluate import evaluate as evaluate
from .commands.export import export as export
from .commands.info import info as info
from .commands.label import label as label
from .commands.list_models import list_models as list_models
from .commands.load import load as load
from .commands.predict import predict as predict
from .commands.pretrain import pretrain as pretrain
from .commands.reproduce import reproduce as reproduce
from .commands.suggest import suggest as suggest
from .commands.superpoints import superpoints as superpoints
from .commands.terrain import terrain as terrain
from .commands.train_semi import train_semi as train_semi
from .commands.train_weak import train_weak as train_weak
from .errors import InputError as InputError
from .inference.model import Model as Model
from .models.network import RandLANet as RandLANet
from .training.extensions import ScenePrediction as ScenePrediction

__version__: str
