"""Every sentence that a certificate or its report can hold, by its code.

A certificate stores each note and premise as a code with its values, and names the version of the wording
that it was written in. `verify` writes the sentences again in that version, and compares them. To reword a
sentence, raise `WORDING`, and move the old sentence into `EARLIER` under the old version.
"""

import math
from typing import Any

WORDING = 3
# From this version on, a report opens with a summary, and a note on a failing class gives its cures.
PLAIN_WORDING = 3
# For each earlier version of the wording, the sentences that the next version changed.
EARLIER: dict[int, dict[str, str]] = {
    1: {"inherited_standing": "{finding} The exported run did not establish this."},
    2: {
        "changed.colour": "made colour",
        "report.network.fixed": "{model}: the prior's mean of the run {run}",
        "report.network.drawn": "{model}: one draw of the posterior of the run {run}",
    },
}

_HEADLINE = {
    "summary": "At least {share} of new images stay correctly classified under any change of up to {change}.",
    "summary.unchanged": "At least {share} of new images are classified correctly, if nobody changes them.",
    "summary.none": "Nothing of use is proven for changes of up to {change}: nearly any answer may be wrong.",
    "summary.pixels": "{change}, at {height}×{width} pixels",
    "summary.terms": "This is proven with {confidence} confidence, for images from the same source.",
    "summary.terms.attempts": (
        "This is proven with {confidence} confidence, for images from the same source and an attacker who "
        "gets {attempts}."
    ),
    "headline": (
        "With {confidence} confidence ({scope}), the chance that a new image from the same source{counting} "
        "can be changed by at most {change} so that {classifier}, gets it wrong is at most {risk}."
    ),
    "headline.withheld": "No bound is given. {reason}",
    "scope.each": "for each radius alone",
    "scope.all": "for all radii at once",
    "scope.try": "for all radii at once; try {number} on these examples",
    "counting.copies": " (copies of an image count once)",
    "counting.related": " (images with the same {title} count once, as do copies)",
    "change.l2": "{radius:g} in L2 norm",
    "change.linf": "{radius} in L∞ norm",
    "pixels.own": "in the images' own {shape} pixels",
    "pixels.changed": "in the {shape} pixels that the images have once they are {changed}",
    "changed.colour": "read as RGB",
    "network.drawn": "a network drawn from the posterior",
    "network.in_file": "the network in {file}",
    "network.fixed": "this network",
    "classifier.smoothed": "{network}, smoothed with noise of σ={sigma:g}",
    "classifier.voting": "{network}, taking the commonest of {votes:,} votes under noise of σ={sigma:g}",
    "attempts.one": "one attempt",
    "attempts.many": "{count:,} attempts",
    "risk.attempts": "{risk} for {attempts}",
    "risk.both": "{first}, and at most {second}",
    "withheld": (
        "The test part contradicts it: at radius {radius:g} it shows a loss of {loss:.3f}, where the bound "
        "would be {bound:.3f}. Either the network has seen the certified images (pretrained weights?), or "
        "those are related (set the source's `group`), or the test part comes from another source."
    ),
}

_UNSEEN = " never saw these examples: not in training, tuning or model selection."
_REMOVE_COPIES = (
    " If they were copied, rather than drawn twice by chance, the examples are not independent and the bound "
    "may be too low. Remove them."
)
_TOO_FEW_VOTES = (
    "The bound is 1 from radius {first:g}: at σ={sigma:g} a trial has too few votes to certify that far, "
    "even if all are right. "
)
_LARGER_SIGMA = (
    " a larger σ: radius {farthest:.3g} takes at least {least:g}, and about {useful:.2g} for a useful bound."
)
_ENLARGED = (
    "Its images were enlarged or made colour before the noise, so on your files each radius is smaller than "
    "it reads. Certify trained weights again, or set another seed to train a run on the files' own pixels."
)
_CLASS_FAILS = (
    "The class '{name}' fails: {losses:,} of its {trials:,} trials did not pass at radius {radius:g}. "
    "The overall bound says little about it."
)
_NOTES = {
    "diverged": "Training diverged, so the bound is 1. Lower the learning rate.",
    "tuning_run": (
        "This is a tuning run: its S is a slice of the prior's share. Report a run without tuning_examples."
    ),
    "mixed_precision": (
        "Some trials ran in tf32, and others in float32 on a device without it, so this certifies neither "
        "network alone. For one of them, run the trials on one kind of device, or with `precision: float32`."
    ),
    # Certificates of formats 1 and 2 have this note where later ones withhold their bounds.
    "contradicted": (
        "The test set contradicts this bound. Either the prior has seen S (pretrained weights?), the "
        "examples are not independent, or the test set comes from another source. Do not rely on it."
    ),
    "enlarged": _ENLARGED,
    "unseen_by.model": "This holds only if the model" + _UNSEEN,
    "unseen_by.prior": "This holds only if the prior" + _UNSEEN,
    "unseen_by.trained_model": "This holds only if the trained model" + _UNSEEN,
    "unseen_by.initial_weights": "This holds only if your model's initial weights" + _UNSEEN,
    "edited_code": (
        "This was made by code that no release of pacsmooth lists, in: {parts}. Its fingerprints are in "
        "`provenance`."
    ),
    "own_certifier": (
        "The certifier {name} is not pacsmooth's. The bound is only as sound as its author's proof."
    ),
    "own_inequality": "The inequality {name} is not pacsmooth's. The bound is only as sound as its proof.",
    "catoni.fixed": "This uses Catoni's inequality, with the constant {constant:g}.",
    "catoni.grid": (
        "This uses Catoni's inequality, with the best of {count} constants from {lowest:.2g} to "
        "{highest:.2g}. That choice is paid for."
    ),
    "forfeited": (
        "No sample by image was kept from the training of these weights, so {count:,} of that sample's "
        "{total:,} images count as losses. For a tighter bound, train anew with another split_seed and no "
        "checkpoint."
    ),
    "warm_start": (
        "The starting weights have seen {count:,} of these images or their groups, so S holds none of them."
    ),
    "fresh_noise": "The votes' noise must be fresh for every answer, and secret from the attacker.",
    "copies_of_share": (
        "{count:,} images in S are exact copies of images in the prior's share." + _REMOVE_COPIES
    ),
    "copies_in_sample": "{count:,} images in S are exact copies of others in S." + _REMOVE_COPIES,
    "left_out": "Images that were left out: {reasons}. They are listed in {place}.",
    "unread_weights": (
        "The network never reads the drawn weights {names}, so this covers a network that ignores them. If "
        "it should read them, turn off its cache. Otherwise give them requires_grad=False."
    ),
    "too_few_votes": _TOO_FEW_VOTES + "Raise `max_votes`, or use" + _LARGER_SIGMA,
    "out_of_reach": _TOO_FEW_VOTES + "It is out of reach. Use" + _LARGER_SIGMA,
    "class_fails": _CLASS_FAILS,
    "class_fails.rare": _CLASS_FAILS + " It is rare, so train with --balance (in a config, `prior.balance`).",
    "class_fails.few": (
        _CLASS_FAILS + " If it is rare, train with --balance (in a config, `prior.balance`). Only {n:,} of "
        "its examples are certified, and a useful bound needs about {more:,} more in the data."
    ),
    "worse_than_constant": (
        "The bound is worse than always answering '{name}', which is wrong on {error:.1%} of these examples."
    ),
    "classes_untested": "No trial fell on {names}. Ask for `per_class` (--per-class) to test each class.",
    "logit_order": "The model's logits are taken to be, in order: {classes}.",
    "logit_order.first": "The model's logits are taken to be, in order: {classes}, …",
    "normalised": "Inside the model, pixels are normalised with the mean {mean} and the std {std}.",
    "examples_tested": "Trials tested {trials:,} of the {n:,} examples.",
}

# A premise's code gives its name. The codes under it give what was found about it.
_PREMISES = {
    "copies": "Copies count once",
    "copies.not_sought": "Each image counts as an example, as in the paper.",
    "copies.grouped": (
        "Exact copies and near-copies form one group. The bound rests on {n:,} groups, out of {images:,} "
        "images."
    ),
    "copies.only_exact": "Near-copies were not sought, and exact ones were only noted.",
    "copies.only_upright": "Mirrored and turned copies were not sought, and no bound by image was made.",
    "copies.rechecked": "The images were looked at now, and hold none.",
    "related": "Related images count once",
    "related.not_sought": "The images are taken to be independent, as in the paper.",
    "related.tested": (
        "The data show that images with the same {title} are related. They may not show all that are."
    ),
    "related.grouped": "Images with the same {title} form one group, and a trial takes one of a group.",
    "related.none_named": "Nothing was named that relates images, such as a patient or a video.",
    "related.counted_alone": "Each image counted alone, whatever patient or video it is of.",
    "related.untested": (
        "No column or name was tested against the pixels. `pacsmooth verify --max-bound` does that."
    ),
    "related.rechecked": "The source was looked at now, and relates no two images.",
    "readings": "Grouping lowers no bound",
    "readings.larger": (
        "Each bound is the larger of two: one is true if the groups are independent, and one if the images "
        "are. At radius {radius:g} they are {by_group:.4f} and {by_image:.4f}."
    ),
    "unseen": "The images are unseen",
    "unseen.built-in": "The prior was made here, without the certified images.",
    "unseen.factory": (
        "The prior was made here, without the certified images. Any trained weights that the user's factory "
        "starts from must not have seen them either."
    ),
    "unseen.outside": (
        "The weights came trained. They must not have met these images in training, tuning or selection."
    ),
    "typical": "Those that are left are typical",
    "typical.sizes": (
        "Groups that the network has seen were left out. Their sizes show no bias, and nothing else may have "
        "made the harder ones likelier to be seen."
    ),
    "same_source": "New images come from the same source",
    "same_source.unknowable": "No data at hand can show what will come.",
    "test_part": "The test part agrees",
    "test_part.contradicts": "It does not, so the bounds are withheld.",
    "test_part.too_small": "Trials on {n:,} test examples are too few to contradict the bound.",
    "test_part.agrees": "Trials on {n:,} test examples do not contradict the bound.",
    "radii": "Radii are in the stated pixels",
    "radii.own_pixels": "They are measured in the images' own {shape} pixels.",
    "radii.changed_pixels": (
        "They are measured in the {shape} pixels that the images have once they are {changed}."
    ),
    "radii.enlarged": _ENLARGED,
    "radii.maybe_enlarged": "On files that were enlarged, a radius is smaller than it reads.",
    "together": "The bounds hold together",
    "together.all": "All radii, classes and columns share the one confidence.",
    "together.each": "Each bound holds alone, as in the paper. Some entry of a table may well be false.",
    "tries": "Other tries are paid for",
    "tries.uncounted": "No ledger counts tries here. This must not be the best of several.",
    "tries.counted": (
        "This is try {number} on these examples, and spends 1/{divisor} of the chance of failure. That pays "
        "for choosing among tries, but not for designing from their results."
    ),
    "tries.no_ledger": "No ledger was kept, and its seed chose the examples.",
    "noise": "The noise is fresh and secret",
    "noise.served": "Whatever serves this classifier must draw it so, as an export's serve.py does.",
    "certifier": "The certifier is proven",
    "certifier.own": "{name} is not pacsmooth's.",
    "inequality": "The inequality is proven",
    "inequality.own": "{name} is not pacsmooth's. It must hold, and grow with the loss.",
    "inequality.constant": "Catoni's constant, {constant:g}, must have been fixed without S.",
    "inherited_standing": "{finding} The run itself did not establish this.",
}

_REPORT = {
    "report.premises": "The bound is proven if all of these are true.",
    "report.no_premises": "This certificate lists none. pacsmooth verify names those that were not checked.",
    "report.smoothing": (
        "The certified classifier adds Gaussian noise to copies of an image, and answers with the class that "
        "the network gives most often. The bound says nothing about the network without that noise."
    ),
    "report.curves": (
        "R is the most that an attacker may change an image, in L2 norm. Bounds are proven, and between two "
        "radii the larger one's holds. The other curves are estimates, which may cross them: Empirical on "
        "the certified examples, and any Test on others."
    ),
    "report.columns": (
        "R is the most that an attacker may change an image, in L2 norm. Each number is a share of wrong "
        "answers. Bounds are proven, and between two radii the larger one's holds. Estimates are only "
        "measured, so by chance they may cross a bound."
    ),
    "report.estimate.empirical": "'Not certified' is the share of the examples whose trial did not pass.",
    "report.estimate.test": "The test part gives the same share on other examples.",
    "report.estimate.attack": (
        "The attack is a real one, by projected gradient descent on {n:,} examples. A stronger attack may "
        "reach more. The bound covers every attack of that size, within its number of attempts."
    ),
    "report.network.fixed": "{model}, with the trained weights of the run '{run}'",
    "report.network.drawn": "{model}, with weights drawn once from the posterior of the run '{run}'",
    "report.accuracy": "{accuracy:.1%} (an estimate, from {n:,} unchanged examples)",
    "report.confusion": (
        "The file answered once on each of {n:,} certified examples, unchanged. These counts are estimates, "
        "and prove nothing."
    ),
    "report.confusion.matrix": "Each row is a true class, and each column an answer.",
    "report.confusion.pairs": "These are its commonest mistakes.",
    "report.pictures": (
        "This scene is a drawing, at the scale of the certified images. An attacker may spread a change over "
        "all pixels, gather it in one spot, or do anything in between. From black to white, a pixel changes "
        "by 255 levels."
    ),
    "report.no_classes": "This certificate has no bounds by class.",
    "report.classes": (
        "The bound on the risk for an image of each class, worst first. The confidence holds {scope}. A "
        "class with few trials has a loose bound."
    ),
    "report.classes.each": "for each class and radius alone",
    "report.classes.all": "for all classes and radii at once",
    "report.trials": (
        "A trial classifies noisy copies of one example, and passes a radius if enough of them come out "
        "right. {examples} They took {passes:,} forward passes."
    ),
    "report.held_out": "Each trial took another of the {n:,} examples that the network never saw.",
    "report.trained_on": "The trials drew from the {n:,} examples that the posterior was trained on.",
    "report.pays_kl": "The bound pays for that with the KL, {kl:,.2f}.",
    "report.pays_ratio": "The bound pays for that with its log density ratio, {log_ratio:,.2f}.",
    "report.verify": (
        "On this folder, pacsmooth verify checks every hash, recomputes the bound from the raw counts, and "
        "compares this page with it. With --replay, it also runs some of the trials again."
    ),
}

SENTENCES = _HEADLINE | _NOTES | _PREMISES | _REPORT


def sentence(code: str, wording: int | None = None, /, **values: Any) -> str:
    """Return the sentence template `code` with `values` filled in, in version `wording` or the latest."""
    return template(code, wording or WORDING).format(**values)


def code_of(text: str) -> str | None:
    """Return the name of the sentence template whose first version equals `text`, or else None."""
    return next((code for code in SENTENCES if template(code, 1) == text), None)


def percent(confidence: float) -> str:
    """Return a confidence as a percentage, rounded down."""
    return f"{math.floor(round(confidence * 1e8, 4)) / 1e6:.8g}%"


def template(code: str, wording: int) -> str:
    """Return the format string named `code`, as it read in version `wording` of the certificates' text."""
    since = (EARLIER[version] for version in sorted(EARLIER) if version >= wording)
    return next((sentences[code] for sentences in since if code in sentences), SENTENCES[code])
