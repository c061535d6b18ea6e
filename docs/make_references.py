"""Write docs/config.md, docs/api.md and the JSON schema: `python docs/make_references.py`."""

import inspect
import json
import textwrap
from collections.abc import Iterable
from dataclasses import is_dataclass
from pathlib import Path
from typing import Any, Literal, get_args, get_origin

from pydantic import BaseModel
from pydantic_core import PydanticUndefined

import pacsmooth
from pacsmooth.planning.study import MOST_RUNS_IN_A_FIGURE, config_schema
from pacsmooth.runs.classifier import Classifier, Prediction
from pacsmooth.settings.choices import CERTIFIERS, LOSSES, MODELS, OBJECTIVES
from pacsmooth.settings.config import Config, Run, Shared, Source
from pacsmooth.settings.curves import CURVES
from pacsmooth.settings.displays import Figure, Panel, Report, Series, Table
from pacsmooth.steps.design import certifier_class

SCHEMA = Path(__file__).parents[1] / "workflow/schemas/config.schema.json"


def code_list(names: Iterable[str]) -> str:
    """Return the names as Markdown code, with commas between them."""
    return ", ".join(f"`{name}`" for name in names)


CONFIG_INTRODUCTION = f"""# Config reference

<!-- Written by docs/make_references.py. -->

Settings come from `config.yaml`, from `--configfile`, or from `--config 'posterior={{kl_weight: 0}}'`. Put
`--` between `--config` and the targets. All runs are validated before any job starts.

A run's settings are layered, and later layers win: the defaults below (from the paper's text, for MNIST), the
preset in `workflow/presets/`, the top level of the config, what a run
[takes from its `start_from`](extending.md#starting-from-another-run), its `base`, the run itself, and a
figure's sweep. Data other than MNIST and CIFAR-10 start from `workflow/presets/other.yaml` under every
preset.

| Setting | Built-in choices |
| --- | --- |
| `model` | {code_list(MODELS)}, of which the last three take images of any size |
| `train.loss` | {code_list(LOSSES)} |
| `posterior.objective` | {code_list(OBJECTIVES)} |
| `certify.method` | {code_list(CERTIFIERS)} |
| a figure's `curves` | {code_list(CURVES)} |

[Extending](extending.md) shows how to add your own. `workflow/schemas/config.schema.json` describes the same
keys to an editor.

A figure can have up to {MOST_RUNS_IN_A_FIGURE} runs. Names of runs, figures, tables and sources are made of
letters, digits and `_ . + -`.
"""

API_INTRODUCTION = """# Python reference

<!-- Written by docs/make_references.py. -->

These are the package's public names, beside `Certifier`, which is for
[a certifier of your own](extending.md#a-certifier). [The Python page](python.md) has examples. Bad input
raises `ValueError`. Work runs on a GPU if there is one; `PACSMOOTH_DEVICE=cpu` or `cuda` decides otherwise.
"""


def section(title: str, model: type[BaseModel], names: Iterable[str] | None = None) -> str:
    """Return a Markdown section with a table of the model's keys, or only of `names`, and their defaults."""
    rows = ["| Key | Default | Meaning |", "| --- | --- | --- |"]
    for name in names or model.model_fields:
        field = model.model_fields[name]
        default = field.get_default(call_default_factory=True)
        shown = "required" if default is PydanticUndefined else f"`{json.dumps(default)}`"
        choices = get_args(field.annotation) if get_origin(field.annotation) is Literal else ()
        one_of = f" One of {code_list(choices)}." if choices else ""
        rows.append(f"| `{name}` | {shown.replace('`null`', 'unset')} | {field.description}{one_of} |")
    return f"## {title}\n\n{model.__doc__}\n\n" + "\n".join(rows) + "\n"


def reference() -> str:
    """Return the text of docs/config.md, which lists every setting."""
    defaults = {name: field.default for name, field in Shared.model_fields.items()}
    certifiers = {name: certifier_class(name).Settings for name in CERTIFIERS}
    keys = {"majority": ["classifier_votes", "attempts"]}  # The other certifiers show all their keys.
    nested = {name: type(value) for name, value in defaults.items() if isinstance(value, BaseModel)}
    return "\n".join(
        [
            CONFIG_INTRODUCTION,
            section("Top level", Config, [name for name in Config.model_fields if name not in defaults]),
            section("For all runs, or one", Shared, [name for name in defaults if name not in nested]),
            *(section(f"`{name}`", model) for name, model in nested.items()),
            *(
                section(f"`certify`, for `{name}`", model, keys.get(name))
                for name, model in certifiers.items()
            ),
            section("`runs.<name>`", Run, [name for name in Run.model_fields if name not in defaults]),
            section("`sources.<name>`", Source),
            section("`figures.<name>`", Figure),
            section("`tables.<name>`", Table),
            section("`reports.<name>`", Report),
            section("An item of `panels`", Panel),
            section("An item of `runs` in a figure, a panel or a table", Series),
        ]
    )


def api() -> str:
    """Return the text of docs/api.md, which has the signature and docstring of each public name."""
    members: dict[Any, tuple[str, ...]] = {
        pacsmooth.certify: (),
        pacsmooth.Certificate: ("meaning", "save", "read", "to_json"),
        pacsmooth.write_report: (),
        pacsmooth.Posterior: ("sample", "forward", "kl", "layers"),
        pacsmooth.load: (),
        Classifier: ("predict",),
        Prediction: (),
        pacsmooth.results: (),
        pacsmooth.report: (),
        pacsmooth.kl_inverse: (),
    }
    parts = [API_INTRODUCTION]
    for item, names in members.items():
        parts.append(api_entry("##", item.__name__, item))
        parts += [api_entry("###", f"{item.__name__}.{name}", getattr(item, name)) for name in names]
    return "\n".join(parts)


def api_entry(level: str, name: str, item: Any) -> str:
    """Return the Markdown for a function or a class: a heading, its untyped signature and its docstring.

    A record that users never construct gets no signature.
    """
    call = ""
    if not (is_dataclass(item) or item is pacsmooth.Certificate):
        given = [each for each in inspect.signature(item).parameters.values() if each.name != "self"]
        bare = inspect.Signature([each.replace(annotation=each.empty) for each in given])
        call = f"```\n{textwrap.fill(f'{name}{bare}', 110, subsequent_indent='    ')}\n```\n\n"
    return f"{level} `{name}`\n\n{call}{inspect.getdoc(item)}\n"


def json_schema() -> str:
    """Return the text of the config's JSON schema, which editors read."""
    return json.dumps(config_schema().config.model_json_schema(), indent=1, ensure_ascii=False) + "\n"


if __name__ == "__main__":
    SCHEMA.write_text(json_schema())
    Path(__file__).with_name("config.md").write_text(reference())
    Path(__file__).with_name("api.md").write_text(api())
