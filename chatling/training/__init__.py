"""Training. Start reading at run.py; then batches.py, loop.py and optimizer.py. faq/ and open/ are the two recipes."""
