"""The result file."""

import json
from collections.abc import Sequence

from dbthroughput.document import Document


def render(documents: Sequence[Document]) -> str:
    contents = [document.to_dict() for document in documents]
    content = contents[0] if len(contents) == 1 else contents
    return json.dumps(content, indent=2, allow_nan=False) + "\n"
