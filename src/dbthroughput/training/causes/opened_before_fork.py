"""Workers use a file that was opened before they were forked, and share its position or locks.
They can read wrong data without an error.

It is reported even if the job keeps up. Each worker must open the file itself.
"""

from dbthroughput.training.symptoms import Finding, Fix, Symptoms

OPENING_ONCE = (
    "# Keep only the path in __init__, and open the file for reading in each process:",
    "if self.opened_by != os.getpid():",
    "    self.file, self.opened_by = open_it(self.path), os.getpid()",
)


def find(symptoms: Symptoms) -> Finding | None:
    if not (handle := next(iter(symptoms.profile.inherited.values()), None)):
        return None
    name = f"self.{handle.attribute}" if handle.attribute else "the dataset"
    what = f"opens {name} before the workers are forked, so they all share one handle"
    fix = Fix("Open it in each worker.", OPENING_ONCE)
    return Finding(what, symptoms.place_of_holding(handle), None, fix)
