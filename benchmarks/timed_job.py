"""A training job that times itself, and prints what its own stopwatch found.

Usage: timed_job.py plain|lightning|trainer STEP_SECONDS FETCH_SECONDS BATCHES [WORKERS]
"""

import json
import os
import sys
import tempfile
import time

import torch

KIND, STEP, FETCH, BATCHES = sys.argv[1], float(sys.argv[2]), float(sys.argv[3]), int(sys.argv[4])
WORKERS, SIZE, RANK = int((sys.argv[5:] or [0])[0]), 8, int(os.environ.get("RANK", 0))
ROW = {"x": torch.ones(3), "labels": torch.ones(1)}


class Rows(torch.utils.data.Dataset):
    """Without workers, the time in here is the truth that no framework can blur."""

    seconds, first, last = 0.0, None, None

    def __len__(self):
        return BATCHES * SIZE

    def __getitem__(self, index):
        return ROW

    def __getitems__(self, indices):
        Rows.asked = time.perf_counter()
        Rows.first = Rows.first or Rows.asked
        if FETCH:
            time.sleep(FETCH / (1 + RANK))
        return [ROW] * len(indices)


def collate(rows):
    batch = torch.utils.data.default_collate(rows)
    Rows.seconds += time.perf_counter() - Rows.asked
    return batch


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(3, 1)

    def forward(self, x, labels):
        time.sleep(STEP)
        return {"loss": (self.layer(x) - labels).square().mean()}


def plain(loader):
    if is_shared := "RANK" in os.environ:
        torch.distributed.init_process_group("gloo")
    stepping, start = 0.0, time.perf_counter()
    for batch in loader:
        arrived = time.perf_counter()
        if STEP:
            time.sleep(STEP)
        if is_shared:
            torch.distributed.all_reduce(batch["x"])
        stepping += time.perf_counter() - arrived
    seconds = time.perf_counter() - start
    if is_shared:
        torch.distributed.destroy_process_group()
    return 1 - stepping / seconds, seconds


def in_lightning(loader):
    import lightning

    class Module(Model, lightning.LightningModule):
        def training_step(self, batch):
            return self(**batch)

        def on_train_batch_end(self, *arguments):
            Rows.last = time.perf_counter()

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 0.01)

    quiet = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
    lightning.Trainer(max_epochs=1, **quiet).fit(Module(), loader)
    return Rows.seconds / (Rows.last - Rows.first), Rows.last - Rows.first


def in_trainer(loader):
    import transformers

    class Ending(transformers.TrainerCallback):
        def on_step_end(self, *arguments, **keywords):
            Rows.last = time.perf_counter()

    with tempfile.TemporaryDirectory() as folder:
        quiet = {"report_to": [], "save_strategy": "no", "disable_tqdm": True, "use_cpu": True}
        arguments = transformers.TrainingArguments(
            folder, num_train_epochs=1, remove_unused_columns=False, **quiet
        )
        transformers.Trainer(Model(), arguments, collate, Rows(), callbacks=[Ending()]).train()
    return Rows.seconds / (Rows.last - Rows.first), Rows.last - Rows.first


if __name__ == "__main__":
    loader = torch.utils.data.DataLoader(
        Rows(), SIZE, True, num_workers=WORKERS, collate_fn=collate
    )
    waiting, seconds = {"lightning": in_lightning, "trainer": in_trainer}.get(KIND, plain)(loader)
    if not RANK:
        print(json.dumps({"waiting": waiting, "rate": BATCHES * SIZE / seconds}))
