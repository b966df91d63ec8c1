"""Drivers produce the items while the clock runs. Their contract is in driver.pxd."""
