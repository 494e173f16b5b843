"""Train a chatbot on your dialogue files: `python train.py [DATA ...]`. The same as `chatling train`."""

import sys

from chatling.cli import main

if __name__ == "__main__":
    main(["train", *sys.argv[1:]])
