"""Refuse a run's settings that are each valid alone, but name nothing or do not go together."""

import itertools
from collections.abc import Sequence

from pacsmooth.nets.loading.forms import form_of_given_name
from pacsmooth.nets.loading.model_form import FileForm
from pacsmooth.runtime.errors import InputError
from pacsmooth.settings.choices import CERTIFIERS, INEQUALITIES, LOSSES, MODELS, OBJECTIVES
from pacsmooth.settings.config import Settings
from pacsmooth.steps.design import certifier_class

# These certifiers stop each trial early, on a schedule of looks.
SCHEDULED_METHODS = ("sequential", "majority")


def check_settings(settings: Settings) -> None:
    """Raise InputError if a run's settings name something unknown, or contradict each other."""
    certify = settings.certify
    _check_model_and_unseen_data(settings)
    for train in filter(None, [settings.train, settings.posterior.train]):
        LOSSES.check(train.loss, train.loss_settings)
    _check_inequality(settings)
    OBJECTIVES.check(settings.posterior.objective)
    if bool(dict(certify)["classifier_votes"]) != (certify.method == "majority"):
        raise InputError(
            "'certify.classifier_votes' goes with the method sequential, and 'majority' needs it."
        )
    if dict(certify)["attempts"] and certify.method != "majority":
        raise InputError(
            "'certify.attempts' needs 'certify.classifier_votes': endless votes answer alike each time."
        )
    if certify.minutes and certify.passes:
        raise InputError("Give 'certify.minutes' or 'certify.passes', not both.")
    needs_schedule = certify.minutes or certify.passes or certify.per_class or certify.route == "holdout"
    if needs_schedule and certify.method not in SCHEDULED_METHODS:
        raise InputError(
            "A budget, `per_class` and the route holdout need 'certify.method' to be sequential."
        )
    if certify.route == "holdout" and settings.prior.kind == "random":
        raise InputError("The route holdout certifies the prior's mean, so the prior cannot be random.")
    if any(a >= b for a, b in itertools.pairwise(certify.radii)):
        raise InputError("'certify.radii' must increase.")
    if sum(certifier_class(certify.method).deltas(settings.bound).values()) >= 0.5:
        raise InputError(
            "The deltas in 'bound' add up to 0.5 or more, which leaves little confidence. Lower them."
        )


def check_start(settings: Settings, earlier: Sequence[Settings], on_same_data: Sequence[Settings]) -> None:
    """Raise InputError unless a run can start from the prior of `earlier[0]`, which starts from the next.

    `on_same_data` are those of the earlier runs that have this run's data. A record keeps out of S what
    trained their weights. It does not show what outside weights saw, or which examples chose their settings.
    """
    start, first = earlier[0], earlier[-1]
    if settings.checkpoint:
        raise InputError("Give 'checkpoint' or 'start_from', not both.")
    if any(isinstance(form_of_given_name(each.model), FileForm) for each in (settings, start)):
        raise InputError("'start_from' needs a network whose weights can be loaded, and no model file.")
    _check_same_examples_chose_settings(settings, start, on_same_data)
    if not (first.checkpoint or form_of_given_name(first.model).brings_weights):
        return
    if not settings.unseen:
        raise InputError(
            f"'{settings.start_from}' rests on weights that were trained elsewhere. Say which of these data "
            "they never saw: `unseen: test` for the source's test part alone, or `unseen: train` if they saw "
            "none of it."
        )
    for each in on_same_data:
        if settings.unseen in ("train", "val") and each.unseen not in ("train", settings.unseen):
            raise InputError(
                f"A run that it starts from says `unseen: {each.unseen}` of these data, so the weights may "
                f"have seen the examples that `unseen: {settings.unseen}` would certify. Say the same here."
            )


def _check_same_examples_chose_settings(
    settings: Settings, start: Settings, on_same_data: Sequence[Settings]
) -> None:
    """Raise InputError if the examples that an earlier run set aside for tuning could get into a later S."""
    has_same_split = start in on_same_data and start.split_seed == settings.split_seed
    if start.tuning_examples and not (has_same_split and start.tuning_examples == settings.tuning_examples):
        raise InputError(
            f"'{settings.start_from}' is a tuning run, so a run that starts from it must tune on the same "
            "examples. Leave `data`, `split_seed` and `tuning_examples` out here."
        )
    if (
        settings.tuning_examples
        and not start.tuning_examples
        and start in on_same_data
        and settings.prior.share <= start.prior.share
    ):
        raise InputError(
            f"'tuning_examples' come from the prior's share, all of which trained '{settings.start_from}'. "
            "Give them to that run, or raise 'prior.share' here."
        )
    for each in (each for each in on_same_data if each.spared_examples):
        if each.split_seed != settings.split_seed or each.spared_examples > settings.spared_examples:
            raise InputError(
                "A run that it starts from has spared some of these examples, and they must stay out of S. "
                f"Set `split_seed: {each.split_seed}` and `spared_examples: {each.spared_examples}`."
            )


def _check_inequality(settings: Settings) -> None:
    """Raise InputError if the PAC-Bayes inequality is unknown, or would be ignored.

    Any but the default, `kl`, would be ignored by a user's certifier that has its own `bounds` method.
    """
    bound = settings.bound
    INEQUALITIES.check(bound.inequality)
    method = settings.certify.method
    certifier = certifier_class(method)
    has_own_bounds = method not in CERTIFIERS and certifier.bounds.__module__.partition(".")[0] != "pacsmooth"
    if bound.inequality != "kl" and has_own_bounds:
        raise InputError(
            f"'bound.inequality' cannot tell how the `bounds` of {method} spend δ. Put your inequality there."
        )


def _check_model_and_unseen_data(settings: Settings) -> None:
    """Raise InputError if the settings of the model, its trained weights and the prior do not go together.

    That includes `unseen`, which names the data that those weights never saw. A user's model is not looked
    for here, but only when an output needs it.
    """
    form = form_of_given_name(settings.model)
    form.check_name(settings.model)
    prior, brings_weights = settings.prior, form.brings_weights
    is_trained = (settings.checkpoint or brings_weights) and not settings.start_from
    names_unseen_part = settings.unseen in ("val", "test", "all")
    if settings.model_settings and not form.runs_users_code:
        raise InputError(f"'model_settings' go with a factory of your own, and {settings.model} is none.")
    if offered := [key for key in settings.model_settings if key in MODELS.offered]:
        raise InputError(
            f"pacsmooth gives the factory its '{offered[0]}'. Leave that out of 'model_settings'."
        )
    if settings.model_settings:
        MODELS.check(settings.model, settings.model_settings)
    if settings.checkpoint and brings_weights:
        raise InputError("'checkpoint' goes with a built-in model or a factory.")
    if is_trained and not settings.unseen:
        raise InputError(
            "Say which data the trained weights never saw: `unseen: test` for the source's test part alone, "
            "or `unseen: train` if they saw none of it."
        )
    if prior.kind == "random" and (is_trained or settings.start_from or names_unseen_part):
        raise InputError("A random prior takes no trained weights, and no `unseen: test`.")
    if settings.unseen == "all" and prior.epochs:
        raise InputError("`unseen: all` certifies a model as it is. Set prior.epochs to 0.")
    if isinstance(form, FileForm) and (prior.epochs or settings.certify.route != "holdout"):
        raise InputError("A model file cannot be trained. Set prior.epochs to 0, and the route to holdout.")
    if settings.drop_stage and not (prior.epochs or settings.start_from):
        raise InputError("'drop_stage' gives the network a new head, so prior.epochs must be above 0.")
    if settings.tuning_examples and names_unseen_part:
        raise InputError("'tuning_examples' cannot go with `unseen: test`. Use 'spared_examples'.")
    if settings.spared_examples and not names_unseen_part:
        raise InputError("'spared_examples' needs `unseen: test`.")
