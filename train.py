"""`python train.py` is `nat-train`."""

from nat_lightning.cli.train import main

if __name__ == "__main__":
    main()
