"""What the name of a column, array, folder or file says about related images. Standard library only."""

import re
from functools import lru_cache

from pacsmooth.data.names import words
from pacsmooth.data.parts import part_of
from pacsmooth.data.tables.titles import LABEL_WORDS, is_never_label


def _set(text: str) -> frozenset[str]:
    return frozenset(text.split())


INDIVIDUALS = _set(
    "patient subject participant person individual identity user writer speaker signer driver donor "
    "volunteer customer animal"
)
# These name a sort of thing as often as one thing: `animal` may hold cat and dog.
SORTS = _set("group animal scene lesion case sequence study series subject person")
_NOUNS = INDIVIDUALS | SORTS
_NOUNS |= _set("slide video clip movie recording episode session visit exam encounter track specimen biopsy")
_SPELLINGS = {spelling: noun for noun in _NOUNS for spelling in (noun, f"{noun}s")} | {
    **dict.fromkeys(("pid", "mrn", "paciente", "paziente", "patienten"), "patient"),
    **dict.fromkeys(("subj", "sujet", "proband"), "subject"),
    **{"people": "person", "studies": "study", "accession": "study", "examination": "exam", "grp": "group"},
    **{"wsi": "slide", "vid": "video", "seq": "sequence", "sess": "session", "tracklet": "track"},
}
# Too short to mean anything unless an id or the word for one follows.
_SHORT = {"p": "patient", "pt": "patient", "pat": "patient", "sub": "subject", "ses": "session"}
_ID_WORDS = _set("id ids uid uuid guid identifier no nr num number code key ref hash barcode pseudonym")
_FORMS = _ID_WORDS | _set("name names idx index instance file filename path url folder dir anon of")
_COUNTS = _set("n num number no count total")
_CONDITIONS = _set("is has in per with without same new use")
_OF_COPIES = _set("dup duplicate duplicates image img cv")

# The titles of columns that describe an image, and do not say where it came from.
_ORDINARY = frozenset(LABEL_WORDS) | _set(
    "width height size bytes kb shape rows cols columns channels depth resolution dpi format ext extension "
    "mode mime date time datetime timestamp stamp created modified updated taken year month day hour week "
    "season duration fps frame slice comment comments note notes remark remarks caption description text "
    "prompt tag tags keywords licence license copyright url link age sex gender race ethnicity weight bmi "
    "classes subclass superclass supercategory subcategory fine coarse breed species genus type subtype kind "
    "diagnosis dx finding findings grade stage severity status synset wnid split fold x y z w h xmin xmax "
    "ymin ymax left right top bottom box bbox boxes area length diameter radius volume thickness distance "
    "angle rotation orientation pose position view side laterality localization modality score confidence "
    "probability quality rating count mean std min max ratio brightness contrast blur sharpness exposure iso "
    "zoom magnification temperature pressure speed dose price lat latitude lon lng longitude altitude color "
    "colour weather lighting language country version mm cm px kg ms sec seconds percent level value "
    "pred predicted prediction prob logit loss rate pulse humidity wind focal aperture shutter gain flash "
    "elevation azimuth heading zip postcode mass density voltage frequency intensity saturation sharp noise"
)
# With few values these are conditions that new images share too.
_PLACES = _set(
    "site camera cam source hospital clinic center centre institution lab scanner device sensor domain "
    "dataset location region city annotator rater reader"
)
# These are classes or measures too often to be taken at their word.
_MAYBE_NOUNS = _set("mouse rat child infant baby actor student athlete cow plant tree wound")
# They may follow a noun and leave it a name, as in `patient_label` or, after a join, `patient_id_x`.
_ALIASES = _set("label tag title initials alias hashed anonymised anonymized x y left right old orig version")
_MAKERS = _set("owner photographer author artist uploader batch lot scan cluster family parent original")
_STORAGE = _set("image images img imgs photos pictures frames files data all raw png jpg jpeg rgb masks")
_SHARDS = _set("part shard chunk archive")


def _any(options: frozenset[str] | dict[str, str]) -> str:
    return "|".join(sorted(options, key=lambda option: (-len(option), option)))


_GLUED = re.compile(f"(?:id)?({_any(_SPELLINGS)})(?:{_any(_FORMS)})*")
_GLUED_SHORT = re.compile(f"({_any(_SHORT)})(?:id|no|nr|num)")
_NUMBER = r"(?=[a-f]*\d)[0-9a-f]{8,}(?![a-z])|[a-z]{0,3}\d+"
_NUMBERED = re.compile(rf"(?<![a-z])({_any(_SPELLINGS)}) ?(?:(?:id|no|nr|num|number) ?)?({_NUMBER})")
_ABBREVIATED = re.compile(rf"(?:^|(?<= )(?!p ?\d))({_any(_SHORT)}) ?(?:id ?)?(\d+)(?![a-z\d])")
_LETTERED = re.compile(rf"({_any(_NOUNS)}|subj|sub) (.+)")


def plain_title(title: str) -> str:
    """One spelling of a title, whatever its case and spacing, and whichever part it is for."""
    found = words(title)
    return "".join([word for word in found if not part_of(word)] or found)


def noun_of(title: str) -> str | None:
    """What a title such as `PatientID` or `source_video` names one of. `patient_age` names nothing."""
    found = [word for word in _letters(title) if not part_of(word)]
    if short := _GLUED_SHORT.fullmatch("".join(found)):
        return _SHORT[short[1]]
    while found and found[-1] in _FORMS:
        found.pop()
    match = _GLUED.fullmatch(found[-1]) if found else None
    if not match:
        return None
    noun, before = _SPELLINGS[match[1]], set(found[:-1])
    is_count = before & _COUNTS and match[1] != noun and match[1].endswith(("s", "people"))
    if is_count or before & (_CONDITIONS | _ORDINARY):
        return None
    # Unlike a source's video, a blood group is no group of images.
    return None if noun == "group" and before - _FORMS - _NOUNS - _OF_COPIES else noun


def names_a_group(title: str) -> bool:
    """Whether a column's title names patients, videos, lesions or the like."""
    return noun_of(title) is not None


def may_name_a_group(title: str) -> bool:
    """As `patient_label`, `mouse` and `volume_id` may, but not `patient_age` or `volume`."""
    found = _letters(title)
    rest = [word for word in found if word not in _FORMS | _ALIASES]
    if len(rest) != 1 or not _COUNTS.isdisjoint(found[:1]):
        return False
    return rest[0] in _SPELLINGS or rest[0] in _MAYBE_NOUNS or (rest == ["volume"] and is_id_title(title))


def is_never_class(title: str) -> bool:
    """As `patient` and `lesion_id` are, but not `lesion`."""
    noun = noun_of(title)
    return noun is not None and (noun not in SORTS or "".join(words(title)).endswith(tuple(_ID_WORDS)))


def is_ordinary(title: str) -> bool:
    """As `width`, `patient_age` and `class_id` are, but not `frame_owner`."""
    found = [word for word in _letters(title) if word not in _FORMS]
    if is_id_title(title):
        return bool(found) and found[-1] in _ORDINARY
    return is_never_label(title) or not (_ORDINARY | _COUNTS).isdisjoint(_letters(title))


def is_place(title: str) -> bool:
    return not _PLACES.isdisjoint(_letters(title))


def is_id_title(title: str) -> bool:
    """As `src_id`, `batch_ref` and `owner` are."""
    found = _letters(title)
    return bool(found) and (found[-1] in _ID_WORDS or found[-1] in _MAKERS or found[0] == "id")


def is_storage(folder: str) -> bool:
    """As `images`, `images_004` and `skin_part_1` are."""
    found = _letters(folder)
    return bool(found) and (_STORAGE.issuperset(found) or found[-1] in _SHARDS)


def ids_in_name(name: str) -> dict[str, str]:
    """The id that follows each noun, as in `patient12_img3`, `sub-01_ses-2` or `P003`."""
    text = " ".join(words(name))
    found = {_SHORT[short]: number for short, number in _ABBREVIATED.findall(text)}
    return found | {_SPELLINGS[spelling]: number for spelling, number in _NUMBERED.findall(text)}


@lru_cache(maxsize=4096)
def ids_in_folder(name: str) -> dict[str, str]:
    """As `ids_in_name`, and also of `patient_alice`."""
    found = ids_in_name(name)
    match = _LETTERED.fullmatch(" ".join(words(name)))
    if found or not match or is_storage(match[2]) or part_of(match[2]):
        return found
    return {(_SPELLINGS | _SHORT)[match[1]]: match[2]}


def _letters(name: str) -> list[str]:
    return re.findall(r"[^\W\d]+", " ".join(words(name)))
