"""`torchperf.load`: checkpoints as people save them."""
