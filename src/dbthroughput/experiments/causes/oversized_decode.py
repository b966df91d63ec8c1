"""Images are decoded at several times the size that they are then shrunk to.

JPEG images are tried with the decoder scaling them down, which changes the pixels a little.
"""

import ast
import re
import statistics

from dbthroughput.analysis.fixes import Fix
from dbthroughput.analysis.source import source_of
from dbthroughput.analysis.symptoms import Finding, Symptoms
from dbthroughput.measure.survey import Decode, Resize

Size = tuple[int, int]

_DECODING = r"^PIL\.\w+\.(\w+\.)?(open|load|convert|resize|close|__exit__)$"
_DECODING += r"|(^|\.)(imread|imdecode)$|^(cv2\.)?resize$"
_DRAFTED = '''
    def drafted(image, size):
        """Has a JPEG image decoded at a half, a quarter or an eighth, but at least that size."""
        image.draft(None, size)
        return image
'''
_WITH_DRAFTS = """
    import copy
    import functools
    import PIL.Image


    def load_draft(path, size):
        with PIL.Image.open(path) as image:
            image.draft(None, size)
            return image.convert("RGB")


    def with_drafts(dataset, size):
        dataset = copy.copy(dataset)
        dataset.loader = functools.partial(load_draft, size=size)
        return dataset
"""
_SENTENCE = "Have the decoder scale it down, which changes the pixels a little."


def find(symptoms: Symptoms) -> Finding | None:
    decodes, resizes = list(symptoms.sightings(Decode)), list(symptoms.sightings(Resize))
    if not (decodes and (new := _needed_size(symptoms, decodes, resizes))):
        return None
    usual = sorted(decodes, key=lambda each: _scale(each.size, new))[len(decodes) // 2]
    if _scale(usual.size, new) < 2:
        return None
    # A crop in pixels of the full image would cut out something else.
    is_relative = {x.old for x in resizes} & {x.size for x in decodes} or _crops_at_random(symptoms)
    fix = None
    if usual.format is None:
        fix = _reduced(symptoms, min(_scale(each.size, new) for each in decodes))
    elif usual.format in ("JPEG", "MPO") and is_relative:
        fix = _drafted(symptoms, usual, new)
    smaller = (
        "# Once, for each image, into a new folder:",
        f"image.thumbnail(({2 * max(new)}, {2 * max(new)}))",
    )
    what = "decodes images of {} x {} pixels, where {} x {} would do".format(*usual.size, *new)
    fix = fix or Fix("Store smaller copies of the images.", lines=smaller)
    return symptoms.finding(what, symptoms.under(_DECODING), fix)


def _scale(old: Size, new: Size) -> float:
    return min(old[0] / new[0], old[1] / new[1])


def _crops_at_random(symptoms: Symptoms) -> bool:
    return any(x.type.endswith(".RandomResizedCrop") for x in symptoms.survey.holdings.values())


def _needed_size(symptoms: Symptoms, decodes: list[Decode], resizes: list[Resize]) -> Size | None:
    if not resizes:  # OpenCV tells a trace nothing, but the batch shows what became of them
        sides = sorted(symptoms.survey.shape[1:])[-2:] if decodes[0].format is None else []
        return (sides[1], sides[1]) if len(sides) == 2 and sides[0] else None
    if _crops_at_random(symptoms):  # of a crop, too, most must keep their detail
        return 2 * max(x.new[0] for x in resizes), 2 * max(x.new[1] for x in resizes)
    if statistics.median(_scale(each.old, each.new) for each in resizes) < 2:
        return None
    sizes = {each.new for each in resizes if _scale(each.old, each.new) > 1}
    side = max(map(min, sizes))
    return sizes.pop() if len(sizes) == 1 else (side, side)


def _drafted(symptoms: Symptoms, decode: Decode, size: Size) -> Fix | None:
    source = source_of(decode.file)
    for call, name in source.calls_at(decode.line, symptoms.survey.names[decode.file]).items():
        if name == "PIL.Image.open":
            edit = source.replacing(call, f"drafted({source.text_of(call)}, {size})")
            return Fix(_SENTENCE, (edit,), helpers=(_DRAFTED,), trial="any batches")
    loader = symptoms.survey.holdings.get(".loader")
    if loader and (loader.function or "").startswith("torchvision."):
        arguments = (("dataset", f"with_drafts({{}}, {size})"),)
        return Fix(_SENTENCE, (), arguments, (_WITH_DRAFTS,), trial="any batches")
    return None


def _reduced(symptoms: Symptoms, scale: float) -> Fix | None:
    if scale < 2:  # OpenCV takes one factor for all images
        return None
    file, line = symptoms.place_of(symptoms.under(r"(^|\.)(imread|imdecode)$"))
    source, factor = source_of(file), max(x for x in (2, 4, 8) if x <= scale)
    for call, name in source.calls_at(line, symptoms.survey.names[file]).items():
        first, *flags = source.arguments_of(call) or [""]
        in_colour = all(flag.endswith("IMREAD_COLOR") for flag in flags)
        if (
            re.match(r"cv2\.im(read|decode)$", name)
            and in_colour
            and isinstance(call.func, ast.Attribute)
        ):
            flag = f"{source.text_of(call.func.value)}.IMREAD_REDUCED_COLOR_{factor}"
            edit = source.replacing(call, f"{source.text_of(call.func)}({first}, {flag})")
            return Fix(_SENTENCE, (edit,), trial="any batches")
    return None
