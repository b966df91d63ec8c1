"""Images are decoded at several times the size that they are then shrunk to. It is a case of
`discarded-work`.

The job is tried with its JPEGs decoded smaller, which changes the pixels a little.
"""

import math
import re

from dbthroughput.training.causes.discarded_work import wasteful
from dbthroughput.training.messages import WhatIf
from dbthroughput.training.symptoms import Finding, Fix, Symptoms, largest

_LEAST_SCALE = 2  # the smallest by which a JPEG decoder shrinks
_DECODING = r"^PIL\.\w*ImageFile\.|ImagePlugin\.|(^|\.)(imread|imdecode|decode_\w+|read_image)$"
_SHRINKING = r"(?i)resize|thumbnail|interpolate"
_MIND = "# Crops, boxes and masks in pixels of the full image must then be scaled too."


def find(symptoms: Symptoms) -> Finding | None:
    profile, large = symptoms.profile, wasteful(symptoms, _LEAST_SCALE**2)
    decoding = [span for span in symptoms.under(_DECODING) if span in large]
    functions = " ".join(frame.function for each in profile.spans() for frame in each.stack)
    if not (decoding and (re.search(_SHRINKING, functions) or symptoms.under(_SHRINKING))):
        return None
    old = symptoms.line_of(largest(decoding, symptoms.row_of)[0]).shape[:2]
    new = sorted(profile.batch.shape[-3:])[-2:]
    # Of a random crop, too, most should keep their detail.
    is_cropped = "RandomResizedCrop" in functions
    if len(old) < 2 or len(new) < 2 or min(old) < _LEAST_SCALE * (side := new[1] << is_cropped):
        return None
    factor = min(8, 1 << int(math.log2(min(old) / side)))
    sentence = "Have the JPEG decoder scale it down, which changes the pixels a little"
    sentence += ", and leaves a small random crop fewer of them." if is_cropped else "."
    example = f"image.draft(None, {side, side})  # just after Image.open"
    if symptoms.is_under(decoding[0], r"(^|\.)(imread|imdecode)$"):
        example = f"image = cv2.imread(path, cv2.IMREAD_REDUCED_COLOR_{factor})"
    what_if = WhatIf(label="JPEGs decoded smaller", jpeg_side=side, jpeg_factor=factor)
    fix = Fix(sentence, (_MIND, example), what_if)
    if what_if in symptoms.useless:  # they are no JPEGs, or another library decodes them
        shrink = f"image.thumbnail({2 * side, 2 * side})  # once, and save it in a new folder"
        fix = Fix("Store smaller copies of the images, which changes the pixels.", (_MIND, shrink))
    what = f"decodes images of {old[1]} x {old[0]} pixels, where {side} x {side} would do"
    places = set(map(symptoms.row_of, decoding))
    spans = [x for x in symptoms.spans if symptoms.row_of(x) in places]
    spans += (span for span in symptoms.under(_SHRINKING) if span not in spans)
    return symptoms.finding(what, spans, fix, symptoms.place_of(decoding))
