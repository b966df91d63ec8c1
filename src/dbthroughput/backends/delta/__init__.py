"""Delta Lake."""

LOG = "_delta_log"
