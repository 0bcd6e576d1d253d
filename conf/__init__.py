"""Hydra configs. They ship in the wheel as `nat_lightning.conf`."""
