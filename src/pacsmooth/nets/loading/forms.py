"""The forms in which a model can come. A new one is a file beside this, and an entry here."""

from pacsmooth.nets.loading.built_in import BuiltIn
from pacsmooth.nets.loading.factory import Factory
from pacsmooth.nets.loading.form import ModelForm
from pacsmooth.nets.loading.hub import Hub
from pacsmooth.nets.loading.onnx_file import OnnxFile
from pacsmooth.nets.loading.pt2_file import Pt2File

# The first that takes a name has it, and the last takes any.
FORMS = (BuiltIn(), OnnxFile(), Pt2File(), Hub(), Factory())
OWN_NAMES = [name for form in FORMS for name in form.names]


def form_of(given: str) -> ModelForm:
    """The form of a model as a user names it."""
    return next(form for form in FORMS if form.takes(given))


def form_named(name: str) -> ModelForm:
    """The form of a model as a stage names it."""
    return next((form for form in FORMS if name in form.names), FORMS[-1])
